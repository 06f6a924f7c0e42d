//! What can stop a command.

use salt_rs_cache::{CacheError, ErrorKind, InvalidName};
use salt_rs_model::ConfigError;
use salt_rs_targeting::TargetError;
use serde::{Deserialize, Serialize};

/// Why there is no answer. None of these ever passes for an empty one.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum FleetError {
    /// The target is invalid.
    #[error(transparent)]
    Target(#[from] TargetError),
    /// A runner does not exist, or its arguments are wrong.
    #[error("{0}")]
    Call(String),
    /// A setting is wrong, or does not fit the keys or the data.
    #[error(transparent)]
    Config(#[from] ConfigError),
    /// The backend failed.
    #[error(transparent)]
    Cache(#[from] CacheError),
    /// The accepted keys cannot be listed.
    #[error("{0}")]
    Keys(String),
    /// The one value that was asked for cannot be read or written.
    #[error("{0}")]
    Value(String),
    /// Anything that a daemon reports, or that goes wrong on the way to it.
    #[error("{1}")]
    Other(FleetErrorKind, String),
}

/// Where the fault behind an error lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum FleetErrorKind {
    /// In what was asked.
    Call,
    /// In the settings.
    Config,
    /// In something that cannot be reached or read now.
    Outage,
    /// In this one operation.
    Operation,
}

impl FleetErrorKind {
    /// An error of this kind.
    pub fn because(self, message: impl ToString) -> FleetError {
        FleetError::Other(self, message.to_string())
    }
}

impl FleetError {
    /// Where the fault lies.
    pub fn kind(&self) -> FleetErrorKind {
        match self {
            Self::Target(_) | Self::Call(_) => FleetErrorKind::Call,
            Self::Config(_) => FleetErrorKind::Config,
            Self::Keys(_) => FleetErrorKind::Outage,
            Self::Cache(error) => match error.kind() {
                ErrorKind::Misconfigured => FleetErrorKind::Config,
                ErrorKind::Rejected => FleetErrorKind::Operation,
                _ => FleetErrorKind::Outage,
            },
            Self::Value(_) => FleetErrorKind::Operation,
            Self::Other(kind, _) => *kind,
        }
    }
}

impl From<InvalidName> for FleetError {
    fn from(error: InvalidName) -> Self {
        Self::Call(error.to_string())
    }
}
