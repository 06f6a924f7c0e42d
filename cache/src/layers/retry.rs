use std::collections::HashSet;
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use async_stream::try_stream;
use async_trait::async_trait;
use backon::{BackoffBuilder, ExponentialBuilder, Retryable};
use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::future::BoxFuture;

use crate::{
    Address, Bank, Batches, CacheBackend, CacheError, Capabilities, Changes, ErrorKind, Fetched,
    Listing, Location, Record, Swap, Timestamp, Watch,
};

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// Tries again when a store is [`Unavailable`](ErrorKind::Unavailable), after a growing pause.
///
/// A bulk read that breaks off starts again, and passes on only what it has not passed on before.
pub struct Retry {
    inner: Arc<dyn CacheBackend>,
    pauses: ExponentialBuilder,
}

impl Retry {
    /// Tries each operation on `inner` up to `retries` more times.
    pub fn new(inner: Arc<dyn CacheBackend>, retries: u32) -> Self {
        // Jitter adds up to the delay again, so each pause is from half of its step to all of it.
        let pauses = ExponentialBuilder::new()
            .with_min_delay(FIRST_PAUSE / 2)
            .with_max_delay(LONGEST_PAUSE / 2)
            .with_jitter()
            .with_max_times(retries as usize);
        Self { inner, pauses }
    }

    async fn retried<'a, T>(
        &self,
        attempt: impl FnMut() -> BoxFuture<'a, Result<T, CacheError>>,
    ) -> Result<T, CacheError> {
        attempt.retry(self.pauses).when(is_unavailable).await
    }

    fn resumed<'a, T: Send + 'a, Id: Hash + Eq + Send + 'a>(
        &'a self,
        attempt: impl Fn() -> Batches<'a, T> + Send + 'a,
        identify: fn(&T) -> Id,
    ) -> Batches<'a, T> {
        Box::pin(try_stream! {
            let mut passed_on = HashSet::new();
            let mut pauses = self.pauses.build();
            let mut batches = attempt();
            while let Some(batch) = batches.next().await {
                match batch {
                    Ok(mut batch) => {
                        batch.retain(|item| passed_on.insert(identify(item)));
                        yield batch;
                    }
                    Err(error) => {
                        let pause = pauses.next().filter(|_| is_unavailable(&error));
                        let pause = pause.ok_or(error)?;
                        tokio::time::sleep(pause).await;
                        batches = attempt();
                    }
                }
            }
        })
    }
}

fn is_unavailable(error: &CacheError) -> bool {
    error.kind() == ErrorKind::Unavailable
}

#[async_trait]
impl CacheBackend for Retry {
    fn location(&self) -> &Location {
        self.inner.location()
    }

    fn capabilities(&self) -> Capabilities {
        self.inner.capabilities()
    }

    async fn format(&self) -> Result<Option<&'static str>, CacheError> {
        self.retried(|| self.inner.format()).await
    }

    async fn store(&self, address: &Address, value: Bytes) -> Result<(), CacheError> {
        self.retried(|| self.inner.store(address, value.clone()))
            .await
    }

    async fn fetch(&self, address: &Address) -> Result<Option<Bytes>, CacheError> {
        self.retried(|| self.inner.fetch(address)).await
    }

    async fn updated(&self, address: &Address) -> Result<Option<Timestamp>, CacheError> {
        self.retried(|| self.inner.updated(address)).await
    }

    async fn flush(&self, address: &Address) -> Result<bool, CacheError> {
        self.retried(|| self.inner.flush(address)).await
    }

    async fn store_if(
        &self,
        address: &Address,
        expected: Option<&[u8]>,
        value: Bytes,
    ) -> Result<bool, CacheError> {
        self.retried(|| self.inner.store_if(address, expected, value.clone()))
            .await
    }

    async fn changes(&self, bank: &Bank, mut since: Watch) -> Result<(Changes, Watch), CacheError> {
        self.retried(|| self.inner.changes(bank, since.take()))
            .await
    }

    async fn flush_bank(&self, bank: &Bank) -> Result<bool, CacheError> {
        self.retried(|| self.inner.flush_bank(bank)).await
    }

    async fn list(&self, bank: Option<&Bank>) -> Result<Listing, CacheError> {
        self.retried(|| self.inner.list(bank)).await
    }

    async fn contains(&self, address: &Address) -> Result<bool, CacheError> {
        self.retried(|| self.inner.contains(address)).await
    }

    async fn contains_bank(&self, bank: &Bank) -> Result<bool, CacheError> {
        self.retried(|| self.inner.contains_bank(bank)).await
    }

    fn walk<'a>(&'a self, bank: &'a Bank) -> Batches<'a, Address> {
        self.resumed(|| self.inner.walk(bank), Address::clone)
    }

    fn fetch_many<'a>(&'a self, addresses: &'a [Address]) -> Batches<'a, Fetched> {
        self.resumed(|| self.inner.fetch_many(addresses), |(index, _)| *index)
    }

    fn updated_many<'a>(&'a self, addresses: &'a [Address]) -> Batches<'a, (usize, Timestamp)> {
        self.resumed(|| self.inner.updated_many(addresses), |(index, _)| *index)
    }

    async fn store_many(&self, records: &[Record]) -> Result<(), CacheError> {
        self.retried(|| self.inner.store_many(records)).await
    }

    async fn flush_many(&self, addresses: &[Address]) -> Result<(), CacheError> {
        self.retried(|| self.inner.flush_many(addresses)).await
    }

    async fn swap_many(&self, swaps: &[Swap]) -> Result<Vec<bool>, CacheError> {
        self.retried(|| self.inner.swap_many(swaps)).await
    }
}
