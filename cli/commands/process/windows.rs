//! Being a daemon on Windows, where a service wrapper chooses the user and keeps it in the background.

use std::path::Path;
use std::{fs, io};

use salt_rs_model::Config;
use tokio::signal::windows::{ctrl_break, ctrl_c};

use crate::exit::{Exit, Failure};
use crate::logging;

pub(super) struct Account;

impl Account {
    /// As in Salt, the `user` setting means nothing here.
    pub(super) fn named(flag: Option<&str>, _: &Config) -> Result<Self, Failure> {
        flag.map_or(Ok(Self), |_| {
            Err(Exit::Usage.because("--user is not supported on Windows"))
        })
    }

    pub(super) fn prepare_folder(&self, folder: &Path) -> Result<(), Failure> {
        create_public(folder).map_err(|error| {
            Exit::Unavailable.because(format!("cannot create {}: {error}", folder.display()))
        })
    }

    pub(super) fn prepare_log(&self, file: &Path) -> Result<(), Failure> {
        let opened = file
            .parent()
            .map_or(Ok(()), create_public)
            .and_then(|()| logging::open(file));
        opened.map(drop).map_err(|error| {
            Exit::Unavailable.because(format!(
                "cannot write {} (log_file): {error}",
                file.display()
            ))
        })
    }

    pub(super) fn assume(self) -> Result<(), Failure> {
        Ok(())
    }
}

pub(super) fn create_public(folder: &Path) -> io::Result<()> {
    fs::create_dir_all(folder)
}

/// Resolves with the name of what a console or a service wrapper sends.
pub(in crate::commands) fn stop_signal() -> Result<impl Future<Output = &'static str>, Failure> {
    let cannot = |error| Exit::Failed.because(format!("cannot take signals: {error}"));
    let mut interrupt = ctrl_c().map_err(cannot)?;
    let mut stop = ctrl_break().map_err(cannot)?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => "Ctrl-C",
            _ = stop.recv() => "Ctrl-Break",
        }
    })
}

pub(in crate::commands) fn announce_ready() {}

pub(in crate::commands) fn is_detached() -> bool {
    false
}

pub(in crate::commands) fn detach() -> Result<Exit, Failure> {
    Err(Exit::Usage
        .because("--daemon is not supported on Windows; run the minion under a service wrapper"))
}
