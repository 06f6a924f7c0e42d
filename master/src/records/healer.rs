//! Asking connected minions to send their data again, when the cache lacks it or has it wrong.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use salt_rs_fleet::{Audit, first_few};
use salt_rs_model::MinionId;
use tracing::{info, warn};

use crate::jobs;
use crate::state::{Master, every};

const PERIOD: Duration = Duration::from_secs(1);
/// The most that audits read on average. One that finds no change reads nothing.
const RECORDS_PER_SECOND: f64 = 500.0;
/// Even that costs Consul a look at each key, so a larger fleet is audited less often.
const MINIONS_PER_SECOND: f64 = 2000.0;
/// How many minions are asked in each period.
const MOST_ASKED: usize = 100;
const SHORTEST_PAUSE: Duration = Duration::from_secs(3);
const LONGEST_PAUSE: Duration = Duration::from_mins(10);

#[derive(Default)]
pub(crate) struct Healer {
    grains: Mutex<Backlog>,
    mines: Mutex<Backlog>,
    is_blind: AtomicBool,
}

#[derive(Default)]
struct Backlog {
    wanted: BTreeSet<MinionId>,
    /// Until when a minion's data is meant to be missing.
    excused: HashMap<MinionId, Instant>,
    /// When a minion was last asked and how long to wait from then, until its data is seen whole.
    asked: HashMap<MinionId, (Instant, Duration)>,
    /// Who has sent it since the last audit began, which may therefore not have seen it.
    received: HashSet<MinionId>,
}

impl Healer {
    /// Has `ids` asked for their grains soon, if they are connected.
    pub(crate) fn suspect(&self, ids: impl IntoIterator<Item = MinionId>) {
        self.grains.lock().wanted.extend(ids);
    }

    pub(crate) fn suspect_mine(&self, id: &MinionId) {
        self.mines.lock().wanted.insert(id.clone());
    }

    pub(crate) fn leave_alone(&self, ids: &[MinionId], time: Duration) {
        self.grains.lock().excuse(ids, time);
    }

    pub(crate) fn leave_mines_alone(&self, ids: &[MinionId], time: Duration) {
        self.mines.lock().excuse(ids, time);
    }

    /// The minion has sent its grains.
    pub(crate) fn received(&self, id: &MinionId) {
        let mut backlog = self.grains.lock();
        backlog.wanted.remove(id);
        backlog.excused.remove(id);
        backlog.received.insert(id.clone());
    }

    /// Whether the last audit failed.
    pub(crate) fn is_blind(&self) -> bool {
        self.is_blind.load(Ordering::Relaxed)
    }
}

impl Backlog {
    fn excuse(&mut self, ids: &[MinionId], time: Duration) {
        let until = Instant::now() + time;
        self.excused
            .extend(ids.iter().map(|id| (id.clone(), until)));
    }

    /// Whom to ask now, of the `askable`. Only cases of the `remembered` are kept. Both are sorted.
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
        asked.retain(|_, (at, _)| *at + 2 * LONGEST_PAUSE > now);
        wanted.retain(|id| !excused.contains_key(id) && remembered.binary_search(id).is_ok());
        let can_be_asked = |id: &MinionId| askable.binary_search(id).is_ok();
        let has_rested =
            |id: &MinionId| asked.get(id).is_none_or(|(at, pause)| *at + *pause <= now);
        let due = Vec::from_iter(
            wanted
                .extract_if(.., |id| has_rested(id) && can_be_asked(id))
                .take(MOST_ASKED),
        );
        for id in &due {
            let pause = asked
                .get(id)
                .map_or(SHORTEST_PAUSE, |(_, pause)| LONGEST_PAUSE.min(2 * *pause));
            asked.insert(id.clone(), (now, pause));
        }
        due
    }
}

pub(crate) async fn heal(master: Arc<Master>) {
    let mut timer = every(PERIOD);
    let mut next_audit = Instant::now();
    let mut over_budget = Vec::new();
    let mut is_first_audit = true;
    loop {
        timer.tick().await;
        // What minions sent now could not be written.
        if master.writes.is_failing() {
            continue;
        }
        let present = master.presence.ids();
        if Instant::now() >= next_audit
            && let Some(audit) = audit(&master, &present).await
        {
            let rest = audit.records_read as f64 / RECORDS_PER_SECOND
                + master.presence.expected().len() as f64 / MINIONS_PER_SECOND;
            next_audit = Instant::now() + Duration::from_secs_f64(rest);
            // A mine that was lost while the master was stopped leaves no trace but the lost grains.
            if std::mem::take(&mut is_first_audit) {
                master.healer.mines.lock().wanted.extend(audit.lacking);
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
        if master.healer.is_blind() {
            continue;
        }
        let Healer { grains, mines, .. } = &master.healer;
        // Every audit finds missing grains again, but a lost mine is reported once.
        let accepted = master.presence.expected();
        let askable = master.arrivals.without_expected(&present);
        for (backlog, what, function, remembered) in [
            (grains, "grains", jobs::REFRESH, &present[..]),
            (mines, "mine", jobs::MINE_UPDATE, &accepted[..]),
        ] {
            let due = backlog.lock().due(&askable, remembered, Instant::now());
            if !due.is_empty() {
                info!("asking for the {what} of {}", first_few(&due));
                jobs::prompt(&master, function, &due).await;
            }
        }
    }
}

async fn audit(master: &Master, present: &[MinionId]) -> Option<Audit> {
    let healer = &master.healer;
    healer.grains.lock().received.clear();
    let mut in_hand = master.writes.ids();
    let audit = master.minions.audit(present).await;
    let was_blind = healer.is_blind.swap(audit.is_err(), Ordering::Relaxed);
    let mut audit = audit
        .inspect_err(|error| {
            if !was_blind {
                warn!("cannot look for missing data: {error}")
            }
        })
        .ok()?;
    master
        .metrics
        .unknown_minions
        .set(audit.lacking.len() as i64);
    healer
        .mines
        .lock()
        .wanted
        .extend(std::mem::take(&mut audit.lost_mines));
    let mut backlog = healer.grains.lock();
    in_hand.extend(backlog.received.drain());
    backlog
        .asked
        .retain(|id, _| in_hand.contains(id) || audit.lacking.binary_search(id).is_ok());
    backlog.wanted.extend(
        audit
            .lacking
            .iter()
            .filter(|id| !in_hand.contains(*id))
            .cloned(),
    );
    Some(audit)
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
