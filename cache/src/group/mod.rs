//! What a group of masters needs from the store that it shares: tables, logs and leases of bytes.

pub mod conformance;
mod memory;

use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;

pub use memory::MemoryGroupStore;

use crate::{CacheError, Location};

/// The part of a store that belongs to one group. It knows nothing of what the bytes mean.
///
/// What is not there is `None` or empty, and a store that cannot be asked is an error. Creating one
/// contacts nothing. After an error, a write may or may not have been made.
#[async_trait]
pub trait GroupStore: Send + Sync {
    /// The kind and the address of the store.
    fn location(&self) -> &Location;

    /// A text that changes when the store restarts or fails over, and so may have lost writes.
    async fn identity(&self) -> Result<String, CacheError>;

    /// The value of each of `keys` in `table`, in their order.
    async fn get(&self, table: &str, keys: &[String]) -> Result<Vec<Option<Bytes>>, CacheError>;

    /// The keys of `table`, in any order.
    async fn keys(&self, table: &str) -> Result<Vec<String>, CacheError>;

    /// Writes each of `rows` whose key is free, and says which it wrote. Of rivals, exactly one is written.
    async fn insert(&self, rows: &[Row]) -> Result<Vec<bool>, CacheError>;

    /// Writes `row` if its key holds `expected`, and says whether it did. That is one atomic step.
    async fn replace(&self, row: &Row, expected: &[u8]) -> Result<bool, CacheError>;

    /// The tables whose names start with `prefix`, in any order.
    async fn tables(&self, prefix: &str) -> Result<Vec<String>, CacheError>;

    /// Removes those of these tables into which nothing was inserted for longer than `lifetime`.
    async fn expire(&self, prefix: &str, lifetime: Duration) -> Result<(), CacheError>;

    /// Adds an entry to `log`. No reader sees a later entry before it.
    async fn append(&self, log: &str, entry: Bytes) -> Result<(), CacheError>;

    /// The position of the last entry of `log`.
    async fn end(&self, log: &str) -> Result<Option<Position>, CacheError>;

    /// Some of the entries that follow `after`, or the first ones. It waits up to `wait` for one.
    ///
    /// Only one read with a wait may be under way at a time.
    async fn read(
        &self,
        log: &str,
        after: Option<&Position>,
        wait: Duration,
    ) -> Result<Page, CacheError>;

    /// Removes the entries that are more than `age` older than the last.
    async fn trim(&self, log: &str, age: Duration) -> Result<(), CacheError>;

    /// Gives `lease` to `holder` for `time`, unless another still holds it. Says whether it did.
    async fn claim(&self, lease: &str, holder: &str, time: Duration) -> Result<bool, CacheError>;
}

/// A value, and its place.
#[derive(Clone)]
pub struct Row {
    /// The name of the table.
    pub table: String,
    /// The name of the row in it.
    pub key: String,
    /// The bytes to store.
    pub value: Bytes,
}

/// Names one entry of a log. No other ever has the name, even after the store has gone back in time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position(pub u64, pub u64);

/// What a read of a log finds.
#[derive(Debug, PartialEq)]
pub enum Page {
    /// The next entries, in order. There are none only at the end of the log.
    Entries(Vec<(Position, Bytes)>),
    /// The entry to read after is gone, so the reader may have missed others.
    Broken,
}
