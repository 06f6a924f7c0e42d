//! Bulk reads gathered whole, for the ones whose results are small.

use std::fmt;

use futures_util::TryStreamExt;

use crate::{Address, Bank, CacheBackend, CacheError, Timestamp};

/// Every address in `bank` and below it, sorted.
pub async fn addresses(cache: &dyn CacheBackend, bank: &Bank) -> Result<Vec<Address>, CacheError> {
    let mut addresses = cache.walk(bank).try_concat().await?;
    addresses.sort_unstable();
    Ok(addresses)
}

/// The write time of each of `addresses`, in their order.
pub async fn times(
    cache: &dyn CacheBackend,
    addresses: &[Address],
) -> Result<Vec<Option<Timestamp>>, CacheError> {
    let mut times = vec![None; addresses.len()];
    for (index, time) in cache.updated_many(addresses).try_concat().await? {
        times[index] = Some(time);
    }
    Ok(times)
}

/// How many entries there are and how fresh, to help an operator tell live data from leftovers.
#[derive(Clone, Copy, Debug)]
pub struct Census {
    entries: usize,
    newest: Option<Timestamp>,
}

impl Census {
    /// Takes the census of `addresses`, which all exist.
    pub async fn of(cache: &dyn CacheBackend, addresses: &[Address]) -> Result<Self, CacheError> {
        Ok(Self {
            entries: addresses.len(),
            newest: times(cache, addresses).await?.into_iter().flatten().max(),
        })
    }

    /// Whether there are no entries.
    pub fn is_empty(&self) -> bool {
        self.entries == 0
    }
}

impl fmt::Display for Census {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let plural = if self.entries == 1 { "" } else { "s" };
        write!(f, "{} record{plural}, newest written ", self.entries)?;
        match self.newest {
            Some(newest) => newest.fmt(f),
            None => f.write_str("at an unknown time"),
        }
    }
}
