//! The writes, each of which is one transaction. After a failure, closing the connection undoes it.

use std::collections::HashMap;

use mysql_async::prelude::Queryable;
use salt_rs_cache::{Address, Record, Version};

use super::table::{Failure, TIME, Table};

/// A change that is made only if its entry is as expected.
pub(super) struct Conditional<'a> {
    pub(super) address: &'a Address,
    /// `None` for a removal.
    pub(super) record: Option<&'a Record>,
    pub(super) expected: Version,
    /// Whether `expected` has the entry's time.
    pub(super) is_dated: bool,
}

impl Table {
    async fn begin(&mut self) -> Result<(), Failure> {
        self.create_if_missing().await?;
        Ok(self.connection.query_drop("START TRANSACTION").await?)
    }

    async fn commit(&mut self) -> Result<(), Failure> {
        Ok(self.connection.query_drop("COMMIT").await?)
    }

    pub(super) async fn store(&mut self, records: &[&Record]) -> Result<(), Failure> {
        self.begin().await?;
        self.upsert(records).await?;
        self.commit().await
    }

    /// Says which of `changes` it has made.
    pub(super) async fn swap(&mut self, changes: &[Conditional<'_>]) -> Result<Vec<bool>, Failure> {
        let addresses = Vec::from_iter(changes.iter().map(|change| change.address.clone()));
        // A lock on a missing row is one on a gap, and two writers with that would deadlock.
        let existing = self.existing(&addresses).await?;
        self.begin().await?;
        let mut held = HashMap::new();
        for (position, mut row) in self
            .find(&existing, &format!("data, {TIME}"), "FOR UPDATE")
            .await?
        {
            held.insert(&existing[position], (row.bytes(), row.time()));
        }
        let mut applied = Vec::new();
        for change in changes {
            let found = held.get(change.address);
            let time = found.and_then(|(_, time)| time.filter(|_| change.is_dated));
            let version = Version::of(found.map(|(value, _)| &value[..]), time);
            applied.push(match (change.record, found) {
                _ if version != change.expected => false,
                (Some(record), None) => self.insert(record).await?,
                (Some(record), Some(_)) => self.upsert(&[record]).await.map(|()| true)?,
                (None, Some(_)) => self.delete(std::slice::from_ref(change.address)).await?,
                (None, None) => true,
            });
        }
        self.commit().await?;
        Ok(applied)
    }
}
