//! Salt's default cache: the file `<cachedir>/<bank>/<key>.p`, with its mtime as the write time.

mod bank_removal;
mod lock;
mod tree;
#[cfg(target_os = "linux")]
mod watch;

use std::sync::Arc;

use async_stream::try_stream;
use futures_util::TryStreamExt;
use salt_rs_cache::{
    Address, Bank, Batches, Bytes, CacheBackend, CacheError, Capabilities, ErrorKind, Fetched,
    Listing, Location, Record, Swap, Timestamp, Unreadable, async_trait,
};
use salt_rs_model::{Config, ConfigError};

use crate::blocking;
use tree::Tree;

pub(crate) struct LocalFs(Arc<Tree>);

impl LocalFs {
    pub(crate) fn from_config(config: &Config) -> Result<Self, ConfigError> {
        Ok(Self(Arc::new(Tree::new(config.cachedir()?))))
    }

    async fn with<A: Send + 'static, T: Send + 'static>(
        &self,
        argument: A,
        work: impl FnOnce(&Tree, &A) -> Result<T, CacheError> + Send + 'static,
    ) -> Result<T, CacheError> {
        let tree = self.0.clone();
        blocking::run(self.location(), move || work(&tree, &argument)).await
    }
}

#[async_trait]
impl CacheBackend for LocalFs {
    fn location(&self) -> &Location {
        &self.0.location
    }

    fn capabilities(&self) -> Capabilities {
        let mut capabilities = Capabilities::default();
        capabilities.max_key_bytes = Some(tree::MAX_KEY_BYTES);
        capabilities.keeps_timestamps = true;
        capabilities.swaps_atomically = true;
        capabilities.signals_changes = cfg!(target_os = "linux");
        capabilities.is_cachedir = true;
        capabilities
    }

    async fn store(&self, address: &Address, value: Bytes) -> Result<(), CacheError> {
        // The file keeps its own mtime, which is finer than a timestamp.
        self.with(address.clone(), move |tree, address| {
            tree.write(address, &value, None)
        })
        .await
    }

    async fn fetch(&self, address: &Address) -> Result<Option<Bytes>, CacheError> {
        self.with(address.clone(), Tree::read).await
    }

    async fn updated(&self, address: &Address) -> Result<Option<Timestamp>, CacheError> {
        self.with(address.clone(), Tree::modified).await
    }

    async fn flush(&self, address: &Address) -> Result<bool, CacheError> {
        self.with(address.clone(), Tree::remove).await
    }

    async fn store_if(
        &self,
        address: &Address,
        expected: Option<&[u8]>,
        value: Bytes,
    ) -> Result<bool, CacheError> {
        let expected = expected.map(Vec::from);
        self.with(address.clone(), move |tree, address| {
            tree.write_if(address, expected.as_deref(), &value)
        })
        .await
    }

    #[cfg(target_os = "linux")]
    async fn changes(
        &self,
        bank: &Bank,
        since: salt_rs_cache::Watch,
    ) -> Result<(salt_rs_cache::Changes, salt_rs_cache::Watch), CacheError> {
        let (changes, watcher) = self
            .with(bank.clone(), move |tree, bank| {
                Ok(watch::look(&tree.root, bank, since.into_state()))
            })
            .await?;
        Ok((changes, salt_rs_cache::Watch::holding(watcher)))
    }

    async fn flush_bank(&self, bank: &Bank) -> Result<bool, CacheError> {
        self.with(bank.clone(), Tree::remove_bank).await
    }

    async fn list(&self, bank: Option<&Bank>) -> Result<Listing, CacheError> {
        self.with(bank.cloned(), |tree, bank| tree.list(bank.as_ref()))
            .await
    }

    async fn contains_bank(&self, bank: &Bank) -> Result<bool, CacheError> {
        self.with(bank.clone(), Tree::holds_entries).await
    }

    fn walk<'a>(&'a self, bank: &'a Bank) -> Batches<'a, Address> {
        let tree = self.0.clone();
        let bank = bank.clone();
        blocking::stream(self.location(), move |send| tree.walk(&bank, send))
    }

    fn fetch_many<'a>(&'a self, addresses: &'a [Address]) -> Batches<'a, Fetched> {
        let tree = self.0.clone();
        let read = move |start, chunk: &[Address]| tree.read_each(start, chunk);
        let bytes = |(_, value): &tree::FileRead| value.as_ref().map_or(0, Bytes::len);
        let mut batches = blocking::in_parallel(self.location(), addresses, bytes, read);
        Box::pin(try_stream! {
            // One forbidden file costs one entry. If all are, the user has no access to the cache.
            let mut any_allowed = false;
            let mut denied = None;
            while let Some(batch) = batches.try_next().await? {
                let mut fetched = Vec::with_capacity(batch.len());
                for (index, value) in batch {
                    match &value {
                        Err(error) if error.kind() == ErrorKind::Denied => {
                            denied = Some(error.clone());
                        }
                        _ => any_allowed = true,
                    }
                    fetched.push((index, value.map_err(Unreadable::new)));
                }
                yield fetched;
            }
            if let Some(error) = denied.filter(|_| !any_allowed) {
                Err(error)?;
            }
        })
    }

    fn updated_many<'a>(&'a self, addresses: &'a [Address]) -> Batches<'a, (usize, Timestamp)> {
        let tree = self.0.clone();
        blocking::in_parallel(
            self.location(),
            addresses,
            size_of_val,
            move |start, chunk| {
                let mut times = Vec::new();
                for (index, address) in (start..).zip(chunk) {
                    if let Some(time) = tree.modified(address)? {
                        times.push((index, time));
                    }
                }
                Ok(times)
            },
        )
    }

    async fn store_many(&self, records: &[Record]) -> Result<(), CacheError> {
        let write_all = |tree: &Tree, records: &Vec<Record>| {
            for record in records {
                tree.write(&record.address, &record.value, Some(record.updated))?;
            }
            Ok(())
        };
        self.with(records.to_vec(), write_all).await
    }

    async fn flush_many(&self, addresses: &[Address]) -> Result<(), CacheError> {
        let remove_all = |tree: &Tree, addresses: &Vec<Address>| {
            for address in addresses {
                tree.remove(address)?;
            }
            Ok(())
        };
        self.with(addresses.to_vec(), remove_all).await
    }

    async fn swap_many(&self, swaps: &[Swap]) -> Result<Vec<bool>, CacheError> {
        let apply =
            |tree: &Tree, swaps: &Vec<Swap>| swaps.iter().map(|swap| tree.swap(swap)).collect();
        self.with(swaps.to_vec(), apply).await
    }
}
