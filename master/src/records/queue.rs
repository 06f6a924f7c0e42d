//! Changes on their way into the cache. While the backend is down, the newest of each minion waits here.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rand::seq::SliceRandom;
use salt_rs_cache::Timestamp;
use salt_rs_fleet::{FleetError, Snapshot};
use salt_rs_model::{Fields, MinionId};
use tokio::sync::{Notify, watch};
use tokio::time::timeout;
use tracing::{error, info, warn};

use crate::state::Master;

const BATCH: usize = 256;
const RETRY: Duration = Duration::from_secs(1);
/// Longer than any request for pillar is under way.
const MEMORY: Duration = Duration::from_hours(24);

#[derive(Default)]
pub(crate) struct WriteQueue {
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
struct Change {
    serial: u64,
    /// Whether all the minion's data goes first.
    purges: bool,
    snapshot: Option<Snapshot>,
    /// If that has no pillar, the unwritten one before it that has.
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
pub(crate) enum Stored {
    Queued,
    /// Newer data, a clearing or a purge came after it was learned.
    Outdated,
    NoRoom,
}

impl Change {
    /// In the order to write them.
    fn snapshots(&self) -> impl Iterator<Item = &Snapshot> {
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
        self.changes
            .remove(id)
            .inspect(|change| self.bytes -= change.bytes())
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
    pub(crate) fn store(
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

    pub(crate) fn purge(&self, ids: &[MinionId]) {
        self.waiting.lock().discard(ids, true);
    }

    /// Drops the data of `ids` that has not been written, and any that is still being rendered.
    pub(crate) fn cancel(&self, ids: &[MinionId]) {
        self.waiting.lock().discard(ids, false);
    }

    /// The data that has not been written.
    pub(crate) fn snapshots(&self) -> Vec<(MinionId, Snapshot)> {
        let waiting = self.waiting.lock();
        (waiting.changes.iter())
            .filter_map(|(id, change)| Some((id.clone(), change.snapshot.clone()?)))
            .collect()
    }

    pub(crate) fn ids(&self) -> HashSet<MinionId> {
        self.waiting.lock().changes.keys().cloned().collect()
    }

    pub(crate) fn len(&self) -> usize {
        self.waiting.lock().changes.len()
    }

    pub(crate) fn bytes(&self) -> usize {
        self.waiting.lock().bytes
    }

    pub(crate) fn is_failing(&self) -> bool {
        self.progress.borrow().is_failing
    }

    /// Has all that is waiting tried now, and returns how much of it is left after `time_limit`.
    pub(crate) async fn flush(&self, time_limit: Duration) -> usize {
        let serial = self.hurry(time_limit).await;
        (self.waiting.lock().changes.values())
            .filter(|change| change.serial < serial)
            .count()
    }

    /// Has all that is waiting tried now, and returns a serial above theirs.
    pub(crate) async fn hurry(&self, time_limit: Duration) -> u64 {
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

/// The only writer, so that a minion's changes reach the backend in order.
pub(crate) async fn write(master: Arc<Master>) {
    let queue = &master.writes;
    let mut batch = BATCH;
    loop {
        let _ = timeout(RETRY, queue.wake.notified()).await;
        let (mut changes, tried) = {
            let waiting = queue.waiting.lock();
            (Vec::from_iter(waiting.changes.clone()), waiting.last_serial)
        };
        // With this and ever smaller batches, one record that always fails cannot hold up the others.
        changes.shuffle(&mut rand::rng());
        let mut outcome = Ok(());
        for changes in changes.chunks(batch) {
            outcome = apply(&master, changes).await;
            if outcome.is_err() {
                break;
            }
        }
        match (&outcome, queue.is_failing()) {
            (Err(error), false) => {
                error!("{error}; minions' data waits in memory until it can be written")
            }
            (Ok(()), true) => warn!("the cache is being written again"),
            _ => {}
        }
        batch = if outcome.is_ok() {
            BATCH
        } else {
            batch.div_ceil(2)
        };
        queue.progress.send_replace(Progress {
            tried,
            is_failing: outcome.is_err(),
        });
    }
}

async fn apply(master: &Master, changes: &[(MinionId, Change)]) -> Result<(), FleetError> {
    let is_current = |waiting: &Waiting, (id, change): &(MinionId, Change)| {
        waiting
            .changes
            .get(id)
            .is_some_and(|current| current.serial == change.serial)
    };
    let mut purged = Vec::new();
    let mut snapshots = Vec::new();
    for (id, change) in changes
        .iter()
        .filter(|entry| is_current(&master.writes.waiting.lock(), entry))
    {
        purged.extend(change.purges.then(|| id.clone()));
        snapshots.extend(change.snapshots().map(|one| (id.clone(), one.clone())));
    }
    if !purged.is_empty() {
        master
            .minions
            .release(&purged)
            .await?
            .iter()
            .for_each(|note| info!("{note}"));
    }
    let overtaken = overtaken(master, &snapshots).await?;
    snapshots.retain(|(id, _)| !overtaken.contains(id));
    let refused = master.minions.record(&snapshots).await?;
    let written = Timestamp::now();
    (master.writes.waiting.lock().written)
        .extend(snapshots.iter().map(|(id, _)| (id.clone(), written)));
    for (id, error) in &refused {
        error!("{error}; {id} is unknown to grain and pillar targets until its data fits");
        master
            .healer
            .leave_alone(std::slice::from_ref(id), Duration::from_hours(1));
    }
    for (id, _) in snapshots
        .iter()
        .filter(|(id, _)| refused.iter().all(|(other, _)| other != id))
    {
        if master.settings.fires_refresh_events {
            let data = Fields::new().with("Minion data cache refresh", id);
            master.events.fire(&format!("minion/refresh/{id}"), data);
        }
    }
    let mut waiting = master.writes.waiting.lock();
    for entry in changes {
        if is_current(&waiting, entry) {
            waiting.take(&entry.0);
        }
    }
    Ok(())
}

/// The minions that have left, and whose grains someone else has written since we learned ours. They
/// have moved to another master. What a connected minion last said is always its newest.
async fn overtaken(
    master: &Master,
    snapshots: &[(MinionId, Snapshot)],
) -> Result<HashSet<MinionId>, FleetError> {
    let absent = Vec::from_iter(
        snapshots
            .iter()
            .filter(|(id, _)| !master.presence.contains(id)),
    );
    if absent.is_empty() {
        return Ok(HashSet::new());
    }
    let ids = Vec::from_iter(absent.iter().map(|(id, _)| id.clone()));
    let times = master.minions.times_of_grains(&ids).await?;
    let cached = master.minions.snapshots(&ids).await?;
    let waiting = master.writes.waiting.lock();
    let mut overtaken = HashSet::new();
    for (((id, ours), time), cached) in absent.into_iter().zip(times).zip(cached) {
        let age = waiting
            .learned
            .get(id)
            .map_or(0, |at| at.elapsed().as_secs());
        let learned = Timestamp::from_unix_seconds(Timestamp::now().unix_seconds() - age as i64);
        let is_later = time > learned.max(waiting.written.get(id).copied());
        // With equal grains it may be an attempt of ours, whose answer was lost.
        let differs =
            cached.is_some_and(|theirs| theirs.grains.as_bytes() != ours.grains.as_bytes());
        if is_later && differs {
            overtaken.insert(id.clone());
        }
    }
    Ok(overtaken)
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
