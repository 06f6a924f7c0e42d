//! The one task that writes minions' data, so that each minion's changes reach the backend in order.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use rand::seq::SliceRandom;
use salt_rs_fleet::{FleetError, Snapshot};
use salt_rs_model::{Fields, MinionId};
use tracing::{error, info, warn};

use super::MinionData;
use super::queue::Change;
use crate::events::Origin;

const LARGEST_BATCH: usize = 256;
const RETRY: Duration = Duration::from_secs(1);
/// How long a minion is not asked again for data that the store has refused.
const REFUSED_FOR: Duration = Duration::from_hours(1);

impl MinionData {
    pub(crate) async fn keep_writing(self: Arc<Self>) {
        let mut batch_size = LARGEST_BATCH;
        loop {
            let mut round = self.writes.start_round(RETRY).await;
            // With this and ever smaller batches, one record that always fails cannot hold up the others.
            round.changes.shuffle(&mut rand::rng());
            let outcome = self.write_in_batches(&round.changes, batch_size).await;
            match (&outcome, self.writes.is_failing()) {
                (Err(error), false) => {
                    error!("{error}; minions' data waits in memory until it can be written");
                }
                (Ok(()), true) => warn!("the cache is being written again"),
                _ => {}
            }
            batch_size = match outcome {
                Ok(()) => LARGEST_BATCH,
                Err(_) => batch_size.div_ceil(2),
            };
            self.writes.end_round(&round, outcome.is_err());
        }
    }

    async fn write_in_batches(
        &self,
        changes: &[(MinionId, Change)],
        size: usize,
    ) -> Result<(), FleetError> {
        for batch in changes.chunks(size) {
            self.write(batch).await?;
            self.writes.remove(batch);
        }
        Ok(())
    }

    async fn write(&self, changes: &[(MinionId, Change)]) -> Result<(), FleetError> {
        let mut purged = Vec::new();
        let mut snapshots = Vec::new();
        for (id, change) in changes {
            if !self.writes.is_current(id, change) {
                continue;
            }
            if change.purges {
                purged.push(id.clone());
            }
            snapshots.extend(change.snapshots().map(|one| (id.clone(), one.clone())));
        }
        if !purged.is_empty() {
            for note in self.minions.masters().release(&purged).await? {
                info!("{note}");
            }
        }
        let overtaken = self.overtaken(&snapshots).await?;
        snapshots.retain(|(id, _)| !overtaken.contains(id));
        let refused = self.minions.record(&snapshots).await?;
        self.writes.note_written(snapshots.iter().map(|(id, _)| id));
        for (id, error) in &refused {
            error!("{error}; {id} is unknown to grain and pillar targets until its data fits");
            self.healer
                .leave_alone(std::slice::from_ref(id), REFUSED_FOR);
        }
        for (id, _) in &snapshots {
            if self.settings.fires_refresh_events && refused.iter().all(|(other, _)| other != id) {
                let data = Fields::new().with("Minion data cache refresh", id);
                self.events
                    .fire(Origin::Master, &format!("minion/refresh/{id}"), data);
            }
        }
        Ok(())
    }

    /// The minions that have left, and whose grains someone else has written since we learned ours. They
    /// have moved to another master. What a connected minion last said is always its newest.
    async fn overtaken(
        &self,
        snapshots: &[(MinionId, Snapshot)],
    ) -> Result<HashSet<MinionId>, FleetError> {
        let absent = Vec::from_iter(
            snapshots
                .iter()
                .filter(|(id, _)| !self.presence.contains(id)),
        );
        let mut overtaken = HashSet::new();
        if absent.is_empty() {
            return Ok(overtaken);
        }
        let ids = Vec::from_iter(absent.iter().map(|(id, _)| id.clone()));
        let times = self.minions.times_of_grains(&ids).await?;
        let cached = self.minions.snapshots(&ids).await?;
        for (((id, ours), time), cached) in absent.into_iter().zip(times).zip(cached) {
            let is_later = time > self.writes.last_knowledge(id);
            // With equal grains it may be an attempt of ours, whose answer was lost.
            let differs =
                cached.is_some_and(|theirs| theirs.grains.as_bytes() != ours.grains.as_bytes());
            if is_later && differs {
                overtaken.insert(id.clone());
            }
        }
        Ok(overtaken)
    }
}
