//! The statements on Salt's table.
//!
//! The table that Salt makes compares names without regard to case or accents. So the server only narrows
//! a search, and each name that it gives back is compared here, byte for byte.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicBool, Ordering};

use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Error, Value};
use salt_rs_cache::{Address, Bank, Record, Timestamp};

use super::settings::Settings;

const NO_SUCH_TABLE: u16 = 1146;
const DUPLICATE: u16 = 1062;
/// The errors for a name that the column's character set cannot hold.
const FOREIGN_CHARACTER: [u16; 4] = [1267, 1270, 1271, 3988];
/// The bank as UTF-8, which compares exactly.
pub(super) const EXACT_BANK: &str = "CAST(CONVERT(bank USING utf8mb4) AS BINARY)";
pub(super) const TIME: &str = "UNIX_TIMESTAMP(last_update)";
pub(super) const TIME_COLUMN: &str =
    "last_update TIMESTAMP NOT NULL DEFAULT CURRENT_TIMESTAMP ON UPDATE CURRENT_TIMESTAMP";
/// Fewer names than this are looked up one by one.
const LEAST_FOR_RANGE: usize = 32;
const MAX_NAME_CHARS: usize = 255;

#[derive(Debug)]
pub(super) enum Failure {
    Sql(Error),
    /// The table cannot hold an entry.
    Refused(String),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Sql(error)
    }
}

fn has_code(error: &Error, codes: &[u16]) -> bool {
    matches!(error, Error::Server(error) if codes.contains(&error.code))
}

/// One connection's way to the table.
pub(super) struct Table {
    pub(super) connection: Conn,
    name: String,
    pub(super) max_packet_bytes: usize,
}

/// A row's columns, as the server has sent them.
pub(super) struct Columns(std::vec::IntoIter<Value>);

impl Columns {
    /// The next column. NULL is empty.
    pub(super) fn bytes(&mut self) -> Vec<u8> {
        match self.0.next() {
            Some(Value::Bytes(bytes)) => bytes,
            _ => Vec::new(),
        }
    }

    pub(super) fn text(&mut self) -> String {
        String::from_utf8(self.bytes()).unwrap_or_default()
    }

    pub(super) fn time(&mut self) -> Option<Timestamp> {
        Timestamp::from_unix_seconds(self.text().split('.').next()?.parse().ok()?)
    }

    /// The next two columns, unless they are no valid names.
    pub(super) fn address(&mut self) -> Option<Address> {
        Address::new(&self.text(), &self.text()).ok()
    }
}

/// In hex, no character of a name means anything to the server.
fn literal(name: &str) -> String {
    format!("_utf8mb4 X'{}'", hex::encode(name))
}

/// The condition for `bank` and all below it.
pub(super) fn within(bank: &Bank) -> String {
    let pattern = bank
        .as_str()
        .replace('|', "||")
        .replace('%', "|%")
        .replace('_', "|_");
    let pattern = literal(&(pattern + "%"));
    let own = hex::encode(bank.as_str());
    let length = bank.as_str().len() + 1;
    format!(
        "bank LIKE {pattern} ESCAPE '|'
         AND ({EXACT_BANK} = X'{own}' OR LEFT({EXACT_BANK}, {length}) = X'{own}2f')"
    )
}

/// A condition that holds for all of `addresses`. Each layout has either few banks or few keys.
fn among<'a>(addresses: impl IntoIterator<Item = &'a Address>) -> String {
    let mut keys_of_bank = BTreeMap::<_, Vec<_>>::new();
    for at in addresses {
        keys_of_bank
            .entry(at.bank().as_str())
            .or_default()
            .push(at.key().as_str());
    }
    let mut banks_of_key = BTreeMap::<_, Vec<_>>::new();
    let mut terms = Vec::new();
    let list = |names: Vec<&str>| Vec::from_iter(names.into_iter().map(literal)).join(",");
    for (bank, keys) in keys_of_bank {
        match keys[..] {
            [key] => banks_of_key.entry(key).or_default().push(bank),
            _ => terms.push(format!(
                "bank = {} AND etcd_key IN ({})",
                literal(bank),
                list(keys)
            )),
        }
    }
    for (key, banks) in banks_of_key {
        terms.push(format!(
            "bank IN ({}) AND etcd_key = {}",
            list(banks),
            literal(key)
        ));
    }
    terms.join(" OR ")
}

/// A condition on `column` that holds for `names`, if the table sorts them as their bytes do.
fn spanning<'a>(column: &str, names: impl Iterator<Item = &'a str> + Clone) -> String {
    let [first, last] = [names.clone().min(), names.max()].map(Option::unwrap_or_default);
    if first == last {
        return format!("{column} = {}", literal(first));
    }
    format!("{column} BETWEEN {} AND {}", literal(first), literal(last))
}

fn check_names(address: &Address) -> Result<(), Failure> {
    for name in [address.bank().as_str(), address.key().as_str()] {
        if name.chars().count() > MAX_NAME_CHARS || name.ends_with(' ') {
            return Err(Failure::Refused(format!(
                "'{address}' does not fit: a name has at most {MAX_NAME_CHARS} characters, and no space at its end"
            )));
        }
    }
    Ok(())
}

fn clash(address: &Address) -> Failure {
    Failure::Refused(format!(
        "the table cannot keep '{address}' apart from a name that differs in case or accents; \
         give its columns the collation utf8mb4_bin"
    ))
}

impl Table {
    pub(super) async fn connect(settings: &Settings) -> Result<Self, Error> {
        let mut connection = Conn::new(settings.options.clone()).await?;
        let limit = connection
            .query_first("SELECT @@max_allowed_packet")
            .await?;
        Ok(Self {
            connection,
            name: settings.table.clone(),
            max_packet_bytes: limit.unwrap_or(usize::MAX),
        })
    }

    /// Runs `SELECT columns FROM` the table, and then `rest`. A table that is missing has no rows.
    pub(super) async fn select(
        &mut self,
        columns: &str,
        rest: &str,
    ) -> Result<Vec<Columns>, Error> {
        match self.try_select(columns, rest).await {
            Err(error) if has_code(&error, &FOREIGN_CHARACTER) => Ok(Vec::new()),
            outcome => outcome,
        }
    }

    async fn try_select(&mut self, columns: &str, rest: &str) -> Result<Vec<Columns>, Error> {
        let sql = format!("SELECT {columns} FROM {} {rest}", self.name);
        let columns = |row: mysql_async::Row| Columns(row.unwrap().into_iter());
        match self.connection.query_map(sql, columns).await {
            Err(error) if has_code(&error, &[NO_SUCH_TABLE]) => Ok(Vec::new()),
            outcome => outcome,
        }
    }

    /// The `columns` of those of `addresses` that have a row, by position. `lock` ends the statement.
    pub(super) async fn find(
        &mut self,
        addresses: &[Address],
        columns: &str,
        lock: &str,
    ) -> Result<Vec<(usize, Columns)>, Error> {
        let positions = HashMap::<_, _>::from_iter(addresses.iter().zip(0..));
        let columns = format!("bank, etcd_key, {columns}");
        let mut found = Vec::new();
        let mut parts = vec![addresses];
        while let Some(part) = parts.pop().filter(|part| !part.is_empty()) {
            match self
                .try_select(&columns, &format!("WHERE {} {lock}", among(part)))
                .await
            {
                // One such name fails the whole statement, and has no row.
                Err(error) if has_code(&error, &FOREIGN_CHARACTER) => {
                    if part.len() > 1 {
                        parts.extend(part.chunks(part.len().div_ceil(2)));
                    }
                }
                rows => found.extend(rows?.into_iter().filter_map(|mut row| {
                    let position = *positions.get(&row.address()?)?;
                    Some((position, row))
                })),
            }
        }
        // Two parts may each have found a row, under two spellings.
        found.sort_by_key(|(position, _)| *position);
        found.dedup_by_key(|(position, _)| *position);
        Ok(found)
    }

    /// Like [`find`](Self::find). The server reads a range of rows five times as fast as it looks each up, so
    /// this tries a range first, for as long as `is_dense` says that those hold mostly wanted rows.
    pub(super) async fn find_in_bulk(
        &mut self,
        addresses: &[Address],
        columns: &str,
        is_dense: &AtomicBool,
    ) -> Result<Vec<(usize, Columns)>, Error> {
        let count = addresses.len();
        if count < LEAST_FOR_RANGE || !is_dense.load(Ordering::Relaxed) {
            return self.find(addresses, columns, "").await;
        }
        let range = format!(
            "WHERE {} AND {} LIMIT {}",
            spanning("bank", addresses.iter().map(|at| at.bank().as_str())),
            spanning("etcd_key", addresses.iter().map(|at| at.key().as_str())),
            count + count / 4
        );
        let rows = self
            .select(&format!("bank, etcd_key, {columns}"), &range)
            .await?;
        let mut wanted = HashMap::<_, _>::from_iter(addresses.iter().zip(0..));
        let placed = |mut row: Columns| Some((wanted.remove(&row.address()?)?, row));
        let mut found = Vec::from_iter(rows.into_iter().filter_map(placed));
        is_dense.fetch_and(found.len() >= count / 2, Ordering::Relaxed);

        let (rest, positions): (Vec<_>, Vec<usize>) = wanted
            .into_iter()
            .map(|(at, position)| (at.clone(), position))
            .unzip();
        let others = self.find(&rest, columns, "").await?;
        found.extend(others.into_iter().map(|(at, row)| (positions[at], row)));
        Ok(found)
    }

    /// Those of `addresses` that have a row.
    pub(super) async fn existing(&mut self, addresses: &[Address]) -> Result<Vec<Address>, Error> {
        let found = self.find(addresses, "NULL", "").await?;
        Ok(found.iter().map(|(at, _)| addresses[*at].clone()).collect())
    }

    /// Makes the table as Salt does, but with names that compare exactly.
    pub(super) async fn create_if_missing(&mut self) -> Result<(), Error> {
        let name = &self.name;
        // A user with no right to create tables is refused even `IF NOT EXISTS`.
        match self
            .connection
            .query_drop(format!("SELECT 1 FROM {name} LIMIT 0"))
            .await
        {
            Err(error) if has_code(&error, &[NO_SUCH_TABLE]) => {}
            outcome => return outcome,
        }
        let sql = format!(
            "CREATE TABLE IF NOT EXISTS {name} (
                 bank CHAR(255),
                 etcd_key CHAR(255),
                 data MEDIUMBLOB,
                 {TIME_COLUMN},
                 PRIMARY KEY (bank, etcd_key)
             ) CHARACTER SET utf8mb4 COLLATE utf8mb4_bin"
        );
        self.connection.query_drop(sql).await
    }

    async fn insert_rows(&mut self, records: &[&Record], ending: &str) -> Result<(), Failure> {
        let mut values = Vec::new();
        for record in records {
            check_names(&record.address)?;
            values.extend([
                Value::from(record.address.bank().as_str()),
                record.address.key().as_str().into(),
                record.value[..].into(),
                // A TIMESTAMP holds nothing before 1970.
                record.updated.unix_seconds().max(1).into(),
            ]);
        }
        let rows = vec!["(?, ?, ?, FROM_UNIXTIME(?))"; records.len()].join(",");
        let name = &self.name;
        let sql = format!(
            "INSERT INTO {name} (bank, etcd_key, data, last_update) VALUES {rows} {ending}"
        );
        Ok(self.connection.exec_drop(sql, values).await?)
    }

    /// Writes `records`, whose addresses are distinct. It must be inside a transaction.
    pub(super) async fn upsert(&mut self, records: &[&Record]) -> Result<(), Failure> {
        let is_same = "CAST(bank AS BINARY) = CAST(VALUES(bank) AS BINARY)
                       AND CAST(etcd_key AS BINARY) = CAST(VALUES(etcd_key) AS BINARY)";
        let ending = format!(
            "ON DUPLICATE KEY UPDATE data = IF({is_same}, VALUES(data), data),
             last_update = IF({is_same}, VALUES(last_update), last_update)"
        );
        self.insert_rows(records, &ending).await?;
        let addresses = Vec::from_iter(records.iter().map(|record| record.address.clone()));
        let written = self.find(&addresses, "NULL", "FOR UPDATE").await?;
        let mut positions = written.iter().map(|(position, _)| *position);
        match (0..addresses.len()).find(|wanted| positions.next() != Some(*wanted)) {
            Some(missing) => Err(clash(&addresses[missing])),
            None => Ok(()),
        }
    }

    /// Writes `record` unless it has a row, and says whether it did. It must be inside a transaction.
    pub(super) async fn insert(&mut self, record: &Record) -> Result<bool, Failure> {
        match self.insert_rows(&[record], "").await {
            Err(Failure::Sql(error)) if has_code(&error, &[DUPLICATE]) => {}
            outcome => return outcome.map(|()| true),
        }
        let address = std::slice::from_ref(&record.address);
        match self.find(address, "NULL", "LOCK IN SHARE MODE").await?[..] {
            [] => Err(clash(&record.address)),
            _ => Ok(false),
        }
    }

    /// Deletes the rows for which `condition` holds, and says whether there were any.
    pub(super) async fn delete_where(&mut self, condition: &str) -> Result<bool, Error> {
        let sql = format!("DELETE FROM {} WHERE {condition}", self.name);
        match self.connection.query_drop(sql).await {
            Err(error)
                if has_code(&error, &[NO_SUCH_TABLE]) || has_code(&error, &FOREIGN_CHARACTER) =>
            {
                Ok(false)
            }
            outcome => outcome.map(|()| self.connection.affected_rows() > 0),
        }
    }

    /// Deletes the rows of `addresses`, and says whether there were any.
    pub(super) async fn delete(&mut self, addresses: &[Address]) -> Result<bool, Error> {
        let existing = self.existing(addresses).await?;
        Ok(!existing.is_empty() && self.delete_where(&among(&existing)).await?)
    }
}
