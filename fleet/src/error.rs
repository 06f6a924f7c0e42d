//! What can stop a command.

use salt_rs_cache::{CacheError, InvalidName};
use salt_rs_model::ConfigError;
use salt_rs_targeting::TargetError;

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
}

impl From<InvalidName> for FleetError {
    fn from(error: InvalidName) -> Self {
        Self::Call(error.to_string())
    }
}
