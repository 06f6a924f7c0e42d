//! Running other programs, with limits on their time and output, and killing all that they started.
//!
//! This crate is internal to salt-rs and may change in any release.

mod control;
#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod platform;
mod tethered;
#[cfg(unix)]
mod words;

use std::io::{self, PipeReader, Read, Write};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, mpsc};
use std::thread::Builder;
use std::time::{Duration, Instant};

use tracing::warn;

pub use control::{Control, Registration, Signal};
#[cfg(unix)]
pub use platform::{RUN_AS, run_as};
pub use platform::{
    as_user, default_shell, in_shell, is_script_or_program, of_extension, split_words,
};
pub use tethered::Tethered;
#[cfg(unix)]
pub use words::words;

/// The limit on each of stdout and stderr. Both together fit in a return.
pub const MAX_OUTPUT_BYTES: usize = 30 << 20;
/// The limit on a program that a grain is read from.
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);

/// How a program is run.
#[derive(Default)]
pub struct Options {
    /// What the program reads.
    pub stdin: Option<Vec<u8>>,
    /// Whether the program's stderr goes to its stdout.
    pub merges_stderr: bool,
    /// How long the program may run before it is killed.
    pub timeout: Option<Duration>,
}

/// A program that has ended.
pub struct Finished {
    /// The id that the process had.
    pub pid: u32,
    /// The exit status. As in Python, a signal is its number below zero. `None` after a timeout.
    pub code: Option<i64>,
    /// What the program wrote to stdout.
    pub stdout: Output,
    /// What the program wrote to stderr.
    pub stderr: Output,
}

/// One stream of a program.
#[derive(Default)]
pub struct Output {
    /// The output, with `�` in place of what is not UTF-8.
    pub text: String,
    /// The bytes themselves, if they are not UTF-8.
    pub binary: Option<Vec<u8>>,
    /// Whether there was more than [`MAX_OUTPUT_BYTES`].
    pub is_cut: bool,
}

enum Event {
    Exited(io::Result<std::process::ExitStatus>),
    Stdout(Output),
    Stderr(Output),
}

/// Runs a program, and waits until it has exited and its output has ended.
pub fn run(mut command: Command, options: Options, control: &Control) -> io::Result<Finished> {
    let (stdout, writer) = io::pipe()?;
    let (stderr, error_writer) = if options.merges_stderr {
        (None, writer.try_clone()?)
    } else {
        let (reader, writer) = io::pipe()?;
        (Some(Arc::new(reader)), writer)
    };
    let stdin = if options.stdin.is_some() {
        Stdio::piped()
    } else {
        Stdio::null()
    };
    command.stdin(stdin).stdout(writer).stderr(error_writer);
    let mut child = start(command)?;
    let stdout = Arc::new(stdout);
    let pid = child.id();
    let pipes = stderr.iter().chain([&stdout]).cloned().collect();
    let _registration = control.register(pid, pipes, None);

    let (events, inbox) = mpsc::channel();
    let watch = |work: Box<dyn FnOnce() -> Event + Send>| {
        let events = events.clone();
        let thread = Builder::new().spawn(move || events.send(work()).is_ok());
        if thread.is_err() {
            platform::signal_tree(pid, Signal::KILL);
        }
        thread
    };
    if let Some((mut pipe, bytes)) = child.stdin.take().zip(options.stdin) {
        // A program need not read its input.
        Builder::new().spawn(move || pipe.write_all(&bytes).is_ok())?;
    }
    watch(Box::new(move || Event::Exited(child.wait())))?;
    watch(Box::new(move || Event::Stdout(Output::read(&stdout))))?;
    if let Some(stderr) = stderr {
        watch(Box::new(move || Event::Stderr(Output::read(&stderr))))?;
    }
    drop(events);

    let mut finished = Finished {
        pid,
        code: None,
        stdout: Output::default(),
        stderr: Output::default(),
    };
    let started = Instant::now();
    loop {
        let time_left = match options.timeout {
            Some(limit) => limit.saturating_sub(started.elapsed()),
            None => Duration::MAX,
        };
        match inbox.recv_timeout(time_left) {
            Ok(Event::Exited(status)) => finished.code = Some(platform::exit_code(status?)),
            Ok(Event::Stdout(output)) => finished.stdout = output,
            Ok(Event::Stderr(output)) => finished.stderr = output,
            Err(mpsc::RecvTimeoutError::Disconnected) => return Ok(finished),
            Err(mpsc::RecvTimeoutError::Timeout) => {
                platform::signal_tree(pid, Signal::KILL);
                return Ok(Finished {
                    code: None,
                    ..finished
                });
            }
        }
    }
}

/// Starts a program that nobody waits for, and gives its id.
pub fn run_in_background(mut command: Command) -> io::Result<u32> {
    command
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    let mut child = start(command)?;
    let pid = child.id();
    Builder::new().spawn(move || child.wait())?;
    Ok(pid)
}

/// Where a program is, on `PATH` or in the system's folders, which cron leaves out of that.
pub fn which(name: &str) -> Option<PathBuf> {
    const SYSTEM: [&str; 6] = [
        "/sbin",
        "/bin",
        "/usr/sbin",
        "/usr/bin",
        "/usr/local/sbin",
        "/usr/local/bin",
    ];
    let path = std::env::var_os("PATH").unwrap_or_default();
    let folders = std::env::split_paths(&path).chain(SYSTEM.map(PathBuf::from));
    folders
        .filter(|folder| folder.is_absolute())
        .map(|folder| folder.join(name))
        .find(|program| program.is_file())
}

/// What a program prints, if it is there and succeeds. One that hangs or cannot start is logged.
pub fn probe(words: &[&str]) -> Option<String> {
    let (name, arguments) = words.split_first()?;
    let mut command = Command::new(which(name)?);
    command.args(arguments).env("LC_ALL", "C");
    let options = Options {
        timeout: Some(PROBE_TIMEOUT),
        ..Options::default()
    };
    let finished = match run(command, options, &Control::default()) {
        Ok(finished) => finished,
        Err(error) => {
            warn!("cannot run {name}: {error}");
            return None;
        }
    };
    if finished.code.is_none() {
        warn!("{name} gave no answer within {PROBE_TIMEOUT:?}, and was killed");
    }
    (finished.code == Some(0)).then(|| finished.stdout.text.trim().into())
}

/// Starts `command` and drops it, because it holds the ends of the pipes that only the child may keep.
fn start(mut command: Command) -> io::Result<Child> {
    platform::prepare(&mut command);
    for _ in 0..20 {
        match command.spawn() {
            // A file that was just synced is still open in any child that another job is starting.
            Err(error) if error.kind() == io::ErrorKind::ExecutableFileBusy => {
                std::thread::sleep(Duration::from_millis(10))
            }
            started => return started,
        }
    }
    command.spawn()
}

impl Output {
    /// Reads `pipe` to its end. What is past the limit is dropped, so that the program can finish its work.
    fn read(mut pipe: &PipeReader) -> Self {
        let mut bytes = Vec::new();
        // A pipe that fails has ended, and what it gave until then is kept.
        let _ = pipe.take(MAX_OUTPUT_BYTES as u64).read_to_end(&mut bytes);
        let has_more = io::copy(&mut pipe, &mut io::sink()).is_ok_and(|more| more > 0);
        let mut text = String::from_utf8_lossy(&bytes).into_owned();
        let is_cut = has_more || text.len() > MAX_OUTPUT_BYTES;
        text.truncate(text.floor_char_boundary(MAX_OUTPUT_BYTES));
        let binary = Some(bytes).filter(|bytes| str::from_utf8(bytes).is_err());
        Self {
            text,
            binary,
            is_cut,
        }
    }
}
