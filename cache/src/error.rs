//! Errors that say which backend failed, and whether trying again can help.

use std::fmt;
use std::sync::Arc;

/// Which store a backend talks to. Two with equal locations and formats see the same entries.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Location {
    backend: Arc<str>,
    address: Arc<str>,
}

impl Location {
    /// Names a store of the kind `backend`. `address` appears in messages, so it must hold no
    /// secret.
    pub fn new(backend: &str, address: impl fmt::Display) -> Self {
        Self {
            backend: backend.into(),
            address: address.to_string().into(),
        }
    }

    /// The backend's name, such as `redis`.
    pub fn backend(&self) -> &str {
        &self.backend
    }

    /// The store's address or path.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// A failure of this store.
    pub fn error(&self, kind: ErrorKind, cause: impl fmt::Display) -> CacheError {
        CacheError {
            kind,
            location: self.clone(),
            cause: cause.to_string(),
        }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} cache at {}", self.backend, self.address)
    }
}

/// What a caller can do about a [`CacheError`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The store is down, busy or silent. This is the only kind worth trying again.
    Unavailable,
    /// The credentials or the permissions do not allow it.
    Denied,
    /// The entry cannot be held, because of its size or its name. Other entries can.
    Rejected,
    /// The settings do not fit what the store holds.
    Misconfigured,
    /// A failure that fits no other kind.
    Other,
}

/// A failed operation. Make one with [`Location::error`].
#[derive(Clone, Debug, thiserror::Error)]
#[error("{location}: {cause}")]
pub struct CacheError {
    kind: ErrorKind,
    location: Location,
    cause: String,
}

impl CacheError {
    /// The kind of failure, which tells a caller what it can do.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

/// Why one entry of a bulk read could not be had, while the others could.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Unreadable(String);

impl Unreadable {
    /// `cause` must not quote the value.
    pub fn new(cause: impl fmt::Display) -> Self {
        Self(cause.to_string())
    }
}
