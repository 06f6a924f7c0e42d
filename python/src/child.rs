//! One Python process, and the calls that it carries out.
//!
//! Its stdin is a socket. Each message is four bytes of length, and then a msgpack map. A call is
//! answered with `done` or `failed`, after any number of `ask`s.

use std::io::{self, ErrorKind, Read, Write};
#[cfg(windows)]
use std::net::TcpStream as Socket;
#[cfg(unix)]
use std::os::unix::net::UnixStream as Socket;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use salt_rs_model::{Fields, Pack, Packed, Value, View};
use salt_rs_process::{Control, Tethered};

use crate::output::Output;

/// How often a child that is waited for is looked at.
const TICK: Duration = Duration::from_millis(200);

/// Why a call has no result.
#[derive(Debug, thiserror::Error)]
pub enum PythonError {
    /// No child could be made ready.
    #[error("cannot start {}: {cause}", interpreter.display())]
    Start {
        /// The value of `python_salt`.
        interpreter: PathBuf,
        /// Why not.
        cause: Box<Self>,
    },
    /// The call raised an exception. The child can take another.
    #[error("{0}")]
    Raised(String),
    /// The child ended. The text has its last words.
    #[error("Python {0}")]
    Died(String),
    /// The child was killed for its silence.
    #[error("Python gave no answer within the limit of {0:?}, and was killed")]
    TimedOut(Duration),
    /// The child was killed for its size, which is in MiB.
    #[error("Python grew past the limit of {0} MiB (python_memory_mib), and was killed")]
    TooLarge(u64),
    /// A message could not be sent or read.
    #[error(transparent)]
    Io(io::Error),
}

/// Answers what a child asks in the middle of a call, given the question and its details.
type Answerer<'a> = Box<dyn FnMut(&str, View<'_>) -> Value + Send + 'a>;

/// A function of the package `salt_rs`, with its keywords.
pub struct Call<'a> {
    function: &'static str,
    arguments: Fields,
    timeout: Option<Duration>,
    control: Option<&'a Control>,
    answerer: Answerer<'a>,
}

impl<'a> Call<'a> {
    /// A call of `module.function`, with no limit on its time.
    pub fn new(function: &'static str, arguments: Fields) -> Self {
        Self {
            function,
            arguments,
            timeout: None,
            control: None,
            answerer: Box::new(|_, _| Value::Null),
        }
    }

    /// The child is killed if it is silent for `timeout`.
    #[must_use]
    pub fn within(mut self, timeout: Duration) -> Self {
        self.timeout = Some(timeout);
        self
    }

    /// The child gets the signals of that job.
    #[must_use]
    pub fn part_of(mut self, control: &'a Control) -> Self {
        self.control = Some(control);
        self
    }

    /// `answerer` is given each question that the child asks, with its details.
    #[must_use]
    pub fn answering(mut self, answerer: impl FnMut(&str, View<'_>) -> Value + Send + 'a) -> Self {
        self.answerer = Box::new(answerer);
        self
    }
}

/// Dropping it kills the process, with all that it started.
pub struct Child {
    process: Tethered,
    socket: Socket,
    /// `None` if it prints to the terminal.
    output: Option<Output>,
    max_bytes: u64,
}

#[cfg(unix)]
fn socket_pair() -> io::Result<(Socket, Stdio)> {
    let (ours, theirs) = Socket::pair()?;
    Ok((ours, std::os::fd::OwnedFd::from(theirs).into()))
}

#[cfg(windows)]
fn socket_pair() -> io::Result<(Socket, Stdio)> {
    Err(ErrorKind::Unsupported.into())
}

impl Child {
    pub(crate) fn spawn(
        mut command: Command,
        is_for_terminal: bool,
        max_bytes: u64,
    ) -> io::Result<Self> {
        let (socket, stdin) = socket_pair()?;
        socket.set_read_timeout(Some(TICK))?;
        socket.set_write_timeout(Some(TICK))?;
        command.stdin(stdin);
        let mut output = None;
        if !is_for_terminal {
            let (reader, writer) = io::pipe()?;
            command.stdout(writer.try_clone()?).stderr(writer);
            output = Some(Output::log(reader)?);
        }
        Ok(Self {
            process: Tethered::start(command)?,
            socket,
            output,
            max_bytes,
        })
    }

    /// After any error but [`PythonError::Raised`], the child must be dropped.
    pub fn call(&mut self, mut call: Call<'_>) -> Result<Packed, PythonError> {
        let pipes = Vec::from_iter(self.output.iter().map(|output| output.pipe.clone()));
        let _registration = call
            .control
            .map(|control| self.process.join(control, pipes));
        self.output.iter().for_each(Output::forget);
        let request = Fields::new()
            .with("call", call.function)
            .with("with", call.arguments);
        let mut message = self.exchange(request, call.timeout)?;
        loop {
            let view = message.view();
            if let Some(result) = view.get("done") {
                return Ok(message.share(result));
            }
            let Some((question, details)) = view.text("ask").zip(view.get("with")) else {
                let cause = view.text("failed").unwrap_or("it gave no result");
                return Err(PythonError::Raised(cause.into()));
            };
            let answer = (call.answerer)(question, details);
            message = self.exchange(answer, call.timeout)?;
        }
    }

    /// Ends the process, and leaves running whatever it has started in the background.
    pub fn dismiss(self) {
        self.process.dismiss();
    }

    /// Whether it is alive, and has room for another call.
    pub(crate) fn is_fit(&mut self) -> bool {
        self.process.exit_code().is_none()
            && (self.process.resident_bytes()).is_none_or(|bytes| bytes < self.max_bytes / 4)
    }

    fn exchange(
        &mut self,
        message: impl Pack,
        timeout: Option<Duration>,
    ) -> Result<Packed, PythonError> {
        let invalid = |error| PythonError::Io(io::Error::new(ErrorKind::InvalidData, error));
        let start = Instant::now();
        let message = message
            .packed()
            .and_then(|message| message.portable())
            .map_err(invalid)?;
        let length = (message.as_bytes().len() as u32).to_be_bytes();
        for bytes in [&length, message.as_bytes()] {
            self.transfer(bytes.len(), start, timeout, |socket, done| {
                socket.write(&bytes[done..])
            })?;
        }
        let mut length = [0; 4];
        self.transfer(4, start, timeout, |socket, done| {
            socket.read(&mut length[done..])
        })?;
        let length = u32::from_be_bytes(length) as usize;
        if length > Packed::MAX_BYTES {
            let limit = Packed::MAX_BYTES >> 20;
            return Err(PythonError::Io(io::Error::other(format!(
                "its result is past the limit of {limit} MiB"
            ))));
        }
        let mut answer = vec![0; length];
        self.transfer(length, start, timeout, |socket, done| {
            socket.read(&mut answer[done..])
        })?;
        Packed::new(answer).map_err(invalid)
    }

    /// Repeats `step` until `length` bytes have passed, and watches the child meanwhile.
    fn transfer(
        &mut self,
        length: usize,
        start: Instant,
        timeout: Option<Duration>,
        mut step: impl FnMut(&mut Socket, usize) -> io::Result<usize>,
    ) -> Result<(), PythonError> {
        let mut done = 0;
        while done < length {
            match step(&mut self.socket, done) {
                Ok(count @ 1..) => done += count,
                Err(error)
                    if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) =>
                {
                    self.check_on(start, timeout)?;
                }
                _ => return Err(self.death()),
            }
        }
        Ok(())
    }

    fn check_on(&mut self, start: Instant, timeout: Option<Duration>) -> Result<(), PythonError> {
        // A process that it has forked may keep the socket open.
        if self.process.exit_code().is_some() {
            return Err(self.death());
        }
        if (self.process.resident_bytes()).is_some_and(|bytes| bytes > self.max_bytes) {
            return Err(PythonError::TooLarge(self.max_bytes >> 20));
        }
        match timeout {
            Some(limit) if start.elapsed() > limit => Err(PythonError::TimedOut(limit)),
            _ => Ok(()),
        }
    }

    fn death(&mut self) -> PythonError {
        // Its socket closes a moment before its status can be had.
        let start = Instant::now();
        while self.process.exit_code().is_none() && start.elapsed() < 5 * TICK {
            std::thread::sleep(Duration::from_millis(2));
        }
        let how = match self.process.exit_code() {
            Some(signal @ ..0) => format!("was killed by signal {}", -signal),
            Some(code) => format!("exited with {code}"),
            None => "closed its connection".into(),
        };
        let said = self.output.as_ref().map(Output::last_words);
        PythonError::Died(match said.filter(|said| !said.is_empty()) {
            Some(said) => format!("{how}: {said:.500}"),
            None => how,
        })
    }
}
