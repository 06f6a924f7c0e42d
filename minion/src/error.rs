//! Why a daemon stops, or a call gives no result.

use std::error::Error;
use std::io;
use std::path::PathBuf;

use salt_rs_model::ConfigError;

use crate::link::LinkError;

pub(crate) type BoxedError = Box<dyn Error + Send + Sync>;

/// Why a daemon has stopped, or a call has failed. Each variant has an exit status of its own.
#[derive(Debug, thiserror::Error)]
pub enum MinionError {
    /// A setting cannot be used.
    #[error(transparent)]
    Config(#[from] ConfigError),
    /// The master, or a file that the minion needs, is out of reach.
    #[error(transparent)]
    Unavailable(BoxedError),
    /// The master has not accepted the minion's key yet. The text tells the operator what to do.
    #[error("{0}")]
    Pending(String),
    /// The master refuses the minion's key. The text tells the operator what to do.
    #[error("{0}")]
    Refused(String),
    /// The master's key is not the one that the minion expects. The text tells the operator what to do.
    #[error("{0}")]
    Untrusted(String),
    /// No function has the name that was called.
    #[error(transparent)]
    NoSuchFunction(BoxedError),
    /// The function or the daemon could not do its work.
    #[error(transparent)]
    Failed(BoxedError),
}

/// The causes of [`MinionError::Unavailable`].
#[derive(Debug, thiserror::Error)]
pub(crate) enum Unavailable {
    #[error("there is no master")]
    NoMaster,
    #[error("cannot reach the master at {master}: {source}. To run without one, add --local")]
    Unreachable { master: String, source: LinkError },
    #[error("the master at {master} is full: raise its max_minions")]
    MasterFull { master: String },
    #[error(
        "the master at {master} answered '{answer}'. Check encryption_algorithm and signing_algorithm, and see its log"
    )]
    NotUnderstood { master: String, answer: String },
    #[error("cannot use the minion's key: {0}")]
    OwnKey(#[source] io::Error),
    #[error("cannot read the master's key: {0}")]
    ReadMasterKey(#[source] io::Error),
    #[error("cannot save the master's key: {0}")]
    SaveMasterKey(#[source] io::Error),
    #[error("cannot tell which jobs have run: {0}")]
    Journal(#[source] io::Error),
    #[error(transparent)]
    RootDir(io::Error),
    #[error("cannot open {} (cachedir): {source}", path.display())]
    OpenLock { path: PathBuf, source: io::Error },
    #[error("cannot lock {} (cachedir): {source}", path.display())]
    Lock { path: PathBuf, source: io::Error },
    #[error("another minion is running with the cachedir {}", cachedir.display())]
    AlreadyRunning { cachedir: PathBuf },
}

impl From<Unavailable> for MinionError {
    fn from(cause: Unavailable) -> Self {
        Self::Unavailable(cause.into())
    }
}

/// The causes of [`MinionError::Failed`] that are not a function's own.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Failed {
    #[error("{function} was interrupted")]
    Interrupted { function: String },
    #[error("cannot ask the daemon to refresh: {0}")]
    RefreshRequest(#[source] io::Error),
    #[error("a bug ended a connection: {0}")]
    Panic(#[source] tokio::task::JoinError),
}

impl From<Failed> for MinionError {
    fn from(cause: Failed) -> Self {
        Self::Failed(cause.into())
    }
}
