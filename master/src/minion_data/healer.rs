//! Asking connected minions to send their data again, when the cache lacks it or has it wrong.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use parking_lot::Mutex;
use salt_rs_fleet::{Audit, first_few};
use salt_rs_model::MinionId;
use tokio::time::Instant;
use tracing::{info, warn};

use super::MinionData;
use crate::delivery::{MINE_UPDATE, REFRESH};
use crate::tasks::every;

const PERIOD: Duration = Duration::from_secs(1);
/// The most that audits read on average. One that finds no change reads nothing.
const RECORDS_PER_SECOND: f64 = 500.0;
/// Even an audit that reads nothing costs Consul a look at each key, so a larger fleet is audited less often.
const MINIONS_PER_SECOND: f64 = 2000.0;
/// How many minions are asked in each period.
const MOST_ASKED: usize = 100;
const LONGEST_PAUSE: Duration = Duration::from_mins(10);
/// The pauses between requests to a minion whose data stays missing.
const PAUSES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_secs(3))
    .with_max_delay(LONGEST_PAUSE)
    .without_max_times();

#[derive(Default)]
pub(super) struct Healer {
    grains: Mutex<Backlog>,
    mines: Mutex<Backlog>,
    has_failed_audit: AtomicBool,
}

struct Asked {
    at: Instant,
    pause: Duration,
    later_pauses: ExponentialBackoff,
}

/// The minions to ask for one kind of data.
#[derive(Default)]
struct Backlog {
    wanted: BTreeSet<MinionId>,
    /// Until when a minion's data is meant to be missing.
    excused: HashMap<MinionId, Instant>,
    /// The minions that have been asked, until their data is seen whole.
    asked: HashMap<MinionId, Asked>,
    /// Who has sent its data since the last audit began. That audit may not have seen it.
    received: HashSet<MinionId>,
}

impl Healer {
    /// Has `ids` asked for their grains soon, if they are connected.
    pub(super) fn suspect(&self, ids: impl IntoIterator<Item = MinionId>) {
        self.grains.lock().wanted.extend(ids);
    }

    pub(super) fn suspect_mine(&self, id: &MinionId) {
        self.mines.lock().wanted.insert(id.clone());
    }

    pub(super) fn leave_alone(&self, ids: &[MinionId], time: Duration) {
        self.grains.lock().excuse(ids, time);
    }

    pub(super) fn leave_mines_alone(&self, ids: &[MinionId], time: Duration) {
        self.mines.lock().excuse(ids, time);
    }

    /// The minion has sent its grains.
    pub(super) fn received(&self, id: &MinionId) {
        let mut backlog = self.grains.lock();
        backlog.wanted.remove(id);
        backlog.excused.remove(id);
        backlog.received.insert(id.clone());
    }

    fn wants_nothing(&self) -> bool {
        self.grains.lock().wanted.is_empty() && self.mines.lock().wanted.is_empty()
    }

    pub(super) fn has_failed_audit(&self) -> bool {
        self.has_failed_audit.load(Ordering::Relaxed)
    }
}

impl Backlog {
    fn excuse(&mut self, ids: &[MinionId], time: Duration) {
        let until = Instant::now() + time;
        self.excused
            .extend(ids.iter().map(|id| (id.clone(), until)));
    }

    /// Those of the sorted `askable` to ask now. Minions outside the sorted `remembered` are forgotten.
    fn due(
        &mut self,
        askable: &[MinionId],
        remembered: &[MinionId],
        now: Instant,
    ) -> Vec<MinionId> {
        let Self {
            wanted,
            excused,
            asked,
            ..
        } = self;
        excused.retain(|_, until| *until > now);
        asked.retain(|_, last| last.at + 2 * LONGEST_PAUSE > now);
        wanted.retain(|id| !excused.contains_key(id) && remembered.binary_search(id).is_ok());
        let can_be_asked = |id: &MinionId| askable.binary_search(id).is_ok();
        let has_rested =
            |id: &MinionId| asked.get(id).is_none_or(|last| last.at + last.pause <= now);
        let due = Vec::from_iter(
            wanted
                .extract_if(.., |id| has_rested(id) && can_be_asked(id))
                .take(MOST_ASKED),
        );
        for id in &due {
            let mut later_pauses = asked
                .remove(id)
                .map_or_else(|| PAUSES.build(), |last| last.later_pauses);
            let pause = later_pauses.next().unwrap_or(LONGEST_PAUSE);
            asked.insert(
                id.clone(),
                Asked {
                    at: now,
                    pause,
                    later_pauses,
                },
            );
        }
        due
    }
}

impl MinionData {
    /// Audits the cache, and asks minions for what it lacks.
    pub(crate) async fn keep_healing(self: Arc<Self>) {
        let mut timer = every(PERIOD);
        let mut next_audit = Instant::now();
        let mut over_budget = Vec::new();
        let mut is_first_audit = true;
        loop {
            timer.tick().await;
            // What minions sent now could not be written.
            if self.writes.is_failing() {
                continue;
            }
            let is_audit_due = Instant::now() >= next_audit;
            if !is_audit_due && self.healer.wants_nothing() {
                continue;
            }
            let present = self.presence.ids();
            if is_audit_due && let Some(audit) = self.audit(&present).await {
                let rest = audit.records_read as f64 / RECORDS_PER_SECOND
                    + self.presence.accepted().len() as f64 / MINIONS_PER_SECOND;
                next_audit = Instant::now() + Duration::from_secs_f64(rest);
                // A mine that was lost while the master was stopped leaves no trace but the lost grains.
                if std::mem::take(&mut is_first_audit) {
                    self.healer.mines.lock().wanted.extend(audit.lacking);
                }
                for kind in audit
                    .over_budget
                    .iter()
                    .filter(|kind| !over_budget.contains(*kind))
                {
                    warn!(
                        "the minions' {kind} records are past cache.warm_mib, so each target that needs them reads the cache"
                    );
                }
                over_budget = audit.over_budget;
            }
            if !self.healer.has_failed_audit() {
                self.ask_for_missing_data(&present).await;
            }
        }
    }

    async fn ask_for_missing_data(&self, present: &[MinionId]) {
        let Healer { grains, mines, .. } = &self.healer;
        let accepted = self.presence.accepted();
        let mut askable = self.arrivals.without_expected(present);
        askable.retain(|id| self.publisher.subscribers().includes(id));
        // Every audit finds missing grains again, but a lost mine is reported once.
        for (backlog, what, function, remembered) in [
            (grains, "grains", REFRESH, present),
            (mines, "mine", MINE_UPDATE, &accepted[..]),
        ] {
            let due = backlog.lock().due(&askable, remembered, Instant::now());
            if !due.is_empty() {
                info!("asking for the {what} of {}", first_few(&due));
                self.publisher.prompt(function, &due).await;
            }
        }
    }

    /// Adds what the cache lacks to the backlogs. `None` if it cannot be read.
    async fn audit(&self, present: &[MinionId]) -> Option<Audit> {
        let healer = &self.healer;
        healer.grains.lock().received.clear();
        let mut on_its_way = self.writes.ids();
        let audit = self.minions.audit(present).await;
        let has_failed_before = healer
            .has_failed_audit
            .swap(audit.is_err(), Ordering::Relaxed);
        let mut audit = match audit {
            Ok(audit) => audit,
            Err(_) if has_failed_before => return None,
            Err(error) => {
                warn!("cannot look for missing data: {error}");
                return None;
            }
        };
        self.metrics.unknown_minions.set(audit.lacking.len() as i64);
        healer
            .mines
            .lock()
            .wanted
            .extend(audit.lost_mines.drain(..));
        let mut backlog = healer.grains.lock();
        on_its_way.extend(backlog.received.drain());
        let is_lacking = |id: &MinionId| audit.lacking.binary_search(id).is_ok();
        backlog
            .asked
            .retain(|id, _| on_its_way.contains(id) || is_lacking(id));
        let missing = audit.lacking.iter().filter(|id| !on_its_way.contains(*id));
        backlog.wanted.extend(missing.cloned());
        Some(audit)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_remembered_minion_is_asked_once_when_it_is_back() {
        let ids = ["db1", "web1"].map(|id| MinionId::new(id).unwrap());
        let mut backlog = Backlog::default();
        let now = Instant::now();
        backlog.wanted.extend(ids.clone());
        assert_eq!(backlog.due(&[], &ids[..1], now), []);
        assert_eq!(backlog.due(&ids, &ids, now), ids[..1]);
        assert_eq!(backlog.due(&ids, &ids, now + LONGEST_PAUSE), []);
    }
}
