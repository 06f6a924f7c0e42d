//! What can stop a command.

use std::error::Error;

use salt_rs_cache::{CacheError, ErrorKind, InvalidName};
use salt_rs_model::ConfigError;
use salt_rs_targeting::TargetError;
use serde::{Deserialize, Serialize};

/// Why there is no answer. None of these ever passes for an empty one.
#[derive(Debug, thiserror::Error)]
pub enum FleetError {
    /// The target is invalid.
    #[error(transparent)]
    Target(#[from] TargetError),
    /// A bank or a key has a name that no backend can hold.
    #[error(transparent)]
    Name(#[from] InvalidName),
    /// A setting is wrong, or does not fit the keys or the data.
    #[error(transparent)]
    Config(#[from] ConfigError),
    /// The backend failed.
    #[error(transparent)]
    Cache(#[from] CacheError),
    /// Any other error, with its kind.
    #[error("{source}")]
    Other {
        /// Where the fault lies.
        kind: FleetErrorKind,
        /// The error itself.
        source: Box<dyn Error + Send + Sync>,
    },
    /// An error, with what it kept from being done.
    #[error("{context}: {source}")]
    InContext {
        /// Where the fault lies.
        kind: FleetErrorKind,
        /// Such as `no key was removed`.
        context: String,
        /// The cause.
        source: Box<dyn Error + Send + Sync>,
    },
}

/// Where the fault behind an error lies. It decides a command's exit status.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FleetErrorKind {
    /// The request is wrong.
    Call,
    /// A setting is wrong.
    Config,
    /// Something cannot be reached or read now.
    Outage,
    /// The access rules do not allow it.
    Forbidden,
    /// This one operation failed.
    Operation,
}

impl FleetErrorKind {
    /// An error of this kind, from another error or from a message.
    pub fn because(self, source: impl Into<Box<dyn Error + Send + Sync>>) -> FleetError {
        FleetError::Other {
            kind: self,
            source: source.into(),
        }
    }

    /// An error of this kind that reads `context: source`.
    pub fn in_context(
        self,
        context: impl Into<String>,
        source: impl Into<Box<dyn Error + Send + Sync>>,
    ) -> FleetError {
        FleetError::InContext {
            kind: self,
            context: context.into(),
            source: source.into(),
        }
    }
}

impl FleetError {
    /// Where the fault lies.
    pub fn kind(&self) -> FleetErrorKind {
        match self {
            Self::Target(_) | Self::Name(_) => FleetErrorKind::Call,
            Self::Config(_) => FleetErrorKind::Config,
            Self::Cache(error) => match error.kind() {
                ErrorKind::Misconfigured => FleetErrorKind::Config,
                ErrorKind::Rejected => FleetErrorKind::Operation,
                _ => FleetErrorKind::Outage,
            },
            Self::Other { kind, .. } | Self::InContext { kind, .. } => *kind,
        }
    }
}
