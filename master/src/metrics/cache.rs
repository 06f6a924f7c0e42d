//! A layer that times the cache and counts its failures.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use salt_rs_cache::{
    Address, Bank, Batches, Bytes, CacheBackend, CacheError, Capabilities, Changes, ErrorKind,
    Fetched, Listing, Location, Record, Swap, Timestamp, Watch, async_trait,
};
use tokio::time::Instant;

use super::{Fault, Metrics};

const READ: &str = "read";
const LIST: &str = "list";
const WRITE: &str = "write";
const REMOVE: &str = "remove";
const REVALIDATE: &str = "revalidate";

pub(crate) struct Measured {
    pub(crate) inner: Arc<dyn CacheBackend>,
    pub(crate) metrics: Arc<Metrics>,
}

impl Measured {
    fn record(&self, operation: &'static str, waited: Duration, error: Option<&CacheError>) {
        let metrics = &self.metrics;
        (metrics
            .cache_seconds
            .get_or_create(&[("operation", operation)]))
        .observe(waited.as_secs_f64());
        if error.is_some() {
            metrics.fail(Fault::Cache);
        }
        let is_down = error.is_some_and(|error| error.kind() == ErrorKind::Unavailable);
        metrics.cache_is_down.store(is_down, Ordering::Relaxed);
    }

    async fn timed<T>(
        &self,
        operation: &'static str,
        work: impl Future<Output = Result<T, CacheError>>,
    ) -> Result<T, CacheError> {
        let start = Instant::now();
        let outcome = work.await;
        self.record(operation, start.elapsed(), outcome.as_ref().err());
        outcome
    }

    /// The time that the reader spends between batches is not the cache's.
    fn timed_batches<'a, T: Send + 'a>(
        &'a self,
        operation: &'static str,
        batches: Batches<'a, T>,
    ) -> Batches<'a, T> {
        let next = move |(mut batches, waited): (Batches<'a, T>, Duration)| async move {
            let start = Instant::now();
            let batch = batches.next().await;
            let waited = waited + start.elapsed();
            match &batch {
                Some(Ok(_)) => {}
                last => self.record(
                    operation,
                    waited,
                    last.as_ref().and_then(|last| last.as_ref().err()),
                ),
            }
            batch.map(|batch| (batch, (batches, waited)))
        };
        Box::pin(stream::unfold((batches, Duration::ZERO), next))
    }
}

#[async_trait]
impl CacheBackend for Measured {
    fn location(&self) -> &Location {
        self.inner.location()
    }

    fn capabilities(&self) -> Capabilities {
        self.inner.capabilities()
    }

    async fn format(&self) -> Result<Option<&'static str>, CacheError> {
        self.inner.format().await
    }

    async fn store(&self, address: &Address, value: Bytes) -> Result<(), CacheError> {
        self.timed(WRITE, self.inner.store(address, value)).await
    }

    async fn store_if(
        &self,
        address: &Address,
        expected: Option<&[u8]>,
        value: Bytes,
    ) -> Result<bool, CacheError> {
        self.timed(WRITE, self.inner.store_if(address, expected, value))
            .await
    }

    async fn swap_many(&self, swaps: &[Swap]) -> Result<Vec<bool>, CacheError> {
        self.timed(WRITE, self.inner.swap_many(swaps)).await
    }

    async fn changes(&self, bank: &Bank, since: Watch) -> Result<(Changes, Watch), CacheError> {
        self.timed(REVALIDATE, self.inner.changes(bank, since))
            .await
    }

    async fn fetch(&self, address: &Address) -> Result<Option<Bytes>, CacheError> {
        self.timed(READ, self.inner.fetch(address)).await
    }

    async fn updated(&self, address: &Address) -> Result<Option<Timestamp>, CacheError> {
        self.timed(READ, self.inner.updated(address)).await
    }

    async fn flush(&self, address: &Address) -> Result<bool, CacheError> {
        self.timed(REMOVE, self.inner.flush(address)).await
    }

    async fn flush_bank(&self, bank: &Bank) -> Result<bool, CacheError> {
        self.timed(REMOVE, self.inner.flush_bank(bank)).await
    }

    async fn list(&self, bank: Option<&Bank>) -> Result<Listing, CacheError> {
        self.timed(LIST, self.inner.list(bank)).await
    }

    async fn contains(&self, address: &Address) -> Result<bool, CacheError> {
        self.timed(READ, self.inner.contains(address)).await
    }

    async fn contains_bank(&self, bank: &Bank) -> Result<bool, CacheError> {
        self.timed(LIST, self.inner.contains_bank(bank)).await
    }

    fn walk<'a>(&'a self, bank: &'a Bank) -> Batches<'a, Address> {
        self.timed_batches(LIST, self.inner.walk(bank))
    }

    fn fetch_many<'a>(&'a self, addresses: &'a [Address]) -> Batches<'a, Fetched> {
        self.timed_batches(READ, self.inner.fetch_many(addresses))
    }

    fn updated_many<'a>(&'a self, addresses: &'a [Address]) -> Batches<'a, (usize, Timestamp)> {
        self.timed_batches(READ, self.inner.updated_many(addresses))
    }

    // An empty write reaches no store, and must not pass for a sign of life.
    async fn store_many(&self, records: &[Record]) -> Result<(), CacheError> {
        match records {
            [] => Ok(()),
            _ => self.timed(WRITE, self.inner.store_many(records)).await,
        }
    }

    async fn flush_many(&self, addresses: &[Address]) -> Result<(), CacheError> {
        match addresses {
            [] => Ok(()),
            _ => self.timed(REMOVE, self.inner.flush_many(addresses)).await,
        }
    }
}
