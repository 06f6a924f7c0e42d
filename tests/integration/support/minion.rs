//! Unmodified Python minions, on loopback, in scratch folders.

use std::fs;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};

use tempfile::TempDir;

use super::python::own_user;
use super::{Master, Process, Python, Run, key_pair};

pub(crate) struct Minion {
    pub(crate) process: Option<Process>,
    python: Python,
    dir: TempDir,
}

impl Minion {
    /// A config and nothing else. Its waits are short, and it reconnects at once.
    pub(crate) fn new(master: &Master, python: Python, id: &str, settings: &str) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let transport = master.config().text("transport").unwrap();
        let base = format!(
            "id: {id}\nmaster: 127.0.0.1\nmaster_port: {}\npublish_port: {}\ntransport: {}\n\
             root_dir: {}\npki_dir: pki\ncachedir: cache\nsock_dir: run\n\
             enable_fqdns_grains: False\nenable_gpu_grains: False\nlog_level: info\n\
             acceptance_wait_time: 1\nrecon_default: 200\nrecon_max: 300\nrandom_reauth_delay: 0\n\
             master_tries: -1\n{}",
            master.request_port,
            master.publish_port,
            transport.as_deref().unwrap_or("zeromq"),
            dir.path().display(),
            own_user(),
        );
        let minion = Self {
            process: None,
            python,
            dir,
        };
        minion.write("minion", &base);
        minion.write("minion.d/test.conf", settings);
        minion
    }

    /// Pre-seeds its key on the master, and starts it.
    pub(crate) fn enrolled(master: &Master, python: Python, id: &str, settings: &str) -> Self {
        static TAKEN: AtomicUsize = AtomicUsize::new(0);
        let key = key_pair(1 + TAKEN.fetch_add(1, Ordering::Relaxed) % 3);
        let mut minion = Self::new(master, python, id, settings);
        minion.write("pki/minion.pem", &key.to_pem().unwrap());
        minion.write("pki/minion.pub", &key.public().to_pem());
        master.write(&format!("pki/minions/{id}"), key.public().to_pem());
        minion.start();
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
        let mut command = self.python.program("salt-minion");
        self.process = Some(Process::start(command.arg("-c").arg(self.dir.path())));
    }

    pub(crate) fn process(&self) -> &Process {
        self.process.as_ref().unwrap()
    }

    #[track_caller]
    pub(crate) fn wait_until_ready(&self) {
        self.process()
            .comes_to_say("Minion is ready to receive requests");
    }

    /// Runs `salt-call` with the words of `line`.
    pub(crate) fn call(&self, line: &str) -> Run {
        let mut command = self.python.program("salt-call");
        command
            .arg("-c")
            .arg(self.dir.path())
            .args(["--out=json", "-l", "error"]);
        Run::of(command.args(line.split(' ')))
    }
}
