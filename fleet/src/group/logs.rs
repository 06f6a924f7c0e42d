//! The group's logs.

use std::time::Duration;

use salt_rs_cache::CacheError;
use salt_rs_cache::group::{Page, Position};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tracing::warn;

use super::Group;

/// How far a reader may fall behind.
const KEPT: Duration = Duration::from_mins(2);

/// A reader's place in a log.
pub struct Cursor {
    log: &'static str,
    after: Option<Position>,
}

/// What one read of a log has found.
pub enum Entries<T> {
    /// The next entries, less any that are not genuine.
    Next(Vec<T>),
    /// The reader is at the end.
    None,
    /// The reader may have missed entries. It goes on from the first that the log has.
    Gap,
}

impl Group {
    /// Adds `value` to the end of `log`.
    pub async fn append(&self, log: &str, value: &impl Serialize) -> Result<(), CacheError> {
        let entry = self.seal(["", log], value)?;
        self.call(self.store.append(log, entry)).await
    }

    /// A place from which only later entries are read.
    pub async fn end_of(&self, log: &'static str) -> Result<Cursor, CacheError> {
        let after = self.call(self.store.end(log)).await?;
        Ok(Cursor { log, after })
    }

    /// Reads on from `cursor`, and waits up to `wait` if there is nothing.
    pub async fn read<T: DeserializeOwned>(
        &self,
        cursor: &mut Cursor,
        wait: Duration,
    ) -> Result<Entries<T>, CacheError> {
        let reading = self.store.read(cursor.log, cursor.after.as_ref(), wait);
        let entries = match self.call_waiting(wait, reading).await? {
            Page::Entries(none) if none.is_empty() => return Ok(Entries::None),
            Page::Entries(entries) => entries,
            Page::Broken => {
                cursor.after = None;
                self.note_disruption();
                return Ok(Entries::Gap);
            }
        };
        let mut values = Vec::new();
        for (position, entry) in entries {
            match self.open(["", cursor.log], entry)? {
                Ok(value) => values.push(value),
                Err(why) => warn!(
                    "ignored an entry in the group's log of {}: {why}",
                    cursor.log
                ),
            }
            cursor.after = Some(position);
        }
        Ok(Entries::Next(values))
    }

    /// Removes the entries of `log` that every reader should have had.
    pub async fn trim(&self, log: &str) -> Result<(), CacheError> {
        let trimming = self.store.trim(log, KEPT);
        self.call_waiting(Duration::from_mins(1), trimming).await
    }
}
