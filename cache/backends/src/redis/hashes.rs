//! The format of Salt 3008: a hash of values and a hash of times for each bank, and one sorted set
//! that names every hash of values.

use std::collections::BTreeSet;

use async_stream::try_stream;
use futures_util::TryStreamExt;
use redis::{Pipeline, cmd};
use salt_rs_cache::{Address, Bank, Batches, CacheError, Key, Record, Timestamp, async_trait};
use salt_rs_model::{Config, ConfigError};

use super::connection::Connection;
use super::format::{BATCH, Format, Part, Written, prefix};
use super::write_times::BankHashes;
use crate::stamp;

/// No bank or key holds this.
const NOTICE_SEPARATOR: char = '\0';

pub(super) struct Hashes {
    index: String,
    values: String,
    times: String,
}

impl Hashes {
    pub(super) fn from_config(config: &Config) -> Result<Self, ConfigError> {
        Ok(Self {
            index: prefix(config, "banks_prefix", "$BANKS")?,
            values: prefix(config, "keys_prefix", "$KEYS")?,
            times: prefix(config, "timestamp_prefix", "$TSTAMP")?,
        })
    }

    pub(super) async fn has_index(&self, redis: &Connection) -> Result<bool, CacheError> {
        redis.command(cmd("EXISTS").arg(&self.index)).await
    }

    fn hash(&self, part: Part, bank: &Bank) -> String {
        let prefix = match part {
            Part::Value => &self.values,
            Part::Time => &self.times,
        };
        [prefix, bank.as_str(), "/"].concat()
    }

    /// The indexed banks at or below `bank`, a page at a time. An evicted one may be among them.
    fn banks<'a>(&'a self, redis: &'a Connection, bank: Option<&'a Bank>) -> Batches<'a, Bank> {
        Box::pin(try_stream! {
            let (mut from, to) = match bank {
                // `0` is the character after `/`.
                Some(bank) => {
                    let stem = [&self.values, bank.as_str()].concat();
                    (format!("[{stem}/").into_bytes(), format!("({stem}0"))
                }
                None => (b"-".to_vec(), "+".into()),
            };
            loop {
                let mut range = cmd("ZRANGEBYLEX");
                range.arg(&self.index).arg(&from).arg(&to).arg(("LIMIT", 0, BATCH));
                let page: Vec<Vec<u8>> = redis.command(&range).await?;
                let paths = page.iter().filter_map(|name| str::from_utf8(name).ok());
                let paths = paths.filter_map(|name| name.strip_prefix(&self.values));
                yield paths.filter_map(|path| Bank::new(path).ok()).collect();
                match page.get(BATCH - 1) {
                    Some(last) => from = [b"(", last.as_slice()].concat(),
                    None => break,
                }
            }
        })
    }

    /// Takes empty `banks` out of the index, and puts back any that a writer has just refilled.
    /// A script could do it in one step, but restricted users may not run scripts.
    async fn unindex(&self, redis: &Connection, banks: &[&Bank]) -> Result<(), CacheError> {
        let hashes: Vec<_> = banks
            .iter()
            .map(|bank| self.hash(Part::Value, bank))
            .collect();
        let mut remove = redis::pipe();
        let mut check = redis::pipe();
        let mut restore = redis::pipe();
        for hash in &hashes {
            remove.cmd("ZREM").arg(&self.index).arg(hash);
            check.cmd("EXISTS").arg(hash);
        }
        redis.pipeline::<()>(&remove).await?;
        let refilled: Vec<bool> = redis.pipeline(&check).await?;
        for (hash, _) in hashes
            .iter()
            .zip(refilled)
            .filter(|(_, refilled)| *refilled)
        {
            restore
                .cmd("ZADD")
                .arg(&self.index)
                .arg(0)
                .arg(hash)
                .ignore();
        }
        redis.pipeline(&restore).await
    }
}

#[async_trait]
impl Format for Hashes {
    fn queue_read(&self, pipeline: &mut Pipeline, part: Part, addresses: &[Address]) {
        for run in addresses.chunk_by(|a, b| a.bank() == b.bank()) {
            pipeline.cmd("HMGET").arg(self.hash(part, run[0].bank()));
            for address in run {
                pipeline.arg(address.key().as_str());
            }
        }
    }

    fn queue_value(&self, pipeline: &mut Pipeline, Record { address, value, .. }: &Record) {
        pipeline
            .cmd("HSET")
            .arg((self.key_of_value(address), address.key().as_str(), &**value));
    }

    fn queue_time_and_index(
        &self,
        pipeline: &mut Pipeline,
        Record {
            address, updated, ..
        }: &Record,
    ) {
        let times = self.hash(Part::Time, address.bank());
        pipeline
            .cmd("HSET")
            .arg((times, address.key().as_str(), stamp::encode(*updated)));
        pipeline
            .cmd("ZADD")
            .arg((&self.index, 0, self.key_of_value(address)));
        // An old time may be the one that is there already. A key that comes and goes tells watchers.
        if *updated != Timestamp::now() {
            let notice = format!(
                "{}{NOTICE_SEPARATOR}{}",
                self.key_of_value(address),
                address.key().as_str()
            );
            pipeline.cmd("HSET").arg((&notice, "", "")).ignore();
            pipeline.cmd("HDEL").arg((&notice, "")).ignore();
        }
    }

    fn key_of_value(&self, address: &Address) -> String {
        self.hash(Part::Value, address.bank())
    }

    fn tracked_prefixes(&self, bank: &Bank) -> Vec<String> {
        vec![self.hash(Part::Value, bank), self.hash(Part::Time, bank)]
    }

    fn meaning_of(&self, key: &[u8]) -> Option<Written> {
        let key = str::from_utf8(key).ok()?;
        let bank_in = |hash: &str, prefix: &str| {
            Bank::new(hash.strip_prefix(prefix)?.strip_suffix('/')?).ok()
        };
        if let Some((hash, name)) = key.split_once(NOTICE_SEPARATOR) {
            let address = bank_in(hash, &self.values)?.at(Key::new(name).ok()?);
            return Some(Written::Entries(vec![address]));
        }
        let values = bank_in(key, &self.values).map(Written::Values);
        let times = bank_in(key, &self.times).map(Written::Times);
        values.xor(times)
    }

    fn hashes_of(&self, bank: &Bank) -> Option<BankHashes> {
        Some(BankHashes {
            values: self.hash(Part::Value, bank),
            times: self.hash(Part::Time, bank),
        })
    }

    fn queue_removal(&self, pipeline: &mut Pipeline, address: &Address) {
        pipeline
            .cmd("HDEL")
            .arg((self.key_of_value(address), address.key().as_str()));
    }

    async fn queue_index_removal(
        &self,
        _: &Connection,
        pipeline: &mut Pipeline,
        addresses: &[Address],
    ) -> Result<(), CacheError> {
        for address in addresses {
            let times = self.hash(Part::Time, address.bank());
            pipeline
                .cmd("HDEL")
                .arg((times, address.key().as_str()))
                .ignore();
        }
        Ok(())
    }

    async fn forget_emptied_banks(
        &self,
        redis: &Connection,
        removed: &[Address],
    ) -> Result<(), CacheError> {
        let banks = BTreeSet::from_iter(removed.iter().map(Address::bank));
        let mut check = redis::pipe();
        for bank in &banks {
            check.cmd("EXISTS").arg(self.hash(Part::Value, bank));
        }
        let exists: Vec<bool> = redis.pipeline(&check).await?;
        let emptied = banks.into_iter().zip(exists).filter(|(_, exists)| !exists);
        let emptied = Vec::from_iter(emptied.map(|(bank, _)| bank));
        self.unindex(redis, &emptied).await
    }

    async fn remove_bank(&self, redis: &Connection, bank: &Bank) -> Result<bool, CacheError> {
        let mut pages = self.banks(redis, Some(bank));
        let mut existed = false;
        while let Some(page) = pages.try_next().await? {
            let mut pipeline = redis::pipe();
            pipeline.atomic();
            for bank in &page {
                let values = self.hash(Part::Value, bank);
                pipeline.cmd("ZREM").arg(&self.index).arg(&values).ignore();
                pipeline
                    .cmd("UNLINK")
                    .arg(self.hash(Part::Time, bank))
                    .ignore();
                pipeline.cmd("UNLINK").arg(values);
            }
            existed |= redis
                .pipeline::<Vec<bool>>(&pipeline)
                .await?
                .contains(&true);
        }
        Ok(existed)
    }

    fn walk<'a>(&'a self, redis: &'a Connection, bank: Option<&'a Bank>) -> Batches<'a, Address> {
        Box::pin(self.banks(redis, bank).and_then(move |page| async move {
            let mut pipeline = redis::pipe();
            for bank in &page {
                pipeline.cmd("HKEYS").arg(self.hash(Part::Value, bank));
            }
            let names: Vec<Vec<Vec<u8>>> = redis.pipeline(&pipeline).await?;
            let addresses = page.iter().zip(&names).flat_map(|(bank, names)| {
                let keys = names
                    .iter()
                    .filter_map(|name| Key::new(str::from_utf8(name).ok()?).ok());
                keys.map(|key| bank.at(key))
            });
            Ok(addresses.collect())
        }))
    }

    async fn contains_bank(&self, redis: &Connection, bank: &Bank) -> Result<bool, CacheError> {
        let mut pages = self.banks(redis, Some(bank));
        while let Some(page) = pages.try_next().await? {
            if redis
                .any_exists(page.into_iter().map(|bank| self.hash(Part::Value, &bank)))
                .await?
            {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
