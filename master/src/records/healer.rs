//! Asking connected minions to send their grains again, when the cache lacks them or has them wrong.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use salt_rs_fleet::first_few;
use salt_rs_model::MinionId;
use tracing::{debug, info};

use crate::jobs;
use crate::state::{Master, every};

const PERIOD: Duration = Duration::from_secs(1);
/// How many minions' records are read in each period, while all is well. For more, Consul would be
/// asked for a prefix that may cover the whole fleet.
const SLICE: usize = 8;
/// How many minions are asked in each period.
const MOST_ASKED: usize = 100;
const SHORTEST_PAUSE: Duration = Duration::from_secs(3);
const LONGEST_PAUSE: Duration = Duration::from_mins(10);

#[derive(Default)]
pub(crate) struct Healer(Mutex<Cases>);

#[derive(Default)]
struct Cases {
    wanted: BTreeSet<MinionId>,
    /// Until when a minion's data is meant to be missing.
    excused: HashMap<MinionId, Instant>,
    /// When a minion was last asked and how long to wait from then, until its data is seen whole.
    asked: HashMap<MinionId, (Instant, Duration)>,
}

impl Healer {
    /// Has `ids` asked soon, if they are connected.
    pub(crate) fn suspect(&self, ids: impl IntoIterator<Item = MinionId>) {
        self.0.lock().wanted.extend(ids);
    }

    pub(crate) fn leave_alone(&self, ids: &[MinionId], time: Duration) {
        let until = Instant::now() + time;
        self.0
            .lock()
            .excused
            .extend(ids.iter().map(|id| (id.clone(), until)));
    }

    /// The minion has sent its grains.
    pub(crate) fn received(&self, id: &MinionId) {
        let mut cases = self.0.lock();
        cases.wanted.remove(id);
        cases.excused.remove(id);
    }
}

impl Cases {
    fn knows_of(&self, id: &MinionId) -> bool {
        self.wanted.contains(id) || self.excused.contains_key(id)
    }

    /// Whom to ask now, of the sorted `present`.
    fn due(&mut self, present: &[MinionId], now: Instant) -> Vec<MinionId> {
        let Self {
            wanted,
            excused,
            asked,
        } = self;
        excused.retain(|_, until| *until > now);
        asked.retain(|_, (at, _)| *at + 2 * LONGEST_PAUSE > now);
        wanted.retain(|id| !excused.contains_key(id) && present.binary_search(id).is_ok());
        let has_rested =
            |id: &MinionId| asked.get(id).is_none_or(|(at, pause)| *at + *pause <= now);
        let due = Vec::from_iter(wanted.extract_if(.., has_rested).take(MOST_ASKED));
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
    let (mut timer, mut next_slice) = (every(PERIOD), 0);
    while master.roster.caches_minion_data() {
        timer.tick().await;
        // What minions sent now could not be written.
        if master.writes.is_failing() {
            continue;
        }
        let present = master.presence.ids();
        let slices = Vec::from_iter(present.chunks(SLICE));
        // One gap often means many, so the search goes on for as long as it finds them.
        for _ in 0..slices.len() {
            next_slice = (next_slice + 1) % slices.len();
            if !inspect(&master, slices[next_slice]).await {
                break;
            }
        }
        let due = master.healer.0.lock().due(&present, Instant::now());
        if !due.is_empty() {
            info!("asking for the grains of {}", first_few(&due));
            jobs::prompt(&master, jobs::REFRESH, &due).await;
        }
    }
}

/// Returns false if most of `ids` have their data.
async fn inspect(master: &Master, ids: &[MinionId]) -> bool {
    let is_in_hand =
        |id: &&MinionId| master.writes.contains(id) || master.healer.0.lock().knows_of(id);
    let ids = Vec::from_iter(ids.iter().filter(|id| !is_in_hand(id)).cloned());
    if ids.is_empty() {
        return true;
    }
    let lacking = master.roster.lacking_data(&ids).await;
    let Ok(lacking) = lacking.inspect_err(|error| debug!("cannot look for missing data: {error}"))
    else {
        return false;
    };
    let mut cases = master.healer.0.lock();
    for id in ids.iter().filter(|id| !lacking.contains(id)) {
        cases.asked.remove(id);
    }
    let is_widespread = lacking.len() * 2 > ids.len();
    cases.wanted.extend(lacking);
    is_widespread
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fleet(size: usize) -> Vec<MinionId> {
        (0..size)
            .map(|n| MinionId::new(&format!("m{n:04}")).unwrap())
            .collect()
    }

    #[test]
    fn a_large_fleet_is_asked_a_part_at_a_time() {
        let (ids, now) = (fleet(250), Instant::now());
        let mut cases = Cases {
            wanted: ids.iter().cloned().collect(),
            ..Cases::default()
        };
        assert_eq!(
            [(); 4].map(|()| cases.due(&ids, now).len()),
            [100, 100, 50, 0]
        );
    }

    #[test]
    fn a_minion_that_stays_unknown_is_asked_less_and_less() {
        let (ids, start, mut cases) = (fleet(1), Instant::now(), Cases::default());
        let is_asked = |second: &u64| {
            cases.wanted.extend(ids.clone());
            !cases
                .due(&ids, start + Duration::from_secs(*second))
                .is_empty()
        };
        assert_eq!(
            Vec::from_iter((0..100).filter(is_asked)),
            [0, 3, 9, 21, 45, 93]
        );
    }
}
