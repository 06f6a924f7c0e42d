//! Exit statuses, and which failure earns which.

use salt_rs_cache::ErrorKind;
use salt_rs_fleet::FleetError;
use salt_rs_model::ConfigError;

/// The numbers from 64 up are those of `sysexits.h`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Exit {
    Success = 0,
    Failed = 1,
    NothingMatched = 2,
    Usage = 64,
    Unavailable = 69,
    BadConfig = 78,
}

#[derive(Debug)]
pub(crate) struct Failure {
    pub(crate) exit: Exit,
    pub(crate) message: String,
}

impl Exit {
    pub(crate) fn because(self, message: impl ToString) -> Failure {
        let (exit, message) = (self, message.to_string());
        Failure { exit, message }
    }
}

impl From<FleetError> for Failure {
    fn from(error: FleetError) -> Self {
        let exit = match &error {
            FleetError::Target(_) | FleetError::Call(_) => Exit::Usage,
            FleetError::Config(_) => Exit::BadConfig,
            FleetError::Keys(_) => Exit::Unavailable,
            FleetError::Cache(error) => match error.kind() {
                ErrorKind::Misconfigured => Exit::BadConfig,
                ErrorKind::Rejected => Exit::Failed,
                _ => Exit::Unavailable,
            },
            _ => Exit::Failed,
        };
        exit.because(error)
    }
}

impl From<ConfigError> for Failure {
    fn from(error: ConfigError) -> Self {
        Exit::BadConfig.because(error)
    }
}
