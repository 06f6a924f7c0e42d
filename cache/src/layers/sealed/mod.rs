//! Encryption around any backend.

mod convert;
mod phase;

use std::io;
use std::sync::Arc;

use async_stream::try_stream;
use async_trait::async_trait;
use bytes::Bytes;
use futures_util::TryStreamExt;
use parking_lot::Mutex;

pub use convert::{Conversion, Converted};
use phase::Knowledge;
pub use phase::Phase;

use crate::seal::{self, Keyring, OpenError};
use crate::{
    Address, Bank, Batches, CacheBackend, CacheError, Capabilities, Changes, ErrorKind, Fetched,
    Listing, Location, Record, Swap, Timestamp, Unreadable, Version, Watch, bulk,
};

const SETTING: &str = "cache.encryption_key_file";

/// What [`Sealed`] keeps outside the store, where a writer to the store cannot change it.
pub trait KeySource: Send + Sync {
    /// Whether the config names any keys.
    fn has_keys(&self) -> bool;

    /// The keys as they are now. An error names the file, and quotes none of it.
    fn keyring(&self) -> Result<Keyring, String>;

    /// This host's copy of the store's mark, once it has found the store [sealed](Phase::Sealed).
    fn kept_mark(&self) -> Option<Bytes>;

    /// Sets the answer of [`kept_mark`](Self::kept_mark).
    fn keep_mark(&self, mark: Option<&[u8]>) -> io::Result<()>;

    /// Where that copy is, for an operator.
    fn place_of_mark(&self) -> String;
}

/// Seals each value, and binds it to its bank and key. Names and write times stay in clear.
///
/// With no keys it passes values through, but neither reads nor writes a store that has sealed ones.
pub struct Sealed {
    inner: Arc<dyn CacheBackend>,
    source: Box<dyn KeySource>,
    keyring: Mutex<Option<Arc<Keyring>>>,
    known: Mutex<Knowledge>,
}

fn place(address: &Address) -> [&str; 2] {
    [address.bank().as_str(), address.key().as_str()]
}

impl Sealed {
    /// Neither `inner` nor the keys are read yet.
    pub fn new(inner: Arc<dyn CacheBackend>, source: Box<dyn KeySource>) -> Self {
        Self {
            inner,
            source,
            keyring: Mutex::default(),
            known: Mutex::default(),
        }
    }

    /// The keys, read afresh so that a rotation needs no restart. `None` if there are none.
    pub fn keyring(&self) -> Result<Option<Arc<Keyring>>, CacheError> {
        let read = self.source.has_keys().then(|| self.source.keyring());
        let keyring = read
            .transpose()
            .map_err(|cause| self.misconfigured(cause))?;
        let keyring = keyring.map(Arc::new);
        self.keyring.lock().clone_from(&keyring);
        Ok(keyring)
    }

    fn misconfigured(&self, cause: impl std::fmt::Display) -> CacheError {
        self.location().error(ErrorKind::Misconfigured, cause)
    }

    /// The outer error is for a key that is wrong or missing, which says nothing about one record.
    fn open(&self, at: &Address, stored: Bytes) -> Result<Result<Bytes, Unreadable>, CacheError> {
        let known = self.keyring.lock().clone();
        let keyring = match known.filter(|keyring| keyring.has_key_of(&stored)) {
            Some(keyring) => keyring,
            None => self.keyring()?.ok_or_else(|| {
                self.known.lock().doubt();
                self.misconfigured(format!("{at} is sealed, and {SETTING} is not set"))
            })?,
        };
        match keyring.open(&place(at), stored) {
            Err(OpenError::OtherKey) => Err(self.misconfigured(format!(
                "{at} is sealed with a key that is not in {SETTING}"
            ))),
            Err(error @ OpenError::LaterVersion) => {
                Err(self.misconfigured(format!("{at}: {error}")))
            }
            opened => Ok(opened.map_err(Unreadable::new)),
        }
    }

    /// `accepts_plain` remembers the answer for the rest of one operation.
    async fn read(
        &self,
        address: &Address,
        stored: Bytes,
        accepts_plain: &mut Option<bool>,
    ) -> Result<Result<Bytes, Unreadable>, CacheError> {
        if seal::is_sealed(&stored) {
            return self.open(address, stored);
        }
        let is_accepted = match *accepts_plain {
            Some(known) => known,
            None => *accepts_plain.insert(self.accepts_plain().await?),
        };
        Ok(if is_accepted {
            Ok(stored)
        } else {
            Err(Unreadable::new("it is not sealed, and the store is"))
        })
    }

    /// The stored bytes of each of `addresses`, and what they open to.
    async fn both_forms(
        &self,
        addresses: &[Address],
    ) -> Result<Vec<(Option<Bytes>, Option<Bytes>)>, CacheError> {
        let mut forms = vec![(None, None); addresses.len()];
        let mut accepts_plain = None;
        for (index, stored) in self.inner.fetch_many(addresses).try_concat().await? {
            if let Ok(stored) = stored {
                let reading = self.read(&addresses[index], stored.clone(), &mut accepts_plain);
                forms[index] = (Some(stored), reading.await?.ok());
            }
        }
        Ok(forms)
    }
}

fn sealed_record(keyring: &Keyring, record: &Record) -> Record {
    let value = keyring.seal(&place(&record.address), &record.value);
    Record::dated(record.address.clone(), value, record.updated)
}

#[async_trait]
impl CacheBackend for Sealed {
    fn location(&self) -> &Location {
        self.inner.location()
    }

    fn capabilities(&self) -> Capabilities {
        let mut capabilities = self.inner.capabilities();
        if let Some(limit) = &mut capabilities.max_value_bytes
            && self.source.has_keys()
        {
            *limit = limit.saturating_sub(seal::OVERHEAD);
        }
        capabilities
    }

    /// A daemon asks this as it starts, so a wrong key stops it there.
    async fn format(&self) -> Result<Option<&'static str>, CacheError> {
        self.phase().await?;
        self.inner.format().await
    }

    async fn store(&self, address: &Address, value: Bytes) -> Result<(), CacheError> {
        let value = match self.keys_for_writing().await? {
            Some(keyring) => keyring.seal(&place(address), &value),
            None => value,
        };
        self.inner.store(address, value).await
    }

    async fn fetch(&self, address: &Address) -> Result<Option<Bytes>, CacheError> {
        let Some(stored) = self.inner.fetch(address).await? else {
            return Ok(None);
        };
        let opened = self.read(address, stored, &mut None).await?;
        opened.map(Some).map_err(|cause| {
            let problem = format!("{address} is unreadable: {cause}");
            self.location().error(ErrorKind::Other, problem)
        })
    }

    async fn updated(&self, address: &Address) -> Result<Option<Timestamp>, CacheError> {
        self.inner.updated(address).await
    }

    async fn flush(&self, address: &Address) -> Result<bool, CacheError> {
        self.inner.flush(address).await
    }

    async fn flush_bank(&self, bank: &Bank) -> Result<bool, CacheError> {
        self.inner.flush_bank(bank).await
    }

    async fn list(&self, bank: Option<&Bank>) -> Result<Listing, CacheError> {
        self.inner.list(bank).await
    }

    async fn store_if(
        &self,
        address: &Address,
        expected: Option<&[u8]>,
        value: Bytes,
    ) -> Result<bool, CacheError> {
        let Some(keyring) = self.keys_for_writing().await? else {
            return self.inner.store_if(address, expected, value).await;
        };
        let mut forms = self.both_forms(std::slice::from_ref(address)).await?;
        let (stored, opened) = forms.pop().unwrap_or_default();
        if opened.as_deref() != expected {
            return Ok(false);
        }
        let value = keyring.seal(&place(address), &value);
        self.inner.store_if(address, stored.as_deref(), value).await
    }

    async fn changes(&self, bank: &Bank, since: Watch) -> Result<(Changes, Watch), CacheError> {
        self.inner.changes(bank, since).await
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
        Box::pin(try_stream! {
            let mut accepts_plain = None;
            let mut batches = self.inner.fetch_many(addresses);
            while let Some(mut batch) = batches.try_next().await? {
                for (index, value) in &mut batch {
                    if let Ok(stored) = value {
                        let stored = std::mem::take(stored);
                        *value = self.read(&addresses[*index], stored, &mut accepts_plain).await?;
                    }
                }
                yield batch;
            }
        })
    }

    fn updated_many<'a>(&'a self, addresses: &'a [Address]) -> Batches<'a, (usize, Timestamp)> {
        self.inner.updated_many(addresses)
    }

    async fn store_many(&self, records: &[Record]) -> Result<(), CacheError> {
        if records.is_empty() {
            return Ok(());
        }
        let Some(keyring) = self.keys_for_writing().await? else {
            return self.inner.store_many(records).await;
        };
        let sealed = Vec::from_iter(records.iter().map(|one| sealed_record(&keyring, one)));
        self.inner.store_many(&sealed).await
    }

    async fn flush_many(&self, addresses: &[Address]) -> Result<(), CacheError> {
        self.inner.flush_many(addresses).await
    }

    /// A caller's version is that of the open value, and the store's that of the sealed one.
    async fn swap_many(&self, swaps: &[Swap]) -> Result<Vec<bool>, CacheError> {
        if swaps.is_empty() {
            return Ok(Vec::new());
        }
        let Some(keyring) = self.keys_for_writing().await? else {
            return self.inner.swap_many(swaps).await;
        };
        let addresses = Vec::from_iter(swaps.iter().map(|swap| swap.address().clone()));
        let forms = self.both_forms(&addresses).await?;
        let times = bulk::times(&*self.inner, &addresses).await?;
        let mut positions = Vec::new();
        let mut current = Vec::new();
        for (position, (swap, (stored, opened))) in swaps.iter().zip(forms).enumerate() {
            if Version::of(opened.as_deref(), times[position]) == swap.expected() {
                let expected = Version::of(stored.as_deref(), times[position]);
                positions.push(position);
                current.push(match swap.record() {
                    Some(record) => Swap::write(sealed_record(&keyring, record), expected),
                    None => Swap::remove(swap.address().clone(), expected),
                });
            }
        }
        let mut applied = vec![false; swaps.len()];
        let outcomes = self.inner.swap_many(&current).await?;
        for (position, is_applied) in positions.into_iter().zip(outcomes) {
            applied[position] = is_applied;
        }
        Ok(applied)
    }
}
