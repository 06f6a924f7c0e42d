//! The jobs of a group of masters.
//!
//! Each job is a table in the group's store, with the rows `/load` and `/recipients`, and one under the id
//! of each minion that has returned. A master also keeps what passes through it in its own job cache. That
//! lets it serve through an outage, and give back to the store what a failover has lost.

mod batcher;
mod copying;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use salt_rs_cache::group::Row;
use salt_rs_cache::{CacheError, async_trait};
use salt_rs_fleet::group::{Group, Stored};
use salt_rs_model::{Fields, Jid, MinionId, Pack, Packed};
use serde::de::DeserializeOwned;

use batcher::Batcher;
use copying::Backlog;

use super::{AddedReturn, Durable, JobStore, JobStoreError, StoredReturn};

const PREFIX: &str = "jobs/";
/// No minion's id has a slash.
const LOAD: &str = "/load";
const RECIPIENTS: &str = "/recipients";

/// The row of a return: its [record](StoredReturn::record), and its outputter.
type ReturnRow = (Packed, Option<String>);

pub(crate) struct GroupJobs {
    group: Arc<Group>,
    own: Arc<dyn JobStore>,
    batcher: Arc<Batcher>,
    backlog: Mutex<Backlog>,
}

fn table(jid: &Jid) -> String {
    format!("{PREFIX}{jid}")
}

impl From<CacheError> for JobStoreError {
    fn from(error: CacheError) -> Self {
        Self::unavailable(error)
    }
}

fn genuine<T>(jid: &Jid, key: &str, row: Stored<T>) -> Result<T, JobStoreError> {
    row.value.map_err(|cause| JobStoreError::Damaged {
        place: format!("{key} of job {jid}, in the group's store"),
        source: cause.into(),
    })
}

/// What the store has said, or nothing if it is down. [`Steadiness`](super::Steadiness) tells which.
fn or_nothing<T: Default>(answer: Result<T, CacheError>) -> T {
    answer.unwrap_or_default()
}

fn minions_among(keys: Vec<String>) -> impl Iterator<Item = MinionId> {
    keys.into_iter().flat_map(|key| MinionId::new(&key))
}

impl GroupJobs {
    pub(crate) fn new(group: Arc<Group>, own: Arc<dyn JobStore>) -> Arc<Self> {
        Arc::new(Self {
            batcher: Batcher::new(group.clone()).into(),
            group,
            own,
            backlog: Mutex::default(),
        })
    }

    async fn read<T: DeserializeOwned>(
        &self,
        jid: &Jid,
        key: &str,
    ) -> Result<Option<T>, JobStoreError> {
        let row = or_nothing(self.group.get(&table(jid), key).await);
        row.map(|row| genuine(jid, key, row)).transpose()
    }

    fn job_rows(
        &self,
        jid: &Jid,
        load: &Packed,
        recipients: &[MinionId],
    ) -> Result<[Row; 2], CacheError> {
        Ok([
            self.group.row(&table(jid), RECIPIENTS, &recipients)?,
            self.group.row(&table(jid), LOAD, load)?,
        ])
    }

    fn return_row(
        &self,
        jid: &Jid,
        id: &MinionId,
        stored: &StoredReturn,
    ) -> Result<Row, JobStoreError> {
        let row: ReturnRow = (stored.record()?, stored.outputter.clone());
        Ok(self.group.row(&table(jid), id.as_str(), &row)?)
    }

    /// Must follow the write to this master's own copy. `disruptions` is from before that to the store.
    fn note_write(&self, jid: &Jid, is_in_store: bool, disruptions: u64) {
        if !is_in_store || self.group.disruptions() != disruptions {
            self.backlog.lock().add(jid);
        }
    }
}

#[async_trait]
impl JobStore for GroupJobs {
    async fn create(
        &self,
        jid: &Jid,
        load: Fields,
        recipients: &[MinionId],
    ) -> Result<Durable, JobStoreError> {
        let disruptions = self.group.disruptions();
        let packed = load.packed().map_err(JobStoreError::unavailable)?;
        let written = self
            .group
            .insert(&self.job_rows(jid, &packed, recipients)?)
            .await;
        if written
            .as_ref()
            .is_ok_and(|written| written.contains(&false))
        {
            return Err(JobStoreError::Taken(jid.clone()));
        }
        let durable = self.own.create(jid, load, recipients).await?;
        self.note_write(jid, written.is_ok(), disruptions);
        Ok(durable)
    }

    async fn set_recipients(
        &self,
        jid: &Jid,
        recipients: &[MinionId],
    ) -> Result<Durable, JobStoreError> {
        let disruptions = self.group.disruptions();
        let written = self
            .group
            .put(self.group.row(&table(jid), RECIPIENTS, &recipients)?)
            .await;
        let durable = self.own.set_recipients(jid, recipients).await?;
        self.note_write(jid, written.is_ok(), disruptions);
        Ok(durable)
    }

    async fn show_to(&self, jid: &Jid, uid: u32) -> Result<(), JobStoreError> {
        self.own.show_to(jid, uid).await
    }

    async fn add_return(
        &self,
        jid: &Jid,
        id: &MinionId,
        stored: StoredReturn,
    ) -> Result<AddedReturn, JobStoreError> {
        let disruptions = self.group.disruptions();
        let written = self
            .batcher
            .insert(self.return_row(jid, id, &stored)?)
            .await;
        let mut added = self.own.add_return(jid, id, stored).await?;
        self.note_write(jid, written.is_some(), disruptions);
        added.is_first &= written != Some(false);
        Ok(added)
    }

    async fn load(&self, jid: &Jid) -> Result<Option<Packed>, JobStoreError> {
        match self.own.load(jid).await {
            Ok(None) => self.read(jid, LOAD).await,
            Err(error) => self.read(jid, LOAD).await?.map(Some).ok_or(error),
            found => found,
        }
    }

    async fn recipients(&self, jid: &Jid) -> Result<Vec<MinionId>, JobStoreError> {
        let mut all = BTreeSet::from_iter(self.own.recipients(jid).await?);
        all.extend(
            self.read::<Vec<MinionId>>(jid, RECIPIENTS)
                .await?
                .into_iter()
                .flatten(),
        );
        Ok(all.into_iter().collect())
    }

    async fn returned(&self, jid: &Jid) -> Result<Vec<MinionId>, JobStoreError> {
        let mut all = BTreeSet::from_iter(self.own.returned(jid).await?);
        all.extend(minions_among(or_nothing(
            self.group.keys(&table(jid)).await,
        )));
        Ok(all.into_iter().collect())
    }

    async fn returns(
        &self,
        jid: &Jid,
    ) -> Result<Vec<(MinionId, Result<Packed, JobStoreError>)>, JobStoreError> {
        let mut all = BTreeMap::from_iter(self.own.returns(jid).await?);
        let table = table(jid);
        let mut keys = or_nothing(self.group.keys(&table).await);
        keys.retain(|key| MinionId::new(key).is_ok_and(|id| !matches!(all.get(&id), Some(Ok(_)))));
        for (key, row) in or_nothing(self.group.get_many::<ReturnRow>(&table, &keys).await) {
            let record = genuine(jid, &key, row).map(|(record, _)| record);
            all.extend(MinionId::new(&key).map(|id| (id, record)));
        }
        Ok(all.into_iter().collect())
    }

    async fn read_return(
        &self,
        jid: &Jid,
        id: &MinionId,
    ) -> Result<Option<StoredReturn>, JobStoreError> {
        match self.read::<ReturnRow>(jid, id.as_str()).await? {
            Some((record, outputter)) => Ok(Some(StoredReturn::from_record(&record, outputter))),
            None => self.own.read_return(jid, id).await,
        }
    }

    async fn jids(&self) -> Result<Vec<Jid>, JobStoreError> {
        let mut all = BTreeSet::from_iter(self.own.jids().await?);
        let names = or_nothing(self.group.tables(PREFIX).await);
        all.extend(names.iter().flat_map(|name| Jid::new(name)));
        Ok(all.into_iter().collect())
    }

    async fn expire(&self, lifetime: Duration) -> Result<(), JobStoreError> {
        self.own.expire(lifetime).await?;
        // Another master, or a later turn, makes up for a failure.
        let _ = self.group.expire(PREFIX, lifetime).await;
        Ok(())
    }

    async fn began(&self) -> Option<SystemTime> {
        None
    }

    async fn keep_nearby(&self, jid: &Jid) -> Result<(), JobStoreError> {
        self.copy_job_out(jid).await
    }

    async fn take_from_files(&self, jid: &Jid) -> Result<(), JobStoreError> {
        if self.copy_in(jid).await.is_err() {
            self.backlog.lock().add(jid);
        }
        Ok(())
    }

    async fn disruptions(&self) -> Result<u64, JobStoreError> {
        Ok(self.group.confirmed_disruptions().await?)
    }
}
