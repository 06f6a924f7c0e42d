//! Running one synced program, and reading its JSON.

use std::path::Path;
use std::time::Duration;
use std::{fmt, io};

use salt_rs_model::{Value, text};
use salt_rs_process::{self as process, Control, MAX_OUTPUT_BYTES, Options};

/// How much of a program's stderr a message quotes.
const QUOTED_CHARS: usize = 2000;

/// Why a program gave no usable JSON.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ProgramError {
    #[error("its input has no JSON form: {0}")]
    Input(#[source] serde_json::Error),
    #[error("cannot start a thread: {0}")]
    NoThread(#[source] io::Error),
    #[error("cannot start it: is its interpreter installed?")]
    NoInterpreter(#[source] io::Error),
    #[error("cannot start it: {0}")]
    Start(#[source] io::Error),
    #[error("it was killed after {0:?}")]
    TimedOut(Duration),
    #[error("it printed more than the limit of {} MiB", MAX_OUTPUT_BYTES >> 20)]
    TooMuchOutput,
    #[error("it exited with {code}{stderr}")]
    Exited { code: i64, stderr: Stderr },
    #[error("it did not print JSON ({source}){stderr}")]
    NotJson { source: io::Error, stderr: Stderr },
    #[error("its JSON is not an object")]
    NotAnObject,
}

/// The start of a program's stderr. It displays after a colon, unless it is empty.
#[derive(Debug, Default)]
pub(crate) struct Stderr(String);

impl fmt::Display for Stderr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.is_empty() {
            return Ok(());
        }
        write!(f, ": {}", self.0)
    }
}

/// Runs `program` with `input` on its stdin, and gives its JSON and its exit status.
pub(super) fn run(
    program: &Path,
    words: &[String],
    input: &Value,
    timeout: Duration,
    control: &Control,
) -> Result<(Value, i64), ProgramError> {
    let mut command = process::of_extension(program);
    command.args(words);
    let options = Options {
        stdin: Some(serde_json::to_vec(input).map_err(ProgramError::Input)?),
        timeout: Some(timeout),
        merges_stderr: false,
    };
    let finished = process::run(command, options, control).map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => ProgramError::NoInterpreter(error),
        _ => ProgramError::Start(error),
    })?;
    let code = finished.code.ok_or(ProgramError::TimedOut(timeout))?;
    let stdout = finished.stdout;
    if stdout.is_cut {
        return Err(ProgramError::TooMuchOutput);
    }
    let stderr = Stderr(
        finished
            .stderr
            .text
            .trim()
            .chars()
            .take(QUOTED_CHARS)
            .collect(),
    );
    let printed = stdout.binary.as_deref().unwrap_or(stdout.text.as_bytes());
    match text::decode(printed).and_then(|json| Ok(serde_json::from_str(&json)?)) {
        Ok(value) => Ok((value, code)),
        Err(_) if code != 0 => Err(ProgramError::Exited { code, stderr }),
        Err(source) => Err(ProgramError::NotJson { source, stderr }),
    }
}
