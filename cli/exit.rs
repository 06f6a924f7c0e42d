//! Exit statuses, and which failure earns which.

#[cfg(feature = "master-core")]
use salt_rs_fleet::{FleetError, FleetErrorKind};
use salt_rs_minion::MinionError;
use salt_rs_model::ConfigError;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Exit {
    Success,
    Failed,
    NothingMatched,
    Usage,
    Unavailable,
    Refused,
    BadConfig,
    /// That of a function or of another process.
    Passed(u8),
}

#[derive(Debug)]
pub(crate) struct Failure {
    pub(crate) exit: Exit,
    pub(crate) message: String,
}

impl Exit {
    /// The numbers from 64 up are those of `sysexits.h`.
    pub(crate) fn code(self) -> u8 {
        match self {
            Self::Success => 0,
            Self::Failed => 1,
            Self::NothingMatched => 2,
            Self::Usage => 64,
            Self::Unavailable => 69,
            Self::Refused => 77,
            Self::BadConfig => 78,
            Self::Passed(code) => code,
        }
    }

    /// A failure whose low byte is zero must not pass for success.
    pub(crate) fn passing(code: i64) -> Self {
        Self::Passed((code as u8).max((code != 0).into()))
    }

    pub(crate) fn because(self, message: impl ToString) -> Failure {
        let exit = self;
        let message = message.to_string();
        Failure { exit, message }
    }
}

impl From<MinionError> for Failure {
    fn from(error: MinionError) -> Self {
        let exit = match error {
            MinionError::Config(_) => Exit::BadConfig,
            MinionError::Unavailable(_) => Exit::Unavailable,
            MinionError::Refused(_) | MinionError::Untrusted(_) => Exit::Refused,
            // These two are those of `salt-call`.
            MinionError::Pending(_) => Exit::NothingMatched,
            MinionError::NoSuchFunction(_) => Exit::Passed(255),
            _ => Exit::Failed,
        };
        exit.because(error)
    }
}

#[cfg(feature = "master-core")]
impl From<FleetError> for Failure {
    fn from(error: FleetError) -> Self {
        let exit = match error.kind() {
            FleetErrorKind::Call => Exit::Usage,
            FleetErrorKind::Config => Exit::BadConfig,
            FleetErrorKind::Outage => Exit::Unavailable,
            FleetErrorKind::Forbidden => Exit::Refused,
            FleetErrorKind::Operation => Exit::Failed,
        };
        exit.because(error)
    }
}

impl From<ConfigError> for Failure {
    fn from(error: ConfigError) -> Self {
        Exit::BadConfig.because(error)
    }
}
