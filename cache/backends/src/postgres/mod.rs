//! PostgreSQL. Salt has no such driver, so the schema is our own. It is in `schema.sql`.

mod database;
mod group;
mod settings;
mod swap;
mod tls;
mod watch;

use std::collections::BTreeMap;

use async_stream::try_stream;
use futures_util::{StreamExt, TryStreamExt, stream};
use salt_rs_cache::{
    Address, Bank, Batches, Bytes, CacheBackend, CacheError, Capabilities, Changes, Fetched,
    Listing, Location, Record, Swap, Timestamp, Watch, async_trait, bulk,
};
use salt_rs_model::{Config, ConfigError};
use tokio_postgres::Row;
use tokio_postgres::types::Type;

use crate::batching::{Batching, by_bytes};
use database::Database;
pub(crate) use group::PostgresGroup;

/// The condition for the bank `$1` and all below it. `0` is the character after `/`.
const WITHIN: &str = "bank >= $1 AND bank < $1 || '0' AND (bank = $1 OR bank >= $1 || '/')";
const READ_BATCH: usize = 2000;
/// The server reads one batch while we take in the other.
const READS_IN_FLIGHT: usize = 2;
const WALK_BATCH: usize = 20_000;

pub(crate) struct Postgres(Database);

/// The banks and the keys of `addresses`, as two arrays.
fn names<'a>(addresses: impl IntoIterator<Item = &'a Address>) -> (Vec<&'a str>, Vec<&'a str>) {
    let both = |at: &'a Address| (at.bank().as_str(), at.key().as_str());
    addresses.into_iter().map(both).unzip()
}

impl Postgres {
    pub(crate) fn from_config(config: &Config) -> Result<Self, ConfigError> {
        Database::from_config(config).map(Self)
    }

    /// Runs `sql` with the banks and the keys of `addresses`.
    async fn query_names(&self, sql: &str, addresses: &[Address]) -> Result<Vec<Row>, CacheError> {
        let (banks, keys) = names(addresses);
        let parameters = [
            (&banks as _, Type::TEXT_ARRAY),
            (&keys as _, Type::TEXT_ARRAY),
        ];
        self.0.query(sql, &parameters).await
    }

    /// The rows of those of `addresses` that have one, by position. `column` is the second of each.
    async fn select(
        &self,
        column: &str,
        addresses: &[Address],
    ) -> Result<Vec<(usize, Row)>, CacheError> {
        // The limit keeps the planner from reading the whole table for each batch.
        let sql = format!(
            "SELECT n, {column} FROM unnest($1, $2) WITH ORDINALITY wanted (bank, key, n), LATERAL (
                 SELECT {column} FROM salt_rs.entries
                 WHERE bank = wanted.bank AND key = wanted.key LIMIT 1) found"
        );
        let rows = self.query_names(&sql, addresses).await?;
        let placed = |row| Ok((self.0.column::<i64>(&row, 0)? as usize - 1, row));
        rows.into_iter().map(placed).collect()
    }

    async fn values(&self, addresses: &[Address]) -> Result<Vec<(usize, Bytes)>, CacheError> {
        let value = |(at, row)| Ok((at, self.0.column::<Vec<u8>>(&row, 1)?.into()));
        let rows = self.select("value", addresses).await?;
        rows.into_iter().map(value).collect()
    }

    async fn times(&self, addresses: &[Address]) -> Result<Vec<(usize, Timestamp)>, CacheError> {
        let mut times = Vec::new();
        for (at, row) in self.select("updated", addresses).await? {
            let time = Timestamp::from_unix_seconds(self.0.column(&row, 1)?);
            times.extend(time.map(|time| (at, time)));
        }
        Ok(times)
    }

    /// Says whether any of `addresses` existed.
    async fn delete(&self, addresses: &[Address]) -> Result<bool, CacheError> {
        let sql = "DELETE FROM salt_rs.entries WHERE (bank, key) IN (SELECT * FROM unnest($1, $2))
                   RETURNING true";
        Ok(!self.query_names(sql, addresses).await?.is_empty())
    }

    /// Runs `sql` with the name of `bank`, and says whether it gave a row.
    async fn has_row(&self, sql: &str, bank: &Bank) -> Result<bool, CacheError> {
        let rows = self.0.query(sql, &[(&bank.as_str(), Type::TEXT)]).await?;
        Ok(!rows.is_empty())
    }
}

#[async_trait]
impl CacheBackend for Postgres {
    fn location(&self) -> &Location {
        self.0.location()
    }

    fn capabilities(&self) -> Capabilities {
        let mut capabilities = Capabilities::default();
        capabilities.is_on_network = true;
        capabilities.keeps_timestamps = true;
        capabilities.swaps_atomically = true;
        capabilities.signals_changes = true;
        capabilities
    }

    async fn store(&self, address: &Address, value: Bytes) -> Result<(), CacheError> {
        self.store_many(&[Record::new(address.clone(), value)])
            .await
    }

    async fn fetch(&self, address: &Address) -> Result<Option<Bytes>, CacheError> {
        let mut found = self.values(std::slice::from_ref(address)).await?;
        Ok(found.pop().map(|(_, value)| value))
    }

    async fn updated(&self, address: &Address) -> Result<Option<Timestamp>, CacheError> {
        let mut found = self.times(std::slice::from_ref(address)).await?;
        Ok(found.pop().map(|(_, time)| time))
    }

    async fn flush(&self, address: &Address) -> Result<bool, CacheError> {
        self.delete(std::slice::from_ref(address)).await
    }

    async fn flush_bank(&self, bank: &Bank) -> Result<bool, CacheError> {
        let sql = format!(
            "WITH removed AS (DELETE FROM salt_rs.entries WHERE {WITHIN} RETURNING true)
             SELECT true FROM removed LIMIT 1"
        );
        self.has_row(&sql, bank).await
    }

    async fn list(&self, bank: Option<&Bank>) -> Result<Listing, CacheError> {
        if let Some(bank) = bank {
            return Ok(Listing::of(Some(bank), bulk::addresses(self, bank).await?));
        }
        let mut listing = Listing::default();
        let sql = "SELECT DISTINCT split_part(bank, '/', 1) FROM salt_rs.entries";
        for row in self.0.query(sql, &[]).await? {
            listing.banks.extend(Bank::new(self.0.column(&row, 0)?));
        }
        Ok(listing)
    }

    async fn store_if(
        &self,
        address: &Address,
        expected: Option<&[u8]>,
        value: Bytes,
    ) -> Result<bool, CacheError> {
        let sql = match expected {
            None => {
                "INSERT INTO salt_rs.entries VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING
                 RETURNING true"
            }
            Some(_) => {
                "UPDATE salt_rs.entries SET updated = $3, value = $4
                 WHERE bank = $1 AND key = $2 AND value = $5 RETURNING true"
            }
        };
        let parameters = [
            (&address.bank().as_str() as _, Type::TEXT),
            (&address.key().as_str() as _, Type::TEXT),
            (&Timestamp::now().unix_seconds() as _, Type::INT8),
            (&&value[..] as _, Type::BYTEA),
            (&expected as _, Type::BYTEA),
        ];
        Ok(!self.0.write(sql, &parameters).await?.is_empty())
    }

    async fn changes(&self, bank: &Bank, since: Watch) -> Result<(Changes, Watch), CacheError> {
        watch::look(&self.0, bank, since).await
    }

    async fn contains_bank(&self, bank: &Bank) -> Result<bool, CacheError> {
        let sql =
            format!("SELECT true FROM salt_rs.entries WHERE {WITHIN} ORDER BY bank, key LIMIT 1");
        self.has_row(&sql, bank).await
    }

    fn walk<'a>(&'a self, bank: &'a Bank) -> Batches<'a, Address> {
        let sql = format!(
            "SELECT bank, key FROM salt_rs.entries WHERE {WITHIN} AND (bank, key) > ($2, $3)
             ORDER BY bank, key LIMIT {WALK_BATCH}"
        );
        Box::pin(try_stream! {
            let mut last = Some((bank.to_string(), String::new()));
            while let Some((last_bank, last_key)) = last.take() {
                let parameters = [
                    (&bank.as_str() as _, Type::TEXT),
                    (&last_bank as _, Type::TEXT),
                    (&last_key as _, Type::TEXT),
                ];
                let rows = self.0.query(&sql, &parameters).await?;
                let mut batch = Vec::new();
                for row in &rows {
                    batch.extend(Address::new(self.0.column(row, 0)?, self.0.column(row, 1)?));
                }
                if let Some(row) = rows.get(WALK_BATCH - 1) {
                    last = Some((self.0.column(row, 0)?, self.0.column(row, 1)?));
                }
                yield batch;
            }
        })
    }

    fn fetch_many<'a>(&'a self, addresses: &'a [Address]) -> Batches<'a, Fetched> {
        let batching = Batching::new(READ_BATCH);
        let ranges = stream::iter(batching.ranges(addresses.len()));
        let reads = ranges.map(move |range| {
            let batching = batching.clone();
            async move {
                let found = self.values(&addresses[range.clone()]).await?;
                batching.note(found.iter().map(|(_, value)| value.len()));
                let placed = |(at, value)| (range.start + at, Ok(value));
                Ok(found.into_iter().map(placed).collect())
            }
        });
        Box::pin(reads.buffered(READS_IN_FLIGHT))
    }

    fn updated_many<'a>(&'a self, addresses: &'a [Address]) -> Batches<'a, (usize, Timestamp)> {
        let batches = stream::iter(addresses.chunks(READ_BATCH).enumerate().map(Ok));
        Box::pin(batches.and_then(async |(number, batch)| {
            let placed = |(at, time)| (number * READ_BATCH + at, time);
            Ok(self.times(batch).await?.into_iter().map(placed).collect())
        }))
    }

    async fn store_many(&self, records: &[Record]) -> Result<(), CacheError> {
        // One statement cannot write a row twice, and writers that lock in one order cannot deadlock.
        let last_of_each = BTreeMap::from_iter(records.iter().map(|it| (&it.address, it)));
        let records = Vec::from_iter(last_of_each.into_values());
        for batch in by_bytes(&records, |record| record.value.len()) {
            let (banks, keys) = names(batch.iter().map(|it| &it.address));
            let times = Vec::from_iter(batch.iter().map(|it| it.updated.unix_seconds()));
            let values = Vec::from_iter(batch.iter().map(|it| &it.value[..]));
            let sql = "INSERT INTO salt_rs.entries SELECT * FROM unnest($1, $2, $3, $4)
                       ON CONFLICT (bank, key) DO UPDATE
                       SET updated = excluded.updated, value = excluded.value";
            let parameters = [
                (&banks as _, Type::TEXT_ARRAY),
                (&keys as _, Type::TEXT_ARRAY),
                (&times as _, Type::INT8_ARRAY),
                (&values as _, Type::BYTEA_ARRAY),
            ];
            self.0.write(sql, &parameters).await?;
        }
        Ok(())
    }

    async fn flush_many(&self, addresses: &[Address]) -> Result<(), CacheError> {
        self.delete(addresses).await.map(drop)
    }

    async fn swap_many(&self, swaps: &[Swap]) -> Result<Vec<bool>, CacheError> {
        swap::apply(&self.0, swaps).await
    }
}
