//! Reading from the table `changes` what has been written since the last look.

use std::collections::BTreeSet;

use rusqlite::Connection;
use salt_rs_cache::{Address, Bank, Changes};

use super::schema::{self, Identity};

/// How far one connection has seen the database. It never writes, so any commit changes `data_version`.
#[derive(Clone, Copy)]
pub(super) struct Position {
    data_version: i64,
    schema_version: i64,
    /// The number and the mark of the log's last row. Schema 1 has no log.
    last_row: Option<(i64, i64)>,
}

/// `db` is in a read transaction, and `earlier` is what the same connection found last time.
pub(super) fn look(
    db: &Connection,
    bank: &Bank,
    earlier: Option<Position>,
) -> rusqlite::Result<(Changes, Position)> {
    let pragma = |name| db.pragma_query_value(None, name, |row| row.get(0));
    let data_version = pragma("data_version")?;
    if let Some(same) = earlier.filter(|earlier| earlier.data_version == data_version) {
        return Ok((Changes::NONE, same));
    }
    let mut now = Position {
        data_version,
        schema_version: pragma("schema_version")?,
        last_row: None,
    };
    if Identity::of(db)? == Identity::Ours(schema::VERSION) {
        let sql = "SELECT number, mark FROM changes ORDER BY number DESC LIMIT 1";
        let mut last = db.prepare_cached(sql)?;
        now.last_row = last
            .query_map([], |row| row.try_into())?
            .next()
            .transpose()?;
    }
    // A commit that logged nothing went past the triggers.
    let since = earlier
        .filter(|earlier| earlier.schema_version == now.schema_version)
        .and_then(|earlier| earlier.last_row)
        .filter(|since| now.last_row.is_some_and(|last| last != *since));
    let changes = match since {
        Some(since) => written_since(db, bank, since)?,
        None => Changes::Any,
    };
    Ok((changes, now))
}

fn written_since(
    db: &Connection,
    bank: &Bank,
    (number, mark): (i64, i64),
) -> rusqlite::Result<Changes> {
    let mut seen = db.prepare_cached("SELECT 1 FROM changes WHERE number = ?1 AND mark = ?2")?;
    if !seen.exists([number, mark])? {
        return Ok(Changes::Any);
    }
    let mut later = db.prepare_cached("SELECT bank, key FROM changes WHERE number > ?1")?;
    let mut rows = later.query([number])?;
    let mut written = BTreeSet::new();
    while let Some(row) = rows.next()? {
        if let Ok(address) = Address::new(row.get_ref(0)?.as_str()?, row.get_ref(1)?.as_str()?)
            && address.bank().is_within(bank)
        {
            written.insert(address);
        }
    }
    Ok(Changes::Only(written.into_iter().collect()))
}
