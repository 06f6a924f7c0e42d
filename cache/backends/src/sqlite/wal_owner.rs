//! Keeping a database from being opened with another one's write-ahead log.
//!
//! SQLite finds `-wal` and `-shm` by name. If a backup is moved over the database while those are in
//! use, or after a crash, it lays the old file's pages over the new one. So `-owner` records which
//! database they were made for. Version 1 is one line of words: `1`, and the [`FileId`] of the database,
//! of `-shm` and of `-wal`.

use std::fmt;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use salt_rs_model::files;

use crate::file_lock;

const VERSION: &str = "1";
const COMPANIONS: [&str; 2] = ["-shm", "-wal"];

/// Tells a file from any other that has or had its name.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct FileId {
    device: u64,
    inode: u64,
    /// Inode numbers are used again. Not every file system keeps this.
    created: Option<SystemTime>,
}

impl FileId {
    pub(super) fn of(path: &Path) -> io::Result<Option<Self>> {
        Ok(files::if_present(path.metadata())?.map(|file| Self {
            device: file.dev(),
            inode: file.ino(),
            created: file.created().ok(),
        }))
    }
}

/// Leaves out the device, whose number can change at a reboot. The files of one database share it.
impl fmt::Display for FileId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let created = self
            .created
            .and_then(|time| time.duration_since(SystemTime::UNIX_EPOCH).ok());
        write!(
            f,
            "{}:{}",
            self.inode,
            created.unwrap_or_default().as_nanos()
        )
    }
}

/// The right to open a database, which one thread of one process has at a time.
pub(super) struct WalGuard {
    /// The database's path with its links followed, because SQLite names the other files after
    /// that.
    database: PathBuf,
    _locked_folder: File,
}

impl WalGuard {
    pub(super) fn acquire(database: &Path, timeout: Duration) -> io::Result<Self> {
        let database = database.canonicalize()?;
        let folder = File::open(database.parent().unwrap_or(&database))?;
        Ok(Self {
            _locked_folder: file_lock::acquire(folder, File::try_lock, timeout)?,
            database,
        })
    }

    /// Removes the log and its index if they were made for another file than `database`, and says
    /// whether it did. One that is not the recorded file came with the database, and stays.
    pub(super) fn discard_foreign_log(&self, database: FileId) -> io::Result<bool> {
        let recorded = self.recorded()?;
        let mut words = recorded.split_whitespace();
        if words.next() != Some(VERSION) || words.next() == Some(&database.to_string()) {
            return Ok(false);
        }
        let mut has_discarded = false;
        for (suffix, recorded) in COMPANIONS.into_iter().zip(words) {
            let path = self.beside(suffix);
            if FileId::of(&path)?.is_some_and(|file| file.to_string() == recorded) {
                has_discarded |= files::if_present(fs::remove_file(path))?.is_some();
            }
        }
        Ok(has_discarded)
    }

    /// Records that the log is that of `database`, to which a connection is open.
    pub(super) fn claim_log(&self, database: FileId) -> io::Result<()> {
        let mut line = format!("{VERSION} {database}");
        for suffix in COMPANIONS {
            let Some(file) = FileId::of(&self.beside(suffix))? else {
                return Ok(());
            };
            line += &format!(" {file}");
        }
        line.push('\n');
        if line != self.recorded()? {
            files::replace(&self.beside("-owner"), line.as_bytes(), 0o600)?;
        }
        Ok(())
    }

    fn recorded(&self) -> io::Result<String> {
        let bytes = files::if_present(fs::read(self.beside("-owner")))?.unwrap_or_default();
        Ok(String::from_utf8_lossy(&bytes).into())
    }

    fn beside(&self, suffix: &str) -> PathBuf {
        let mut name = self.database.clone().into_os_string();
        name.push(suffix);
        name.into()
    }
}
