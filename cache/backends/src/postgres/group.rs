//! A group's store in PostgreSQL.

use std::collections::HashSet;
use std::time::Duration;

use salt_rs_cache::group::{GroupStore, Page, Position, Row};
use salt_rs_cache::{Bytes, CacheError, Location, async_trait};
use salt_rs_model::{Config, ConfigError};
use tokio::time::{Instant, sleep};
use tokio_postgres::types::Type;

use super::database::Database;

/// A reader asks again and again, because `LISTEN` does not work behind a pooler.
const POLL_PERIOD: Duration = Duration::from_millis(10);
const PAGE: usize = 64;

pub(crate) struct PostgresGroup {
    database: Database,
    prefix: String,
}

impl PostgresGroup {
    pub(crate) fn new(config: &Config, group: &str) -> Result<Self, ConfigError> {
        Ok(Self {
            database: Database::from_config(config)?,
            prefix: format!("{group}/"),
        })
    }

    fn name(&self, own: &str) -> String {
        [&self.prefix, own].concat()
    }

    /// The first column of what `sql` finds for `name`.
    async fn texts(&self, sql: &str, name: &str) -> Result<Vec<String>, CacheError> {
        let name = self.name(name);
        let rows = self.database.query(sql, &[(&name, Type::TEXT)]).await?;
        rows.iter()
            .map(|row| self.database.column(row, 0))
            .collect()
    }

    fn position(&self, row: &tokio_postgres::Row) -> Result<Position, CacheError> {
        let part = |index| Ok(self.database.column::<i64>(row, index)?.cast_unsigned());
        Ok(Position(part(0)?, part(1)?))
    }

    async fn page(&self, log: &str, after: Option<&Position>) -> Result<Page, CacheError> {
        let sql = format!(
            "SELECT number, mark, CASE WHEN number > $2 THEN value END FROM salt_rs.group_entries
             WHERE log = $1 AND number >= $2 ORDER BY number LIMIT {PAGE}"
        );
        let number = after.map_or(i64::MIN, |after| after.0.cast_signed());
        let parameters = [
            (&self.name(log) as _, Type::TEXT),
            (&number as _, Type::INT8),
        ];
        let rows = self.database.query(&sql, &parameters).await?;
        let first = rows.first().map(|row| self.position(row)).transpose()?;
        if after.is_some() && first.as_ref() != after {
            return Ok(Page::Broken);
        }
        let mut entries = Vec::new();
        for row in &rows {
            if let Some(value) = self.database.column::<Option<Vec<u8>>>(row, 2)? {
                entries.push((self.position(row)?, value.into()));
            }
        }
        Ok(Page::Entries(entries))
    }
}

#[async_trait]
impl GroupStore for PostgresGroup {
    fn location(&self) -> &Location {
        self.database.location()
    }

    async fn identity(&self) -> Result<String, CacheError> {
        let sql = "SELECT extract(epoch FROM pg_postmaster_start_time())::text";
        Ok(self.texts(sql, "").await?.concat())
    }

    async fn get(&self, table: &str, keys: &[String]) -> Result<Vec<Option<Bytes>>, CacheError> {
        let sql = "SELECT (SELECT value FROM salt_rs.group_rows
                           WHERE table_name = $1 AND key = wanted.key)
                   FROM unnest($2) WITH ORDINALITY wanted (key, n) ORDER BY n";
        let parameters = [
            (&self.name(table) as _, Type::TEXT),
            (&keys as _, Type::TEXT_ARRAY),
        ];
        let mut values = vec![None; keys.len()];
        let rows = self.database.query(sql, &parameters).await?;
        for (value, row) in values.iter_mut().zip(rows) {
            *value = (self.database.column::<Option<Vec<u8>>>(&row, 0)?).map(Bytes::from);
        }
        Ok(values)
    }

    async fn keys(&self, table: &str) -> Result<Vec<String>, CacheError> {
        let sql = "SELECT key FROM salt_rs.group_rows WHERE table_name = $1";
        self.texts(sql, table).await
    }

    async fn insert(&self, rows: &[Row]) -> Result<Vec<bool>, CacheError> {
        // Writers that lock in one order cannot deadlock.
        let sql = "WITH listed AS (
                       INSERT INTO salt_rs.group_tables SELECT DISTINCT unnest($1) ORDER BY 1
                       ON CONFLICT DO NOTHING)
                   INSERT INTO salt_rs.group_rows (table_name, key, value)
                   SELECT name, key, value
                   FROM unnest($1, $2, $3) WITH ORDINALITY given (name, key, value, n)
                   ORDER BY name, key, n
                   ON CONFLICT DO NOTHING RETURNING table_name, key";
        let tables = Vec::from_iter(rows.iter().map(|row| self.name(&row.table)));
        let keys = Vec::from_iter(rows.iter().map(|row| row.key.as_str()));
        let values = Vec::from_iter(rows.iter().map(|row| &row.value[..]));
        let parameters = [
            (&tables as _, Type::TEXT_ARRAY),
            (&keys as _, Type::TEXT_ARRAY),
            (&values as _, Type::BYTEA_ARRAY),
        ];
        let returned = self.database.write(sql, &parameters).await?;
        let mut written = HashSet::<(&str, &str)>::new();
        for row in &returned {
            written.insert((self.database.column(row, 0)?, self.database.column(row, 1)?));
        }
        let names = tables.iter().map(String::as_str).zip(keys);
        Ok(names.map(|names| written.remove(&names)).collect())
    }

    async fn replace(&self, row: &Row, expected: &[u8]) -> Result<bool, CacheError> {
        let sql = "UPDATE salt_rs.group_rows SET value = $3
                   WHERE table_name = $1 AND key = $2 AND value = $4 RETURNING true";
        let parameters = [
            (&self.name(&row.table) as _, Type::TEXT),
            (&row.key as _, Type::TEXT),
            (&&row.value[..] as _, Type::BYTEA),
            (&expected as _, Type::BYTEA),
        ];
        Ok(!self.database.query(sql, &parameters).await?.is_empty())
    }

    async fn tables(&self, prefix: &str) -> Result<Vec<String>, CacheError> {
        let sql = "SELECT name FROM salt_rs.group_tables WHERE starts_with(name, $1)";
        let names = self.texts(sql, prefix).await?;
        let own = names.iter().filter_map(|it| it.strip_prefix(&self.prefix));
        Ok(own.map(String::from).collect())
    }

    /// Leases that have ended go too. Each statement takes few tables, so that it is quick.
    async fn expire(&self, prefix: &str, lifetime: Duration) -> Result<(), CacheError> {
        let sql = "WITH idle AS (
                       SELECT name FROM salt_rs.group_tables
                       WHERE starts_with(name, $1) AND created < now() - make_interval(secs => $2)
                         AND (SELECT coalesce(max(inserted), created) FROM salt_rs.group_rows
                              WHERE table_name = name) < now() - make_interval(secs => $2)
                       LIMIT 50 FOR UPDATE SKIP LOCKED
                   ), emptied AS (
                       DELETE FROM salt_rs.group_rows WHERE table_name = ANY (ARRAY(TABLE idle))
                   ), ended AS (
                       DELETE FROM salt_rs.group_leases WHERE name IN (
                           SELECT name FROM salt_rs.group_leases WHERE ends < now() FOR UPDATE SKIP LOCKED))
                   DELETE FROM salt_rs.group_tables WHERE name = ANY (ARRAY(TABLE idle)) RETURNING true";
        let parameters = [
            (&self.name(prefix) as _, Type::TEXT),
            (&lifetime.as_secs_f64() as _, Type::FLOAT8),
        ];
        while !self.database.query(sql, &parameters).await?.is_empty() {}
        Ok(())
    }

    async fn append(&self, log: &str, entry: Bytes) -> Result<(), CacheError> {
        let sql = "WITH head AS (
                       INSERT INTO salt_rs.group_logs VALUES ($1, 1)
                       ON CONFLICT (name) DO UPDATE SET last = group_logs.last + 1 RETURNING last)
                   INSERT INTO salt_rs.group_entries (log, number, mark, value)
                   SELECT $1, last, $2, $3 FROM head
                   ON CONFLICT (log, number) DO UPDATE
                   SET mark = excluded.mark, written = excluded.written, value = excluded.value";
        let parameters = [
            (&self.name(log) as _, Type::TEXT),
            (&rand::random::<i64>() as _, Type::INT8),
            (&&entry[..] as _, Type::BYTEA),
        ];
        self.database.write(sql, &parameters).await.map(drop)
    }

    async fn end(&self, log: &str) -> Result<Option<Position>, CacheError> {
        let sql = "SELECT number, mark FROM salt_rs.group_entries WHERE log = $1
                   ORDER BY number DESC LIMIT 1";
        let name = self.name(log);
        let rows = self.database.query(sql, &[(&name, Type::TEXT)]).await?;
        rows.first().map(|row| self.position(row)).transpose()
    }

    async fn read(
        &self,
        log: &str,
        after: Option<&Position>,
        wait: Duration,
    ) -> Result<Page, CacheError> {
        let end = Instant::now() + wait;
        loop {
            match self.page(log, after).await? {
                Page::Entries(none) if none.is_empty() && Instant::now() < end => {}
                page => return Ok(page),
            }
            sleep(POLL_PERIOD).await;
        }
    }

    async fn trim(&self, log: &str, age: Duration) -> Result<(), CacheError> {
        let sql = "DELETE FROM salt_rs.group_entries WHERE log = $1 AND written < (
                       SELECT written - make_interval(secs => $2) FROM salt_rs.group_entries
                       WHERE log = $1 ORDER BY number DESC LIMIT 1)";
        let parameters = [
            (&self.name(log) as _, Type::TEXT),
            (&age.as_secs_f64() as _, Type::FLOAT8),
        ];
        self.database.query(sql, &parameters).await.map(drop)
    }

    async fn claim(&self, lease: &str, holder: &str, time: Duration) -> Result<bool, CacheError> {
        let sql =
            "INSERT INTO salt_rs.group_leases VALUES ($1, $2, now() + make_interval(secs => $3))
                   ON CONFLICT (name) DO UPDATE SET holder = excluded.holder, ends = excluded.ends
                   WHERE group_leases.holder = excluded.holder OR group_leases.ends < now()
                   RETURNING true";
        let parameters = [
            (&self.name(lease) as _, Type::TEXT),
            (&holder as _, Type::TEXT),
            (&time.as_secs_f64() as _, Type::FLOAT8),
        ];
        Ok(!self.database.write(sql, &parameters).await?.is_empty())
    }
}
