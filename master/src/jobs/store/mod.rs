//! Where jobs and their returns are kept: the [`JobStore`] trait, and the choice of its implementation.

#[cfg(test)]
mod conformance;
mod files;
mod group;
#[cfg(test)]
mod memory;
mod syncer;

use std::error::Error;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::future::BoxFuture;
use salt_rs_cache::async_trait;
use salt_rs_fleet::group::Group;
use salt_rs_model::{Config, ConfigError, Fields, Jid, MinionId, Pack, Packed};

use files::FileJobs;
pub(crate) use group::GroupJobs;
#[cfg(test)]
pub(crate) use memory::MemoryJobs;

/// The job store of a master with this config, which is in `group` or alone. Nothing is read yet.
pub(crate) fn open(
    config: &Config,
    group: Option<Arc<Group>>,
) -> Result<Arc<dyn JobStore>, ConfigError> {
    let own = Arc::new(FileJobs::from_config(config)?);
    Ok(match group {
        Some(group) => GroupJobs::new(group, own),
        None => own,
    })
}

/// Holds jobs, and at most one return of each minion for each.
///
/// What is not there is `None` or an empty list, and a store that cannot be read is an error. A write
/// can be read back as soon as its call has ended, and outlives the process. It outlives a power cut
/// once its [`Durable`] has resolved, and so does every write that ended before it began.
#[async_trait]
pub(crate) trait JobStore: Send + Sync {
    /// Stores a new job. `load` has Salt's `fun`, `arg`, `tgt` and so on.
    async fn create(
        &self,
        jid: &Jid,
        load: Fields,
        recipients: &[MinionId],
    ) -> Result<Durable, JobStoreError>;

    /// Replaces the recipients of a job that has been created.
    async fn set_recipients(
        &self,
        jid: &Jid,
        recipients: &[MinionId],
    ) -> Result<Durable, JobStoreError>;

    /// Lets Salt's own client, run by the user `uid`, read a job's load and recipients. It gives up on
    /// a job that it cannot find. A store that those clients do not read has nothing to do.
    async fn show_to(&self, jid: &Jid, uid: u32) -> Result<(), JobStoreError> {
        let _ = (jid, uid);
        Ok(())
    }

    /// Stores a return, unless that minion has one already. The job need not have been created.
    async fn add_return(
        &self,
        jid: &Jid,
        id: &MinionId,
        stored: StoredReturn,
    ) -> Result<AddedReturn, JobStoreError>;

    /// The load that a job was created with.
    async fn load(&self, jid: &Jid) -> Result<Option<Packed>, JobStoreError>;

    /// Whom a job was sent to, sorted.
    async fn recipients(&self, jid: &Jid) -> Result<Vec<MinionId>, JobStoreError>;

    /// Who has returned for a job, sorted.
    async fn returned(&self, jid: &Jid) -> Result<Vec<MinionId>, JobStoreError>;

    /// The [record](StoredReturn::record) of each return for a job, sorted by minion. A damaged one
    /// costs only itself.
    async fn returns(
        &self,
        jid: &Jid,
    ) -> Result<Vec<(MinionId, Result<Packed, JobStoreError>)>, JobStoreError>;

    /// One return, as it was added.
    async fn read_return(
        &self,
        jid: &Jid,
        id: &MinionId,
    ) -> Result<Option<StoredReturn>, JobStoreError>;

    /// Every job that was created or has a return, oldest first.
    async fn jids(&self) -> Result<Vec<Jid>, JobStoreError>;

    /// Removes each job, with its returns, that has not been written to for longer than `lifetime`.
    async fn expire(&self, lifetime: Duration) -> Result<(), JobStoreError>;

    /// When the store came to be, if it knows. It cannot have held an earlier job.
    async fn began(&self) -> Option<SystemTime>;

    /// Makes sure that this master can read another master's job through an outage.
    async fn keep_nearby(&self, jid: &Jid) -> Result<(), JobStoreError> {
        let _ = jid;
        Ok(())
    }

    /// Takes in what Python Salt has written for a job, to the files of its own job cache.
    async fn take_from_files(&self, jid: &Jid) -> Result<(), JobStoreError> {
        let _ = jid;
        Ok(())
    }

    /// A number that changes whenever the store may have lost something, or a read had to do without it.
    async fn disruptions(&self) -> Result<u64, JobStoreError> {
        Ok(0)
    }
}

/// Resolves once a write would outlive a power cut. The work goes on if this is dropped.
pub(crate) type Durable = BoxFuture<'static, Result<(), JobStoreError>>;

/// One minion's return, on its way into the store.
pub(crate) struct StoredReturn {
    pub(crate) value: Packed,
    /// Its `retcode` and `success`, where it sent them.
    pub(crate) status: Fields,
    pub(crate) outputter: Option<String>,
}

impl StoredReturn {
    fn from_record(record: &Packed, outputter: Option<String>) -> Self {
        let view = record.view();
        Self {
            value: record.share(view.get("return").unwrap_or(view)),
            status: Fields::copy(view, &["return"]),
            outputter,
        }
    }

    /// The map that Salt keeps: `return`, and then the status.
    fn record(&self) -> Result<Packed, JobStoreError> {
        let status = self.status.packed().map_err(JobStoreError::unavailable)?;
        let mut record = Fields::new().with("return", &self.value);
        record.extend(status.view().as_map().into_iter().flatten());
        record.packed().map_err(JobStoreError::unavailable)
    }
}

pub(crate) struct AddedReturn {
    /// False if this minion's return was there already. The first one stands.
    pub(crate) is_first: bool,
    pub(crate) durable: Durable,
}

/// Why the store cannot be read or written. The cause names the place.
#[derive(Debug, thiserror::Error)]
pub(crate) enum JobStoreError {
    /// One record is there, but cannot be decoded.
    #[error("{place}: {source}")]
    Damaged {
        place: String,
        source: Box<dyn Error + Send + Sync>,
    },
    /// Another master has just made a job with the same id.
    #[error("the jid {0} is in use")]
    Taken(Jid),
    #[error("{0}")]
    Unavailable(#[source] Box<dyn Error + Send + Sync>),
}

impl JobStoreError {
    fn unavailable(error: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        Self::Unavailable(error.into())
    }
}

/// Tells whether the reads from a group's store, from its making on, have had all that is there.
pub(crate) struct Steadiness(Result<u64, JobStoreError>);

impl Steadiness {
    pub(crate) async fn of(store: &dyn JobStore) -> Self {
        Self(store.disruptions().await)
    }

    /// Why the reads may have missed something, if they may.
    pub(crate) async fn gap(&self, store: &dyn JobStore) -> Option<String> {
        match (&self.0, &store.disruptions().await) {
            (Err(error), _) | (_, Err(error)) => {
                Some(format!("this master is cut off from its group: {error}"))
            }
            (Ok(before), Ok(now)) => {
                (before != now).then(|| "the group's store failed during the reading".into())
            }
        }
    }
}
