//! The database file and its connections. Everything here blocks.

use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, OpenFlags, TransactionBehavior};
use salt_rs_cache::{Bank, CacheError, Changes, ErrorKind, Location};
use salt_rs_model::files;
use tracing::warn;

use super::change_log::{self, Position};
use super::schema::{self, Identity};
use super::wal_owner::{FileId, WalGuard};
use crate::links;

const MAX_IDLE_READERS: usize = 8;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum WhenMissing {
    Create,
    DoNothing,
}

pub(super) struct Database {
    path: PathBuf,
    pub(super) location: Location,
    busy_timeout: Duration,
    idle_readers: Mutex<Vec<Open>>,
    /// SQLite has one writer at a time. Queueing here is fairer than its sleep-and-retry.
    writer: Mutex<Option<Open>>,
    /// The file that was last found at the path, so that a change is logged once.
    last_found: Mutex<Option<FileId>>,
}

/// A connection, and the file that it has open.
struct Open {
    db: Connection,
    file: FileId,
}

/// The connection that a look used, and what it saw. `None` if there was no database.
pub(super) struct Observation(Option<(Open, Position)>);

impl Database {
    pub(super) fn new(path: PathBuf, timeout: Duration) -> Self {
        Self {
            location: Location::new("sqlite", path.display()),
            path,
            // Short of the timeout, so that the error can say that the file is locked.
            busy_timeout: timeout * 9 / 10,
            idle_readers: Mutex::default(),
            writer: Mutex::default(),
            last_found: Mutex::default(),
        }
    }

    /// Runs `query` on one snapshot. With no database yet, the answer is the empty one.
    pub(super) fn read<T: Default>(
        &self,
        query: impl FnOnce(&Connection) -> rusqlite::Result<T>,
    ) -> Result<T, CacheError> {
        let idle = self.idle_readers.lock().pop();
        let Some(mut open) = self.current(idle, WhenMissing::DoNothing)? else {
            return Ok(T::default());
        };
        let answer = open.db.transaction().and_then(|snapshot| query(&snapshot));
        let mut idle = self.idle_readers.lock();
        if idle.len() < MAX_IDLE_READERS {
            idle.push(open);
        }
        answer.map_err(|error| self.error(error))
    }

    /// Runs `change` in one transaction. Any schema can be read, but only the current one is written.
    pub(super) fn write<T: Default>(
        &self,
        when_missing: WhenMissing,
        change: impl FnOnce(&Connection) -> rusqlite::Result<T>,
    ) -> Result<T, CacheError> {
        let mut writer = self.writer.lock();
        *writer = self.current(writer.take(), when_missing)?;
        let Some(Open { db, .. }) = writer.as_mut() else {
            return Ok(T::default());
        };
        // A transaction that starts as a reader cannot wait its turn to write; it fails at once.
        let commit = || {
            let transaction = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
            schema::upgrade(&transaction)?;
            let outcome = change(&transaction)?;
            transaction.commit().map(|()| outcome)
        };
        commit().map_err(|error| self.error(error))
    }

    pub(super) fn look(
        &self,
        bank: &Bank,
        earlier: Option<Observation>,
    ) -> Result<(Changes, Observation), CacheError> {
        let was_missing = matches!(earlier, Some(Observation(None)));
        let (kept, position) = earlier.and_then(|Observation(seen)| seen).unzip();
        let kept_file = kept.as_ref().map(|kept| kept.file);
        let Some(mut open) = self.current(kept, WhenMissing::DoNothing)? else {
            return Ok((Changes::any_unless(was_missing), Observation(None)));
        };
        let position = position.filter(|_| kept_file == Some(open.file));
        let (changes, position) = open
            .db
            .transaction()
            .and_then(|snapshot| change_log::look(&snapshot, bank, position))
            .map_err(|error| self.error(error))?;
        Ok((changes, Observation(Some((open, position)))))
    }

    /// A connection to the file that is now at the path. That is `kept`, unless its file has been
    /// removed or replaced.
    fn current(
        &self,
        kept: Option<Open>,
        when_missing: WhenMissing,
    ) -> Result<Option<Open>, CacheError> {
        let found = self.find_file()?;
        if let Some(kept) = kept.filter(|kept| Some(kept.file) == found) {
            return Ok(Some(kept));
        }
        match (found, when_missing) {
            (None, WhenMissing::DoNothing) => return Ok(None),
            (None, WhenMissing::Create) => {
                create_private(&self.path).map_err(|error| self.io_error(error))?
            }
            (Some(_), _) => {}
        }
        self.open_with_own_log(when_missing)
    }

    fn find_file(&self) -> Result<Option<FileId>, CacheError> {
        let mut last_found = self.last_found.lock();
        let found = FileId::of(&self.path).map_err(|error| self.io_error(error))?;
        if found.is_none() {
            links::check(&self.path).map_err(|error| self.io_error(error))?;
        }
        match (std::mem::replace(&mut *last_found, found), found) {
            (Some(_), None) => warn!(
                "{}: the file has been removed; starting an empty one",
                self.location
            ),
            (Some(old), Some(new)) if old != new => {
                warn!(
                    "{}: the file has been replaced; using the new one",
                    self.location
                )
            }
            _ => {}
        }
        Ok(found)
    }

    fn open_with_own_log(&self, when_missing: WhenMissing) -> Result<Option<Open>, CacheError> {
        let failed = |error| self.io_error(error);
        let replaced = || {
            self.location.error(
                ErrorKind::Unavailable,
                "it was replaced as it was being opened",
            )
        };
        let guard = WalGuard::acquire(&self.path, self.busy_timeout).map_err(failed)?;
        let file = self.find_file()?.ok_or_else(replaced)?;
        if guard.discard_foreign_log(file).map_err(failed)? {
            warn!(
                "{}: removed the write-ahead log of the file that this one replaced",
                self.location
            );
        }
        let Some(db) = self.open(when_missing)? else {
            return Ok(None);
        };
        if self.find_file()? != Some(file) {
            // Closing must not write the log into the new file.
            db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)
                .map_err(|error| self.error(error))?;
            return Err(replaced());
        }
        guard.claim_log(file).map_err(failed)?;
        Ok(Some(Open { db, file }))
    }

    fn open(&self, when_missing: WhenMissing) -> Result<Option<Connection>, CacheError> {
        let (mut db, identity) = self.connect().map_err(|error| self.error(error))?;
        let problem = match identity {
            Identity::Ours(1..=schema::VERSION) => {
                // A backup that `VACUUM INTO` made is in another mode.
                self.use_wal(&db).map_err(|error| self.error(error))?;
                return Ok(Some(db));
            }
            Identity::Blank if when_missing == WhenMissing::DoNothing => return Ok(None),
            Identity::Blank => {
                self.initialize(&mut db)
                    .map_err(|error| self.error(error))?;
                return Ok(Some(db));
            }
            Identity::Ours(version) => format!(
                "its schema is version {version}, and this salt-rs knows only up to {}",
                schema::VERSION
            ),
            Identity::Foreign => "it is another program's database".into(),
        };
        Err(self.location.error(ErrorKind::Other, problem))
    }

    fn connect(&self) -> rusqlite::Result<(Connection, Identity)> {
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        // From `./`, a name that starts with `file:` cannot be taken for a URI.
        let db = Connection::open_with_flags(Path::new(".").join(&self.path), flags)?;
        db.busy_timeout(self.busy_timeout)?;
        // Under WAL, NORMAL can lose the last commits in a power cut but never corrupts the file.
        // Bulk reads visit each page once, so a large page cache would only cost memory.
        db.execute_batch("PRAGMA synchronous = NORMAL; PRAGMA cache_size = -1024")?;
        let identity = Identity::of(&db)?;
        Ok((db, identity))
    }

    fn initialize(&self, db: &mut Connection) -> rusqlite::Result<()> {
        // Large enough to hold most records whole, small enough to read for just one of them.
        db.pragma_update(None, "page_size", 8 << 10)?;
        self.use_wal(db)?;
        let transaction = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
        schema::upgrade(&transaction)?;
        transaction.commit()
    }

    fn use_wal(&self, db: &Connection) -> rusqlite::Result<()> {
        // Changing the journal mode does not wait for other connections by itself.
        let deadline = Instant::now() + self.busy_timeout;
        while let Err(error) = db.pragma_update(None, "journal_mode", "WAL") {
            if !is_busy(&error) || Instant::now() > deadline {
                return Err(error);
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        // The log is made at the first read.
        Identity::of(db).map(drop)
    }

    fn error(&self, error: rusqlite::Error) -> CacheError {
        let kind = match error.sqlite_error_code() {
            _ if is_busy(&error) => ErrorKind::Unavailable,
            Some(ErrorCode::PermissionDenied | ErrorCode::ReadOnly) => ErrorKind::Denied,
            Some(ErrorCode::DiskFull | ErrorCode::OutOfMemory) => ErrorKind::Unavailable,
            Some(ErrorCode::TooBig) => ErrorKind::Rejected,
            _ => ErrorKind::Other,
        };
        self.location.error(kind, error)
    }

    fn io_error(&self, error: io::Error) -> CacheError {
        let error = files::without_path(&error);
        match error.kind() {
            io::ErrorKind::PermissionDenied => self.location.error(ErrorKind::Denied, error),
            io::ErrorKind::WouldBlock => self
                .location
                .error(ErrorKind::Unavailable, "another process keeps it locked"),
            _ => self.location.error(ErrorKind::Other, error),
        }
    }
}

fn is_busy(error: &rusqlite::Error) -> bool {
    use ErrorCode::{DatabaseBusy, DatabaseLocked, FileLockingProtocolFailed};
    let code = error.sqlite_error_code();
    matches!(
        code,
        Some(DatabaseBusy | DatabaseLocked | FileLockingProtocolFailed)
    )
}

/// SQLite would create the file as 0644. It gives `-wal` and `-shm` the mode and owner of this one.
fn create_private(path: &Path) -> io::Result<()> {
    let dir = path.parent().unwrap_or(path);
    files::create_dirs(dir)?;
    let file = tempfile::Builder::new().prefix("tmp").tempfile_in(dir)?;
    files::give_to_owner_of(dir, file.as_file())?;
    // Closed before it gets its name: closing any descriptor of a file drops the process's locks on it.
    match file.into_temp_path().persist_noclobber(path) {
        Err(failed) if failed.error.kind() != io::ErrorKind::AlreadyExists => Err(failed.error),
        _ => Ok(()),
    }
}
