//! Changes on their way into the cache. While the backend is down, the newest of each minion waits here.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use parking_lot::Mutex;
use salt_rs_cache::Timestamp;
use salt_rs_fleet::Snapshot;
use salt_rs_model::MinionId;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, timeout};

/// How long the time of a change is remembered: longer than any request for pillar is under way.
const MEMORY: Duration = Duration::from_hours(24);

#[derive(Default)]
pub(super) struct WriteQueue {
    waiting: Mutex<Waiting>,
    wake: Notify,
    progress: watch::Sender<Progress>,
}

#[derive(Default)]
struct Waiting {
    changes: HashMap<MinionId, Change>,
    /// When the newest change of each minion was learned, even if it has been written since.
    learned: HashMap<MinionId, Instant>,
    /// When this master last wrote each minion's data.
    written: HashMap<MinionId, Timestamp>,
    bytes: usize,
    last_serial: u64,
}

#[derive(Clone)]
pub(super) struct Change {
    serial: u64,
    /// Whether all the minion's data goes first.
    pub(super) purges: bool,
    snapshot: Option<Snapshot>,
    /// If `snapshot` has no pillar, the last unwritten snapshot that has one.
    last_good: Option<Snapshot>,
}

#[derive(Default)]
struct Progress {
    /// Every change up to this one has been tried at least once.
    tried: u64,
    is_failing: bool,
}

/// What became of a minion's data.
#[derive(Debug, PartialEq)]
pub(super) enum Stored {
    Queued,
    /// Newer data, a clearing or a purge came after it was learned.
    Outdated,
    NoRoom,
}

impl Change {
    /// The snapshots to write, in order.
    pub(super) fn snapshots(&self) -> impl Iterator<Item = &Snapshot> {
        self.last_good.iter().chain(&self.snapshot)
    }

    fn bytes(&self) -> usize {
        let parts = self
            .snapshots()
            .flat_map(|data| data.pillar.iter().chain([&data.grains]));
        parts.map(|part| part.as_bytes().len()).sum()
    }
}

impl Waiting {
    fn take(&mut self, id: &MinionId) -> Option<Change> {
        let change = self.changes.remove(id)?;
        self.bytes -= change.bytes();
        Some(change)
    }

    fn is_current(&self, id: &MinionId, change: &Change) -> bool {
        let current = self.changes.get(id);
        current.is_some_and(|current| current.serial == change.serial)
    }

    fn discard(&mut self, ids: &[MinionId], purges: bool) {
        let now = Instant::now();
        (self.learned).retain(|id, at| now - *at < MEMORY || self.changes.contains_key(id));
        for id in ids {
            self.learned.insert(id.clone(), now);
            self.written.remove(id);
            self.put(id, purges, None);
        }
    }

    /// A purge that is waiting outlives whatever replaces it.
    fn put(&mut self, id: &MinionId, purges: bool, snapshot: Option<Snapshot>) {
        let earlier = self.take(id);
        let purges = purges || earlier.as_ref().is_some_and(|earlier| earlier.purges);
        let has_failed = snapshot.as_ref().is_some_and(|new| new.pillar.is_none());
        let last_good = (earlier.iter().flat_map(Change::snapshots))
            .find(|old| has_failed && old.pillar.is_some())
            .cloned();
        self.last_serial += 1;
        let change = Change {
            serial: self.last_serial,
            purges,
            snapshot,
            last_good,
        };
        if purges || change.snapshot.is_some() {
            self.bytes += change.bytes();
            self.changes.insert(id.clone(), change);
        }
    }
}

impl WriteQueue {
    /// Queues what was learned at that time, unless the queue already holds `most_bytes`.
    pub(super) fn store(
        &self,
        id: &MinionId,
        snapshot: Snapshot,
        learned: Instant,
        most_bytes: usize,
    ) -> Stored {
        let mut waiting = self.waiting.lock();
        if waiting.learned.get(id).is_some_and(|last| *last >= learned) {
            return Stored::Outdated;
        }
        waiting.learned.insert(id.clone(), learned);
        if waiting.bytes >= most_bytes {
            waiting.put(id, false, None);
            return Stored::NoRoom;
        }
        waiting.put(id, false, Some(snapshot));
        Stored::Queued
    }

    pub(super) fn purge(&self, ids: &[MinionId]) {
        self.waiting.lock().discard(ids, true);
    }

    pub(super) fn awaits_purge(&self, id: &MinionId) -> bool {
        let waiting = self.waiting.lock();
        waiting.changes.get(id).is_some_and(|change| change.purges)
    }

    /// Drops the data of `ids` that has not been written, and any that is still being rendered.
    pub(super) fn cancel(&self, ids: &[MinionId]) {
        self.waiting.lock().discard(ids, false);
    }

    /// The data that has not been written.
    pub(super) fn snapshots(&self) -> Vec<(MinionId, Snapshot)> {
        let waiting = self.waiting.lock();
        (waiting.changes.iter())
            .filter_map(|(id, change)| Some((id.clone(), change.snapshot.clone()?)))
            .collect()
    }

    pub(super) fn ids(&self) -> HashSet<MinionId> {
        self.waiting.lock().changes.keys().cloned().collect()
    }

    pub(super) fn len(&self) -> usize {
        self.waiting.lock().changes.len()
    }

    pub(super) fn bytes(&self) -> usize {
        self.waiting.lock().bytes
    }

    pub(super) fn is_failing(&self) -> bool {
        self.progress.borrow().is_failing
    }

    /// Has all that is waiting tried now, and returns how much of it is left after `time_limit`.
    pub(super) async fn flush(&self, time_limit: Duration) -> usize {
        let serial = self.hurry(time_limit).await;
        (self.waiting.lock().changes.values())
            .filter(|change| change.serial < serial)
            .count()
    }

    /// Has all that is waiting tried now, and returns a serial above theirs.
    pub(super) async fn hurry(&self, time_limit: Duration) -> u64 {
        let serial = {
            let mut waiting = self.waiting.lock();
            if waiting.changes.is_empty() {
                return 0;
            }
            waiting.last_serial += 1;
            waiting.last_serial
        };
        self.wake.notify_one();
        let mut progress = self.progress.subscribe();
        let _ = timeout(
            time_limit,
            progress.wait_for(|progress| progress.tried >= serial),
        )
        .await;
        serial
    }
}

/// All the changes that were waiting at one moment.
pub(super) struct Round {
    pub(super) changes: Vec<(MinionId, Change)>,
    last_serial: u64,
}

/// The writer's side of the queue.
impl WriteQueue {
    /// Waits until someone is in a hurry, or `pause` has passed. The changes stay in the queue.
    pub(super) async fn start_round(&self, pause: Duration) -> Round {
        let _ = timeout(pause, self.wake.notified()).await;
        let waiting = self.waiting.lock();
        Round {
            changes: Vec::from_iter(waiting.changes.clone()),
            last_serial: waiting.last_serial,
        }
    }

    pub(super) fn end_round(&self, round: &Round, is_failing: bool) {
        let tried = round.last_serial;
        self.progress.send_replace(Progress { tried, is_failing });
    }

    /// Whether nothing has replaced or cancelled `change`.
    pub(super) fn is_current(&self, id: &MinionId, change: &Change) -> bool {
        self.waiting.lock().is_current(id, change)
    }

    pub(super) fn note_written<'a>(&self, ids: impl Iterator<Item = &'a MinionId>) {
        let now = Timestamp::now();
        let written = ids.map(|id| (id.clone(), now));
        self.waiting.lock().written.extend(written);
    }

    /// Takes `changes` out of the queue, except where a newer one has replaced them.
    pub(super) fn remove(&self, changes: &[(MinionId, Change)]) {
        let mut waiting = self.waiting.lock();
        for (id, change) in changes {
            if waiting.is_current(id, change) {
                waiting.take(id);
            }
        }
    }

    /// When this master last learned or wrote anything about `id`, by the calendar.
    pub(super) fn last_knowledge(&self, id: &MinionId) -> Option<Timestamp> {
        let waiting = self.waiting.lock();
        let age = waiting
            .learned
            .get(id)
            .map_or(0, |at| at.elapsed().as_secs());
        let learned = Timestamp::from_unix_seconds(Timestamp::now().unix_seconds() - age as i64);
        learned.max(waiting.written.get(id).copied())
    }
}

#[cfg(test)]
mod tests {
    use salt_rs_model::Packed;

    use super::*;

    #[test]
    fn a_failed_render_does_not_displace_a_good_one_that_waits() {
        let id = MinionId::new("web1").unwrap();
        let mut waiting = Waiting::default();
        let queued = [true, false, false, true].map(|is_good| {
            let grains = Packed::empty_map();
            let pillar = is_good.then(Packed::empty_map);
            waiting.put(&id, false, Some(Snapshot { grains, pillar }));
            Vec::from_iter(
                waiting.changes[&id]
                    .snapshots()
                    .map(|one| one.pillar.is_some()),
            )
        });
        assert_eq!(
            queued,
            [&[true][..], &[true, false], &[true, false], &[true]]
        );
    }
}
