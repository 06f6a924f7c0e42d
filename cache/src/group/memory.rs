//! A group's store in memory, for tests.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::{Mutex, MutexGuard};
use tokio::time::{Instant, sleep};

use super::{GroupStore, Page, Position, Row};
use crate::{CacheError, ErrorKind, Location};

/// One master's connection to a [`GroupStore`] in memory. It fails, and loses data, on request.
pub struct MemoryGroupStore {
    location: Location,
    server: Arc<Mutex<Server>>,
    is_cut_off: Mutex<bool>,
}

#[derive(Default)]
struct Server {
    data: Data,
    backup: Data,
    restores: u64,
    appends: u64,
}

#[derive(Clone, Default)]
struct Data {
    tables: BTreeMap<String, (Instant, BTreeMap<String, Bytes>)>,
    logs: BTreeMap<String, Vec<(Position, Instant, Bytes)>>,
    leases: BTreeMap<String, (String, Instant)>,
}

impl Default for MemoryGroupStore {
    fn default() -> Self {
        Self::of(Arc::default())
    }
}

impl MemoryGroupStore {
    fn of(server: Arc<Mutex<Server>>) -> Self {
        Self {
            location: Location::new("memory", "this process"),
            server,
            is_cut_off: false.into(),
        }
    }

    /// Another connection to the same store.
    pub fn connect(&self) -> Self {
        Self::of(self.server.clone())
    }

    /// While this connection is cut off, every call on it fails.
    pub fn set_cut_off(&self, is_cut_off: bool) {
        *self.is_cut_off.lock() = is_cut_off;
    }

    /// Notes what the store holds, for [`restore`](Self::restore).
    pub fn back_up(&self) {
        let server = &mut *self.server.lock();
        server.backup = server.data.clone();
    }

    /// Goes back to the last backup, or with none to an empty store.
    pub fn restore(&self) {
        let server = &mut *self.server.lock();
        server.data = server.backup.clone();
        server.restores += 1;
    }

    fn server(&self) -> Result<MutexGuard<'_, Server>, CacheError> {
        if *self.is_cut_off.lock() {
            return Err(self.location.error(ErrorKind::Unavailable, "it is cut off"));
        }
        Ok(self.server.lock())
    }

    fn page(&self, log: &str, after: Option<&Position>) -> Result<Page, CacheError> {
        let mut server = self.server()?;
        let entries = server.data.logs.entry(log.into()).or_default();
        let found = |after| entries.iter().rposition(|(position, ..)| position == after);
        let start = match after.map(found) {
            Some(None) => return Ok(Page::Broken),
            Some(Some(index)) => index + 1,
            None => 0,
        };
        let later = entries[start..].iter();
        Ok(Page::Entries(
            later.map(|(at, _, entry)| (*at, entry.clone())).collect(),
        ))
    }
}

#[async_trait]
impl GroupStore for MemoryGroupStore {
    fn location(&self) -> &Location {
        &self.location
    }

    async fn identity(&self) -> Result<String, CacheError> {
        Ok(self.server()?.restores.to_string())
    }

    async fn get(&self, table: &str, keys: &[String]) -> Result<Vec<Option<Bytes>>, CacheError> {
        let server = self.server()?;
        let value = |key| server.data.tables.get(table)?.1.get(key).cloned();
        Ok(keys.iter().map(value).collect())
    }

    async fn keys(&self, table: &str) -> Result<Vec<String>, CacheError> {
        let server = self.server()?;
        let table = server.data.tables.get(table).into_iter();
        Ok(table.flat_map(|(_, rows)| rows.keys().cloned()).collect())
    }

    async fn insert(&self, rows: &[Row]) -> Result<Vec<bool>, CacheError> {
        let mut server = self.server()?;
        let insert = |row: &Row| {
            let table = server.data.tables.entry(row.table.clone());
            let (written, rows) = table.or_insert_with(|| (Instant::now(), BTreeMap::new()));
            let is_free = !rows.contains_key(&row.key);
            if is_free {
                *written = Instant::now();
                rows.insert(row.key.clone(), row.value.clone());
            }
            is_free
        };
        Ok(rows.iter().map(insert).collect())
    }

    async fn replace(&self, row: &Row, expected: &[u8]) -> Result<bool, CacheError> {
        let mut server = self.server()?;
        let table = server.data.tables.get_mut(&row.table);
        let value = table.and_then(|(_, rows)| rows.get_mut(&row.key));
        let value = value.filter(|value| value[..] == *expected);
        Ok(value.map(|value| *value = row.value.clone()).is_some())
    }

    async fn tables(&self, prefix: &str) -> Result<Vec<String>, CacheError> {
        let server = self.server()?;
        let names = server.data.tables.keys();
        Ok(names.filter(|it| it.starts_with(prefix)).cloned().collect())
    }

    async fn expire(&self, prefix: &str, lifetime: Duration) -> Result<(), CacheError> {
        let tables = &mut self.server()?.data.tables;
        tables.retain(|name, (at, _)| !name.starts_with(prefix) || at.elapsed() <= lifetime);
        Ok(())
    }

    async fn append(&self, log: &str, entry: Bytes) -> Result<(), CacheError> {
        let mut server = self.server()?;
        server.appends += 1;
        let entry = (Position(server.appends, 0), Instant::now(), entry);
        server.data.logs.entry(log.into()).or_default().push(entry);
        Ok(())
    }

    async fn end(&self, log: &str) -> Result<Option<Position>, CacheError> {
        let server = self.server()?;
        let last = server.data.logs.get(log).and_then(|log| log.last());
        Ok(last.map(|(position, ..)| *position))
    }

    async fn read(
        &self,
        log: &str,
        after: Option<&Position>,
        wait: Duration,
    ) -> Result<Page, CacheError> {
        let end = Instant::now() + wait;
        loop {
            match self.page(log, after)? {
                Page::Entries(none) if none.is_empty() && Instant::now() < end => {}
                page => return Ok(page),
            }
            sleep(Duration::from_millis(10)).await;
        }
    }

    async fn trim(&self, log: &str, age: Duration) -> Result<(), CacheError> {
        let mut server = self.server()?;
        let entries = server.data.logs.entry(log.into()).or_default();
        if let Some(&(_, last, _)) = entries.last() {
            entries.retain(|(_, written, _)| last - *written <= age);
        }
        Ok(())
    }

    async fn claim(&self, lease: &str, holder: &str, time: Duration) -> Result<bool, CacheError> {
        let leases = &mut self.server()?.data.leases;
        let now = Instant::now();
        let is_free = (leases.get(lease)).is_none_or(|(own, end)| own == holder || *end <= now);
        if is_free {
            leases.insert(lease.into(), (holder.into(), now + time));
        }
        Ok(is_free)
    }
}
