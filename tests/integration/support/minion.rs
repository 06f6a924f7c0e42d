//! Minions, unmodified Python ones and our own, on loopback, in scratch folders.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};

use tempfile::TempDir;

use super::python::own_user;
use super::{Master, Process, Python, Run, key_pair};

pub(crate) struct Minion {
    pub(crate) process: Option<Process>,
    /// `None` for salt-rs.
    python: Option<Python>,
    dir: TempDir,
}

impl Minion {
    /// A config and nothing else. Its waits are short, and it reconnects at once.
    pub(crate) fn new(
        master: &Master,
        python: impl Into<Option<Python>>,
        id: &str,
        settings: &str,
    ) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let transport = master.config().text("transport").unwrap();
        // Each of several masters names its own.
        let publish_port = if settings.contains("master: [") {
            String::new()
        } else {
            format!("publish_port: {}\n", master.publish_port)
        };
        let base = format!(
            "id: {id}\nmaster: 127.0.0.1\nmaster_port: {}\n{publish_port}transport: {}\n\
             root_dir: {}\npki_dir: pki\ncachedir: cache\nsock_dir: run\n\
             enable_fqdns_grains: False\nenable_gpu_grains: False\nlog_level: info\n\
             acceptance_wait_time: 1\nrecon_default: 200\nrecon_max: 300\nrandom_reauth_delay: 0\n\
             master_tries: -1\n{}",
            master.request_port,
            transport.as_deref().unwrap_or("zeromq"),
            dir.path().display(),
            own_user(),
        );
        let minion = Self {
            process: None,
            python: python.into(),
            dir,
        };
        minion.write("minion", &base);
        minion.write("minion.d/test.conf", settings);
        minion
    }

    /// Pre-seeds its key on the master, and starts it.
    pub(crate) fn enrolled(
        master: &Master,
        python: impl Into<Option<Python>>,
        id: &str,
        settings: &str,
    ) -> Self {
        let mut minion = Self::accepted(master, python, id, settings);
        minion.start();
        minion
    }

    /// Pre-seeds its key on the master.
    pub(crate) fn accepted(
        master: &Master,
        python: impl Into<Option<Python>>,
        id: &str,
        settings: &str,
    ) -> Self {
        static TAKEN: AtomicUsize = AtomicUsize::new(0);
        let key = key_pair(1 + TAKEN.fetch_add(1, Ordering::Relaxed) % 3);
        let minion = Self::new(master, python, id, settings);
        minion.write("pki/minion.pem", &key.to_pem().unwrap());
        minion.write("pki/minion.pub", &key.public().to_pem());
        master.write(&format!("pki/minions/{id}"), key.public().to_pem());
        minion
    }

    pub(crate) fn path(&self, relative: &str) -> PathBuf {
        self.dir.path().join(relative)
    }

    pub(crate) fn write(&self, relative: &str, text: &str) {
        fs::create_dir_all(self.path(relative).parent().unwrap()).unwrap();
        fs::write(self.path(relative), text).unwrap();
    }

    pub(crate) fn start(&mut self) {
        self.process = Some(Process::start(&mut self.command("minion")));
    }

    /// `salt-minion` or `salt-call`, on its config.
    pub(crate) fn command(&self, name: &str) -> Command {
        let mut command = match self.python {
            Some(python) => python.program(&format!("salt-{name}")),
            None => Command::new(env!("CARGO_BIN_EXE_salt-rs")),
        };
        command
            .args(self.python.is_none().then_some(name))
            .arg("-c")
            .arg(self.dir.path());
        command
    }

    /// One of our own, once it takes jobs.
    pub(crate) fn ours(master: &Master, id: &str, settings: &str) -> Self {
        let minion = Self::enrolled(master, None, id, settings);
        minion.wait_until_ready();
        minion
    }

    pub(crate) fn process(&self) -> &Process {
        self.process.as_ref().unwrap()
    }

    #[track_caller]
    pub(crate) fn wait_until_ready(&self) {
        self.process().comes_to_say(match self.python {
            Some(_) => "Minion is ready to receive requests",
            None => "connected to the master",
        });
    }

    /// Runs `salt-call` with the words of `line`.
    pub(crate) fn call(&self, line: &str) -> Run {
        self.call_with(&Vec::from_iter(line.split(' ')))
    }

    pub(crate) fn call_with(&self, words: &[&str]) -> Run {
        Run::of(
            self.command("call")
                .args([
                    "--out=json",
                    "-l",
                    if self.python.is_some() {
                        "error"
                    } else {
                        "warning"
                    },
                ])
                .args(words),
        )
    }
}
