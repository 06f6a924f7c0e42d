//! A cache in memory, which fails on request.

use std::collections::BTreeMap;
use std::time::Duration;

use parking_lot::Mutex;
use salt_rs_cache::{
    Address, Bank, Bytes, CacheBackend, CacheError, ErrorKind, Listing, Location, Timestamp,
    async_trait,
};
use tokio::time::{Instant, sleep};

type Entries = BTreeMap<Address, (Bytes, Instant)>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Fault {
    /// Every call fails, and changes nothing.
    Down,
    /// Reads work, and writes fail, as with a full disk.
    ReadOnly,
    /// A write is made, and then reported as failed.
    LosesAnswers,
    /// Each call takes this long before it is carried out, and as long again after.
    Slow(Duration),
}

pub(crate) struct MemoryCache {
    location: Location,
    entries: Mutex<Entries>,
    /// Every write that has been made, in order.
    writes: Mutex<Vec<(Address, Bytes)>>,
    fault: Mutex<Option<Fault>>,
}

impl MemoryCache {
    pub(super) fn new() -> Self {
        Self {
            location: Location::new("memory", "here"),
            entries: Mutex::default(),
            writes: Mutex::default(),
            fault: Mutex::default(),
        }
    }

    pub(crate) fn set_fault(&self, fault: Option<Fault>) {
        *self.fault.lock() = fault;
    }

    /// Loses everything, as a store does that restarts without its disk.
    pub(crate) fn wipe(&self) {
        self.entries.lock().clear();
    }

    /// Reads a value, whatever the fault.
    pub(super) fn peek(&self, address: &Address) -> Option<Bytes> {
        Some(self.entries.lock().get(address)?.0.clone())
    }

    /// Every value that was ever written at `address`, in order.
    pub(super) fn history(&self, address: &Address) -> Vec<Bytes> {
        let writes = self.writes.lock();
        let own = writes.iter().filter(|(at, _)| at == address);
        own.map(|(_, value)| value.clone()).collect()
    }

    async fn call<T>(
        &self,
        is_write: bool,
        work: impl FnOnce(&mut Entries) -> T,
    ) -> Result<T, CacheError> {
        let failure = Err(self
            .location
            .error(ErrorKind::Unavailable, "as the test wants"));
        let fault = *self.fault.lock();
        match fault {
            Some(Fault::Down) => failure,
            Some(Fault::ReadOnly) if is_write => failure,
            Some(Fault::LosesAnswers) if is_write => {
                work(&mut self.entries.lock());
                failure
            }
            Some(Fault::Slow(delay)) => {
                sleep(delay).await;
                let result = work(&mut self.entries.lock());
                sleep(delay).await;
                Ok(result)
            }
            _ => Ok(work(&mut self.entries.lock())),
        }
    }
}

#[async_trait]
impl CacheBackend for MemoryCache {
    fn location(&self) -> &Location {
        &self.location
    }

    async fn store(&self, address: &Address, value: Bytes) -> Result<(), CacheError> {
        self.call(true, |entries| {
            self.writes.lock().push((address.clone(), value.clone()));
            entries.insert(address.clone(), (value, Instant::now()));
        })
        .await
    }

    async fn fetch(&self, address: &Address) -> Result<Option<Bytes>, CacheError> {
        self.call(false, |entries| Some(entries.get(address)?.0.clone()))
            .await
    }

    /// The calendar does not follow the paused clock, so a record's time is now, less its age.
    async fn updated(&self, address: &Address) -> Result<Option<Timestamp>, CacheError> {
        self.call(false, |entries| {
            let age = entries.get(address)?.1.elapsed().as_secs();
            Timestamp::from_unix_seconds(Timestamp::now().unix_seconds() - age as i64)
        })
        .await
    }

    async fn flush(&self, address: &Address) -> Result<bool, CacheError> {
        self.call(true, |entries| entries.remove(address).is_some())
            .await
    }

    async fn flush_bank(&self, bank: &Bank) -> Result<bool, CacheError> {
        let is_within = |address: &Address, _: &mut _| address.bank().is_within(bank);
        self.call(true, |entries| {
            entries.extract_if(.., is_within).count() > 0
        })
        .await
    }

    async fn list(&self, bank: Option<&Bank>) -> Result<Listing, CacheError> {
        self.call(false, |entries| Listing::of(bank, entries.keys().cloned()))
            .await
    }
}

#[tokio::test]
async fn it_is_a_sound_backend() {
    salt_rs_cache::conformance::check(&MemoryCache::new())
        .await
        .unwrap();
}
