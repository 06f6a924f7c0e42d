//! The jobs that minions may still get, and who has been sent each.
//!
//! An offer lasts while a command waits for that minion, so one that was reported as not returning
//! is never sent the job later. An `--async` job has no command, and is offered for a fixed time.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use salt_rs_model::{Jid, MinionId, Pack};
use tokio::time::Instant;
use tracing::warn;

use super::delivery::{Delivery, Terms};
use super::outgoing::Outgoing;
use crate::delivery::{Moment, Route, SealedJob};
use crate::group::{MemberId, RemoteRoute};

/// The room for jobs that no command waits for. Past it, the oldest go.
const MAX_KEPT_BYTES: usize = 256 << 20;
/// The room in one answer. The minion asks again for the rest.
const MAX_ANSWER_BYTES: usize = 16 << 20;
/// How long an `--async` job waits for a subscription that was open, and had no name yet.
const NAMING_TIME: Duration = Duration::from_mins(5);

#[derive(Default)]
pub(super) struct Offers(Mutex<Entries>);

/// A job's id and its first minion. The batches of one job share the id, and no minion.
type Key = (Jid, Option<MinionId>);

#[derive(Default)]
struct Entries(BTreeMap<Key, Entry>);

impl Entries {
    /// The offer of job `jid` that is still open to `id`, and the position of `id` in it.
    fn open_to(&mut self, jid: &Jid, id: &MinionId) -> Option<(&mut Entry, usize)> {
        let batches = self
            .0
            .range_mut((jid.clone(), None)..=(jid.clone(), Some(id.clone())));
        batches.rev().find_map(|(_, entry)| {
            let position = entry.position_of(id)?;
            Some((entry, position))
        })
    }
}

fn key_of(job: &Outgoing) -> Key {
    (job.jid.clone(), job.recipients.expected.first().cloned())
}

struct Entry {
    job: Arc<Outgoing>,
    call_bytes: usize,
    published: Moment,
    /// One for each expected minion.
    deliveries: Vec<Delivery>,
    open_count: usize,
    /// `None` while a command waits for the job.
    kept: Option<Kept>,
}

/// When the offer of a job that no command waits for ends.
#[derive(Clone, Copy)]
struct Kept {
    /// For a minion that asks for the jobs that it has missed.
    on_request_until: Instant,
    /// For all.
    until: Instant,
}

/// A job is on offer until this is dropped.
pub(super) struct Offer<'a> {
    offers: &'a Offers,
    key: Option<Key>,
}

impl Offers {
    pub(super) fn open(&self, job: Arc<Outgoing>, now: Moment) -> Offer<'_> {
        let key = key_of(&job);
        let count = job.recipients.expected.len();
        let entry = Entry {
            call_bytes: job.call.to_msgpack().len(),
            job,
            published: now,
            deliveries: vec![Delivery::Unsent; count],
            open_count: count,
            kept: None,
        };
        self.0.lock().0.insert(key.clone(), entry);
        Offer {
            offers: self,
            key: Some(key),
        }
    }

    /// Every job on offer, oldest first.
    pub(super) fn jobs(&self) -> Vec<Arc<Outgoing>> {
        let entries = self.0.lock();
        entries.0.values().map(|entry| entry.job.clone()).collect()
    }

    pub(super) fn delivery(&self, jid: &Jid, id: &MinionId) -> Delivery {
        let mut entries = self.0.lock();
        let open = entries.open_to(jid, id);
        open.map_or(Delivery::Over, |(entry, position)| {
            entry.deliveries[position]
        })
    }

    /// Whether any of `routes`, which are those of `id`, is still to be sent the job.
    pub(super) fn is_owed(&self, jid: &Jid, id: &MinionId, routes: &[Route]) -> bool {
        let mut entries = self.0.lock();
        let found = entries.open_to(jid, id);
        found.is_some_and(|(entry, position)| {
            let delivery = entry.deliveries[position];
            routes
                .iter()
                .any(|route| delivery.owes(route, entry.terms()))
        })
    }

    /// Sends `job` down each of `routes` that is owed it. The offer cannot end meanwhile.
    pub(super) fn send(&self, jid: &Jid, id: &MinionId, routes: &[Route], job: &SealedJob<'_>) {
        let mut entries = self.0.lock();
        let Some((entry, position)) = entries.open_to(jid, id) else {
            return;
        };
        let before = entry.deliveries[position];
        for route in routes {
            if before.owes(route, entry.terms()) && job.send(route) {
                entry.deliveries[position] = Delivery::Sent {
                    at: Instant::now(),
                    last_named: route.named,
                    key_number: job.key_number,
                    is_repeat: match before {
                        Delivery::Sent { is_repeat, .. } => {
                            is_repeat || route.opened > entry.published
                        }
                        other => other != Delivery::Unsent,
                    },
                };
            }
        }
    }

    /// Counts the job as sent to `id` over `route`, if that is owed it, and says whether it was.
    pub(super) fn relay(&self, jid: &Jid, id: &MinionId, route: RemoteRoute) -> bool {
        let mut entries = self.0.lock();
        let Some((entry, position)) = entries.open_to(jid, id) else {
            return false;
        };
        let before = entry.deliveries[position];
        let is_owed = before.owes_remote(route, entry.terms());
        if is_owed {
            entry.deliveries[position] = Delivery::Relayed {
                at: Instant::now(),
                route,
                is_repeat: before != Delivery::Unsent,
            };
        }
        is_owed
    }

    /// The master `member` has said that it did not send the job to `id`, and never will.
    pub(super) fn note_not_sent(&self, jid: &Jid, id: &MinionId, member: MemberId) {
        if let Some((entry, position)) = self.0.lock().open_to(jid, id)
            && let Delivery::Relayed {
                route,
                is_repeat: false,
                ..
            } = entry.deliveries[position]
            && route.member == member
        {
            entry.deliveries[position] = Delivery::Unsent;
        }
    }

    /// Has `id` owed the job again, if that is harmless and it has had only one copy.
    pub(super) fn note_lost(&self, jid: &Jid, id: &MinionId) {
        if let Some((entry, position)) = self.0.lock().open_to(jid, id)
            && entry.job.is_repeatable
            && entry.deliveries[position].is_first_copy()
        {
            entry.deliveries[position] = Delivery::Lost;
        }
    }

    /// The jobs that `id` may still take, oldest first, for a minion that passes over those that it has had.
    pub(super) fn hand_over(
        &self,
        id: &MinionId,
        now: Moment,
        key_number: u64,
    ) -> Vec<Arc<Outgoing>> {
        let mut jobs = Vec::new();
        let mut bytes = 0;
        for entry in self.0.lock().0.values_mut() {
            let is_on_request = entry.terms().is_on_request;
            let position = entry.position_of(id);
            let Some(position) = position.filter(|_| is_on_request && bytes < MAX_ANSWER_BYTES)
            else {
                continue;
            };
            if entry.deliveries[position] == Delivery::Unsent {
                entry.deliveries[position] = Delivery::Sent {
                    at: Instant::now(),
                    last_named: now,
                    key_number,
                    is_repeat: false,
                };
            }
            bytes += entry.call_bytes;
            jobs.push(entry.job.clone());
        }
        jobs
    }

    /// `id` has started the job, or is no longer waited for.
    pub(super) fn withdraw(&self, jid: &Jid, id: &MinionId) {
        self.withdraw_if(jid, id, |_| true);
    }

    /// Like [`withdraw`](Self::withdraw), but returns false if `id` has been sent the job since `time`.
    pub(super) fn withdraw_unless_sent_since(
        &self,
        jid: &Jid,
        id: &MinionId,
        time: Instant,
    ) -> bool {
        self.withdraw_if(jid, id, |delivery| {
            delivery.sent_at().is_none_or(|at| at < time)
        })
    }

    fn withdraw_if(&self, jid: &Jid, id: &MinionId, agrees: impl Fn(Delivery) -> bool) -> bool {
        let mut entries = self.0.lock();
        if let Some((entry, position)) = entries.open_to(jid, id) {
            if !agrees(entry.deliveries[position]) {
                return false;
            }
            entry.deliveries[position] = Delivery::Over;
            entry.open_count -= 1;
            if entry.open_count == 0 {
                let key = key_of(&entry.job);
                entries.0.remove(&key);
            }
        }
        true
    }

    pub(super) fn forget_expired(&self) {
        let entries = &mut self.0.lock().0;
        entries.retain(|_, entry| !entry.has_expired());
        let kept_bytes = entries.values().map(Entry::kept_bytes).sum::<usize>();
        let mut excess = kept_bytes.saturating_sub(MAX_KEPT_BYTES);
        entries.retain(|(jid, _), entry| {
            let stays = excess == 0 || entry.kept.is_none();
            if !stays {
                let limit = MAX_KEPT_BYTES >> 20;
                warn!("minions that missed job {jid} will not get it: the jobs kept for them are past {limit} MiB");
                excess = excess.saturating_sub(entry.kept_bytes());
            }
            stays
        });
    }
}

impl Entry {
    /// The position of `id` among the expected minions, if the offer is still open to it.
    fn position_of(&self, id: &MinionId) -> Option<usize> {
        let position = self.job.recipients.expected.binary_search(id).ok()?;
        let is_open = self.deliveries[position] != Delivery::Over && !self.has_expired();
        is_open.then_some(position)
    }

    fn terms(&self) -> Terms {
        Terms {
            published: self.published,
            is_awaited: self.kept.is_none(),
            is_on_request: self
                .kept
                .is_none_or(|kept| Instant::now() < kept.on_request_until),
            is_repeatable: self.job.is_repeatable,
        }
    }

    fn has_expired(&self) -> bool {
        self.kept.is_some_and(|kept| kept.until <= Instant::now())
    }

    fn kept_bytes(&self) -> usize {
        /// The bytes of an id with its allocation, and of its delivery.
        const PER_MINION: usize = 96;
        let bytes = self.call_bytes + PER_MINION * self.deliveries.len();
        if self.kept.is_some() { bytes } else { 0 }
    }
}

impl Offer<'_> {
    /// Lets minions ask for the job for `time`. With `awaits_names`, it is also kept for the
    /// subscriptions that have no name yet.
    pub(super) fn keep_for(mut self, time: Duration, awaits_names: bool) {
        let now = Instant::now();
        let longest = if awaits_names {
            time.max(NAMING_TIME)
        } else {
            time
        };
        if let Some(key) = self.key.take()
            && let Some(entry) = self.offers.0.lock().0.get_mut(&key)
        {
            entry.kept = Some(Kept {
                on_request_until: now + time,
                until: now + longest,
            });
        }
        self.offers.forget_expired();
    }
}

impl Drop for Offer<'_> {
    fn drop(&mut self) {
        if let Some(key) = &self.key {
            self.offers.0.lock().0.remove(key);
        }
    }
}
