//! The database file, its schema and its connections. Everything here blocks.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rusqlite::{Connection, ErrorCode, OpenFlags, TransactionBehavior};
use salt_rs_cache::{CacheError, Changes, ErrorKind, Location};

use salt_rs_model::files;

/// "Salt" in ASCII. It tells our file from another program's.
const APPLICATION_ID: i32 = 0x5361_6c74;
const SCHEMA_VERSION: i32 = 1;
/// `updated` comes before `value`, so that reading a time never reads past a large value.
const SCHEMA: &str = "
    CREATE TABLE entries (
        bank    TEXT    NOT NULL,
        key     TEXT    NOT NULL,
        updated INTEGER NOT NULL,
        value   BLOB    NOT NULL,
        UNIQUE (bank, key)
    ) STRICT";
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
}

/// A connection, and the device and inode of its file.
struct Open {
    db: Connection,
    file: (u64, u64),
}

/// A connection that never writes, and its `data_version`, which any other's commit changes.
pub(super) struct Sighting(Option<(Open, i64)>);

impl Database {
    pub(super) fn new(path: PathBuf, timeout: Duration) -> Self {
        Self {
            location: Location::new("sqlite", path.display()),
            path,
            // Short of the timeout, so that the error can say that the file is locked.
            busy_timeout: timeout * 9 / 10,
            idle_readers: Mutex::default(),
            writer: Mutex::default(),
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

    /// Runs `change` in one transaction.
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
            let outcome = change(&transaction)?;
            transaction.commit().map(|()| outcome)
        };
        commit().map_err(|error| self.error(error))
    }

    pub(super) fn look(
        &self,
        earlier: Option<Sighting>,
    ) -> Result<(Changes, Sighting), CacheError> {
        let state =
            |Sighting(seen): &Sighting| seen.as_ref().map(|(open, version)| (open.file, *version));
        let before = earlier.as_ref().map(state);
        let kept = earlier.and_then(|Sighting(seen)| Some(seen?.0));
        let with_version = |open: Open| {
            Ok((
                open.db
                    .pragma_query_value(None, "data_version", |row| row.get(0))?,
                open,
            ))
        };
        let seen = self
            .current(kept, WhenMissing::DoNothing)?
            .map(with_version)
            .transpose();
        let sighting = Sighting(
            seen.map_err(|error| self.error(error))?
                .map(|(version, open)| (open, version)),
        );
        Ok((
            Changes::any_unless(before == Some(state(&sighting))),
            sighting,
        ))
    }

    /// `kept`, unless its file has been removed or replaced. It would go on using the old one.
    fn current(
        &self,
        kept: Option<Open>,
        when_missing: WhenMissing,
    ) -> Result<Option<Open>, CacheError> {
        let identify = || self.path.metadata().map(|file| (file.dev(), file.ino()));
        let file = match files::if_present(identify()).map_err(|error| self.io_error(error))? {
            Some(file) => file,
            None if when_missing == WhenMissing::DoNothing => return Ok(None),
            None => (create_private(&self.path).and_then(|()| identify()))
                .map_err(|error| self.io_error(error))?,
        };
        match kept.filter(|kept| kept.file == file) {
            None => Ok(self.open(when_missing)?.map(|db| Open { db, file })),
            kept => Ok(kept),
        }
    }

    fn open(&self, when_missing: WhenMissing) -> Result<Option<Connection>, CacheError> {
        let (mut db, identity) = self.connect().map_err(|error| self.error(error))?;
        let problem = match identity {
            Identity::Ours(SCHEMA_VERSION) => return Ok(Some(db)),
            Identity::Blank if when_missing == WhenMissing::DoNothing => return Ok(None),
            Identity::Blank => {
                self.initialize(&mut db)
                    .map_err(|error| self.error(error))?;
                return Ok(Some(db));
            }
            Identity::Ours(version) => format!(
                "its schema is version {version}, and this salt-rs knows only {SCHEMA_VERSION}"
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
        // Changing the journal mode does not wait for other first-time writers by itself.
        let deadline = Instant::now() + self.busy_timeout;
        while let Err(error) = db.pragma_update(None, "journal_mode", "WAL") {
            if !is_busy(&error) || Instant::now() > deadline {
                return Err(error);
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        let transaction = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
        if let Identity::Blank = Identity::of(&transaction)? {
            transaction.execute_batch(SCHEMA)?;
            transaction.pragma_update(None, "application_id", APPLICATION_ID)?;
            transaction.pragma_update(None, "user_version", SCHEMA_VERSION)?;
        }
        transaction.commit()
    }

    fn error(&self, error: rusqlite::Error) -> CacheError {
        let kind = match error.sqlite_error_code() {
            _ if is_busy(&error) => ErrorKind::Unavailable,
            Some(ErrorCode::PermissionDenied | ErrorCode::ReadOnly) => ErrorKind::Denied,
            Some(ErrorCode::TooBig) => ErrorKind::Rejected,
            _ => ErrorKind::Other,
        };
        self.location.error(kind, error)
    }

    fn io_error(&self, error: io::Error) -> CacheError {
        match error.kind() {
            io::ErrorKind::PermissionDenied => self.location.error(ErrorKind::Denied, error),
            _ => self.location.error(ErrorKind::Other, error),
        }
    }
}

enum Identity {
    Blank,
    Ours(i32),
    Foreign,
}

impl Identity {
    fn of(db: &Connection) -> rusqlite::Result<Self> {
        let sql = "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema)
                   FROM pragma_application_id, pragma_user_version";
        Ok(match db.query_row(sql, [], |row| row.try_into())? {
            (APPLICATION_ID, version, _) => Self::Ours(version),
            (0, 0, 0) => Self::Blank,
            _ => Self::Foreign,
        })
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
