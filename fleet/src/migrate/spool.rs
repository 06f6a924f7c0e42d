//! Records that were read once, held in a nameless file, so that they can be copied like any cache.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::sync::{Mutex, PoisonError};

use async_trait::async_trait;
use futures_util::stream;
use salt_rs_cache::{
    Address, Bank, Batches, Bytes, CacheBackend, CacheError, ErrorKind, Listing, Location,
    Timestamp,
};

pub(super) struct Spool {
    location: Location,
    file: Mutex<File>,
    length: u64,
    entries: BTreeMap<Address, (u64, usize, Option<Timestamp>)>,
}

impl Spool {
    pub(super) fn new(location: Location) -> io::Result<Self> {
        Ok(Self {
            location,
            file: tempfile::tempfile()?.into(),
            length: 0,
            entries: BTreeMap::new(),
        })
    }

    /// Says whether its address is new.
    pub(super) fn add(
        &mut self,
        address: Address,
        value: &[u8],
        updated: Option<Timestamp>,
    ) -> io::Result<bool> {
        self.file
            .get_mut()
            .unwrap_or_else(PoisonError::into_inner)
            .write_all(value)?;
        let start = self.length;
        self.length += value.len() as u64;
        Ok(self
            .entries
            .insert(address, (start, value.len(), updated))
            .is_none())
    }

    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    fn refuse<T>(&self) -> Result<T, CacheError> {
        Err(self.location.error(ErrorKind::Rejected, "it is read-only"))
    }

    fn within(&self, bank: Option<&Bank>) -> Vec<Address> {
        self.entries
            .keys()
            .filter(|at| bank.is_none_or(|bank| at.bank().is_within(bank)))
            .cloned()
            .collect()
    }
}

#[async_trait]
impl CacheBackend for Spool {
    fn location(&self) -> &Location {
        &self.location
    }

    async fn fetch(&self, address: &Address) -> Result<Option<Bytes>, CacheError> {
        let read = |&(start, length, _): &(u64, usize, Option<Timestamp>)| {
            let mut file = self.file.lock().unwrap_or_else(PoisonError::into_inner);
            let mut value = vec![0; length];
            file.seek(SeekFrom::Start(start))
                .and_then(|_| file.read_exact(&mut value))
                .map(|()| value.into())
        };
        self.entries
            .get(address)
            .map(read)
            .transpose()
            .map_err(|error| self.location.error(ErrorKind::Other, error))
    }

    async fn updated(&self, address: &Address) -> Result<Option<Timestamp>, CacheError> {
        Ok(self.entries.get(address).and_then(|(_, _, time)| *time))
    }

    async fn list(&self, bank: Option<&Bank>) -> Result<Listing, CacheError> {
        Ok(Listing::of(bank, self.within(bank)))
    }

    fn walk<'a>(&'a self, bank: &'a Bank) -> Batches<'a, Address> {
        Box::pin(stream::iter([Ok(self.within(Some(bank)))]))
    }

    async fn store(&self, _: &Address, _: Bytes) -> Result<(), CacheError> {
        self.refuse()
    }

    async fn flush(&self, _: &Address) -> Result<bool, CacheError> {
        self.refuse()
    }

    async fn flush_bank(&self, _: &Bank) -> Result<bool, CacheError> {
        self.refuse()
    }
}
