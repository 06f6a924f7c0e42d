//! Installations of Python Salt, which `scripts/test` names in the environment.

use std::path::PathBuf;
use std::process::Command;

use super::{Master, Process, Run, eventually, repo_path};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Python {
    Salt3006,
    Salt3007,
    Salt3008,
    /// 3008 with saltext-redis, which replaces Salt's own Redis driver.
    Saltext,
    /// No Salt, but the programs that work with it, and the servers that tests need.
    Helpers,
}

impl Python {
    pub(crate) fn venv(self) -> PathBuf {
        let variable = match self {
            Self::Salt3006 => "SALT_3006_VENV",
            Self::Salt3007 => "SALT_3007_VENV",
            Self::Salt3008 => "SALT_3008_VENV",
            Self::Saltext => "SALTEXT_REDIS_VENV",
            Self::Helpers => "HELPERS_VENV",
        };
        let venv = std::env::var_os(variable);
        PathBuf::from(venv.unwrap_or_else(|| panic!("no {variable}; run scripts/test")))
    }

    pub(crate) fn program(self, name: &str) -> Command {
        let mut command = Command::new(self.venv().join("bin").join(name));
        command
            .env("PYTHONDONTWRITEBYTECODE", "1")
            .env("PYTHONUTF8", "1");
        for name in ["ADDR", "TOKEN", "SSL", "SSL_VERIFY"] {
            command.env_remove(format!("CONSUL_HTTP_{name}"));
        }
        command
    }

    /// What has a master or a minion of ours use this Salt.
    pub(crate) fn as_child(self) -> String {
        let interpreter = self.venv().join("bin/python");
        format!(
            "python_salt: {}\nenable_gpu_grains: False\n{}",
            interpreter.display(),
            own_user()
        )
    }

    /// Runs a script of `tests/python`.
    pub(crate) fn script(self, name: &str, arguments: &[&str]) -> Run {
        let script = repo_path("tests/python").join(name);
        Run::of(self.program("python").arg(script).args(arguments)).exits(0)
    }

    /// Runs a command of `peer.py` on a master's config.
    pub(crate) fn peer(
        self,
        command: &str,
        master: &Master,
        arguments: &[&str],
    ) -> serde_json::Value {
        let dir = master.path("");
        self.script(
            "peer.py",
            &[&[command, dir.to_str().unwrap()], arguments].concat(),
        )
        .json()
    }

    /// `salt-master` on a master's config, once it answers commands.
    pub(crate) fn start_master(self, master: &Master) -> Process {
        master
            .set(&own_user())
            .set("worker_threads: 3\nenable_gpu_grains: False");
        let process = Process::start(self.program("salt-master").arg("-c").arg(master.path("")));
        eventually(|| std::net::TcpStream::connect(("127.0.0.1", master.request_port)).err());
        process
    }

    /// Runs `salt` or `salt-run` on a master's config, with the words of `line`.
    pub(crate) fn ask(self, program: &str, master: &Master, line: &str) -> serde_json::Value {
        self.run(program, master, line).exits(0).json()
    }

    /// Like [`ask`](Self::ask), whatever comes of it.
    pub(crate) fn run(self, program: &str, master: &Master, line: &str) -> Run {
        master.set(&own_user());
        let mut command = self.program(program);
        command
            .arg("-c")
            .arg(master.path(""))
            .arg("--out=json")
            .args(line.split(' '));
        Run::of(&mut command)
    }
}

/// Salt's programs switch to the `user` in their config, and fail if they cannot.
pub(super) fn own_user() -> String {
    format!("user: {}", Run::of(Command::new("id").arg("-un")).stdout)
}
