//! Jobs: choosing the minions, sending, waiting, and keeping the returns.
//!
//! Every source of jobs builds a [`JobRequest`], gets a [`Permit`](crate::access::Permit) for it, and
//! reads the [`JobUpdate`]s that `Jobs::submit` gives.

mod active_jobs;
mod batch;
mod choice;
mod definitions;
mod delivery;
mod held;
mod offers;
mod outgoing;
mod record;
mod relaying;
mod remote;
mod request;
mod returns;
mod running_job;
pub(crate) mod store;
mod submit;
mod update;
mod wait;

use std::collections::HashSet;
use std::slice;
use std::sync::Arc;
use std::time::Duration;

use salt_rs_fleet::{FleetError, FleetErrorKind};
use salt_rs_model::{Config, ConfigError, Fields, Jid, MinionId, Packed};
use salt_rs_targeting::Parser;
use tracing::warn;

use active_jobs::ActiveJobs;
pub(crate) use active_jobs::BACKLOG_BYTES;
pub use batch::{Batch, BatchSize, BatchUpdate};
pub(crate) use definitions::Definitions;
pub(crate) use held::HeldJob;
use offers::Offers;
use outgoing::Outgoing;
pub use request::{
    Call, CallOptions, Following, FunctionCall, JobRequest, Selector, TargetText, Waiting,
};
pub(crate) use returns::{Return, ReturnedJob, overall_retcode};
use store::{JobStore, JobStoreError};
pub use update::{Answer, JobUpdate, NoReturnReason, Standing};

use crate::access::Principal;
use crate::auth::Revocation;
use crate::delivery::{PING, Publisher};
use crate::events::Events;
use crate::group::Membership;
use crate::metrics::Metrics;
use crate::minion_data::MinionData;
use crate::presence::Presence;
use crate::tasks::every;
use crate::timing::Timing;

/// The function that tells a minion's release.
pub(crate) const VERSION: &str = "test.version";

#[derive(Clone)]
pub(crate) struct JobSettings {
    timing: Timing,
    gather_job_timeout: Duration,
    busy_minion_timeout: Duration,
    /// How long a job that no command waits for is kept for minions that missed it.
    missed_job_timeout: Duration,
    keeps_returns: bool,
    /// How long a job is stored after its last return, unless that is for ever.
    lifetime: Option<Duration>,
    /// Reads the target of a stored job, and one that brings no definitions.
    parser: Parser,
    /// The same without aliases.
    plain_parser: Parser,
}

impl JobSettings {
    pub(crate) fn from_config(config: &Config) -> Result<Self, ConfigError> {
        let seconds = |name, default| {
            Ok(config
                .seconds(name)?
                .unwrap_or(Duration::from_secs(default)))
        };
        let hours = config.number("keep_jobs", 0.0..=87_600.0)?.unwrap_or(24.0);
        let lifetime = config.seconds("keep_jobs_seconds")?;
        let lifetime = lifetime.unwrap_or(Duration::from_secs_f64(hours * 3600.0));
        Ok(Self {
            timing: Timing::from_config(config)?,
            gather_job_timeout: seconds("gather_job_timeout", 10)?,
            busy_minion_timeout: seconds("busy_minion_timeout", 300)?,
            missed_job_timeout: seconds("missed_job_timeout", 60)?,
            keeps_returns: config.flag("job_cache")?.unwrap_or(true),
            lifetime: Some(lifetime).filter(|time| !time.is_zero()),
            parser: Parser::from_config(config)?.with_aliases(config)?,
            plain_parser: Parser::from_config(config)?,
        })
    }
}

/// The services that jobs rest on.
pub(crate) struct JobDependencies {
    pub(crate) store: Arc<dyn JobStore>,
    pub(crate) publisher: Arc<Publisher>,
    pub(crate) data: Arc<MinionData>,
    pub(crate) revocation: Arc<Revocation>,
    pub(crate) presence: Arc<Presence>,
    pub(crate) events: Arc<Events>,
    pub(crate) metrics: Arc<Metrics>,
    pub(crate) group: Option<Arc<Membership>>,
}

pub(crate) struct Jobs {
    settings: JobSettings,
    uses: JobDependencies,
    active: ActiveJobs,
    offers: Offers,
    /// Held while a job under an id of its caller's choice is checked and stored.
    chosen_jids: tokio::sync::Mutex<()>,
}

/// Why a job was not sent, or could not be followed to its end.
#[derive(Debug, thiserror::Error)]
enum JobError {
    #[error("the job was not sent, because it cannot be stored: {0}")]
    Unstored(#[source] JobStoreError),
    #[error("the job was not sent, because the jid {0} is in use")]
    JidInUse(Jid),
    #[error(transparent)]
    Unsealed(salt_rs_wire::WireError),
    #[error("this command is {limit} MiB behind the returns of job {0}", limit = BACKLOG_BYTES >> 20)]
    Behind(Jid),
}

impl From<JobError> for FleetError {
    fn from(error: JobError) -> Self {
        let kind = match error {
            JobError::Unstored(_) => FleetErrorKind::Outage,
            JobError::JidInUse(_) => FleetErrorKind::Call,
            JobError::Unsealed(_) | JobError::Behind(_) => FleetErrorKind::Operation,
        };
        kind.because(error)
    }
}

impl Jobs {
    pub(crate) fn new(settings: JobSettings, uses: JobDependencies) -> Self {
        Self {
            settings,
            uses,
            active: ActiveJobs::default(),
            offers: Offers::default(),
            chosen_jids: ().into(),
        }
    }

    /// Pings `ids`, and returns those that do not answer within the `timeout` setting.
    pub(crate) async fn ping(&self, ids: Vec<MinionId>) -> HashSet<MinionId> {
        let mut watch = self.active.watch();
        self.publish_own(&watch.own_job(), PING, &[], &ids).await;
        let mut silent = HashSet::from_iter(ids);
        let gather = async {
            while !silent.is_empty()
                && let Some(answer) = watch.next().await
            {
                silent.remove(&answer.id);
            }
        };
        let _ = tokio::time::timeout(self.settings.timing.timeout, gather).await;
        silent
    }

    /// The jobs that `id` may still run, oldest first, less those that it has `started`.
    pub(crate) fn missed_by(
        &self,
        id: &MinionId,
        started: impl Iterator<Item = Jid>,
    ) -> Vec<Fields> {
        self.uses.presence.asked_for_jobs(id);
        for jid in started {
            self.offers.withdraw(&jid, id);
        }
        let publisher = &self.uses.publisher;
        let jobs = self
            .offers
            .hand_over(id, publisher.subscribers().now(), publisher.key_number());
        let own_copy = |job: Arc<Outgoing>| job.copy_for(slice::from_ref(id), publisher);
        jobs.into_iter().map(own_copy).collect()
    }

    /// What each minion has returned so far, if the job was sent for `principal`.
    pub(crate) async fn returns_for(
        &self,
        principal: &Principal,
        jid: &Jid,
    ) -> Result<Option<Vec<(MinionId, Packed)>>, JobStoreError> {
        let store = &self.uses.store;
        let is_theirs = |load: Packed| {
            let sender = principal.minion().map(MinionId::as_str);
            load.view().text("user") == Some(&principal.name()) && load.view().text("id") == sender
        };
        if !store.load(jid).await?.is_some_and(is_theirs) {
            return Ok(None);
        }
        let returns = store.returns(jid).await?.into_iter();
        returns
            .map(|(id, record)| Ok(Some((id, record?))))
            .collect()
    }

    /// Removes old jobs, from memory and from the store.
    pub(crate) async fn keep_expiring(self: Arc<Self>) {
        let least = Duration::from_secs(1);
        let most = Duration::from_mins(1);
        let lifetime = self.settings.lifetime;
        let mut timer = every(lifetime.map_or(most, |lifetime| (lifetime / 4).clamp(least, most)));
        loop {
            timer.tick().await;
            self.active.forget_idle();
            self.offers.forget_expired();
            if let Some(lifetime) = lifetime
                && let Err(error) = self.uses.store.expire(lifetime).await
            {
                warn!("cannot remove old jobs: {error}");
            }
        }
    }
}
