//! Copying jobs between a master's own job cache and its group's store. Neither way replaces anything.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use salt_rs_fleet::{Reporter, counted};
use salt_rs_model::{Fields, Jid, MinionId, Packed};
use tracing::{info, warn};

use super::{GroupJobs, LOAD, PREFIX, RECIPIENTS, ReturnRow, genuine, minions_among, table};
use crate::jobs::store::{JobStoreError, StoredReturn};
use crate::tasks::every;

const PERIOD: Duration = Duration::from_millis(100);
/// How many returns are in memory at once.
const BATCH: usize = 64;

/// The jobs of which the store may lack a part.
#[derive(Default)]
pub(super) struct Backlog {
    jids: BTreeSet<Jid>,
    is_copying: bool,
    /// The count of the store's disruptions when every job was last put on the list.
    listed_at: Option<u64>,
}

impl Backlog {
    pub(super) fn add(&mut self, jid: &Jid) {
        self.jids.insert(jid.clone());
    }
}

/// A record that cannot be read cannot be copied, and whoever looks at it is told so.
fn unless_damaged<T>(read: Result<Option<T>, JobStoreError>) -> Result<Option<T>, JobStoreError> {
    match read {
        Err(JobStoreError::Damaged { .. }) => Ok(None),
        read => read,
    }
}

impl GroupJobs {
    /// Whether this master may have jobs or returns that the store lacks.
    pub(crate) fn has_backlog(&self) -> bool {
        let backlog = self.backlog.lock();
        backlog.is_copying
            || !backlog.jids.is_empty()
            || backlog.listed_at != Some(self.group.disruptions())
    }

    /// Gives the store what it lacks: after a start, an outage or a failover, that may be any job.
    pub(crate) async fn keep_catching_up(self: Arc<Self>) {
        let mut timer = every(PERIOD);
        loop {
            timer.tick().await;
            self.group.is_up().await;
            match self.work_off_backlog().await {
                Ok(0) => {}
                Ok(rows) => info!(
                    "gave the group's store {} that it lacked",
                    counted(rows, "record")
                ),
                Err(_) if self.group.outage().is_some() => {}
                Err(error) => {
                    warn!("cannot give the group this master's jobs: {error}");
                    tokio::time::sleep(Duration::from_secs(10)).await;
                }
            }
        }
    }

    async fn work_off_backlog(&self) -> Result<usize, JobStoreError> {
        let disruptions = self.group.disruptions();
        if self.backlog.lock().listed_at != Some(disruptions) {
            let all = self.own.jids().await?;
            let mut backlog = self.backlog.lock();
            backlog.jids.extend(all);
            backlog.listed_at = Some(disruptions);
        }
        let mut rows = 0;
        // The newest come first, since a command may be waiting for them.
        while let Some(jid) = self.next_in_backlog() {
            let copying = self.copy_in(&jid).await;
            rows += copying.inspect_err(|_| self.backlog.lock().add(&jid))?;
        }
        Ok(rows)
    }

    fn next_in_backlog(&self) -> Option<Jid> {
        let mut backlog = self.backlog.lock();
        let next = backlog.jids.pop_last();
        backlog.is_copying = next.is_some();
        next
    }

    /// Copies into the store what it lacks of one job. Gives the number of rows.
    pub(super) async fn copy_in(&self, jid: &Jid) -> Result<usize, JobStoreError> {
        let stored = self.group.keys(&table(jid)).await?;
        let lacks = |key: &str| stored.binary_search_by(|it| it.as_str().cmp(key)).is_err();
        let mut written = Vec::new();
        if (lacks(LOAD) || lacks(RECIPIENTS))
            && let Some(load) = unless_damaged(self.own.load(jid).await)?
        {
            let recipients = unless_damaged(self.own.recipients(jid).await.map(Some))?;
            let rows = self.job_rows(jid, &load, &recipients.unwrap_or_default())?;
            written.extend(self.group.insert(&rows).await?);
        }
        let mut ids = self.own.returned(jid).await?;
        ids.retain(|id| lacks(id.as_str()));
        for batch in ids.chunks(BATCH) {
            let mut rows = Vec::new();
            for id in batch {
                if let Some(stored) = unless_damaged(self.own.read_return(jid, id).await)? {
                    rows.push(self.return_row(jid, id, &stored)?);
                }
            }
            written.extend(self.group.insert(&rows).await?);
        }
        Ok(written.into_iter().filter(|was_free| *was_free).count())
    }

    /// Copies the load and the recipients of a job out of the store.
    pub(super) async fn copy_job_out(&self, jid: &Jid) -> Result<(), JobStoreError> {
        if self.own.load(jid).await?.is_some() {
            return Ok(());
        }
        let table = table(jid);
        let (load, recipients) = tokio::try_join!(
            self.group.get::<Packed>(&table, LOAD),
            self.group.get::<Vec<MinionId>>(&table, RECIPIENTS),
        )?;
        let Some((load, recipients)) = load.zip(recipients) else {
            return Ok(());
        };
        let load = Fields::copy(genuine(jid, LOAD, load)?.view(), &[]);
        let recipients = genuine(jid, RECIPIENTS, recipients)?;
        self.own.create(jid, load, &recipients).await.map(drop)
    }

    /// Copies every job of this master into the store. Gives how many there are.
    pub(crate) async fn copy_all_in(
        &self,
        reporter: &dyn Reporter,
    ) -> Result<usize, JobStoreError> {
        let jids = self.own.jids().await?;
        for (done, jid) in jids.iter().enumerate() {
            reporter.progress("copying jobs", done, jids.len());
            self.copy_in(jid).await?;
        }
        Ok(jids.len())
    }

    /// Copies every job of the group into this master's job cache. Gives how many there are.
    pub(crate) async fn copy_all_out(
        &self,
        reporter: &dyn Reporter,
    ) -> Result<usize, JobStoreError> {
        let names = self.group.tables(PREFIX).await?;
        let mut last_write = None;
        for (done, jid) in names.iter().flat_map(|name| Jid::new(name)).enumerate() {
            reporter.progress("copying jobs", done, names.len());
            unless_damaged(self.copy_job_out(&jid).await.map(Some))?;
            let known = self.own.returned(&jid).await?;
            let lacking = minions_among(self.group.keys(&table(&jid)).await?);
            let lacking = lacking.filter(|id| known.binary_search(id).is_err());
            for keys in Vec::from_iter(lacking.map(|id| id.to_string())).chunks(BATCH) {
                for (key, row) in self.group.get_many::<ReturnRow>(&table(&jid), keys).await? {
                    if let (Ok(id), Ok((record, outputter))) = (MinionId::new(&key), row.value) {
                        let stored = StoredReturn::from_record(&record, outputter);
                        last_write = Some(self.own.add_return(&jid, &id, stored).await?.durable);
                    }
                }
            }
        }
        if let Some(durable) = last_write {
            durable.await?;
        }
        Ok(names.len())
    }
}
