//! How a call asks the daemon on its host to refresh grains and pillar: by changing one file.

use std::path::PathBuf;
use std::{fs, io};

use salt_rs_model::{Jid, files};

use crate::settings::Settings;

fn path(settings: &Settings) -> PathBuf {
    settings.own_dir("refresh")
}

/// Asks the daemon to refresh, unless no daemon has ever run here.
pub(crate) fn send(settings: &Settings) -> io::Result<()> {
    if !settings.lock_file().exists() {
        return Ok(());
    }
    let request = Jid::generate();
    files::replace(&path(settings), request.as_str().as_bytes(), 0o600)
}

/// A value that differs after each request.
pub(crate) fn latest(settings: &Settings) -> Option<Vec<u8>> {
    fs::read(path(settings)).ok()
}
