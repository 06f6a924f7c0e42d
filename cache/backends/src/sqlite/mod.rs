//! An embedded cache in one SQLite file. Salt has no such driver, so the format is our own.

mod change_log;
mod database;
mod rows;
mod schema;
mod wal_owner;

use std::sync::Arc;

use rusqlite::{Connection, OptionalExtension, Row, params};
use salt_rs_cache::{
    Address, Bank, Batches, Bytes, CacheBackend, CacheError, Capabilities, Changes, Fetched,
    Listing, Location, Record, Swap, Timestamp, Version, Watch, async_trait,
};
use salt_rs_model::{Config, ConfigError};

use crate::batching::Batching;
use crate::blocking;
use database::{Database, WhenMissing};

const VALUE: &str = "SELECT value FROM entries WHERE bank = ?1 AND key = ?2";
const UPDATED: &str = "SELECT updated FROM entries WHERE bank = ?1 AND key = ?2";
const DELETE: &str = "DELETE FROM entries WHERE bank = ?1 AND key = ?2";
/// The condition for a bank and all below it. `0` is the character after `/`; `LIKE` would ignore
/// case.
const WITHIN: &str = "(bank = ?1 OR (bank >= ?1 || '/' AND bank < ?1 || '0'))";
const BATCH: usize = 128;

/// Reads the one column that a query selects.
type Column<T> = fn(&Row<'_>) -> rusqlite::Result<Option<T>>;

pub(crate) struct Sqlite(Arc<Database>);

impl Sqlite {
    pub(crate) fn from_config(config: &Config) -> Result<Self, ConfigError> {
        let file = config.text("cache.sqlite.path")?;
        let path = config
            .cachedir()?
            .join(file.as_deref().unwrap_or("cache.sqlite3"));
        let database = Database::new(path, crate::registry::timeout(config)?);
        Ok(Self(Arc::new(database)))
    }

    async fn read<T: Default + Send + 'static>(
        &self,
        query: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, CacheError> {
        let database = self.0.clone();
        blocking::run(self.location(), move || database.read(query)).await
    }

    async fn write<T: Default + Send + 'static>(
        &self,
        when_missing: WhenMissing,
        change: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, CacheError> {
        let database = self.0.clone();
        blocking::run(self.location(), move || {
            database.write(when_missing, change)
        })
        .await
    }

    /// Deletes `addresses`, and says how many existed.
    async fn delete(&self, addresses: Vec<Address>) -> Result<usize, CacheError> {
        let delete_each = move |db: &Connection| {
            let mut delete = db.prepare_cached(DELETE)?;
            addresses
                .iter()
                .map(|address| delete.execute(names(address)))
                .sum()
        };
        self.write(WhenMissing::DoNothing, delete_each).await
    }

    async fn select_one<T: Send + 'static>(
        &self,
        sql: &'static str,
        address: &Address,
        column: Column<T>,
    ) -> Result<Option<T>, CacheError> {
        let address = address.clone();
        self.read(move |db| look_up(db, sql, &address, column))
            .await
    }

    /// One thread reads them all: more would only contend for SQLite's process-wide locks.
    fn select_many<T: Send + 'static>(
        &self,
        name: &'static str,
        addresses: &[Address],
        column: Column<T>,
    ) -> Batches<'_, (usize, T)> {
        let database = self.0.clone();
        let addresses = addresses.to_vec();
        blocking::stream(self.location(), move |send| {
            let batching = Batching::new(BATCH);
            // A transaction for each batch, because a long-lived reader stalls checkpoints.
            for range in batching.ranges(addresses.len()) {
                let mut sizes = Vec::new();
                let found = database.read(|db| {
                    let mut found = Vec::new();
                    rows::each_at(db, name, &addresses[range.clone()], |position, row| {
                        sizes.push(row.get_ref(0)?.as_blob().map_or(0, <[u8]>::len));
                        found.extend(column(row)?.map(|item| (range.start + position, item)));
                        Ok(())
                    })?;
                    Ok(found)
                })?;
                batching.note(sizes.into_iter());
                if !send(found) {
                    break;
                }
            }
            Ok(())
        })
    }
}

fn look_up<T>(
    db: &Connection,
    sql: &str,
    address: &Address,
    column: Column<T>,
) -> rusqlite::Result<Option<T>> {
    let found = db.prepare_cached(sql)?.query_row(names(address), column);
    Ok(found.optional()?.flatten())
}

fn names(address: &Address) -> [&str; 2] {
    [address.bank().as_str(), address.key().as_str()]
}

fn value(row: &Row<'_>) -> rusqlite::Result<Option<Bytes>> {
    Ok(Some(row.get::<_, Vec<u8>>(0)?.into()))
}

fn time(row: &Row<'_>) -> rusqlite::Result<Option<Timestamp>> {
    Ok(Timestamp::from_unix_seconds(row.get(0)?))
}

fn upsert(db: &Connection, records: &[Record]) -> rusqlite::Result<()> {
    let mut upsert = db.prepare_cached(
        "INSERT INTO entries (bank, key, updated, value) VALUES (?1, ?2, ?3, ?4)
         ON CONFLICT DO UPDATE SET updated = excluded.updated, value = excluded.value",
    )?;
    for record in records {
        let [bank, key] = names(&record.address);
        upsert.execute(params![
            bank,
            key,
            record.updated.unix_seconds(),
            &*record.value
        ])?;
    }
    Ok(())
}

fn apply_if_current(db: &Connection, swap: &Swap) -> rusqlite::Result<bool> {
    let address = swap.address();
    let value = look_up(db, VALUE, address, value)?;
    let time = look_up(db, UPDATED, address, time)?;
    if Version::of(value.as_deref(), time) != swap.expected() {
        return Ok(false);
    }
    match swap.record() {
        Some(record) => upsert(db, std::slice::from_ref(record))?,
        None => {
            db.prepare_cached(DELETE)?.execute(names(address))?;
        }
    }
    Ok(true)
}

/// Shows `visit` each address at or below `bank`, until it returns false.
fn each_within(
    db: &Connection,
    bank: &Bank,
    mut visit: impl FnMut(Address) -> bool,
) -> rusqlite::Result<()> {
    let mut query = db.prepare_cached(&format!("SELECT bank, key FROM entries WHERE {WITHIN}"))?;
    let mut rows = query.query([bank.as_str()])?;
    while let Some(row) = rows.next()? {
        let address = Address::new(row.get_ref(0)?.as_str()?, row.get_ref(1)?.as_str()?);
        if address.is_ok_and(|address| !visit(address)) {
            break;
        }
    }
    Ok(())
}

#[async_trait]
impl CacheBackend for Sqlite {
    fn location(&self) -> &Location {
        &self.0.location
    }

    fn capabilities(&self) -> Capabilities {
        let mut capabilities = Capabilities::default();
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
        self.select_one(VALUE, address, value).await
    }

    async fn updated(&self, address: &Address) -> Result<Option<Timestamp>, CacheError> {
        self.select_one(UPDATED, address, time).await
    }

    async fn flush(&self, address: &Address) -> Result<bool, CacheError> {
        Ok(self.delete(vec![address.clone()]).await? > 0)
    }

    async fn store_if(
        &self,
        address: &Address,
        expected: Option<&[u8]>,
        value: Bytes,
    ) -> Result<bool, CacheError> {
        let record = Record::new(address.clone(), value);
        let expected = expected.map(Vec::from);
        let swap = move |db: &Connection| {
            let found = look_up(db, VALUE, &record.address, self::value)?;
            if found.as_deref() != expected.as_deref() {
                return Ok(false);
            }
            upsert(db, &[record]).map(|()| true)
        };
        self.write(WhenMissing::Create, swap).await
    }

    async fn changes(&self, bank: &Bank, since: Watch) -> Result<(Changes, Watch), CacheError> {
        let bank = bank.clone();
        let database = self.0.clone();
        let (changes, observation) = blocking::run(self.location(), move || {
            database.look(&bank, since.into_state())
        })
        .await?;
        Ok((changes, Watch::holding(observation)))
    }

    async fn flush_bank(&self, bank: &Bank) -> Result<bool, CacheError> {
        let sql = format!("DELETE FROM entries WHERE {WITHIN}");
        let bank = bank.clone();
        let delete = move |db: &Connection| db.execute(&sql, [bank.as_str()]);
        Ok(self.write(WhenMissing::DoNothing, delete).await? > 0)
    }

    async fn list(&self, bank: Option<&Bank>) -> Result<Listing, CacheError> {
        if let Some(bank) = bank {
            let addresses = salt_rs_cache::bulk::addresses(self, bank).await?;
            return Ok(Listing::of(Some(bank), addresses));
        }
        let top_level = |db: &Connection| {
            let mut listing = Listing::default();
            let mut query = db.prepare("SELECT DISTINCT bank FROM entries")?;
            for path in query.query_map([], |row| row.get::<_, String>(0))? {
                if let Ok(bank) = Bank::new(&path?) {
                    listing.add_branch(None, &bank);
                }
            }
            Ok(listing)
        };
        self.read(top_level).await
    }

    async fn contains_bank(&self, bank: &Bank) -> Result<bool, CacheError> {
        let sql = format!("SELECT 1 FROM entries WHERE {WITHIN}");
        let bank = bank.clone();
        self.read(move |db| db.prepare_cached(&sql)?.exists([bank.as_str()]))
            .await
    }

    fn walk<'a>(&'a self, bank: &'a Bank) -> Batches<'a, Address> {
        let database = self.0.clone();
        let bank = bank.clone();
        blocking::stream(self.location(), move |send| {
            let mut batch = Vec::new();
            let visit = |address| {
                batch.push(address);
                batch.len() < BATCH || send(std::mem::take(&mut batch))
            };
            database.read(|db| each_within(db, &bank, visit))?;
            send(batch);
            Ok(())
        })
    }

    fn fetch_many<'a>(&'a self, addresses: &'a [Address]) -> Batches<'a, Fetched> {
        self.select_many("value", addresses, |row| Ok(value(row)?.map(Ok)))
    }

    fn updated_many<'a>(&'a self, addresses: &'a [Address]) -> Batches<'a, (usize, Timestamp)> {
        self.select_many("updated", addresses, time)
    }

    async fn store_many(&self, records: &[Record]) -> Result<(), CacheError> {
        let records = records.to_vec();
        self.write(WhenMissing::Create, move |db| upsert(db, &records))
            .await
    }

    async fn flush_many(&self, addresses: &[Address]) -> Result<(), CacheError> {
        self.delete(addresses.to_vec()).await.map(drop)
    }

    async fn swap_many(&self, swaps: &[Swap]) -> Result<Vec<bool>, CacheError> {
        let swaps = swaps.to_vec();
        let apply = move |db: &Connection| {
            swaps
                .iter()
                .map(|swap| apply_if_current(db, swap))
                .collect()
        };
        self.write(WhenMissing::Create, apply).await
    }
}
