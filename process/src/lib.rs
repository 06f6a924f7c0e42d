//! Running other programs, with limits on their time and output, and killing all that they started.

mod control;
#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod platform;
#[cfg(unix)]
mod words;

use std::io::{self, PipeReader, Read, Write};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, mpsc};
use std::thread::Builder;
use std::time::{Duration, Instant};

use tracing::warn;

pub use control::{Control, Signal};
#[cfg(unix)]
pub use platform::{RUN_AS, run_as};
pub use platform::{
    as_user, default_shell, in_shell, is_script_or_program, of_extension, split_words,
};
#[cfg(unix)]
pub use words::words;

/// For each of stdout and stderr. Both together fit in a return.
pub const MAX_OUTPUT_BYTES: usize = 30 << 20;
/// For the programs that grains are read from.
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);

/// How a program is run.
#[derive(Default)]
pub struct Options {
    /// What it reads.
    pub stdin: Option<Vec<u8>>,
    /// Whether its stderr goes to its stdout.
    pub merges_stderr: bool,
    /// When it is killed.
    pub timeout: Option<Duration>,
}

/// A program that has ended.
pub struct Finished {
    /// Its process id.
    pub pid: u32,
    /// As in Python, a signal is its number below zero. `None` if it timed out, and was killed.
    pub code: Option<i64>,
    /// What it printed.
    pub stdout: Output,
    /// What it complained of.
    pub stderr: Output,
}

/// One stream of a program.
#[derive(Default)]
pub struct Output {
    /// With `�` in place of what is not UTF-8.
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

/// Waits until the program has exited and its output has ended.
pub fn run(mut command: Command, options: Options, control: &Control) -> io::Result<Finished> {
    let (stdout, writer) = io::pipe()?;
    let (stderr, error_writer) = match options.merges_stderr {
        true => (None, writer.try_clone()?),
        false => io::pipe().map(|(reader, writer)| (Some(Arc::new(reader)), writer))?,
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
    let _adopted = control.adopt(pid, stderr.iter().chain([&stdout]).cloned().collect());

    let (events, inbox) = mpsc::channel();
    let watch = |work: Box<dyn FnOnce() -> Event + Send>| {
        let events = events.clone();
        Builder::new()
            .spawn(move || events.send(work()).is_ok())
            .inspect_err(|_| platform::signal_tree(pid, Signal::KILL))
    };
    if let Some((mut pipe, bytes)) = child.stdin.take().zip(options.stdin) {
        // A program need not read its input.
        Builder::new().spawn(move || pipe.write_all(&bytes).is_ok())?;
    }
    watch(Box::new(move || Event::Exited(child.wait())))?;
    watch(Box::new(move || Event::Stdout(Output::read(&stdout))))?;
    stderr
        .map(|stderr| watch(Box::new(move || Event::Stderr(Output::read(&stderr)))))
        .transpose()?;
    drop(events);

    let mut finished = Finished {
        pid,
        code: None,
        stdout: Output::default(),
        stderr: Output::default(),
    };
    let started = Instant::now();
    loop {
        match inbox.recv_timeout(options.timeout.map_or(Duration::MAX, |limit| {
            limit.saturating_sub(started.elapsed())
        })) {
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
    (folders.filter(|folder| folder.is_absolute()))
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
    let finished = run(command, options, &Control::default())
        .inspect_err(|error| warn!("cannot run {name}: {error}"))
        .ok()?;
    if finished.code.is_none() {
        warn!("{name} gave no answer within {PROBE_TIMEOUT:?}, and was killed");
    }
    (finished.code == Some(0)).then(|| finished.stdout.text.trim().into())
}

/// It takes the command, because that holds the ends of the pipes that only the child may keep.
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
    /// What is past the limit is read and dropped, so that the program can finish its work.
    fn read(mut pipe: &PipeReader) -> Self {
        let mut bytes = Vec::new();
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
