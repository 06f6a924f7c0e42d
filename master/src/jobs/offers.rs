//! The jobs that a minion may still ask for, because it missed them.
//!
//! An offer lasts while a command waits for that minion, so one that was reported as not returning
//! never runs the job later. An `--async` job has no command, and is offered for a fixed time.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use salt_rs_model::{Fields, Jid, MinionId, Pack, Packed};
use tokio::time::Instant;
use tracing::warn;

use super::active_jobs::Recipients;

/// The room for jobs that no command waits for. Past it, the oldest go.
const MAX_KEPT_BYTES: usize = 256 << 20;
/// The room in one answer. The minion asks again for the rest.
const MAX_ANSWER_BYTES: usize = 16 << 20;

#[derive(Default)]
pub(super) struct Offers(Mutex<BTreeMap<Jid, Entry>>);

struct Entry {
    job: Packed,
    recipients: Arc<Recipients>,
    /// For each expected minion, whether it may still take the job.
    is_open: Vec<bool>,
    open_count: usize,
    until: Option<Instant>,
}

/// A job is on offer until this is dropped.
pub(super) struct Offer<'a> {
    offers: &'a Offers,
    jid: Option<Jid>,
}

impl Offers {
    pub(super) fn open(&self, jid: &Jid, job: Fields, recipients: Arc<Recipients>) -> Offer<'_> {
        let count = recipients.expected.len();
        if let Ok(job) = job.packed() {
            let entry = Entry {
                job,
                recipients,
                is_open: vec![true; count],
                open_count: count,
                until: None,
            };
            self.0.lock().insert(jid.clone(), entry);
        }
        Offer {
            offers: self,
            jid: Some(jid.clone()),
        }
    }

    /// `id` has the job, or is no longer waited for.
    pub(super) fn withdraw(&self, jid: &Jid, id: &MinionId) {
        let mut entries = self.0.lock();
        if let Some(entry) = entries.get_mut(jid)
            && let Some(position) = entry.position_of(id)
        {
            entry.is_open[position] = false;
            entry.open_count -= 1;
            if entry.open_count == 0 {
                entries.remove(jid);
            }
        }
    }

    /// The jobs that `id` may still take, oldest first.
    pub(super) fn open_to(&self, id: &MinionId) -> Vec<Packed> {
        let entries = self.0.lock();
        let now = Instant::now();
        let mut bytes = 0;
        (entries.values())
            .filter(|entry| entry.lasts_at(now) && entry.position_of(id).is_some())
            .map(|entry| entry.job.clone())
            .take_while(|job| {
                let fits = bytes < MAX_ANSWER_BYTES;
                bytes += job.as_bytes().len();
                fits
            })
            .collect()
    }

    pub(super) fn forget_expired(&self) {
        let mut entries = self.0.lock();
        let now = Instant::now();
        entries.retain(|_, entry| entry.lasts_at(now));
        let mut excess =
            (entries.values().map(Entry::kept_bytes).sum::<usize>()).saturating_sub(MAX_KEPT_BYTES);
        entries.retain(|jid, entry| {
            let stays = excess == 0 || entry.until.is_none();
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
    fn position_of(&self, id: &MinionId) -> Option<usize> {
        let position = self.recipients.expected.binary_search(id).ok()?;
        self.is_open[position].then_some(position)
    }

    fn lasts_at(&self, now: Instant) -> bool {
        self.until.is_none_or(|until| now < until)
    }

    fn kept_bytes(&self) -> usize {
        /// The bytes of an id, with its allocation.
        const PER_MINION: usize = 64;
        (self.until).map_or(0, |_| {
            self.job.as_bytes().len() + PER_MINION * self.is_open.len()
        })
    }
}

impl Offer<'_> {
    pub(super) fn keep_for(mut self, time: Duration) {
        if let Some(jid) = self.jid.take()
            && let Some(entry) = self.offers.0.lock().get_mut(&jid)
        {
            entry.until = Some(Instant::now() + time);
        }
        self.offers.forget_expired();
    }
}

impl Drop for Offer<'_> {
    fn drop(&mut self) {
        if let Some(jid) = &self.jid {
            self.offers.0.lock().remove(jid);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_is_offered_to_its_minions_while_they_are_awaited() {
        let [a, b, other] = ["a", "b", "other"].map(|id| MinionId::new(id).unwrap());
        let offers = Offers::default();
        let jid = Jid::generate();
        let open = || {
            let expected = vec![a.clone(), b.clone()];
            let target = None;
            offers.open(
                &jid,
                Fields::new(),
                Arc::new(Recipients { expected, target }),
            )
        };
        let counts = || [&a, &b, &other].map(|id| offers.open_to(id).len());

        let offer = open();
        assert_eq!(counts(), [1, 1, 0]);
        for id in [&a, &a, &other] {
            offers.withdraw(&jid, id);
        }
        assert_eq!(counts(), [0, 1, 0]);
        drop(offer);
        assert_eq!(counts(), [0, 0, 0]);
        open().keep_for(Duration::from_hours(1));
        assert_eq!(counts(), [1, 1, 0]);
        open().keep_for(Duration::ZERO);
        assert_eq!(counts(), [0, 0, 0]);
    }
}
