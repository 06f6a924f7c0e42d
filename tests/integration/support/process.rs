//! Processes that run beside a test, and waiting for what they do.

use std::fmt::Debug;
use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process_group, waitid};
use tempfile::TempDir;

use super::Run;

/// Waits until `obstacle` finds none. The limit only keeps a broken test from hanging.
#[track_caller]
pub(crate) fn eventually<T: Debug>(mut obstacle: impl FnMut() -> Option<T>) {
    let deadline = Instant::now() + Duration::from_secs(90);
    while let Some(obstacle) = obstacle() {
        assert!(Instant::now() < deadline, "still: {obstacle:#?}");
        std::thread::sleep(Duration::from_millis(100));
    }
}

/// After `kill` has returned, a child's threads can still answer a request before they stop.
pub(super) fn await_effect(signal: Signal, child: &Child) {
    if signal == Signal::STOP {
        let options = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        waitid(WaitId::Pid(Pid::from_child(child)), options).unwrap();
    }
}

/// It has a process group of its own, which is killed when this is dropped.
pub(crate) struct Process {
    child: Child,
    output: TempDir,
}

impl Process {
    pub(crate) fn start(command: &mut Command) -> Self {
        let output = tempfile::tempdir().unwrap();
        let file = |name| File::create(output.path().join(name)).unwrap();
        command
            .stdin(Stdio::null())
            .stdout(file("stdout"))
            .stderr(file("stderr"));
        Self {
            child: command.process_group(0).spawn().unwrap(),
            output,
        }
    }

    pub(crate) fn id(&self) -> u32 {
        self.child.id()
    }

    pub(crate) fn resident_mib(&self) -> usize {
        let pages = std::fs::read_to_string(format!("/proc/{}/statm", self.id())).unwrap();
        let pages: usize = pages.split(' ').nth(1).unwrap().parse().unwrap();
        (pages * rustix::param::page_size()) >> 20
    }

    pub(crate) fn stdout(&self) -> String {
        self.read("stdout")
    }

    pub(crate) fn stderr(&self) -> String {
        self.read("stderr")
    }

    fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.output.path().join(name)).unwrap()).into()
    }

    #[track_caller]
    pub(crate) fn comes_to_say(&self, part: &str) {
        eventually(|| Some(self.stdout() + &self.stderr()).filter(|said| !said.contains(part)));
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill_process_group(Pid::from_child(&self.child), signal).unwrap();
        await_effect(signal, &self.child);
    }

    pub(crate) fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    #[track_caller]
    pub(crate) fn finish(mut self) -> Run {
        eventually(|| (!self.has_ended()).then(|| self.stderr()));
        Run {
            status: self.child.wait().unwrap().code(),
            stdout: self.stdout(),
            stderr: self.stderr(),
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let said = self.stderr();
            let lines = Vec::from_iter(said.lines());
            eprintln!(
                "--- process {} last said:\n{}",
                self.id(),
                lines[lines.len().saturating_sub(20)..].join("\n")
            );
        }
        let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
        let _ = self.child.wait();
    }
}
