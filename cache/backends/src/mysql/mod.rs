//! MySQL and MariaDB, in the table of Salt's `mysql` driver.

mod settings;
mod table;
mod write;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use async_stream::try_stream;
use futures_util::TryStreamExt;
use futures_util::{StreamExt, stream};
use mysql_async::{DriverError, Error};
use salt_rs_cache::{
    Address, Bank, Batches, Bytes, CacheBackend, CacheError, Capabilities, Changes, ErrorKind,
    Fetched, Listing, Location, Record, Swap, Timestamp, Version, Watch, async_trait, bulk,
};
use salt_rs_model::{Config, ConfigError};

use crate::batching::{Batching, by_bytes};
use crate::pool::{Pool, Turn};
use settings::Settings;
use table::{Columns, EXACT_BANK, Failure, TIME, TIME_COLUMN, Table, within};
use write::Conditional;

/// From 1,000 names, MariaDB turns a list into a join, which is slower.
const BATCH: usize = 900;
/// The server reads one batch while we take in the other.
const READS_IN_FLIGHT: usize = 2;
/// A MEDIUMBLOB holds 16 MiB, and so does MariaDB's usual packet, which needs room for the names.
const MAX_VALUE_BYTES: usize = (16 << 20) - (64 << 10);

pub(crate) struct Mysql {
    settings: Settings,
    pool: Pool<Table>,
}

/// A connection that is taken from the pool.
struct Session<'a> {
    turn: Turn<'a, Table>,
    table: Table,
}

/// What each entry of a bank looked like: its time, its length and its checksum.
type Summaries = HashMap<Address, Vec<u8>>;

impl Mysql {
    pub(crate) fn from_config(config: &Config) -> Result<Self, ConfigError> {
        Ok(Self {
            settings: Settings::from_config(config)?,
            pool: Pool::new(),
        })
    }

    async fn open(&self) -> Result<Session<'_>, CacheError> {
        let (turn, idle) = self.pool.take().await;
        if let Some(table) = idle {
            return Ok(Session { turn, table });
        }
        let table = Table::connect(&self.settings).await;
        let table = table.map_err(|error| self.error(error.into()))?;
        Ok(Session { turn, table })
    }

    /// Keeps the connection for the next request, if this one went well.
    fn close<T>(
        &self,
        Session { turn, table }: Session<'_>,
        outcome: Result<T, impl Into<Failure>>,
    ) -> Result<T, CacheError> {
        let value = outcome.map_err(|failure| self.error(failure.into()))?;
        turn.give_back(table);
        Ok(value)
    }

    fn error(&self, failure: Failure) -> CacheError {
        let (kind, cause) = match failure {
            Failure::Refused(cause) => (ErrorKind::Rejected, cause),
            Failure::Sql(Error::Server(error))
                if error.message.contains("column 'last_update'") =>
            {
                let cause = format!(
                    "an old Salt has made the table; run: ALTER TABLE {} ADD {TIME_COLUMN}",
                    self.settings.table
                );
                (ErrorKind::Misconfigured, cause)
            }
            Failure::Sql(Error::Server(error)) => (kind_of(error.code), error.message),
            Failure::Sql(Error::Io(error)) => (ErrorKind::Unavailable, error.to_string()),
            // The library's own words would quote what was sent.
            Failure::Sql(Error::Driver(
                DriverError::UnexpectedPacket { .. }
                | DriverError::FromRow { .. }
                | DriverError::FromValue { .. },
            )) => (
                ErrorKind::Other,
                "its answer is not what MySQL sends".into(),
            ),
            Failure::Sql(Error::Driver(error)) => (ErrorKind::Unavailable, error.to_string()),
            Failure::Sql(error) => (ErrorKind::Other, error.to_string()),
        };
        self.location().error(kind, cause)
    }

    async fn select(&self, columns: &str, rest: &str) -> Result<Vec<Columns>, CacheError> {
        let mut session = self.open().await?;
        let outcome = session.table.select(columns, rest).await;
        self.close(session, outcome)
    }

    /// What `read` makes of `column`, for each of `addresses` that has a row. It also gives the size.
    fn read<'a, T: Send + 'a>(
        &'a self,
        addresses: &'a [Address],
        column: &'a str,
        read: fn(Columns) -> Option<(T, usize)>,
    ) -> Batches<'a, (usize, T)> {
        let batching = Batching::new(BATCH);
        let is_dense = Arc::new(AtomicBool::new(true));
        let reads = stream::iter(batching.ranges(addresses.len())).map(move |range| {
            let batching = batching.clone();
            let is_dense = is_dense.clone();
            async move {
                let mut session = self.open().await?;
                let finding =
                    session
                        .table
                        .find_in_bulk(&addresses[range.clone()], column, &is_dense);
                let outcome = finding.await;
                let rows = self.close(session, outcome)?.into_iter();
                let placed =
                    |(at, row)| read(row).map(|(item, size)| ((range.start + at, item), size));
                let (batch, sizes): (Vec<_>, Vec<_>) = rows.filter_map(placed).unzip();
                batching.note(sizes.into_iter());
                Ok(batch)
            }
        });
        Box::pin(reads.buffered(READS_IN_FLIGHT))
    }

    async fn delete(&self, addresses: &[Address]) -> Result<bool, CacheError> {
        let mut session = self.open().await?;
        let outcome = session.table.delete(addresses).await;
        self.close(session, outcome)
    }

    /// Opens a connection for writing `records`. A server hangs up on a packet that is past its limit.
    async fn open_for(&self, records: &[&Record]) -> Result<Session<'_>, CacheError> {
        let session = self.open().await?;
        let room = session.table.max_packet_bytes.saturating_sub(64 << 10);
        let limit = room.min(MAX_VALUE_BYTES);
        let Some(large) = records.iter().find(|record| record.value.len() > limit) else {
            return Ok(session);
        };
        Err(self.error(Failure::Refused(format!(
            "{} is larger than the limit of {limit} bytes",
            large.address
        ))))
    }

    async fn swap(&self, changes: &[Conditional<'_>]) -> Result<Vec<bool>, CacheError> {
        let records = Vec::from_iter(changes.iter().filter_map(|change| change.record));
        let mut session = self.open_for(&records).await?;
        let outcome = session.table.swap(changes).await;
        self.close(session, outcome)
    }
}

fn kind_of(code: u16) -> ErrorKind {
    match code {
        // It is out of disk, memory or connections.
        1021 | 1037 | 1040 | 1041 | 1114 | 1203 | 1226 => ErrorKind::Unavailable,
        // It is stopping, not ready or read-only, or has ended the connection.
        1047 | 1053 | 1290 | 1317 | 1836 | 1927 | 4031 => ErrorKind::Unavailable,
        // Another writer was in the way.
        1020 | 1205 | 1213 => ErrorKind::Unavailable,
        1044 | 1045 | 1130 | 1142 | 1143 | 1698 | 3159 => ErrorKind::Denied,
        // The database or a column is missing.
        1049 | 1054 => ErrorKind::Misconfigured,
        // A value or a name does not fit its column.
        1153 | 1292 | 1366 | 1406 | 3988 => ErrorKind::Rejected,
        _ => ErrorKind::Other,
    }
}

#[async_trait]
impl CacheBackend for Mysql {
    fn location(&self) -> &Location {
        &self.settings.location
    }

    fn capabilities(&self) -> Capabilities {
        let mut capabilities = Capabilities::default();
        capabilities.max_value_bytes = Some(MAX_VALUE_BYTES);
        capabilities.max_key_bytes = Some(255);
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
        let mut found = self
            .fetch_many(std::slice::from_ref(address))
            .try_concat()
            .await?;
        Ok(found.pop().and_then(|(_, value)| value.ok()))
    }

    async fn updated(&self, address: &Address) -> Result<Option<Timestamp>, CacheError> {
        Ok(bulk::times(self, std::slice::from_ref(address)).await?[0])
    }

    async fn flush(&self, address: &Address) -> Result<bool, CacheError> {
        self.delete(std::slice::from_ref(address)).await
    }

    async fn flush_bank(&self, bank: &Bank) -> Result<bool, CacheError> {
        let mut session = self.open().await?;
        let outcome = session.table.delete_where(&within(bank)).await;
        self.close(session, outcome)
    }

    async fn list(&self, bank: Option<&Bank>) -> Result<Listing, CacheError> {
        if let Some(bank) = bank {
            return Ok(Listing::of(Some(bank), bulk::addresses(self, bank).await?));
        }
        let top = format!("DISTINCT SUBSTRING_INDEX({EXACT_BANK}, '/', 1)");
        let rows = self.select(&top, "").await?.into_iter();
        let mut listing = Listing::default();
        listing
            .banks
            .extend(rows.flat_map(|mut row| Bank::new(&row.text())));
        Ok(listing)
    }

    async fn store_if(
        &self,
        address: &Address,
        expected: Option<&[u8]>,
        value: Bytes,
    ) -> Result<bool, CacheError> {
        let change = Conditional {
            address,
            record: Some(&Record::new(address.clone(), value)),
            expected: Version::of(expected, None),
            is_dated: false,
        };
        Ok(self.swap(&[change]).await? == [true])
    }

    /// Python Salt writes nothing but its rows, and their times are too coarse to go by. So the server
    /// sums each row up, and only those that differ are read.
    async fn changes(&self, bank: &Bank, since: Watch) -> Result<(Changes, Watch), CacheError> {
        let columns = format!("bank, etcd_key, CONCAT_WS(' ', {TIME}, LENGTH(data), CRC32(data))");
        let rows = self
            .select(&columns, &format!("WHERE {}", within(bank)))
            .await?;
        let summary = |mut row: Columns| Some((row.address()?, row.bytes()));
        let now = Summaries::from_iter(rows.into_iter().filter_map(summary));
        let changes = since.into_state::<Summaries>().map(|mut earlier| {
            let written = now
                .iter()
                .filter(|(at, now)| earlier.remove(at).as_ref() != Some(now));
            let mut changed = Vec::from_iter(written.map(|(at, _)| at.clone()));
            changed.extend(earlier.into_keys());
            Changes::Only(changed)
        });
        Ok((changes.unwrap_or(Changes::Any), Watch::holding(now)))
    }

    async fn contains_bank(&self, bank: &Bank) -> Result<bool, CacheError> {
        let rows = self
            .select("1", &format!("WHERE {} LIMIT 1", within(bank)))
            .await?;
        Ok(!rows.is_empty())
    }

    fn walk<'a>(&'a self, bank: &'a Bank) -> Batches<'a, Address> {
        Box::pin(try_stream! {
            let rows = self.select("bank, etcd_key", &format!("WHERE {}", within(bank))).await?;
            yield rows.into_iter().filter_map(|mut row| row.address()).collect();
        })
    }

    fn fetch_many<'a>(&'a self, addresses: &'a [Address]) -> Batches<'a, Fetched> {
        self.read(addresses, "data", |mut row| {
            let value = row.bytes();
            let size = value.len();
            Some((Ok(value.into()), size))
        })
    }

    fn updated_many<'a>(&'a self, addresses: &'a [Address]) -> Batches<'a, (usize, Timestamp)> {
        self.read(addresses, TIME, |mut row| Some((row.time()?, 0)))
    }

    async fn store_many(&self, records: &[Record]) -> Result<(), CacheError> {
        // Writers that lock in one order cannot deadlock.
        let last_of_each = BTreeMap::from_iter(records.iter().map(|it| (&it.address, it)));
        let records = Vec::from_iter(last_of_each.into_values());
        for part in records.chunks(BATCH) {
            for batch in by_bytes(part, |record| record.value.len()) {
                let mut session = self.open_for(batch).await?;
                let outcome = session.table.store(batch).await;
                self.close(session, outcome)?;
            }
        }
        Ok(())
    }

    async fn flush_many(&self, addresses: &[Address]) -> Result<(), CacheError> {
        for batch in addresses.chunks(BATCH) {
            self.delete(batch).await?;
        }
        Ok(())
    }

    async fn swap_many(&self, swaps: &[Swap]) -> Result<Vec<bool>, CacheError> {
        let changes = swaps.iter().map(|swap| Conditional {
            address: swap.address(),
            record: swap.record(),
            expected: swap.expected(),
            is_dated: true,
        });
        self.swap(&Vec::from_iter(changes)).await
    }
}
