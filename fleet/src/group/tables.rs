//! The group's tables.

use std::time::Duration;

use salt_rs_cache::group::Row;
use salt_rs_cache::{Bytes, CacheError};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Group, Unusable};

/// How much one request should carry.
const BATCH_BYTES: usize = 4 << 20;
const BATCH_ROWS: usize = 1000;
/// How many rows are read before anything is known of their size.
const FIRST_READ: usize = 16;

/// A row as it was read.
pub struct Stored<T> {
    /// What it holds.
    pub value: Result<T, Unusable>,
    sealed: Bytes,
}

impl Group {
    /// A row for [`insert`](Self::insert).
    pub fn row(&self, table: &str, key: &str, value: &impl Serialize) -> Result<Row, CacheError> {
        Ok(Row {
            value: self.seal([table, key], value)?,
            table: table.into(),
            key: key.into(),
        })
    }

    /// One row, if it is there.
    pub async fn get<T: DeserializeOwned>(
        &self,
        table: &str,
        key: &str,
    ) -> Result<Option<Stored<T>>, CacheError> {
        let mut found = self.get_many(table, &[key.into()]).await?;
        Ok(found.pop().map(|(_, stored)| stored))
    }

    /// Those of `keys` that have a row, in their order.
    pub async fn get_many<T: DeserializeOwned>(
        &self,
        table: &str,
        mut keys: &[String],
    ) -> Result<Vec<(String, Stored<T>)>, CacheError> {
        let mut found = Vec::new();
        let mut count = FIRST_READ;
        while !keys.is_empty() {
            let batch;
            (batch, keys) = keys.split_at(count.min(keys.len()));
            let values = self.call(self.store.get(table, batch)).await?;
            let bytes = values.iter().flatten().map(Bytes::len).sum::<usize>();
            count = (BATCH_BYTES * batch.len() / bytes.max(1)).clamp(1, BATCH_ROWS);
            for (key, sealed) in batch.iter().zip(values) {
                if let Some(sealed) = sealed {
                    let value = self.open([table, key], sealed.clone())?;
                    found.push((key.clone(), Stored { value, sealed }));
                }
            }
        }
        Ok(found)
    }

    /// The keys of `table`, sorted.
    pub async fn keys(&self, table: &str) -> Result<Vec<String>, CacheError> {
        let mut keys = self.call(self.store.keys(table)).await?;
        keys.sort_unstable();
        Ok(keys)
    }

    /// Every row of `table`, sorted.
    pub async fn rows<T: DeserializeOwned>(
        &self,
        table: &str,
    ) -> Result<Vec<(String, Stored<T>)>, CacheError> {
        self.get_many(table, &self.keys(table).await?).await
    }

    /// Writes each of `rows` whose key is free, and says which it wrote.
    pub async fn insert(&self, mut rows: &[Row]) -> Result<Vec<bool>, CacheError> {
        let mut written = Vec::new();
        while !rows.is_empty() {
            let mut bytes = 0;
            let fitting = rows.iter().take(BATCH_ROWS).take_while(|row| {
                bytes += row.value.len();
                bytes <= BATCH_BYTES
            });
            let batch;
            (batch, rows) = rows.split_at(fitting.count().max(1));
            written.extend(self.call(self.store.insert(batch)).await?);
        }
        Ok(written)
    }

    /// Writes `row` if it is still as it was `found`, and says whether it did.
    pub async fn put_if<T>(&self, row: Row, found: Option<&Stored<T>>) -> Result<bool, CacheError> {
        match found {
            Some(stored) => self.call(self.store.replace(&row, &stored.sealed)).await,
            None => Ok(self.insert(&[row]).await? == [true]),
        }
    }

    /// Writes `row` over whatever is there.
    pub async fn put(&self, row: Row) -> Result<(), CacheError> {
        loop {
            let found = self.get::<()>(&row.table, &row.key).await?;
            if self.put_if(row.clone(), found.as_ref()).await? {
                return Ok(());
            }
        }
    }

    /// The names of the tables that start with `prefix`, without that.
    pub async fn tables(&self, prefix: &str) -> Result<Vec<String>, CacheError> {
        let names = self.call(self.store.tables(prefix)).await?;
        let rests = names.iter().filter_map(|name| name.strip_prefix(prefix));
        Ok(rests.map(String::from).collect())
    }

    /// Removes those of these tables that have had no new row for `lifetime`.
    pub async fn expire(&self, prefix: &str, lifetime: Duration) -> Result<(), CacheError> {
        let expiring = self.store.expire(prefix, lifetime);
        self.call_waiting(Duration::from_mins(5), expiring).await
    }
}
