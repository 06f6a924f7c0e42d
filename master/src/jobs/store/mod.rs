//! Where jobs and their returns are kept: the [`JobStore`] trait, and the choice of its implementation.

#[cfg(test)]
mod conformance;
mod files;
#[cfg(test)]
mod memory;
mod syncer;

use std::error::Error;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::future::BoxFuture;
use salt_rs_cache::async_trait;
use salt_rs_model::{Config, ConfigError, Fields, Jid, MinionId, Pack, Packed};

use files::FileJobs;
#[cfg(test)]
pub(crate) use memory::MemoryJobs;

/// The job store that the config names. Nothing is read yet.
pub(crate) fn open(config: &Config) -> Result<Arc<dyn JobStore>, ConfigError> {
    Ok(Arc::new(FileJobs::from_config(config)?))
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

    /// Every job that was created or has a return, oldest first.
    async fn jids(&self) -> Result<Vec<Jid>, JobStoreError>;

    /// Removes each job, with its returns, that has not been written to for longer than `lifetime`.
    async fn expire(&self, lifetime: Duration) -> Result<(), JobStoreError>;

    /// When the store came to be, if it knows. It cannot have held an earlier job.
    async fn began(&self) -> Option<SystemTime>;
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
    #[error("{0}")]
    Unavailable(#[source] Box<dyn Error + Send + Sync>),
}

impl JobStoreError {
    fn unavailable(error: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        Self::Unavailable(error.into())
    }
}
