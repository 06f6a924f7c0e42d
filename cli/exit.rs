//! Exit statuses, and which failure earns which.

use salt_rs_fleet::{Blame, FleetError};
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
    /// The status of another process of ours that has failed.
    pub(crate) fn from_code(code: Option<i32>) -> Self {
        let known = [Self::Usage, Self::Unavailable, Self::BadConfig];
        known
            .into_iter()
            .find(|exit| Some(*exit as i32) == code)
            .unwrap_or(Self::Failed)
    }

    pub(crate) fn because(self, message: impl ToString) -> Failure {
        let (exit, message) = (self, message.to_string());
        Failure { exit, message }
    }
}

impl From<FleetError> for Failure {
    fn from(error: FleetError) -> Self {
        let exit = match error.blame() {
            Blame::Call => Exit::Usage,
            Blame::Config => Exit::BadConfig,
            Blame::Outage => Exit::Unavailable,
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
