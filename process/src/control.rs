//! The handle by which one job is signalled, with the programs that it has started.

use std::io::PipeReader;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use tokio::sync::Notify;

use super::platform;

/// By its number on Linux. On Windows, any ends a process.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Signal(pub i32);

impl Signal {
    /// It cannot be caught.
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
    /// Each with the pipes that it writes to.
    children: Vec<(u32, Vec<Arc<PipeReader>>)>,
}

/// The child is the job's until this is dropped.
pub(super) struct Adopted<'a>(&'a Control, u32);

impl Control {
    /// A program may catch any signal but `KILL`, and then the job goes on.
    pub fn signal(&self, signal: Signal) {
        let mut state = self.state.lock();
        if signal == Signal::KILL || signal == Signal::TERM && state.children.is_empty() {
            state.fatal = Some(signal);
            self.wakes_thread.notify_all();
            self.wakes_task.notify_one();
        }
        state
            .children
            .iter()
            .for_each(|(pid, _)| platform::signal_tree(*pid, signal));
    }

    /// The signal that has ended the job, if any.
    pub fn fatal_signal(&self) -> Option<Signal> {
        self.state.lock().fatal
    }

    /// Resolves when there is one.
    pub async fn killed(&self) -> Signal {
        loop {
            match self.fatal_signal() {
                Some(signal) => return signal,
                None => self.wakes_task.notified().await,
            }
        }
    }

    /// It ends early if the job is killed.
    pub fn sleep(&self, time: Duration) {
        (self.wakes_thread).wait_while_for(
            &mut self.state.lock(),
            |state| state.fatal.is_none(),
            time,
        );
    }

    /// The program that the job is waiting for, or else the minion.
    pub fn pid(&self) -> u32 {
        (self.state.lock().children.first()).map_or_else(std::process::id, |(pid, _)| *pid)
    }

    /// Lets the job's programs outlive the minion.
    pub fn abandon(&self) {
        (self
            .state
            .lock()
            .children
            .iter()
            .flat_map(|(_, pipes)| pipes))
        .for_each(|pipe| platform::keep_draining(pipe));
    }

    pub(super) fn adopt(&self, pid: u32, pipes: Vec<Arc<PipeReader>>) -> Adopted<'_> {
        let mut state = self.state.lock();
        state.children.push((pid, pipes));
        if state.fatal.is_some() {
            platform::signal_tree(pid, Signal::KILL);
        }
        Adopted(self, pid)
    }
}

impl Drop for Adopted<'_> {
    fn drop(&mut self) {
        self.0
            .state
            .lock()
            .children
            .retain(|(pid, _)| *pid != self.1);
    }
}
