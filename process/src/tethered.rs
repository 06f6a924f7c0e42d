//! A program that serves this process for a long time, and must not outlive it.

use std::io::{self, PipeReader, Write};
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::Arc;

use parking_lot::Mutex;

use super::control::Registration;
use super::{Control, Signal, platform};

/// A program that is killed, with all that it started, when this is dropped or this process dies.
pub struct Tethered {
    /// The program, and the shell that watches for the end of this process.
    children: Vec<Child>,
    tether: Arc<Tether>,
}

/// The pipe whose closing kills the program's group, unless a line was written to it first.
pub(crate) struct Tether(Mutex<Option<ChildStdin>>);

impl Tether {
    pub(crate) fn cut(&self) {
        if let Some(mut pipe) = self.0.lock().take() {
            // It fails only if the group has been killed already.
            let _ = pipe.write_all(b"\n");
        }
    }
}

impl Tethered {
    /// Starts `command` in a group of its own.
    pub fn start(command: Command) -> io::Result<Self> {
        let mut started = Self {
            children: vec![super::start(command)?],
            tether: Arc::new(Tether(Mutex::default())),
        };
        let mut watcher = platform::killer_of_group(started.pid())?
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        *started.tether.0.lock() = watcher.stdin.take();
        started.children.push(watcher);
        Ok(started)
    }

    /// The program's id.
    pub fn pid(&self) -> u32 {
        self.children[0].id()
    }

    /// The exit status, if the program has ended. A signal is its number below zero.
    pub fn exit_code(&mut self) -> Option<i64> {
        let status = self.children[0].try_wait().ok()?;
        status.map(platform::exit_code)
    }

    /// How much memory the program itself has in use, where the system tells.
    pub fn resident_bytes(&self) -> Option<u64> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.pid())).ok()?;
        let line = status
            .lines()
            .find_map(|line| line.strip_prefix("VmRSS:"))?;
        let kibibytes: u64 = line.split_whitespace().next()?.parse().ok()?;
        Some(kibibytes << 10)
    }

    /// Makes the program part of a job. It writes to `pipes`.
    pub fn join<'a>(&self, control: &'a Control, pipes: Vec<Arc<PipeReader>>) -> Registration<'a> {
        control.register(self.pid(), pipes, Some(self.tether.clone()))
    }

    /// Ends the program alone, and leaves running whatever it has started in the background.
    pub fn dismiss(mut self) {
        self.tether.cut();
        let _ = self.children[0].kill();
        self.reap();
    }

    fn reap(&mut self) {
        for mut child in self.children.drain(..) {
            let _ = child.wait();
        }
    }
}

impl Drop for Tethered {
    fn drop(&mut self) {
        if let Some(program) = self.children.first() {
            platform::signal_tree(program.id(), Signal::KILL);
            self.reap();
        }
    }
}
