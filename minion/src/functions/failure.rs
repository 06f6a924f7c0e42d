//! Why a function gives no result, and Salt's words for that.

use std::{fmt, io};

use salt_rs_python::HOW_TO_SET_UP;

use super::{Function, built_in};
use crate::error::BoxedError;

/// Why a function gave no result.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    #[error("there is no such function")]
    Unknown,
    /// The config turns the function off.
    #[error("it is disabled")]
    Disabled,
    /// Python Salt lacks the function too, and says so in these words.
    #[error("{0}")]
    UnknownToPython(String),
    /// Only Python Salt's version of the function can do what was asked. Nothing has been done.
    #[error("{0}")]
    NeedsPython(String),
    /// There are too many arguments, or too few.
    #[error("{0}")]
    Arity(String),
    /// An argument cannot be used, or a blackout forbids the call.
    #[error(transparent)]
    Invalid(BoxedError),
    #[error(transparent)]
    Failed(BoxedError),
}

impl Failure {
    pub(crate) fn invalid(cause: impl Into<BoxedError>) -> Self {
        Self::Invalid(cause.into())
    }

    pub(crate) fn failed(cause: impl Into<BoxedError>) -> Self {
        Self::Failed(cause.into())
    }

    /// Names the function that failed, which gives the failure Salt's wording.
    pub(crate) fn in_function(self, function: &str) -> FunctionError {
        FunctionError {
            function: function.into(),
            source: self,
        }
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::failed(error)
    }
}

/// The failure of a named function. It displays in Salt's words, which scripts look for.
#[derive(Debug, thiserror::Error)]
pub(crate) struct FunctionError {
    function: String,
    source: Failure,
}

impl fmt::Display for FunctionError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let function = &self.function;
        match &self.source {
            Failure::Unknown => write!(
                f,
                "'{function}' is not available. It needs Python Salt: {HOW_TO_SET_UP}."
            ),
            Failure::Disabled => write!(f, "'{function}' is not available."),
            Failure::UnknownToPython(why) => f.write_str(why),
            Failure::NeedsPython(why)
                if built_in(function).is_some_and(|function| function.is_instant) =>
            {
                write!(f, "ERROR executing '{function}': {why}")
            }
            Failure::NeedsPython(why) => {
                write!(
                    f,
                    "ERROR executing '{function}': {why}. For more it needs Python Salt: {HOW_TO_SET_UP}."
                )
            }
            Failure::Arity(why) => {
                let help = built_in(function).map(Function::help).unwrap_or_default();
                write!(f, "Passed invalid arguments to {function}: {why}\n{help}")
            }
            Failure::Invalid(why) => write!(f, "ERROR executing '{function}': {why}"),
            Failure::Failed(why) => write!(f, "ERROR: {why}"),
        }
    }
}
