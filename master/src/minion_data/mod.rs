//! Keeping the minion data cache true: writing what minions report, and asking for what is missing.

mod arrivals;
mod healer;
mod mine;
mod queue;
mod refresh;
mod writer;

use std::sync::Arc;
use std::time::Duration;

use salt_rs_fleet::{
    Cleared, FleetError, Minions, Reporter, Selection, Snapshot, Unknowns, counted,
};
use salt_rs_model::{Config, ConfigError, MinionId};
use salt_rs_targeting::{Source, Target};
use tokio::time::Instant;
use tracing::warn;

pub(crate) use arrivals::Arrival;
use arrivals::Arrivals;
use healer::Healer;
use queue::{Stored, WriteQueue};

use crate::delivery::Publisher;
use crate::events::Events;
use crate::metrics::{Limit, Metrics};
use crate::presence::Presence;
use crate::timing::Timing;

/// How long anything waits for minions' newest data to reach the cache.
const WRITE_TIMEOUT: Duration = Duration::from_secs(2);
const PURGE_TIMEOUT: Duration = Duration::from_secs(10);
/// How long data that an operator cleared stays so, unless its minion sends it unasked.
const CLEARED_FOR: Duration = Duration::from_mins(10);

#[derive(Clone, Copy)]
pub(crate) struct DataSettings {
    timing: Timing,
    max_queued_write_bytes: usize,
    fires_refresh_events: bool,
}

impl DataSettings {
    pub(crate) fn from_config(config: &Config) -> Result<Self, ConfigError> {
        let mebibytes = config.number("max_queued_write_mib", 1..=1usize << 20)?;
        Ok(Self {
            timing: Timing::from_config(config)?,
            max_queued_write_bytes: mebibytes.unwrap_or(512).saturating_mul(1 << 20),
            fires_refresh_events: config.flag("minion_data_cache_events")?.unwrap_or(true),
        })
    }
}

/// The daemon's one way to the minions' cached data.
pub(crate) struct MinionData {
    settings: DataSettings,
    minions: Arc<Minions>,
    presence: Arc<Presence>,
    publisher: Arc<Publisher>,
    events: Arc<Events>,
    metrics: Arc<Metrics>,
    writes: WriteQueue,
    healer: Healer,
    arrivals: Arrivals,
}

/// How the cache and the queue for it are doing.
pub(crate) struct DataHealth {
    pub(crate) cannot_read: bool,
    pub(crate) cannot_write: bool,
    pub(crate) queued_writes: usize,
    pub(crate) queued_write_bytes: usize,
}

impl MinionData {
    pub(crate) fn new(
        settings: DataSettings,
        minions: Arc<Minions>,
        presence: Arc<Presence>,
        publisher: Arc<Publisher>,
        events: Arc<Events>,
        metrics: Arc<Metrics>,
    ) -> Self {
        Self {
            settings,
            minions,
            presence,
            publisher,
            events,
            metrics,
            writes: WriteQueue::default(),
            healer: Healer::default(),
            arrivals: Arrivals::default(),
        }
    }

    /// Whom `target` selects among the sorted `accepted`, by the newest data that the master has,
    /// written or not. Unknown minions are asked for theirs soon.
    pub(crate) async fn select(
        &self,
        target: &Target,
        unknowns: Unknowns,
        accepted: &[MinionId],
        reporter: &dyn Reporter,
    ) -> Result<Selection, FleetError> {
        let looks_at_data =
            target.needs(Source::Grains) || target.needs(Source::Pillar) || target.needs_age();
        let mut unwritten = Vec::new();
        if looks_at_data && self.writes.flush(WRITE_TIMEOUT).await > 0 {
            unwritten = self.writes.snapshots();
            unwritten.retain(|(id, _)| accepted.binary_search(id).is_ok());
            reporter.note(&format!(
                "the newest data of {} has not reached the cache",
                counted(unwritten.len(), "minion")
            ));
        }
        let mut selection = self.minions.select(target, unknowns, reporter).await?;
        selection.amend(target, &unwritten)?;
        self.suspect(selection.unknown.iter().cloned());
        Ok(selection)
    }

    /// Has the data of `id` count as on its way, until the result is dropped.
    pub(crate) fn expect_arrival(&self, id: &MinionId) -> Arrival<'_> {
        self.arrivals.start(id)
    }

    /// Caches what was learned about `id` at that time, unless something newer is known. It waits
    /// briefly for the write, so that a target sees a grain once `grains.setval` has returned.
    pub(crate) async fn store(&self, id: &MinionId, snapshot: Snapshot, learned: Instant) {
        if !self.minions.caches_minion_data() {
            return;
        }
        let room = self.settings.max_queued_write_bytes;
        match self.writes.store(id, snapshot, learned, room) {
            Stored::Outdated => {}
            Stored::Queued => {
                self.healer.received(id);
                self.arrivals.delivered(id);
                if !self.writes.is_failing() {
                    self.writes.hurry(WRITE_TIMEOUT).await;
                }
            }
            Stored::NoRoom => {
                warn!(
                    "the queue for the cache is full, at {} MiB (max_queued_write_mib); {id} will be asked for its grains again",
                    room >> 20
                );
                self.metrics.shed(Limit::QueuedWrites);
                self.healer.received(id);
                self.suspect([id.clone()]);
            }
        }
    }

    /// Has `ids` asked for their grains soon, if they are connected.
    pub(crate) fn suspect(&self, ids: impl IntoIterator<Item = MinionId>) {
        self.healer.suspect(ids);
    }

    /// Drops the data of `ids` that has not been written, and any that is still being rendered.
    pub(crate) fn cancel_writes(&self, ids: &[MinionId]) {
        self.writes.cancel(ids);
    }

    /// An operator is about to clear this data, so it is not to be put back.
    pub(crate) fn expect_clearing(&self, what: Cleared, ids: &[MinionId]) {
        match what {
            Cleared::GrainsOrPillar => {
                self.healer.leave_alone(ids, CLEARED_FOR);
                self.writes.cancel(ids);
                self.minions.expect_clearing(ids);
            }
            Cleared::Mine => self.healer.leave_mines_alone(ids, CLEARED_FOR),
        }
    }

    /// Queues the removal of all that is cached about `ids`, unless another master needs it.
    pub(crate) fn queue_purge(&self, ids: &[MinionId]) {
        self.writes.purge(ids);
    }

    /// Like [`queue_purge`](Self::queue_purge), and tells `reporter` what remains, and why.
    pub(crate) async fn purge(
        &self,
        ids: &[MinionId],
        reporter: &dyn Reporter,
    ) -> Result<(), FleetError> {
        if ids.is_empty() {
            return Ok(());
        }
        self.queue_purge(ids);
        if self.writes.flush(PURGE_TIMEOUT).await > 0 {
            reporter.note(
                "the cache cannot be written; the master will purge it when it can, unless it is restarted first",
            );
            return Ok(());
        }
        let (_, notes) = self.minions.masters().unclaimed(ids).await?;
        for note in notes {
            reporter.note(&note);
        }
        Ok(())
    }

    /// Has all that is queued written now. Returns how many minions' data is left after `time_limit`.
    pub(crate) async fn flush(&self, time_limit: Duration) -> usize {
        self.writes.flush(time_limit).await
    }

    pub(crate) fn health(&self) -> DataHealth {
        DataHealth {
            cannot_read: self.healer.has_failed_audit(),
            cannot_write: self.writes.is_failing(),
            queued_writes: self.writes.len(),
            queued_write_bytes: self.writes.bytes(),
        }
    }
}
