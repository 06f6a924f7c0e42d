//! The handle by which one job is signalled, with the programs that it has started.

use std::io::PipeReader;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use tokio::sync::Notify;

use super::platform;
use super::tethered::Tether;

/// A signal, by its number on Linux. On Windows, any signal ends a process.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Signal(pub i32);

impl Signal {
    /// The signal that cannot be caught.
    pub const KILL: Self = Self(9);
    /// A request to stop.
    pub const TERM: Self = Self(15);
}

/// One job's state, shared with whoever may signal it.
#[derive(Default)]
pub struct Control {
    state: Mutex<State>,
    wakes_thread: Condvar,
    wakes_task: Notify,
}

#[derive(Default)]
struct State {
    fatal: Option<Signal>,
    children: Vec<Child>,
}

/// A program that the job has started.
struct Child {
    pid: u32,
    /// The pipes that the program writes to.
    pipes: Vec<Arc<PipeReader>>,
    /// Set if the program would be killed when this process ends.
    tether: Option<Arc<Tether>>,
}

/// A program gets its job's signals until this is dropped.
pub struct Registration<'a> {
    control: &'a Control,
    pid: u32,
}

impl Control {
    /// Signals the job's programs. One may catch any signal but `KILL`, and then the job goes on.
    pub fn signal(&self, signal: Signal) {
        let mut state = self.state.lock();
        if signal == Signal::KILL || signal == Signal::TERM && state.children.is_empty() {
            state.fatal = Some(signal);
            self.wakes_thread.notify_all();
            self.wakes_task.notify_one();
        }
        for child in &state.children {
            platform::signal_tree(child.pid, signal);
        }
    }

    /// The signal that has ended the job, if any.
    pub fn fatal_signal(&self) -> Option<Signal> {
        self.state.lock().fatal
    }

    /// Waits until a signal has ended the job, and gives that signal.
    pub async fn killed(&self) -> Signal {
        loop {
            match self.fatal_signal() {
                Some(signal) => return signal,
                None => self.wakes_task.notified().await,
            }
        }
    }

    /// Blocks for `time`, or until the job is killed.
    pub fn sleep(&self, time: Duration) {
        self.wakes_thread.wait_while_for(
            &mut self.state.lock(),
            |state| state.fatal.is_none(),
            time,
        );
    }

    /// The id of the program that the job is waiting for, or else of this process.
    pub fn pid(&self) -> u32 {
        self.state
            .lock()
            .children
            .first()
            .map_or_else(std::process::id, |child| child.pid)
    }

    /// Lets a [tethered](super::Tethered) program outlive the minion if it is running a command, which
    /// may be the one that stops the minion.
    pub fn spare_if_busy(&self) {
        for child in &self.state.lock().children {
            if let Some(tether) = &child.tether
                && platform::has_children(child.pid)
            {
                tether.cut();
            }
        }
    }

    /// Makes a program that an earlier minion left running part of the job.
    pub fn adopt(&self, pid: u32) -> Registration<'_> {
        self.register(pid, Vec::new(), None)
    }

    /// Lets the job's commands outlive the minion.
    pub fn abandon(&self) {
        self.spare_if_busy();
        for child in &self.state.lock().children {
            for pipe in &child.pipes {
                platform::keep_draining(pipe);
            }
        }
    }

    /// Makes a program part of the job, and kills it if the job has been killed.
    pub(super) fn register(
        &self,
        pid: u32,
        pipes: Vec<Arc<PipeReader>>,
        tether: Option<Arc<Tether>>,
    ) -> Registration<'_> {
        let mut state = self.state.lock();
        state.children.push(Child { pid, pipes, tether });
        if state.fatal.is_some() {
            platform::signal_tree(pid, Signal::KILL);
        }
        Registration { control: self, pid }
    }
}

impl Drop for Registration<'_> {
    fn drop(&mut self) {
        let mut state = self.control.state.lock();
        state.children.retain(|child| child.pid != self.pid);
    }
}
