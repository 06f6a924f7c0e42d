//! Conditional changes, which rest on the index that Consul keeps for each key.

use salt_rs_cache::{CacheBackend, CacheError, Swap, Version};

use super::transaction::Operation;
use super::{Consul, VALUE_BYTES_PER_TRANSACTION};
use crate::stamp;

/// The indexes of an entry's two keys. A missing key has 0.
#[derive(Clone, Copy, Default)]
struct Indexes {
    value: u64,
    time: u64,
}

impl Consul {
    /// Applies `swaps` in one transaction if possible, and otherwise one by one.
    pub(super) async fn swap_group(&self, swaps: &[Swap]) -> Result<Vec<bool>, CacheError> {
        let mut found = Vec::new();
        for swap in swaps {
            found.push(match swap.expected() {
                // The transaction itself shows whether that is so.
                Version::ABSENT => Some(Indexes::default()),
                _ => self.indexes_if_current(swap).await?,
            });
        }
        let current = Vec::from_iter(
            swaps
                .iter()
                .zip(&found)
                .filter_map(|(swap, at)| Some((swap, (*at)?))),
        );
        if self.try_swaps(&current).await? {
            return Ok(found.iter().map(Option::is_some).collect());
        }
        let mut applied = Vec::new();
        for swap in swaps {
            applied.push(self.swap_one(swap).await?);
        }
        Ok(applied)
    }

    async fn swap_one(&self, swap: &Swap) -> Result<bool, CacheError> {
        let Some(indexes) = self.indexes_if_current(swap).await? else {
            return Ok(false);
        };
        if self.try_swaps(&[(swap, indexes)]).await? {
            return Ok(true);
        }
        // Plain requests carry a large value, and bring out the reason for a refusal.
        let Some(indexes) = self.indexes_if_current(swap).await? else {
            return Ok(false);
        };
        let key = self.names.key(swap.address());
        let value = swap.record().map(|record| record.value.clone());
        if !self.client.change_if(&key, indexes.value, value).await? {
            return Ok(false);
        }
        match swap.record() {
            Some(record) => self.stamp(&key, record.updated).await?,
            None => self.unstamp(&key).await?,
        }
        Ok(true)
    }

    /// Applies all of `swaps` in one transaction, and says whether it could.
    async fn try_swaps(&self, swaps: &[(&Swap, Indexes)]) -> Result<bool, CacheError> {
        let records = swaps.iter().filter_map(|(swap, _)| swap.record());
        if records.map(|record| record.value.len()).sum::<usize>() > VALUE_BYTES_PER_TRANSACTION {
            return Ok(false);
        }
        let mut operations = Vec::new();
        for (swap, indexes) in swaps {
            let key = self.names.key(swap.address());
            let time = swap.record().map(|record| stamp::encode(record.updated));
            let value = swap.record().map(|record| &*record.value);
            operations.extend([
                self.guard(&key),
                Operation::change_if(self.names.stamp(&key), indexes.time, time.as_deref()),
                Operation::change_if(key, indexes.value, value),
            ]);
        }
        Ok(operations.is_empty() || self.client.transact(&operations).await?)
    }

    /// `None` if the entry does not have the version that `swap` expects.
    async fn indexes_if_current(&self, swap: &Swap) -> Result<Option<Indexes>, CacheError> {
        let address = swap.address();
        let key = self.names.key(address);
        let (value_index, value) = self.client.get_indexed(&key).await?;
        let (time_index, time) = self.client.get_indexed(&self.names.stamp(&key)).await?;
        let mut version = Version::of(value.as_deref(), time.and_then(|time| stamp::decode(&time)));
        if version != swap.expected() {
            // Either key may belong to an entry that is named like a time.
            version = Version::of(
                self.fetch(address).await?.as_deref(),
                self.updated(address).await?,
            );
        }
        Ok((version == swap.expected()).then_some(Indexes {
            value: value_index,
            time: time_index,
        }))
    }
}
