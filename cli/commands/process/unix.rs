//! Being a daemon on Unix: the user, signals, and going into the background.

use std::ffi::CString;
use std::fs::{self, DirBuilder};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, lchown};
use std::path::Path;
use std::process::{Command, Stdio};

use nix::unistd::{self, User};
use salt_rs_model::Config;
use sd_notify::NotifyState;
use tokio::signal::unix::{SignalKind, signal};

use crate::exit::{Exit, Failure};
use crate::logging;

/// Set for the copy of ourselves that `--daemon` starts.
const DETACHED: &str = "SALT_RS_DETACHED";
/// The last byte that such a copy writes to its stderr, if it starts.
const READY: u8 = 0;

/// Whom to run as. `None` if that is who we are already.
pub(super) struct Account(Option<User>);

impl Account {
    pub(super) fn named(flag: Option<&str>, config: &Config) -> Result<Self, Failure> {
        let Some(name) = flag.map(String::from).or(config.text("user")?) else {
            return Ok(Self(None));
        };
        let bad = |problem: String| match flag {
            Some(_) => Exit::Usage.because(problem),
            None => config.error("user", problem).into(),
        };
        match User::from_name(&name) {
            Ok(Some(user)) if user.uid == unistd::geteuid() => Ok(Self(None)),
            Ok(Some(user)) if unistd::geteuid().is_root() => Ok(Self(Some(user))),
            Ok(Some(_)) => Err(bad(format!("only root can start a daemon as {name}"))),
            _ => Err(bad(format!("there is no user {name}"))),
        }
    }

    /// A folder that exists keeps its owner.
    pub(super) fn prepare_folder(&self, folder: &Path) -> Result<(), Failure> {
        let create = || {
            folder.parent().map_or(Ok(()), create_public)?;
            DirBuilder::new().mode(0o750).create(folder)?;
            self.take(folder)
        };
        if folder.is_dir() {
            return Ok(());
        }
        create().map_err(|error| {
            Exit::Unavailable.because(format!("cannot create {}: {error}", folder.display()))
        })
    }

    pub(super) fn prepare_log(&self, file: &Path) -> Result<(), Failure> {
        std::path::absolute(file)
            .ok()
            .as_deref()
            .and_then(Path::parent)
            .map_or(Ok(()), |dir| self.prepare_folder(dir))?;
        let is_new = file.symlink_metadata().is_err();
        (logging::open(file).and_then(|_| if is_new { self.take(file) } else { Ok(()) })).map_err(
            |error| {
                Exit::Unavailable.because(format!(
                    "cannot write {} (log_file): {error}",
                    file.display()
                ))
            },
        )
    }

    fn take(&self, path: &Path) -> io::Result<()> {
        (self.0.as_ref()).map_or(Ok(()), |user| {
            lchown(path, Some(user.uid.as_raw()), Some(user.gid.as_raw()))
        })
    }

    /// Gives up root for good.
    pub(super) fn assume(self) -> Result<(), Failure> {
        let Some(user) = self.0 else {
            return Ok(());
        };
        let switch = || -> io::Result<()> {
            unistd::initgroups(&CString::new(&*user.name)?, user.gid)?;
            unistd::setgid(user.gid)?;
            Ok(unistd::setuid(user.uid)?)
        };
        switch()
            .map_err(|error| Exit::Failed.because(format!("cannot become {}: {error}", user.name)))
    }
}

/// Fails if the setting `user` names nobody.
#[cfg(feature = "master-core")]
pub(in crate::commands) fn check_user(config: &Config) -> Result<(), Failure> {
    match config.text("user")? {
        Some(name) if !matches!(User::from_name(&name), Ok(Some(_))) => {
            Account::named(None, config).map(drop)
        }
        _ => Ok(()),
    }
}

/// The daemon's user must be able to pass through these, whatever our umask.
pub(super) fn create_public(folder: &Path) -> io::Result<()> {
    let mask = rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o022));
    let created = fs::create_dir_all(folder);
    rustix::process::umask(mask);
    created
}

/// Resolves with the name of SIGTERM or SIGINT. SIGHUP is ignored, as logrotate often sends it.
pub(in crate::commands) fn stop_signal() -> Result<impl Future<Output = &'static str>, Failure> {
    let listen = |kind| {
        signal(kind).map_err(|error| Exit::Failed.because(format!("cannot take signals: {error}")))
    };
    let mut terminate = listen(SignalKind::terminate())?;
    let mut interrupt = listen(SignalKind::interrupt())?;
    drop(listen(SignalKind::hangup())?);
    Ok(async move {
        let name = tokio::select! {
            _ = terminate.recv() => "SIGTERM",
            _ = interrupt.recv() => "SIGINT",
        };
        let _ = sd_notify::notify(&[NotifyState::Stopping]);
        name
    })
}

/// Tells systemd, or the command that started us with `--daemon`.
pub(in crate::commands) fn announce_ready() {
    let _ = sd_notify::notify(&[NotifyState::Ready]);
    if is_detached() {
        let _ = unistd::setsid();
        let _ = io::stderr().write_all(&[READY]);
    }
}

pub(in crate::commands) fn is_detached() -> bool {
    std::env::var_os(DETACHED).is_some()
}

/// Starts this command again in the background, and passes on what it says until it is ready or has failed.
pub(in crate::commands) fn detach() -> Result<Exit, Failure> {
    use std::os::unix::process::CommandExt;
    let start = || {
        let mut arguments = std::env::args_os();
        let mut command = Command::new(std::env::current_exe()?);
        command
            .arg0(arguments.next().unwrap_or_default())
            .args(arguments)
            .env(DETACHED, "1");
        let mut child = command
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()?;
        for byte in child
            .stderr
            .take()
            .into_iter()
            .flat_map(|stderr| io::BufReader::new(stderr).bytes())
        {
            match byte? {
                READY => return Ok(Exit::Success),
                byte => io::stderr().write_all(&[byte])?,
            }
        }
        child
            .wait()
            .map(|status| Exit::passing(status.code().unwrap_or(1).into()))
    };
    start().map_err(|error: io::Error| {
        Exit::Failed.because(format!("cannot go into the background: {error}"))
    })
}
