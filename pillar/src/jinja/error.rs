//! Why a template failed, and where.

use std::fmt;

pub(super) type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug)]
pub(super) struct Error {
    /// `None` for an undefined value that has not been given a name yet.
    cause: Option<String>,
    line: Option<usize>,
    file: Option<String>,
}

/// `why` must quote no value.
pub(super) fn problem(why: impl Into<String>) -> Error {
    Error {
        cause: Some(why.into()),
        ..Error::undefined()
    }
}

/// `what` works in Salt.
pub(super) fn unsupported(what: impl fmt::Display) -> Error {
    problem(format!("salt-rs does not support {what}"))
}

impl Error {
    pub(super) fn undefined() -> Self {
        Self {
            cause: None,
            line: None,
            file: None,
        }
    }

    /// Says which value was undefined, if that is the cause.
    pub(super) fn naming(mut self, name: impl FnOnce() -> Option<String>) -> Self {
        self.cause = self
            .cause
            .or_else(|| Some(format!("'{}' is undefined", name()?)));
        self
    }

    /// The innermost place wins.
    pub(super) fn on_line(mut self, line: usize) -> Self {
        self.line.get_or_insert(line);
        self
    }

    pub(super) fn in_file(mut self, file: &str) -> Self {
        self.file.get_or_insert_with(|| file.into());
        self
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
