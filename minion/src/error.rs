//! Why a daemon stops, or a call gives no result.

use salt_rs_model::ConfigError;

/// Each kind has an exit status of its own.
#[derive(Debug, thiserror::Error)]
pub enum MinionError {
    /// A setting cannot be used.
    #[error(transparent)]
    Config(#[from] ConfigError),
    /// The master, or a file that the minion needs, is out of reach.
    #[error("{0}")]
    Unavailable(String),
    /// The master has not accepted the minion's key yet.
    #[error("{0}")]
    Pending(String),
    /// The master refuses the minion's key.
    #[error("{0}")]
    Refused(String),
    /// The master's key is not the one that the minion expects.
    #[error("{0}")]
    Untrusted(String),
    /// There is no such function.
    #[error("{0}")]
    NoSuchFunction(String),
    /// The function could not do its work.
    #[error("{0}")]
    Failed(String),
}
