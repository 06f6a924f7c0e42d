//! The daemon's upkeep of the group's keys.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::time::{Instant, sleep};
use tracing::{debug, warn};

use super::journal::Lines;
use super::{Failure, GroupKeys, KEYS};
use crate::counted;
use crate::keys::KeyError;

const PERIOD: Duration = Duration::from_millis(250);
/// A row that is changed behind the masters' backs shows in no log.
const REPAIR_PERIOD: Duration = Duration::from_mins(1);
const LINES_PER_ENTRY: usize = 1000;

impl GroupKeys {
    /// Has the store compared with this master's copy soon, because another master's differs.
    pub fn suspect(&self) {
        self.wants_repair.store(true, Ordering::SeqCst);
    }

    /// Keeps the store, the journal and Salt's folders in step.
    pub async fn keep_in_step(self: Arc<Self>) {
        let mut repaired = None;
        let mut last_complaint = None;
        loop {
            let disruptions = self.group.disruptions();
            let is_fresh =
                |(count, at): (u64, Instant)| count == disruptions && at.elapsed() < REPAIR_PERIOD;
            if self.wants_repair.swap(false, Ordering::SeqCst) || !repaired.is_some_and(is_fresh) {
                repaired = match self.repair().await {
                    Ok(()) => Some((disruptions, Instant::now())),
                    Err(error) => {
                        debug!("cannot compare the group's keys: {error}");
                        None
                    }
                };
            }
            let complaint = self.tidy().await.err().map(|error| error.to_string());
            if let Some(new) = complaint.as_ref().filter(|_| complaint != last_complaint) {
                warn!("cannot keep this master's copy of the group's keys: {new}");
            }
            last_complaint = complaint;
            sleep(PERIOD).await;
        }
    }

    async fn tidy(&self) -> Result<(), KeyError> {
        let records = self.records.clone();
        self.with_journal(move |journal, key_pair| {
            journal.sync()?;
            if journal.is_bloated(records.lock().all().len()) {
                let all = Lines::from_iter(records.lock().all().clone());
                journal.compact(key_pair, &all)?;
            }
            Ok(())
        })
        .await?;
        self.mirror_folders().await
    }

    /// Learns what the store has newer, and writes back what it lacks or has older.
    pub(super) async fn repair(&self) -> Result<(), KeyError> {
        self.read_journal().await?;
        Ok(self.write_back().await?)
    }

    async fn write_back(&self) -> Result<(), Failure> {
        let group = &self.group;
        self.announce_key_pair().await?;
        // A change that is made during the read must not pass for one that the store has lost.
        let known = self.records.lock().all().clone();
        let stored = BTreeMap::from_iter(self.read_table().await?);
        let mut lines = Lines::new();
        let mut missing = Vec::new();
        for (id, known) in known {
            let found = stored.get(&id);
            let newest = self.records.lock().get(&id);
            let holds = |record| found.is_some_and(|row| row.value.as_ref() == Ok(record));
            if holds(&known) || holds(&newest) {
                continue;
            }
            let row = group.row(KEYS, id.as_str(), &newest)?;
            if found.is_none() {
                missing.push(row);
            } else if !group.put_if(row, found).await? {
                self.suspect();
            }
            lines.push((id, newest));
        }
        // Another master has restored these, perhaps from an older copy.
        if group.insert(&missing).await?.contains(&false) {
            self.suspect();
        }
        for entry in lines.chunks(LINES_PER_ENTRY) {
            group.append(KEYS, &entry).await?;
        }
        if !lines.is_empty() {
            let count = counted(lines.len(), "minion");
            warn!("the group's store lacked the newest keys of {count}, and has been given them");
        }
        *self.unshared.lock() = None;
        Ok(group.trim(KEYS).await?)
    }
}
