use std::sync::Arc;

use async_stream::try_stream;
use async_trait::async_trait;
use bytes::Bytes;
use futures_util::TryStreamExt;

use crate::{
    Address, Bank, Batches, CacheBackend, CacheError, Capabilities, Changes, ErrorKind, Fetched,
    Listing, Location, Record, Swap, Timestamp, Watch,
};

/// Keeps one top-level bank in a store of its own.
///
/// That bank is never read from the main store or written to it. Flushes do reach both, so that a
/// copy from before the bank was moved goes too.
pub struct Routed {
    main: Arc<dyn CacheBackend>,
    bank: Bank,
    apart: Arc<dyn CacheBackend>,
    location: Location,
}

type BulkRead<T> = for<'a> fn(&'a dyn CacheBackend, &'a [Address]) -> Batches<'a, (usize, T)>;

/// The items of a bulk operation that go to one store.
struct Share<'a, T> {
    store: &'a dyn CacheBackend,
    items: Vec<T>,
    /// The position of each item in the whole operation.
    positions: Vec<usize>,
}

impl Routed {
    /// Keeps the top-level `bank` in `apart`, and all others in `main`.
    pub fn new(main: Arc<dyn CacheBackend>, bank: Bank, apart: Arc<dyn CacheBackend>) -> Self {
        let address = format!(
            "{} (with {bank} in the {})",
            main.location().address(),
            apart.location()
        );
        Self {
            location: Location::new(main.location().backend(), address),
            main,
            bank,
            apart,
        }
    }

    fn is_apart(&self, bank: &Bank) -> bool {
        bank.is_within(&self.bank)
    }

    fn store_of(&self, bank: &Bank) -> &dyn CacheBackend {
        if self.is_apart(bank) {
            &*self.apart
        } else {
            &*self.main
        }
    }

    /// A store that has no share is left out, so that its outage does not matter.
    fn shares<T: Clone>(&self, all: &[T], address: fn(&T) -> &Address) -> Vec<Share<'_, T>> {
        let mut shares = Vec::from([&*self.main, &*self.apart].map(|store| Share {
            store,
            items: Vec::new(),
            positions: Vec::new(),
        }));
        for (position, item) in all.iter().enumerate() {
            let share = &mut shares[usize::from(self.is_apart(address(item).bank()))];
            share.items.push(item.clone());
            share.positions.push(position);
        }
        shares.retain(|share| !share.items.is_empty());
        shares
    }

    fn read_shares<'a, T: Send + 'a>(
        &'a self,
        addresses: &'a [Address],
        read: BulkRead<T>,
    ) -> Batches<'a, (usize, T)> {
        Box::pin(try_stream! {
            for share in self.shares(addresses, |address| address) {
                let mut batches = read(share.store, &share.items);
                while let Some(batch) = batches.try_next().await? {
                    yield batch.into_iter().map(|(at, item)| (share.positions[at], item)).collect();
                }
            }
        })
    }
}

/// Credentials that may not touch the bank in the main store have left no copy there.
fn unless_denied<T>(outcome: Result<T, CacheError>) -> Result<(), CacheError> {
    match outcome {
        Err(error) if error.kind() != ErrorKind::Denied => Err(error),
        _ => Ok(()),
    }
}

#[async_trait]
impl CacheBackend for Routed {
    fn location(&self) -> &Location {
        &self.location
    }

    /// The limits are the wider ones. Each store refuses by itself what it cannot hold.
    fn capabilities(&self) -> Capabilities {
        let mut both = self.main.capabilities();
        let apart = self.apart.capabilities();
        let wider = |a: Option<usize>, b: Option<usize>| Some(a?.max(b?));
        both.max_value_bytes = wider(both.max_value_bytes, apart.max_value_bytes);
        both.max_key_bytes = wider(both.max_key_bytes, apart.max_key_bytes);
        both.keeps_timestamps &= apart.keeps_timestamps;
        both.swaps_atomically &= apart.swaps_atomically;
        both.signals_changes &= apart.signals_changes;
        both.is_on_network |= apart.is_on_network;
        both.may_hide_entries |= apart.may_hide_entries;
        both.has_foreign_entries |= apart.has_foreign_entries;
        both
    }

    async fn format(&self) -> Result<Option<&'static str>, CacheError> {
        self.main.format().await
    }

    async fn store(&self, address: &Address, value: Bytes) -> Result<(), CacheError> {
        self.store_of(address.bank()).store(address, value).await
    }

    async fn fetch(&self, address: &Address) -> Result<Option<Bytes>, CacheError> {
        self.store_of(address.bank()).fetch(address).await
    }

    async fn updated(&self, address: &Address) -> Result<Option<Timestamp>, CacheError> {
        self.store_of(address.bank()).updated(address).await
    }

    async fn flush(&self, address: &Address) -> Result<bool, CacheError> {
        let existed = self.store_of(address.bank()).flush(address).await?;
        if self.is_apart(address.bank()) {
            unless_denied(self.main.flush(address).await)?;
        }
        Ok(existed)
    }

    async fn flush_bank(&self, bank: &Bank) -> Result<bool, CacheError> {
        let existed = self.store_of(bank).flush_bank(bank).await?;
        if self.is_apart(bank) {
            unless_denied(self.main.flush_bank(bank).await)?;
        }
        Ok(existed)
    }

    async fn list(&self, bank: Option<&Bank>) -> Result<Listing, CacheError> {
        if let Some(bank) = bank {
            return self.store_of(bank).list(Some(bank)).await;
        }
        let mut listing = self.main.list(None).await?;
        listing.banks.remove(&self.bank);
        if self.apart.contains_bank(&self.bank).await? {
            listing.banks.insert(self.bank.clone());
        }
        Ok(listing)
    }

    async fn store_if(
        &self,
        address: &Address,
        expected: Option<&[u8]>,
        value: Bytes,
    ) -> Result<bool, CacheError> {
        let store = self.store_of(address.bank());
        store.store_if(address, expected, value).await
    }

    async fn changes(&self, bank: &Bank, since: Watch) -> Result<(Changes, Watch), CacheError> {
        self.store_of(bank).changes(bank, since).await
    }

    async fn contains(&self, address: &Address) -> Result<bool, CacheError> {
        self.store_of(address.bank()).contains(address).await
    }

    async fn contains_bank(&self, bank: &Bank) -> Result<bool, CacheError> {
        self.store_of(bank).contains_bank(bank).await
    }

    fn walk<'a>(&'a self, bank: &'a Bank) -> Batches<'a, Address> {
        self.store_of(bank).walk(bank)
    }

    fn fetch_many<'a>(&'a self, addresses: &'a [Address]) -> Batches<'a, Fetched> {
        self.read_shares(addresses, |store, share| store.fetch_many(share))
    }

    fn updated_many<'a>(&'a self, addresses: &'a [Address]) -> Batches<'a, (usize, Timestamp)> {
        self.read_shares(addresses, |store, share| store.updated_many(share))
    }

    async fn store_many(&self, records: &[Record]) -> Result<(), CacheError> {
        for share in self.shares(records, |record| &record.address) {
            share.store.store_many(&share.items).await?;
        }
        Ok(())
    }

    async fn flush_many(&self, addresses: &[Address]) -> Result<(), CacheError> {
        for share in self.shares(addresses, |address| address) {
            share.store.flush_many(&share.items).await?;
            if self.is_apart(share.items[0].bank()) {
                unless_denied(self.main.flush_many(&share.items).await)?;
            }
        }
        Ok(())
    }

    async fn swap_many(&self, swaps: &[Swap]) -> Result<Vec<bool>, CacheError> {
        let mut applied = vec![false; swaps.len()];
        for share in self.shares(swaps, Swap::address) {
            let outcomes = share.store.swap_many(&share.items).await?;
            for (position, is_applied) in share.positions.into_iter().zip(outcomes) {
                applied[position] = is_applied;
            }
        }
        Ok(applied)
    }
}
