//! What the daemon's tasks share.

use std::sync::Arc;
use std::time::Duration;

use salt_rs_fleet::Minions;
use tokio::time::{Interval, MissedTickBehavior};

use crate::auth::{Admission, Credentials};
use crate::events::Events;
use crate::files::FileServer;
use crate::jobs::{ActiveJobs, JobCache, Offers, Subscribers, Syncer};
use crate::metrics::Metrics;
use crate::net::ConnectionLimiter;
use crate::presence::Presence;
use crate::records::{Arrivals, Healer, WriteQueue};
use crate::serve::PillarSource;
use crate::settings::Settings;

/// Each part has its own lock, and none is held across an `await` or while another is taken.
pub(crate) struct Master {
    pub(crate) settings: Settings,
    pub(crate) minions: Arc<Minions>,
    pub(crate) admission: Admission,
    pub(crate) credentials: Credentials,
    pub(crate) limiter: ConnectionLimiter,
    pub(crate) presence: Presence,
    pub(crate) subscribers: Subscribers,
    pub(crate) active_jobs: ActiveJobs,
    pub(crate) offers: Offers,
    pub(crate) job_cache: JobCache,
    pub(crate) syncer: Syncer,
    pub(crate) events: Events,
    pub(crate) writes: WriteQueue,
    pub(crate) healer: Healer,
    pub(crate) arrivals: Arrivals,
    pub(crate) files: FileServer,
    pub(crate) pillar: PillarSource,
    pub(crate) metrics: Arc<Metrics>,
    /// See [`crate::control::settings_digest`].
    pub(crate) settings_digest: String,
}

impl Master {
    /// Runs disk or RSA work off the async threads.
    pub(crate) async fn blocking<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> T + Send + 'static,
    ) -> T {
        let master = self.clone();
        match tokio::task::spawn_blocking(move || work(&master)).await {
            Ok(result) => result,
            Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
            // The runtime is shutting down, and is about to drop this task too.
            Err(_) => std::future::pending().await,
        }
    }
}

/// A timer for a chore, which does not try to make up for lost time.
pub(crate) fn every(period: Duration) -> Interval {
    let mut timer = tokio::time::interval(period);
    timer.set_missed_tick_behavior(MissedTickBehavior::Delay);
    timer
}
