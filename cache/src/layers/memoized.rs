use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;

use crate::{
    Address, Bank, Batches, CacheBackend, CacheError, Capabilities, Changes, Fetched, Listing,
    Location, Record, Swap, Timestamp, Watch,
};

/// Remembers what [`fetch`](CacheBackend::fetch) found, in memory.
///
/// A value expires a fixed time after it was loaded, however often it is read, so another process's
/// write is seen within that time. Writes through this layer are seen at once. Bulk reads always go
/// to the store, which makes them the way to read a value in order to change it.
pub struct Memoized {
    inner: Arc<dyn CacheBackend>,
    remembered: moka::future::Cache<Address, Remembered>,
    /// How many writes each bucket of addresses has seen. A value counts only if its bucket has
    /// seen no write since its load began. Removing the value instead would miss a load that is
    /// still in flight.
    writes: [AtomicU64; BUCKETS],
    hasher: std::hash::RandomState,
}

const BUCKETS: usize = 1024;

#[derive(Clone)]
struct Remembered {
    value: Option<Bytes>,
    writes_before_load: u64,
}

/// Counts a write when it ends, whether it succeeded, failed or was cancelled.
struct CountOnDrop<'a>(Vec<&'a AtomicU64>);

impl Drop for CountOnDrop<'_> {
    fn drop(&mut self) {
        for bucket in &self.0 {
            bucket.fetch_add(1, Ordering::SeqCst);
        }
    }
}

impl Memoized {
    /// Remembers up to `max_entries` values of `inner`, each for `lifetime` or at most a year.
    pub fn new(inner: Arc<dyn CacheBackend>, lifetime: Duration, max_entries: u64) -> Self {
        let remembered = moka::future::Cache::builder()
            .time_to_live(lifetime.min(Duration::from_hours(365 * 24)))
            .max_capacity(max_entries)
            .build();
        Self {
            inner,
            remembered,
            writes: [const { AtomicU64::new(0) }; BUCKETS],
            hasher: Default::default(),
        }
    }

    fn bucket(&self, address: &Address) -> &AtomicU64 {
        &self.writes[std::hash::BuildHasher::hash_one(&self.hasher, address) as usize % BUCKETS]
    }

    fn writing<'a>(&self, addresses: impl IntoIterator<Item = &'a Address>) -> CountOnDrop<'_> {
        CountOnDrop(addresses.into_iter().map(|a| self.bucket(a)).collect())
    }
}

#[async_trait]
impl CacheBackend for Memoized {
    fn location(&self) -> &Location {
        self.inner.location()
    }

    fn capabilities(&self) -> Capabilities {
        self.inner.capabilities()
    }

    async fn format(&self) -> Result<Option<&'static str>, CacheError> {
        self.inner.format().await
    }

    async fn fetch(&self, address: &Address) -> Result<Option<Bytes>, CacheError> {
        let writes_before_load = self.bucket(address).load(Ordering::SeqCst);
        if let Some(known) = self.remembered.get(address).await
            && known.writes_before_load == writes_before_load
        {
            return Ok(known.value);
        }
        let value = self.inner.fetch(address).await?;
        let loaded = Remembered {
            value: value.clone(),
            writes_before_load,
        };
        self.remembered.insert(address.clone(), loaded).await;
        Ok(value)
    }

    async fn store(&self, address: &Address, value: Bytes) -> Result<(), CacheError> {
        let _write = self.writing([address]);
        self.inner.store(address, value).await
    }

    async fn flush(&self, address: &Address) -> Result<bool, CacheError> {
        let _write = self.writing([address]);
        self.inner.flush(address).await
    }

    async fn store_if(
        &self,
        address: &Address,
        expected: Option<&[u8]>,
        value: Bytes,
    ) -> Result<bool, CacheError> {
        let _write = self.writing([address]);
        self.inner.store_if(address, expected, value).await
    }

    async fn changes(&self, bank: &Bank, since: Watch) -> Result<(Changes, Watch), CacheError> {
        self.inner.changes(bank, since).await
    }

    async fn flush_bank(&self, bank: &Bank) -> Result<bool, CacheError> {
        let _write = CountOnDrop(self.writes.iter().collect());
        self.inner.flush_bank(bank).await
    }

    async fn store_many(&self, records: &[Record]) -> Result<(), CacheError> {
        let _write = self.writing(records.iter().map(|record| &record.address));
        self.inner.store_many(records).await
    }

    async fn flush_many(&self, addresses: &[Address]) -> Result<(), CacheError> {
        let _write = self.writing(addresses);
        self.inner.flush_many(addresses).await
    }

    async fn updated(&self, address: &Address) -> Result<Option<Timestamp>, CacheError> {
        self.inner.updated(address).await
    }

    async fn list(&self, bank: Option<&Bank>) -> Result<Listing, CacheError> {
        self.inner.list(bank).await
    }

    async fn contains(&self, address: &Address) -> Result<bool, CacheError> {
        self.inner.contains(address).await
    }

    async fn contains_bank(&self, bank: &Bank) -> Result<bool, CacheError> {
        self.inner.contains_bank(bank).await
    }

    fn walk<'a>(&'a self, bank: &'a Bank) -> Batches<'a, Address> {
        self.inner.walk(bank)
    }

    fn fetch_many<'a>(&'a self, addresses: &'a [Address]) -> Batches<'a, Fetched> {
        self.inner.fetch_many(addresses)
    }

    fn updated_many<'a>(&'a self, addresses: &'a [Address]) -> Batches<'a, (usize, Timestamp)> {
        self.inner.updated_many(addresses)
    }

    async fn swap_many(&self, swaps: &[Swap]) -> Result<Vec<bool>, CacheError> {
        let _write = self.writing(swaps.iter().map(Swap::address));
        self.inner.swap_many(swaps).await
    }
}
