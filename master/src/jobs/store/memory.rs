//! A job store in memory, for tests.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use salt_rs_cache::async_trait;
use salt_rs_model::{Fields, Jid, MinionId, Pack, Packed};
use tokio::time::Instant;

use super::{AddedReturn, Durable, JobStore, JobStoreError, StoredReturn};

/// A [`JobStore`] that lives in memory, and fails on request.
#[derive(Default)]
pub(crate) struct MemoryJobs(Mutex<State>);

#[derive(Default)]
struct State {
    jobs: BTreeMap<Jid, Job>,
    is_down: bool,
}

#[derive(Clone, Default)]
struct Job {
    load: Option<Packed>,
    recipients: Vec<MinionId>,
    returns: BTreeMap<MinionId, (Packed, Option<String>)>,
    written: Option<Instant>,
}

impl MemoryJobs {
    /// While the store is down, every call fails.
    pub(crate) fn set_down(&self, is_down: bool) {
        self.0.lock().is_down = is_down;
    }

    fn jobs(&self) -> Result<MappedMutexGuard<'_, BTreeMap<Jid, Job>>, JobStoreError> {
        let state = self.0.lock();
        if state.is_down {
            return Err(JobStoreError::unavailable("the job store is down"));
        }
        Ok(MutexGuard::map(state, |state| &mut state.jobs))
    }

    fn read(&self, jid: &Jid) -> Result<Job, JobStoreError> {
        Ok(self.jobs()?.get(jid).cloned().unwrap_or_default())
    }
}

#[async_trait]
impl JobStore for MemoryJobs {
    async fn create(
        &self,
        jid: &Jid,
        load: Fields,
        recipients: &[MinionId],
    ) -> Result<Durable, JobStoreError> {
        let mut jobs = self.jobs()?;
        let job = jobs.entry(jid.clone()).or_default();
        job.load = Some(load.packed().map_err(JobStoreError::unavailable)?);
        job.recipients = recipients.to_vec();
        job.recipients.sort_unstable();
        job.written = Some(Instant::now());
        Ok(Box::pin(async { Ok(()) }))
    }

    async fn set_recipients(
        &self,
        jid: &Jid,
        recipients: &[MinionId],
    ) -> Result<Durable, JobStoreError> {
        self.jobs()?.entry(jid.clone()).or_default().recipients = recipients.to_vec();
        Ok(Box::pin(async { Ok(()) }))
    }

    async fn add_return(
        &self,
        jid: &Jid,
        id: &MinionId,
        stored: StoredReturn,
    ) -> Result<AddedReturn, JobStoreError> {
        let mut jobs = self.jobs()?;
        let job = jobs.entry(jid.clone()).or_default();
        let is_first = !job.returns.contains_key(id);
        job.returns
            .entry(id.clone())
            .or_insert((stored.record()?, stored.outputter));
        job.written = Some(Instant::now());
        let durable = Box::pin(async { Ok(()) });
        Ok(AddedReturn { is_first, durable })
    }

    async fn load(&self, jid: &Jid) -> Result<Option<Packed>, JobStoreError> {
        Ok(self.read(jid)?.load)
    }

    async fn recipients(&self, jid: &Jid) -> Result<Vec<MinionId>, JobStoreError> {
        Ok(self.read(jid)?.recipients)
    }

    async fn returned(&self, jid: &Jid) -> Result<Vec<MinionId>, JobStoreError> {
        Ok(self.read(jid)?.returns.into_keys().collect())
    }

    async fn returns(
        &self,
        jid: &Jid,
    ) -> Result<Vec<(MinionId, Result<Packed, JobStoreError>)>, JobStoreError> {
        let returns = self.read(jid)?.returns.into_iter();
        Ok(returns.map(|(id, (record, _))| (id, Ok(record))).collect())
    }

    async fn read_return(
        &self,
        jid: &Jid,
        id: &MinionId,
    ) -> Result<Option<StoredReturn>, JobStoreError> {
        let found = self.read(jid)?.returns.remove(id);
        Ok(found.map(|(record, outputter)| StoredReturn::from_record(&record, outputter)))
    }

    async fn jids(&self) -> Result<Vec<Jid>, JobStoreError> {
        Ok(self.jobs()?.keys().cloned().collect())
    }

    async fn expire(&self, lifetime: Duration) -> Result<(), JobStoreError> {
        let is_young = |job: &Job| job.written.is_some_and(|at| at.elapsed() <= lifetime);
        self.jobs()?.retain(|_, job| is_young(job));
        Ok(())
    }

    async fn began(&self) -> Option<SystemTime> {
        None
    }
}
