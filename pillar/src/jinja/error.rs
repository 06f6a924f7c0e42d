//! Why a template failed, and where.

use std::fmt;

use salt_rs_model::ConfigError;

use crate::deadline::OutOfTime;

pub(super) type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug)]
pub(crate) struct Error {
    /// `None` for an undefined value that has not been given a name yet.
    cause: Option<String>,
    line: Option<usize>,
    file: Option<String>,
    /// Whether trying the template in Python Salt would be wrong, or of no use.
    pub(crate) is_final: bool,
}

/// An error with no place yet. `why` must quote no value.
pub(super) fn problem(why: impl Into<String>) -> Error {
    Error {
        cause: Some(why.into()),
        ..Error::undefined()
    }
}

/// An error that the template itself has asked for, or that guards a limit.
pub(super) fn final_problem(why: impl ToString) -> Error {
    Error {
        is_final: true,
        ..problem(why.to_string())
    }
}

/// The error for something that works in Salt, and not here.
pub(super) fn unsupported(what: impl fmt::Display) -> Error {
    problem(format!("salt-rs does not support {what}"))
}

impl Error {
    pub(super) fn undefined() -> Self {
        Self {
            cause: None,
            line: None,
            file: None,
            is_final: false,
        }
    }

    /// Says which value was undefined, if that is the cause.
    pub(super) fn naming(mut self, name: impl FnOnce() -> Option<String>) -> Self {
        self.cause = self
            .cause
            .or_else(|| Some(format!("'{}' is undefined", name()?)));
        self
    }

    /// Sets the line, unless an inner place has set it.
    pub(super) fn on_line(mut self, line: usize) -> Self {
        self.line.get_or_insert(line);
        self
    }

    pub(super) fn in_file(mut self, file: &str) -> Self {
        self.file.get_or_insert_with(|| file.into());
        self
    }
}

impl std::error::Error for Error {}

impl From<OutOfTime> for Error {
    fn from(error: OutOfTime) -> Self {
        final_problem(error)
    }
}

impl From<ConfigError> for Error {
    fn from(error: ConfigError) -> Self {
        problem(error.to_string())
    }
}

impl From<minijinja::Error> for Error {
    fn from(error: minijinja::Error) -> Self {
        problem(
            error
                .detail()
                .map_or_else(|| error.kind().to_string(), String::from),
        )
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(file) = &self.file {
            f.write_str(file)?;
        }
        if let Some(line) = self.line {
            write!(f, ", line {line}")?;
        }
        write!(
            f,
            ": {}",
            self.cause.as_deref().unwrap_or("a value is undefined")
        )
    }
}
