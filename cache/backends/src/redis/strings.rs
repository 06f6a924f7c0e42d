//! The formats of Salt 3006/7 and of saltext-redis: a string for each value and for each time, and
//! two sets that index each bank.
//!
//! The two differ only in that saltext leaves child banks out of the sets. The sets are kept up for
//! Salt's sake, but neither format's can be trusted for a listing, so listings scan the values.

use std::collections::HashSet;

use async_stream::try_stream;
use futures_util::TryStreamExt;
use redis::{Pipeline, cmd};
use salt_rs_cache::{Address, Bank, Batches, CacheError, Record, async_trait};
use salt_rs_model::{Config, ConfigError, python};

use super::connection::Connection;
use super::format::{self, BATCH, Format, Part, Written, prefix};
use crate::stamp;

/// How many Redis keys one step of a scan looks at.
const SCAN_STEP: usize = 2000;
/// The banks that a master fills, in the 3006 layout and then in the 3008 one.
const USUAL_BANKS: [&str; 4] = ["minions", "grains", "pillar", "mine"];

#[derive(Clone)]
pub(super) struct Strings {
    /// Sets of `.` and the children's names.
    children: String,
    /// Sets of the keys and the children's names.
    members: String,
    values: String,
    times: String,
    indexes_children: bool,
}

impl Strings {
    pub(super) fn from_config(config: &Config) -> Result<Self, ConfigError> {
        Ok(Self {
            children: prefix(config, "bank_prefix", "$BANK")?,
            members: prefix(config, "bank_keys_prefix", "$BANKEYS")?,
            values: prefix(config, "key_prefix", "$KEY")?,
            times: prefix(config, "timestamp_prefix", "$TSTAMP")?,
            indexes_children: true,
        })
    }

    pub(super) fn as_saltext(&self) -> Self {
        Self {
            indexes_children: false,
            ..self.clone()
        }
    }

    /// A quick look for data in this format, which on a large shared server cannot be a full scan.
    pub(super) async fn seems_present(&self, redis: &Connection) -> Result<bool, CacheError> {
        let indexes = USUAL_BANKS.map(|bank| format!("{}{bank}", self.children));
        if redis.any_exists(indexes).await? {
            return Ok(true);
        }
        let first_steps = futures_util::StreamExt::take(self.walk(redis, None), 4);
        format::any(Box::pin(first_steps)).await
    }

    /// Whether saltext wrote the minions here: their parent names no child, or they are laid out
    /// for 3008, whose own driver has another format.
    pub(super) async fn seems_saltext(&self, redis: &Connection) -> Result<bool, CacheError> {
        let mut sizes = redis::pipe();
        for bank in USUAL_BANKS {
            sizes.cmd("SCARD").arg(format!("{}{bank}", self.children));
        }
        let sizes: Vec<usize> = redis.pipeline(&sizes).await?;
        Ok(sizes.into_iter().max() == Some(1))
    }

    fn name(&self, part: Part, address: &Address) -> String {
        let bank = address.bank().as_str();
        let key = address.key().as_str();
        match part {
            Part::Value => [&self.values, bank, "/", key].concat(),
            // Salt formats two one-element Python sets here, by accident: `{'bank'}/{'key'}`.
            Part::Time => {
                let bank = python::quote(bank);
                let key = python::quote(key);
                format!("{}{{{bank}}}/{{{key}}}", self.times)
            }
        }
    }

    /// What follows `prefix` in each Redis key that starts with it and then with `bank/`.
    fn scan<'a>(
        &'a self,
        redis: &'a Connection,
        prefix: &'a str,
        bank: Option<&'a Bank>,
    ) -> Batches<'a, String> {
        let start = bank.map_or_else(|| prefix.into(), |bank| format!("{prefix}{bank}/"));
        let mut pattern = String::new();
        for c in start.chars() {
            if r"*?[]\".contains(c) {
                pattern.push('\\');
            }
            pattern.push(c);
        }
        pattern.push('*');
        Box::pin(try_stream! {
            // A scan may return a key twice.
            let mut seen = HashSet::new();
            for primary in redis.topology().await?.primaries() {
                let mut cursor = 0u64;
                loop {
                    let mut scan = cmd("SCAN");
                    scan.arg(cursor).arg(("MATCH", &pattern, "COUNT", SCAN_STEP));
                    let names: Vec<Vec<u8>>;
                    (cursor, names) = redis.command_on(&primary, &scan).await?;
                    let names = names.iter().filter_map(|name| str::from_utf8(name).ok());
                    let paths = names.filter_map(|name| name.strip_prefix(prefix)).map(String::from);
                    yield paths.filter(|path| seen.insert(path.clone())).collect();
                    if cursor == 0 {
                        break;
                    }
                }
            }
        })
    }

    /// Finds where the bank ends in each `bank/key`. A key may hold a slash, so the index is asked.
    /// As in Salt, a value that it does not know is not listed.
    async fn resolve(
        &self,
        redis: &Connection,
        paths: Vec<String>,
    ) -> Result<Vec<Address>, CacheError> {
        let mut pipeline = redis::pipe();
        for path in &paths {
            // With the manual's prefixes, index sets are named just like values.
            pipeline
                .cmd("TYPE")
                .arg([&self.values, path.as_str()].concat());
        }
        let types: Vec<String> = redis.pipeline(&pipeline).await?;
        let values = paths.iter().zip(types).filter(|(_, kind)| kind == "string");
        let candidates: Vec<_> = values.map(|(path, _)| splits(path)).collect();

        let mut pipeline = redis::pipe();
        for address in candidates.iter().flatten() {
            let members = format!("{}{}", self.members, address.bank());
            pipeline
                .cmd("SISMEMBER")
                .arg(members)
                .arg(address.key().as_str());
        }
        let mut is_indexed = redis.pipeline::<Vec<bool>>(&pipeline).await?.into_iter();
        let addresses = candidates.into_iter().filter_map(|mut splits| {
            splits.retain(|_| is_indexed.next().unwrap_or(false));
            splits.into_iter().next()
        });
        Ok(addresses.collect())
    }
}

/// Every way to read `bank/key`, the longest bank first.
fn splits(path: &str) -> Vec<Address> {
    let at_slash = |(at, _)| Address::new(&path[..at], &path[at + 1..]).ok();
    path.rmatch_indices('/').filter_map(at_slash).collect()
}

#[async_trait]
impl Format for Strings {
    fn queue_read(&self, pipeline: &mut Pipeline, part: Part, addresses: &[Address]) {
        pipeline.cmd("MGET");
        for address in addresses {
            pipeline.arg(self.name(part, address));
        }
    }

    fn key_of_value(&self, address: &Address) -> String {
        self.name(Part::Value, address)
    }

    fn tracked_prefixes(&self, bank: &Bank) -> Vec<String> {
        vec![format!("{}{bank}/", self.values)]
    }

    fn meaning_of(&self, key: &[u8]) -> Option<Written> {
        let path = str::from_utf8(key).ok()?.strip_prefix(&self.values)?;
        Some(Written::Entries(splits(path)))
    }

    fn queue_value(&self, pipeline: &mut Pipeline, Record { address, value, .. }: &Record) {
        pipeline
            .cmd("SET")
            .arg((self.key_of_value(address), &**value));
    }

    fn queue_time_and_index(&self, pipeline: &mut Pipeline, record: &Record) {
        let address = &record.address;
        let mut add = |prefix: &str, bank: &str, member: &str| {
            pipeline
                .cmd("SADD")
                .arg([prefix, bank].concat())
                .arg(member);
        };
        let mut bank = address.bank().as_str();
        add(&self.members, bank, address.key().as_str());
        add(&self.children, bank, ".");
        while let Some((parent, child)) = bank.rsplit_once('/') {
            add(&self.children, parent, ".");
            if self.indexes_children {
                add(&self.children, parent, child);
                add(&self.members, parent, child);
            }
            bank = parent;
        }
        pipeline
            .cmd("SET")
            .arg(self.name(Part::Time, address))
            .arg(stamp::encode(record.updated));
    }

    fn queue_removal(&self, pipeline: &mut Pipeline, address: &Address) {
        pipeline.cmd("DEL").arg(self.key_of_value(address));
    }

    async fn queue_index_removal(
        &self,
        redis: &Connection,
        pipeline: &mut Pipeline,
        addresses: &[Address],
    ) -> Result<(), CacheError> {
        // A key and a child of the same name share one member of the set. The child keeps it.
        let mut check = redis::pipe();
        for address in addresses {
            check
                .cmd("EXISTS")
                .arg(format!("{}{address}", self.children));
        }
        let is_also_child: Vec<bool> = redis.pipeline(&check).await?;
        for (address, is_also_child) in addresses.iter().zip(is_also_child) {
            // If the prefixes are all alike, what exists under that name may be the value itself.
            if !(is_also_child && self.indexes_children && self.children != self.values) {
                let members = format!("{}{}", self.members, address.bank());
                pipeline
                    .cmd("SREM")
                    .arg(members)
                    .arg(address.key().as_str())
                    .ignore();
            }
            pipeline
                .cmd("DEL")
                .arg(self.name(Part::Time, address))
                .ignore();
        }
        Ok(())
    }

    async fn remove_bank(&self, redis: &Connection, bank: &Bank) -> Result<bool, CacheError> {
        let addresses = self.walk(redis, Some(bank)).try_concat().await?;
        for batch in addresses.chunks(BATCH) {
            format::remove(self, redis, batch).await?;
        }
        let mut banks = self
            .scan(redis, &self.children, Some(bank))
            .try_concat()
            .await?;
        banks.push(bank.to_string());
        for batch in banks.chunks(BATCH) {
            let mut sets = redis::pipe();
            for bank in batch {
                sets.cmd("DEL").arg(format!("{}{bank}", self.children));
                sets.cmd("DEL").arg(format!("{}{bank}", self.members));
            }
            redis.pipeline::<()>(&sets).await?;
        }
        if let Some((parent, child)) = bank.as_str().rsplit_once('/') {
            let mut pipeline = redis::pipe();
            pipeline
                .cmd("SREM")
                .arg([&self.children, parent].concat())
                .arg(child);
            let is_also_key = cmd("EXISTS").arg(format!("{}{bank}", self.values)).clone();
            if !redis.command::<bool>(&is_also_key).await? {
                pipeline
                    .cmd("SREM")
                    .arg([&self.members, parent].concat())
                    .arg(child);
            }
            redis.pipeline::<()>(&pipeline).await?;
        }
        Ok(!addresses.is_empty())
    }

    fn walk<'a>(&'a self, redis: &'a Connection, bank: Option<&'a Bank>) -> Batches<'a, Address> {
        Box::pin(
            self.scan(redis, &self.values, bank)
                .and_then(move |paths| async move {
                    let mut addresses = self.resolve(redis, paths).await?;
                    addresses
                        .retain(|address| bank.is_none_or(|bank| address.bank().is_within(bank)));
                    Ok(addresses)
                }),
        )
    }

    async fn contains_bank(&self, redis: &Connection, bank: &Bank) -> Result<bool, CacheError> {
        // Both formats mark every level of a bank, which saves a scan for one that never existed.
        let is_marked = cmd("EXISTS")
            .arg(format!("{}{bank}", self.children))
            .clone();
        Ok(redis.command(&is_marked).await? && format::any(self.walk(redis, Some(bank))).await?)
    }
}
