//! Shells and ending processes on Windows.

use std::io::{self, PipeReader};
use std::os::windows::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};

use sysinfo::{Pid, ProcessRefreshKind, RefreshKind, System};

use super::Signal;

const POWERSHELL_FLAGS: [&str; 4] = [
    "-NonInteractive",
    "-NoProfile",
    "-ExecutionPolicy",
    "Bypass",
];

/// Fails, because salt-rs cannot run a command as another user on Windows.
pub fn as_user(_: Command, _: &str, _: &str) -> io::Result<(Command, PathBuf)> {
    Err(io::Error::other(
        "salt-rs does not support runas on Windows",
    ))
}

/// The shell of this process's user.
pub fn default_shell() -> String {
    std::env::var("COMSPEC").unwrap_or_else(|_| r"C:\Windows\system32\cmd.exe".into())
}

/// `line`, for `shell` to interpret.
pub fn in_shell(shell: &str, line: &str) -> Command {
    let mut command = Command::new(shell);
    let name = Path::new(shell)
        .file_stem()
        .unwrap_or_default()
        .to_ascii_lowercase();
    match name.to_str() {
        Some("powershell" | "pwsh") => command.args(POWERSHELL_FLAGS).args(["-Command", line]),
        // With /s it drops the outer quotes, and reads the rest as it stands.
        Some("cmd") => command
            .args(["/d", "/s", "/c"])
            .raw_arg(format!("\"{line}\"")),
        _ => command.args(["-c", line]),
    };
    command
}

/// A command line as a command. On Windows a program splits its own arguments, so only its name is
/// taken off.
pub fn split_words(line: &str) -> Option<Command> {
    let line = line.trim_start();
    let (program, rest) = match line.strip_prefix('"') {
        Some(quoted) => quoted.split_once('"')?,
        None => line.split_once(' ').unwrap_or((line, "")),
    };
    let mut command = Command::new(program);
    command.raw_arg(rest.trim_start());
    Some(command)
}

/// Whether this system can run a file, going by its name and its first bytes.
pub fn is_script_or_program(name: &str, _: &[u8]) -> bool {
    let name = name.to_ascii_lowercase();
    [".exe", ".bat", ".cmd", ".ps1"]
        .iter()
        .any(|extension| name.ends_with(extension))
}

/// What runs the script or program at `path`.
pub fn of_extension(path: &Path) -> Command {
    if !path
        .extension()
        .is_some_and(|extension| extension.eq_ignore_ascii_case("ps1"))
    {
        return Command::new(path);
    }
    let mut command = Command::new("powershell");
    command.args(POWERSHELL_FLAGS).arg("-File").arg(path);
    command
}

pub(super) fn prepare(command: &mut Command) {
    const CREATE_NEW_PROCESS_GROUP: u32 = 0x200;
    command.creation_flags(CREATE_NEW_PROCESS_GROUP);
}

pub(super) fn exit_code(status: ExitStatus) -> i64 {
    status.code().map_or(1, |code| code.cast_unsigned().into())
}

pub(super) fn signal_tree(leader: u32, _: Signal) {
    let Ok(system) = System::new_with_specifics(
        RefreshKind::nothing().with_processes(ProcessRefreshKind::nothing()),
    ) else {
        return;
    };
    let mut family = Vec::from_iter(system.process(Pid::from_u32(leader)));
    let mut others = Vec::from_iter(
        system
            .processes()
            .values()
            .filter(|process| process.pid().as_u32() != leader),
    );
    while let Some(parent) = family.pop() {
        // Ids are reused, so an older process may name this one as its parent.
        family.extend(others.extract_if(.., |other| {
            other.parent() == Some(parent.pid()) && other.start_time() >= parent.start_time()
        }));
        parent.kill();
    }
}

/// Does nothing: on Windows, a write to a pipe with no reader fails without killing the writer.
pub(super) fn keep_draining(_: &PipeReader) {}

pub(super) fn killer_of_group(_: u32) -> io::Result<Command> {
    Err(io::ErrorKind::Unsupported.into())
}

pub(super) fn has_children(_: u32) -> bool {
    false
}
