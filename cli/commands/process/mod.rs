//! Being a daemon: the log, the user and the pid file.

#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod platform;

use std::fs;
use std::path::PathBuf;

use platform::Account;
#[cfg(feature = "master-core")]
pub(super) use platform::check_user;
pub(super) use platform::{announce_ready, detach, is_detached, stop_signal};
use salt_rs_model::{Config, files};
use tracing::warn;

use super::Role;
use crate::exit::Failure;
use crate::flags::DaemonFlags;
use crate::logging::Log;

/// A daemon that has a log, and still has the rights that it was started with.
pub(super) struct Service {
    account: Account,
    pid_file: PathBuf,
    is_pid_file_from_flag: bool,
}

impl Service {
    pub(super) fn start(role: Role, flags: &DaemonFlags, config: &Config) -> Result<Self, Failure> {
        let log = Log::new(
            &flags.log,
            config,
            &format!("/var/log/salt/{}", role.name()),
        )?;
        let account = Account::named(flags.user.as_deref(), config)?;
        let pid_file = match &flags.pid_file {
            Some(path) => path.clone(),
            None => {
                config.under_root_dir("pidfile", &format!("/var/run/salt-{}.pid", role.name()))?
            }
        };
        log.file()
            .map_or(Ok(()), |path| account.prepare_log(path))?;
        log.install();
        Ok(Self {
            account,
            pid_file,
            is_pid_file_from_flag: flags.pid_file.is_some(),
        })
    }

    /// Moves the pid file to where `place` says, unless the command line has named it.
    pub(super) fn moving_pid_file(mut self, place: impl FnOnce(PathBuf) -> PathBuf) -> Self {
        if !self.is_pid_file_from_flag {
            self.pid_file = place(self.pid_file);
        }
        self
    }

    /// Makes the daemon's folders and its pid file, and gives up root.
    pub(super) fn settle_in(self, folders: &[PathBuf]) -> Result<Option<PidFile>, Failure> {
        (folders.iter()).try_for_each(|folder| self.account.prepare_folder(folder))?;
        let pid_file = PidFile::write(self.pid_file);
        self.account.assume()?;
        Ok(pid_file)
    }
}

pub(super) struct PidFile(PathBuf);

impl PidFile {
    /// Only init scripts need one, so failing to write it does not stop the daemon.
    fn write(path: PathBuf) -> Option<Self> {
        let pid = std::process::id().to_string();
        let written = (path.parent().map_or(Ok(()), platform::create_public))
            .and_then(|()| files::replace(&path, pid.as_bytes(), 0o644));
        written
            .inspect_err(|error| warn!("cannot write {} (pidfile): {error}", path.display()))
            .ok()?;
        Some(Self(path))
    }
}

impl Drop for PidFile {
    fn drop(&mut self) {
        // The next daemon may have started while this one was stopping.
        if fs::read_to_string(&self.0).is_ok_and(|pid| pid == std::process::id().to_string()) {
            let _ = fs::remove_file(&self.0);
        }
    }
}
