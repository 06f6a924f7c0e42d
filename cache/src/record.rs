//! What is stored with a value.

use std::fmt;
use std::time::SystemTime;

use bytes::Bytes;

use crate::Address;

/// When an entry was written, to the second, by the writer's clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Timestamp(jiff::Timestamp);

impl Timestamp {
    /// The present second.
    pub fn now() -> Self {
        Self::from_system_time(SystemTime::now()).unwrap_or(Self(jiff::Timestamp::UNIX_EPOCH))
    }

    /// The time `seconds` after 1970 began, if that is within the years -9999 to 9999.
    pub fn from_unix_seconds(seconds: i64) -> Option<Self> {
        jiff::Timestamp::from_second(seconds).ok().map(Self)
    }

    /// The second that `time` falls in, with the same bounds.
    pub fn from_system_time(time: SystemTime) -> Option<Self> {
        Self::from_unix_seconds(jiff::Timestamp::try_from(time).ok()?.as_second())
    }

    /// Converts to the standard library's type, if that can hold the time.
    pub fn to_system_time(self) -> Option<SystemTime> {
        self.0.try_into().ok()
    }

    /// Seconds since 1970 began.
    pub fn unix_seconds(self) -> i64 {
        self.0.as_second()
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// An entry on its way into a backend.
#[derive(Clone)]
#[non_exhaustive]
pub struct Record {
    /// The address to write to.
    pub address: Address,
    /// The bytes to store.
    pub value: Bytes,
    /// The write time that the entry should show.
    pub updated: Timestamp,
}

impl Record {
    /// An entry written now.
    pub fn new(address: Address, value: Bytes) -> Self {
        Self::dated(address, value, Timestamp::now())
    }

    /// An entry that keeps the time of an earlier write.
    pub fn dated(address: Address, value: Bytes, updated: Timestamp) -> Self {
        Self {
            address,
            value,
            updated,
        }
    }
}

/// The value is left out, because pillar holds secrets.
impl fmt::Debug for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({} bytes)", self.address, self.value.len())
    }
}
