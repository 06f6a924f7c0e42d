//! `salt-rs master`, running.

use std::ops::Deref;

use rustix::process::Signal;

use super::{Master, Process, Run, eventually, key_pair};

/// Dropping it is a `kill -9`.
pub(crate) struct Daemon(Process);

impl Master {
    pub(crate) fn start(&self) -> Daemon {
        if !self.path("pki/master.pem").exists() {
            self.write("pki/master.pem", key_pair(0).to_pem().unwrap());
        }
        self.start_as_it_is()
    }

    /// The master must make its own key if it has none.
    pub(crate) fn start_as_it_is(&self) -> Daemon {
        let mut process = self.spawn(&["master", "-l", "info"]);
        eventually(|| {
            assert!(!process.has_ended(), "the master did not start");
            Some(process.stderr()).filter(|log| !log.contains("listening on"))
        });
        Daemon(process)
    }

    pub(crate) fn spawn(&self, arguments: &[&str]) -> Process {
        Process::start(&mut self.command(arguments))
    }

    /// `state.event`, once it is listening. It takes a key that nobody uses to show that.
    pub(crate) fn watch_events(&self) -> Process {
        let watcher = self.spawn(&["run", "state.event"]);
        eventually(|| {
            self.write("pki/minions_pre/probe", "");
            self.run(&["key", "-y", "-d", "probe"]).exits(0);
            Some(watcher.stdout()).filter(|events| !events.contains("probe"))
        });
        watcher
    }
}

impl Daemon {
    pub(crate) fn stop(self) -> Run {
        self.signal(Signal::TERM);
        self.0.finish().exits(0)
    }
}

impl Deref for Daemon {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.0
    }
}
