//! Changes that apply only to an entry that nobody has touched since it was read.

use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

use crate::{Address, Record, Timestamp};

/// The state of one entry: a digest of its value, and its write time. It means nothing to another process.
///
/// The time is part of it because a minion that reports the same data again has still reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Version(Option<(u64, Option<Timestamp>)>);

impl Version {
    /// There is no entry, or none that can be read.
    pub const ABSENT: Self = Self(None);

    /// The version of an entry that holds `value`. A time without a value counts for nothing.
    pub fn of(value: Option<&[u8]>, updated: Option<Timestamp>) -> Self {
        static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        Self(value.map(|value| (HASHER.hash_one(value), updated)))
    }

    /// The version of the same value with another write time.
    #[must_use]
    pub fn dated(self, updated: Option<Timestamp>) -> Self {
        Self(self.0.map(|(digest, _)| (digest, updated)))
    }
}

/// One change for [`swap_many`](crate::CacheBackend::swap_many).
#[derive(Clone, Debug)]
pub struct Swap {
    expected: Version,
    change: Change,
}

#[derive(Clone, Debug)]
enum Change {
    Write(Record),
    Remove(Address),
}

impl Swap {
    /// Writes `record` over the `expected` version.
    pub fn write(record: Record, expected: Version) -> Self {
        let change = Change::Write(record);
        Self { expected, change }
    }

    /// Removes the `expected` version of an entry.
    pub fn remove(address: Address, expected: Version) -> Self {
        let change = Change::Remove(address);
        Self { expected, change }
    }

    /// The entry that the swap changes.
    pub fn address(&self) -> &Address {
        match &self.change {
            Change::Write(record) => &record.address,
            Change::Remove(address) => address,
        }
    }

    /// The version that the entry must have.
    pub fn expected(&self) -> Version {
        self.expected
    }

    /// The record to write, or `None` for a removal.
    pub fn record(&self) -> Option<&Record> {
        match &self.change {
            Change::Write(record) => Some(record),
            Change::Remove(_) => None,
        }
    }
}
