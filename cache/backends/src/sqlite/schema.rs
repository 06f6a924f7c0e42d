//! The tables, their versions, and the way from each version to the next.

use rusqlite::{Connection, ffi};

/// "Salt" in ASCII. It tells our file from another program's.
const APPLICATION_ID: i32 = 0x5361_6c74;

/// What makes each version of the one before.
const STEPS: [&str; 2] = [ENTRIES, CHANGE_LOG];
pub(super) const VERSION: i32 = STEPS.len() as i32;

/// `updated` comes before `value`, so that reading a time never reads past a large value.
const ENTRIES: &str = "
    CREATE TABLE entries (
        bank    TEXT    NOT NULL,
        key     TEXT    NOT NULL,
        updated INTEGER NOT NULL,
        value   BLOB    NOT NULL,
        UNIQUE (bank, key)
    ) STRICT";

/// The last 20,000 writes. Triggers keep the log, so it has those of any program. `mark` tells a row
/// from one of the same number in a restored backup. The first row is there so that it is never empty.
const CHANGE_LOG: &str = "
    CREATE TABLE changes (
        number INTEGER PRIMARY KEY,
        mark   INTEGER NOT NULL DEFAULT (random()),
        bank   TEXT    NOT NULL,
        key    TEXT    NOT NULL
    ) STRICT;
    INSERT INTO changes (bank, key) VALUES ('', '');
    CREATE TRIGGER log_insert AFTER INSERT ON entries BEGIN
        INSERT INTO changes (bank, key) VALUES (new.bank, new.key);
    END;
    CREATE TRIGGER log_update AFTER UPDATE ON entries BEGIN
        INSERT INTO changes (bank, key) SELECT old.bank, old.key UNION SELECT new.bank, new.key;
    END;
    CREATE TRIGGER log_delete AFTER DELETE ON entries BEGIN
        INSERT INTO changes (bank, key) VALUES (old.bank, old.key);
    END;
    CREATE TRIGGER trim_log AFTER INSERT ON changes BEGIN
        DELETE FROM changes WHERE number <= new.number - 20000;
    END";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Identity {
    Blank,
    Ours(i32),
    Foreign,
}

impl Identity {
    pub(super) fn of(db: &Connection) -> rusqlite::Result<Self> {
        let sql = "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema)
                   FROM pragma_application_id, pragma_user_version";
        Ok(
            match db
                .prepare_cached(sql)?
                .query_row([], |row| row.try_into())?
            {
                (APPLICATION_ID, version, _) => Self::Ours(version),
                (0, 0, 0) => Self::Blank,
                _ => Self::Foreign,
            },
        )
    }
}

/// Brings a blank database, or one of an earlier version, to the current one. `db` is in a write
/// transaction, so that is all or nothing. Fails if a later release has upgraded it further.
pub(super) fn upgrade(db: &Connection) -> rusqlite::Result<()> {
    let done = match Identity::of(db)? {
        Identity::Blank => 0,
        Identity::Ours(version @ 1..VERSION) => version as usize,
        Identity::Ours(VERSION) => return Ok(()),
        Identity::Ours(_) | Identity::Foreign => {
            let cause = "its schema has changed to one that this salt-rs does not know";
            let code = ffi::Error::new(ffi::SQLITE_ERROR);
            return Err(rusqlite::Error::SqliteFailure(code, Some(cause.into())));
        }
    };
    for step in &STEPS[done..] {
        db.execute_batch(step)?;
    }
    db.pragma_update(None, "application_id", APPLICATION_ID)?;
    db.pragma_update(None, "user_version", VERSION)
}
