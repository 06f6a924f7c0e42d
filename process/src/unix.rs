//! Shells, users and signals on Unix.

use std::collections::HashMap;
use std::ffi::{CString, OsString};
use std::fs;
use std::io::{self, PipeReader};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};

use nix::sys::signal;
use nix::unistd::{self, Pid, User};
use tracing::error;

use super::Signal;

/// Called by this name, the program must hand its arguments to [`run_as`].
///
/// Only a process can take on a user's groups safely, so `runas` goes through a copy of this one.
pub const RUN_AS: &str = "salt-rs-runas";

/// Becomes the user that is named first, and then the command that follows. It returns only on failure.
pub fn run_as(mut arguments: impl Iterator<Item = OsString>) -> io::Error {
    let Some((name, program)) = arguments.next().zip(arguments.next()) else {
        return io::ErrorKind::InvalidInput.into();
    };
    match become_user(&name.to_string_lossy()) {
        Ok(()) => Command::new(program).args(arguments).exec(),
        Err(error) => error,
    }
}

fn become_user(name: &str) -> io::Result<()> {
    let user = user_named(name)?;
    unistd::initgroups(&CString::new(user.name)?, user.gid)?;
    unistd::setgid(user.gid)?;
    unistd::setuid(user.uid)?;
    Ok(())
}

fn user_named(name: &str) -> io::Result<User> {
    User::from_name(name)?
        .ok_or_else(|| io::Error::other(format!("User '{name}' is not available")))
}

/// `command` as the user `name` would run it after logging in, and that user's home.
pub fn as_user(command: Command, name: &str, shell: &str) -> io::Result<(Command, PathBuf)> {
    const START: &str = "<salt-rs>";
    let user = user_named(name)?;
    if !unistd::geteuid().is_root() {
        if user.uid == unistd::geteuid() {
            return Ok((command, user.dir));
        }
        return Err(io::Error::other(format!(
            "only a minion that runs as root can run a command as '{name}'"
        )));
    }
    // This name still works after an upgrade has replaced the file.
    let own = Some(PathBuf::from("/proc/self/exe")).filter(|own| own.exists());
    let mut switched = Command::new(own.map_or_else(std::env::current_exe, Ok)?);
    switched
        .arg0(RUN_AS)
        .arg(name)
        .arg(command.get_program())
        .args(command.get_args());
    let script = format!("printf '{START}'; env -0");
    let login =
        super::probe(&["su", "-s", shell, "-l", "-c", &script, "--", name]).unwrap_or_default();
    match login.split_once(START) {
        Some((_, variables)) => {
            switched.envs(
                variables
                    .split('\0')
                    .filter_map(|variable| variable.split_once('=')),
            );
        }
        None => {
            error!("su gave no login environment for '{name}', so the command has the minion's")
        }
    }
    switched
        .env("HOME", &user.dir)
        .env("USER", name)
        .env("LOGNAME", name);
    Ok((switched, user.dir))
}

/// The shell of this process's user.
pub fn default_shell() -> String {
    std::env::var("SHELL")
        .ok()
        .filter(|shell| !shell.is_empty())
        .unwrap_or_else(|| "/bin/sh".into())
}

/// `line`, for `shell` to interpret.
pub fn in_shell(shell: &str, line: &str) -> Command {
    let mut command = Command::new(shell);
    command.args(["-c", line]);
    command
}

/// A command line, split as a shell would but with nothing expanded.
pub fn split_words(line: &str) -> Option<Command> {
    let words = super::words(line)?;
    let mut command = Command::new(words.first()?);
    command.args(&words[1..]);
    Some(command)
}

/// Whether this system can run a file, going by its name and its first bytes.
pub fn is_script_or_program(_: &str, contents: &[u8]) -> bool {
    contents.starts_with(b"#!") || contents.starts_with(b"\x7fELF")
}

/// What runs the script or program at `path`.
pub fn of_extension(path: &Path) -> Command {
    Command::new(path)
}

pub(super) fn prepare(command: &mut Command) {
    command
        .process_group(0)
        .env_remove("NOTIFY_SOCKET")
        .env_remove("SALT_RS_DETACHED");
}

pub(super) fn exit_code(status: ExitStatus) -> i64 {
    status
        .code()
        .or(status.signal().map(|signal| -signal))
        .unwrap_or(1)
        .into()
}

/// Signals the group that `leader` leads, and any descendants that have left it.
pub(super) fn signal_tree(leader: u32, Signal(number): Signal) {
    let Ok(signal) = signal::Signal::try_from(number) else {
        return;
    };
    let leader = leader.cast_signed();
    // The parents still to visit, starting with the members of the group.
    let mut parents = Vec::new();
    let mut outsiders_by_parent = HashMap::<i32, Vec<i32>>::new();
    for process in processes() {
        if process.group == leader {
            parents.push(process.pid);
        } else {
            outsiders_by_parent
                .entry(process.parent)
                .or_default()
                .push(process.pid);
        }
    }
    let mut outsiders = Vec::new();
    while let Some(parent) = parents.pop() {
        for pid in outsiders_by_parent.remove(&parent).unwrap_or_default() {
            parents.push(pid);
            outsiders.push(pid);
        }
    }
    // Any of these processes may have ended meanwhile.
    let _ = signal::killpg(Pid::from_raw(leader), signal);
    for pid in outsiders {
        let _ = signal::kill(Pid::from_raw(pid), signal);
    }
}

/// A shell in the group of `leader`. It kills that if its stdin ends before a line has come.
pub(super) fn killer_of_group(leader: u32) -> io::Result<Command> {
    let mut shell = Command::new("/bin/sh");
    shell
        .args(["-c", "trap '' HUP INT TERM; read _ || kill -KILL 0"])
        .process_group(leader.cast_signed());
    Ok(shell)
}

pub(super) fn has_children(pid: u32) -> bool {
    let pid = pid.cast_signed();
    processes().iter().any(|process| process.parent == pid)
}

struct Process {
    pid: i32,
    parent: i32,
    group: i32,
}

/// The processes that `/proc` shows. There are none on a system without it.
fn processes() -> Vec<Process> {
    let Ok(entries) = fs::read_dir("/proc") else {
        return Vec::new();
    };
    entries
        .flatten()
        .filter_map(|entry| read_process(&entry))
        .collect()
}

fn read_process(entry: &fs::DirEntry) -> Option<Process> {
    let pid = entry.file_name().to_str()?.parse().ok()?;
    let stat = fs::read(entry.path().join("stat")).ok()?;
    // The name, in brackets, may hold anything. The state follows it.
    let after_name = str::from_utf8(stat.rsplit(|byte| *byte == b')').next()?).ok()?;
    let mut fields = after_name.split_whitespace().skip(1);
    Some(Process {
        pid,
        parent: fields.next()?.parse().ok()?,
        group: fields.next()?.parse().ok()?,
    })
}

/// Leaves a reader on `pipe`, because SIGPIPE would kill a program that wrote to it with none.
pub(super) fn keep_draining(pipe: &PipeReader) {
    let drain = |pipe| {
        Command::new("cat")
            .stdin(pipe)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()
    };
    let _ = pipe.try_clone().and_then(drain);
}
