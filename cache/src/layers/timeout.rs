use std::sync::Arc;
use std::time::Duration;

use async_stream::try_stream;
use async_trait::async_trait;
use bytes::Bytes;
use futures_util::TryStreamExt;
use tokio::time::{sleep, timeout};

use crate::{
    Address, Bank, Batches, CacheBackend, CacheError, Capabilities, Changes, ErrorKind, Fetched,
    Listing, Location, Record, Swap, Timestamp, Watch,
};

/// How many entries one timed write may hold.
const WRITE_BATCH: usize = 256;
/// Fewer conditional changes fit in that time, because each may take several requests.
const SWAP_BATCH: usize = 84;
/// How many times the limit a listing or the flush of a bank may take, while the store stays alive.
const OPEN_ENDED_FACTOR: u32 = 24;

/// Turns a silent store into an error.
///
/// The limit is on silence, not on size: it applies to each batch of a bulk operation.
pub struct Timeout {
    inner: Arc<dyn CacheBackend>,
    limit: Duration,
}

impl Timeout {
    /// Gives `inner` at most `limit` for each answer.
    pub fn new(inner: Arc<dyn CacheBackend>, limit: Duration) -> Self {
        Self { inner, limit }
    }

    fn expired(&self, limit: Duration) -> CacheError {
        let cause = format!("no answer within {} s", limit.as_secs_f64());
        self.location().error(ErrorKind::Unavailable, cause)
    }

    async fn timed<T>(
        &self,
        operation: impl Future<Output = Result<T, CacheError>>,
    ) -> Result<T, CacheError> {
        timeout(self.limit, operation)
            .await
            .map_err(|_| self.expired(self.limit))?
    }

    /// Times work that grows with a bank but shows no progress. It may run long, as long as the
    /// store answers another question in the meantime.
    async fn open_ended<T>(
        &self,
        operation: impl Future<Output = Result<T, CacheError>>,
    ) -> Result<T, CacheError> {
        let half = self.limit / 2;
        let falls_silent = async {
            let probe = Address::new("salt-rs", "probe").expect("these are valid names");
            loop {
                sleep(half).await;
                // Even a refusal is an answer.
                if timeout(half, self.inner.contains(&probe)).await.is_err() {
                    return;
                }
            }
        };
        let longest = self.limit.saturating_mul(OPEN_ENDED_FACTOR);
        tokio::select! {
            result = timeout(longest, operation) => result.map_err(|_| self.expired(longest))?,
            () = falls_silent => Err(self.expired(self.limit)),
        }
    }

    fn each_batch<'a, T: Send + 'a>(&'a self, mut batches: Batches<'a, T>) -> Batches<'a, T> {
        Box::pin(try_stream! {
            while let Some(batch) = self.timed(batches.try_next()).await? {
                yield batch;
            }
        })
    }
}

#[async_trait]
impl CacheBackend for Timeout {
    fn location(&self) -> &Location {
        self.inner.location()
    }

    fn capabilities(&self) -> Capabilities {
        self.inner.capabilities()
    }

    async fn format(&self) -> Result<Option<&'static str>, CacheError> {
        self.timed(self.inner.format()).await
    }

    async fn store(&self, address: &Address, value: Bytes) -> Result<(), CacheError> {
        self.timed(self.inner.store(address, value)).await
    }

    async fn fetch(&self, address: &Address) -> Result<Option<Bytes>, CacheError> {
        self.timed(self.inner.fetch(address)).await
    }

    async fn updated(&self, address: &Address) -> Result<Option<Timestamp>, CacheError> {
        self.timed(self.inner.updated(address)).await
    }

    async fn flush(&self, address: &Address) -> Result<bool, CacheError> {
        self.timed(self.inner.flush(address)).await
    }

    async fn store_if(
        &self,
        address: &Address,
        expected: Option<&[u8]>,
        value: Bytes,
    ) -> Result<bool, CacheError> {
        self.timed(self.inner.store_if(address, expected, value))
            .await
    }

    async fn changes(&self, bank: &Bank, since: Watch) -> Result<(Changes, Watch), CacheError> {
        // A first look at a directory visits every folder of the bank. On a network, another node's
        // answer would not show that the one being asked is alive.
        if self.capabilities().is_cachedir {
            self.open_ended(self.inner.changes(bank, since)).await
        } else {
            self.timed(self.inner.changes(bank, since)).await
        }
    }

    async fn flush_bank(&self, bank: &Bank) -> Result<bool, CacheError> {
        self.open_ended(self.inner.flush_bank(bank)).await
    }

    async fn list(&self, bank: Option<&Bank>) -> Result<Listing, CacheError> {
        self.open_ended(self.inner.list(bank)).await
    }

    async fn contains(&self, address: &Address) -> Result<bool, CacheError> {
        self.timed(self.inner.contains(address)).await
    }

    async fn contains_bank(&self, bank: &Bank) -> Result<bool, CacheError> {
        self.timed(self.inner.contains_bank(bank)).await
    }

    fn walk<'a>(&'a self, bank: &'a Bank) -> Batches<'a, Address> {
        self.each_batch(self.inner.walk(bank))
    }

    fn fetch_many<'a>(&'a self, addresses: &'a [Address]) -> Batches<'a, Fetched> {
        self.each_batch(self.inner.fetch_many(addresses))
    }

    fn updated_many<'a>(&'a self, addresses: &'a [Address]) -> Batches<'a, (usize, Timestamp)> {
        self.each_batch(self.inner.updated_many(addresses))
    }

    async fn store_many(&self, records: &[Record]) -> Result<(), CacheError> {
        for batch in records.chunks(WRITE_BATCH) {
            self.timed(self.inner.store_many(batch)).await?;
        }
        Ok(())
    }

    async fn flush_many(&self, addresses: &[Address]) -> Result<(), CacheError> {
        for batch in addresses.chunks(WRITE_BATCH) {
            self.timed(self.inner.flush_many(batch)).await?;
        }
        Ok(())
    }

    async fn swap_many(&self, swaps: &[Swap]) -> Result<Vec<bool>, CacheError> {
        let mut applied = Vec::with_capacity(swaps.len());
        for batch in swaps.chunks(SWAP_BATCH) {
            applied.extend(self.timed(self.inner.swap_many(batch)).await?);
        }
        Ok(applied)
    }
}
