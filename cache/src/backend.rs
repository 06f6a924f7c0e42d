//! The trait that every backend implements, and what it promises.

use async_stream::try_stream;
use async_trait::async_trait;
use bytes::Bytes;
use futures_util::TryStreamExt;
use futures_util::stream::BoxStream;

use crate::{
    Address, Bank, CacheError, Changes, Listing, Location, Record, Swap, Timestamp, Unreadable,
    Version, Watch,
};

/// The results of a bulk read, in batches of any size and order. An error ends the stream.
///
/// An empty batch is allowed, and shows a timeout that the store is still answering.
pub type Batches<'a, T> = BoxStream<'a, Result<Vec<T>, CacheError>>;

/// A position in the addresses that were asked for, and what was found there.
pub type Fetched = (usize, Result<Bytes, Unreadable>);

/// How backends differ. Callers and tests consult this, never a backend's name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Capabilities {
    /// The largest value that can be stored, if it is under the 64 MiB that Salt's records may be.
    pub max_value_bytes: Option<usize>,
    /// The longest key that can be stored, if that is shorter than any [`Key`](crate::Key).
    pub max_key_bytes: Option<usize>,
    /// Whether [`store_many`](CacheBackend::store_many) keeps the time in each record.
    pub keeps_timestamps: bool,
    /// Whether the store is the master's `cachedir`, where its other files can pass for entries.
    pub is_cachedir: bool,
    /// Whether the store is a server, which other hosts can reach.
    pub is_on_network: bool,
    /// Whether other programs may keep entries under the names of Salt's banks. Theirs have no write time.
    pub has_foreign_entries: bool,
    /// Whether a listing may leave out, with no error, entries that the credentials may not read.
    pub may_hide_entries: bool,
    /// Whether no other [`store_if`](CacheBackend::store_if), in any process, can come between the
    /// comparison and the write of one.
    pub swaps_atomically: bool,
    /// Whether [`changes`](CacheBackend::changes) can tell that there are none, on a usual setup.
    pub signals_changes: bool,
}

/// A store of bytes under (bank, key).
///
/// # Promises
///
/// [`conformance::check`](crate::conformance::check) tests these on any backend.
///
/// 1. **Values are opaque.** They come back byte for byte, empty ones too.
/// 2. **Names are exact.** Case matters, and `web1` has nothing to do with `web10`. A key and a
///    child bank may share a name, and are still two things.
/// 3. **Absence is an answer, failure is not.** A missing entry is `None`, `false` or left out. A
///    store that cannot be reached or will not show its contents is an error, never an empty result.
/// 4. **A bank exists while it holds an entry**, at any depth, and no longer.
/// 5. **Each write is atomic.** Readers see the old value or the new, even if the writer is killed.
///    Concurrent writers lose nothing, except that the last to write one address wins. Operations
///    on many entries are atomic for each entry alone.
/// 6. **What cannot be held is refused**, as [`Rejected`](crate::ErrorKind::Rejected), and the old
///    value stays. Nothing is cut short.
/// 7. **Every operation can be repeated**, and can be cancelled by dropping it.
/// 8. **Creating a backend contacts nothing, and reading creates nothing.**
///
/// The provided methods are correct but make a call for each entry. A backend whose calls cross a
/// network should replace the bulk ones.
#[async_trait]
pub trait CacheBackend: Send + Sync {
    /// The kind and the address of the store.
    fn location(&self) -> &Location;

    /// The backend's limits and abilities.
    fn capabilities(&self) -> Capabilities {
        Capabilities::default()
    }

    /// The name of the stored format in force, for a backend that has several. One store in two
    /// formats is two caches.
    async fn format(&self) -> Result<Option<&'static str>, CacheError> {
        Ok(None)
    }

    /// Writes an entry, and notes the time.
    async fn store(&self, address: &Address, value: Bytes) -> Result<(), CacheError>;

    /// Reads an entry.
    async fn fetch(&self, address: &Address) -> Result<Option<Bytes>, CacheError>;

    /// When an entry was last written. `None` if it is missing, or its writer left no time.
    async fn updated(&self, address: &Address) -> Result<Option<Timestamp>, CacheError>;

    /// Removes an entry, and says whether there was one.
    async fn flush(&self, address: &Address) -> Result<bool, CacheError>;

    /// Removes a bank and all below it, and says whether it existed.
    async fn flush_bank(&self, bank: &Bank) -> Result<bool, CacheError>;

    /// What is directly inside a bank, or with `None` the top-level banks.
    async fn list(&self, bank: Option<&Bank>) -> Result<Listing, CacheError>;

    /// Writes an entry if it holds `expected`, where `None` is no entry, and says whether it did.
    ///
    /// After a retry, `false` may also mean that the first attempt did write it.
    async fn store_if(
        &self,
        address: &Address,
        expected: Option<&[u8]>,
        value: Bytes,
    ) -> Result<bool, CacheError> {
        let found = self
            .fetch_many(std::slice::from_ref(address))
            .try_concat()
            .await?
            .pop();
        if found.and_then(|(_, value)| value.ok()).as_deref() != expected {
            return Ok(false);
        }
        self.store(address, value).await.map(|()| true)
    }

    /// What may have changed in a bank or below it since the look that gave `since`, and the watch
    /// for the next look.
    ///
    /// It covers every write, by any program, that ended before this call began. When in doubt, and
    /// on a first look, the answer is [`Changes::Any`].
    async fn changes(&self, bank: &Bank, since: Watch) -> Result<(Changes, Watch), CacheError> {
        let _ = bank;
        Ok((Changes::Any, since))
    }

    /// Whether an entry exists.
    async fn contains(&self, address: &Address) -> Result<bool, CacheError> {
        Ok(self.fetch(address).await?.is_some())
    }

    /// Whether a bank exists.
    async fn contains_bank(&self, bank: &Bank) -> Result<bool, CacheError> {
        Ok(!self.list(Some(bank)).await?.is_empty())
    }

    /// The address of every entry in a bank and below it, once each.
    fn walk<'a>(&'a self, bank: &'a Bank) -> Batches<'a, Address> {
        Box::pin(try_stream! {
            let mut pending = vec![bank.clone()];
            while let Some(bank) = pending.pop() {
                let listing = self.list(Some(&bank)).await?;
                pending.extend(listing.banks);
                yield listing.keys.into_iter().map(|key| bank.at(key)).collect();
            }
        })
    }

    /// The entries that exist among `addresses`, which must be distinct, once each.
    fn fetch_many<'a>(&'a self, addresses: &'a [Address]) -> Batches<'a, Fetched> {
        Box::pin(try_stream! {
            for (index, address) in addresses.iter().enumerate() {
                let value = self.fetch(address).await?;
                yield Vec::from_iter(value.map(|value| (index, Ok(value))));
            }
        })
    }

    /// The write times that are known among `addresses`, by position.
    fn updated_many<'a>(&'a self, addresses: &'a [Address]) -> Batches<'a, (usize, Timestamp)> {
        Box::pin(try_stream! {
            for (index, address) in addresses.iter().enumerate() {
                let time = self.updated(address).await?;
                yield Vec::from_iter(time.map(|time| (index, time)));
            }
        })
    }

    /// Writes many entries. After an error, any of them may have been written.
    async fn store_many(&self, records: &[Record]) -> Result<(), CacheError> {
        for record in records {
            self.store(&record.address, record.value.clone()).await?;
        }
        Ok(())
    }

    /// Removes many entries. After an error, any of them may have been removed.
    async fn flush_many(&self, addresses: &[Address]) -> Result<(), CacheError> {
        for address in addresses {
            self.flush(address).await?;
        }
        Ok(())
    }

    /// Applies each of `swaps` whose entry still has the version that it expects, and says which it
    /// applied. Their addresses must be distinct. After an error, any of them may have been applied.
    ///
    /// After a retry, `false` may also mean that the first attempt did apply it. The provided method
    /// compares and then writes, so it misses a write that comes between the two.
    async fn swap_many(&self, swaps: &[Swap]) -> Result<Vec<bool>, CacheError> {
        let addresses = Vec::from_iter(swaps.iter().map(|swap| swap.address().clone()));
        let mut times = vec![None; swaps.len()];
        for (index, time) in self.updated_many(&addresses).try_concat().await? {
            times[index] = Some(time);
        }
        let mut versions = vec![Version::ABSENT; swaps.len()];
        for (index, value) in self.fetch_many(&addresses).try_concat().await? {
            versions[index] = Version::of(value.ok().as_deref(), times[index]);
        }
        let mut applied = Vec::new();
        let mut records = Vec::new();
        let mut removed = Vec::new();
        for (swap, version) in swaps.iter().zip(versions) {
            applied.push(version == swap.expected());
            match swap.record() {
                _ if version != swap.expected() => {}
                Some(record) => records.push(record.clone()),
                None => removed.push(swap.address().clone()),
            }
        }
        self.store_many(&records).await?;
        self.flush_many(&removed).await?;
        Ok(applied)
    }
}
