//! The jobs of every salt-rs process on this `cachedir`, so that a daemon and calls see each other's.
//!
//! Each has a file named by its jid, which is a msgpack map of `format` and `job`. Its process holds
//! a lock on it, so a file without one was left by a process that died.

use std::fs::{self, File, TryLockError};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use salt_rs_model::{Fields, Jid, Map, Pack, Packed, View, files};
use tempfile::{NamedTempFile, TempPath};
use tracing::debug;

use crate::state::Minion;

const FORMAT: u32 = 1;

/// A job's file. The job is listed until this is dropped.
pub(crate) struct Listed {
    _file: NamedTempFile,
}

fn dir(minion: &Minion) -> PathBuf {
    minion.settings.own_dir("running")
}

/// A job that cannot be listed, as with a full disk, still runs.
pub(crate) fn add(minion: &Minion, jid: &Jid, summary: &Map) -> Option<Listed> {
    let cachedir = &minion.settings.cachedir;
    // The daemon's user could not use a `cachedir` that a call had made.
    if minion.config.value("user").is_some() && !cachedir.is_dir() {
        return None;
    }
    let write = || -> io::Result<Listed> {
        let dir = std::path::absolute(dir(minion))?;
        if let Some(parent) = cachedir.parent() {
            fs::create_dir_all(parent)?;
        }
        minion.settings.create_own_dir()?;
        files::create_dirs(&dir)?;
        let mut job = summary.clone();
        job.insert("pid", std::process::id() as usize);
        let record = Fields::new().with("format", FORMAT).with("job", job);
        let mut staged = NamedTempFile::new_in(&dir)?;
        staged.write_all(&record.to_msgpack())?;
        files::give_to_owner_of(&dir, staged.as_file())?;
        staged.as_file().lock_shared()?;
        let path = dir.join(jid.as_str());
        let file = staged.persist(&path)?;
        Ok(Listed {
            _file: NamedTempFile::from_parts(file, TempPath::try_from_path(path)?),
        })
    };
    match write() {
        Ok(listed) => Some(listed),
        Err(error) => {
            debug!("other processes will not see job {jid}: {error}");
            None
        }
    }
}

/// The jids that have a file.
pub(crate) fn jids(minion: &Minion) -> io::Result<Vec<Jid>> {
    super::jids_in(&dir(minion))
}

/// The job's fields, if it is running.
pub(crate) fn describe(minion: &Minion, jid: &Jid) -> io::Result<Option<Map>> {
    let path = dir(minion).join(jid.as_str());
    let job = read(&path).map_err(|error| files::error_at(&path, error));
    Ok(files::if_present(job)?.flatten())
}

fn read(path: &Path) -> io::Result<Option<Map>> {
    let mut file = File::open(path)?;
    match file.try_lock() {
        Ok(()) => return fs::remove_file(path).map(|()| None),
        Err(TryLockError::WouldBlock) => {}
        Err(TryLockError::Error(error)) => return Err(error),
    }
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    let record = Packed::new(bytes).map_err(io::Error::other)?;
    let field = |name| record.view().get(name);
    match (
        field("format").and_then(View::as_int),
        field("job").and_then(View::as_map),
    ) {
        (Some(FORMAT), Some(job)) => Ok(Some(job.collect())),
        _ => Err(io::Error::other(format!("it is not in format {FORMAT}"))),
    }
}
