//! Consul's KV store, as Salt's `consul` driver uses it.

mod client;
mod environment;
mod http;
mod names;
mod pairs;
mod plan;
mod read;
mod search;
mod settings;
mod swap;
mod transaction;
mod watch;

use std::collections::BTreeSet;

use async_stream::try_stream;
use futures_util::{StreamExt, TryStreamExt, stream};
use salt_rs_cache::{
    Address, Bank, Batches, Bytes, CacheBackend, CacheError, Capabilities, Changes, ErrorKind,
    Fetched, Listing, Location, Record, Swap, Timestamp, Watch, async_trait,
};
use salt_rs_model::{Config, ConfigError};

use crate::stamp;
use client::Client;
use names::{Names, is_addressable};
use pairs::Pair;
use plan::FEW;
use settings::Settings;
use transaction::{MAX_OPERATIONS, Operation};

/// The default of the server's `limits.kv_max_value_size`.
const DEFAULT_MAX_VALUE_BYTES: usize = 512 << 10;
/// An entry takes three operations: its value, its time, and the guard of that.
const ENTRIES_PER_TRANSACTION: usize = MAX_OPERATIONS / 3;
/// A transaction may have 512 KiB of JSON, in which values grow by a third.
const VALUE_BYTES_PER_TRANSACTION: usize = 300 << 10;
/// Far below the 200 connections that all the processes of one host share.
const REQUESTS_IN_FLIGHT: usize = 4;

pub(crate) struct Consul {
    client: Client,
    names: Names,
    max_value_bytes: usize,
}

impl Consul {
    pub(crate) fn from_config(config: &Config) -> Result<Self, ConfigError> {
        let names = Names::from_config(config)?;
        let max_value_bytes = config.number("consul.max_value_bytes", 1..=64 << 20)?;
        Ok(Self {
            client: Client::new(Settings::from_config(config)?, &names.folder(None)),
            names,
            max_value_bytes: max_value_bytes.unwrap_or(DEFAULT_MAX_VALUE_BYTES),
        })
    }

    async fn keys_in(&self, bank: &Bank) -> Result<Vec<String>, CacheError> {
        self.client
            .keys(&self.names.folder(Some(bank)), false)
            .await
    }

    /// The step that keeps a transaction from touching an entry that is named like `key`'s time.
    fn guard(&self, key: &str) -> Operation {
        Operation::require_absent(self.names.stamp(&self.names.stamp(key)))
    }

    fn stamping(&self, key: &str, time: Timestamp) -> [Operation; 2] {
        let set = Operation::set(self.names.stamp(key), &stamp::encode(time));
        [self.guard(key), set]
    }

    /// Whether an entry has the name under which the time of `key` would be kept.
    async fn time_is_displaced(&self, key: &str) -> Result<bool, CacheError> {
        let its_own_time = self.names.stamp(&self.names.stamp(key));
        Ok(self.client.get(&its_own_time).await?.is_some())
    }

    /// Gives a value that has just been written its time, unless an entry has that name.
    async fn stamp(&self, key: &str, time: Timestamp) -> Result<(), CacheError> {
        if self.client.transact(&self.stamping(key, time)).await?
            || self.time_is_displaced(key).await?
        {
            return Ok(());
        }
        // It was not the guard that failed, and a plain write brings out the reason.
        self.client
            .put(&self.names.stamp(key), stamp::encode(time).into())
            .await
    }

    /// Removes the time of a value that has just been removed. A later value could pass for that old.
    async fn unstamp(&self, key: &str) -> Result<(), CacheError> {
        if self.time_is_displaced(key).await? {
            return Ok(());
        }
        self.client.delete(&self.names.stamp(key), false).await
    }

    fn check_storable(&self, record: &Record) -> Result<(), CacheError> {
        let size = record.value.len();
        let limit = self.max_value_bytes;
        let problem = if size > limit {
            format!("its {size} bytes are past the limit of {limit} (consul.max_value_bytes)")
        } else if !is_addressable(&self.names.key(&record.address)) {
            "Consul allows only printable characters in a name".into()
        } else {
            return Ok(());
        };
        let cause = format!("cannot store {}: {problem}", record.address);
        Err(self.location().error(ErrorKind::Rejected, cause))
    }

    /// Writes `records` in one transaction if possible. Otherwise each value goes alone and then
    /// its time, which carries large values and brings out the reason for a refusal.
    async fn store_group(&self, records: &[Record]) -> Result<(), CacheError> {
        let keyed = || records.iter().map(|r| (self.names.key(&r.address), r));
        if records.iter().map(|r| r.value.len()).sum::<usize>() <= VALUE_BYTES_PER_TRANSACTION {
            let mut operations = Vec::new();
            for (key, record) in keyed() {
                operations.extend(self.stamping(&key, record.updated));
                operations.push(Operation::set(key, &record.value));
            }
            if self.client.transact(&operations).await? {
                return Ok(());
            }
        }
        for (key, record) in keyed() {
            self.client.put(&key, record.value.clone()).await?;
            self.stamp(&key, record.updated).await?;
        }
        Ok(())
    }

    /// Removes entries with their times in one transaction, and says whether it could.
    async fn try_flush_group(&self, keys: &[String]) -> Result<bool, CacheError> {
        let operations = keys.iter().flat_map(|key| {
            let time = Operation::delete(self.names.stamp(key));
            [self.guard(key), time, Operation::delete(key.clone())]
        });
        self.client.transact(&Vec::from_iter(operations)).await
    }
}

#[async_trait]
impl CacheBackend for Consul {
    fn location(&self) -> &Location {
        &self.client.location
    }

    fn capabilities(&self) -> Capabilities {
        let mut capabilities = Capabilities::default();
        capabilities.max_value_bytes = Some(self.max_value_bytes);
        capabilities.is_on_network = true;
        capabilities.keeps_timestamps = true;
        capabilities.may_hide_entries = true;
        capabilities.has_foreign_entries = true;
        capabilities.swaps_atomically = true;
        capabilities.signals_changes = !self.client.reads_may_lag();
        capabilities
    }

    async fn store(&self, address: &Address, value: Bytes) -> Result<(), CacheError> {
        self.store_many(&[Record::new(address.clone(), value)])
            .await
    }

    async fn fetch(&self, address: &Address) -> Result<Option<Bytes>, CacheError> {
        let key = self.names.key(address);
        if self.names.looks_like_stamp(&key)
            && self.client.get(&self.names.stamp(&key)).await?.is_none()
        {
            return Ok(None);
        }
        self.client.get(&key).await
    }

    async fn updated(&self, address: &Address) -> Result<Option<Timestamp>, CacheError> {
        let time_key = self.names.stamp(&self.names.key(address));
        let its_own_time_key = self.names.stamp(&time_key);
        let (exists, time, its_own_time) = tokio::try_join!(
            self.contains(address),
            self.client.get(&time_key),
            self.client.get(&its_own_time_key),
        )?;
        let time = time.filter(|_| exists && its_own_time.is_none());
        Ok(time.and_then(|time| stamp::decode(&time)))
    }

    async fn flush(&self, address: &Address) -> Result<bool, CacheError> {
        if !self.contains(address).await? {
            return Ok(false);
        }
        let key = [self.names.key(address)];
        if !self.try_flush_group(&key).await? {
            self.client.delete(&key[0], false).await?;
            self.unstamp(&key[0]).await?;
        }
        Ok(true)
    }

    async fn store_if(
        &self,
        address: &Address,
        expected: Option<&[u8]>,
        value: Bytes,
    ) -> Result<bool, CacheError> {
        let record = Record::new(address.clone(), value);
        let key = self.names.key(address);
        self.check_storable(&record)?;
        let (index, mut found) = self.client.get_indexed(&key).await?;
        if self.names.looks_like_stamp(&key) && !self.contains(address).await? {
            found = None;
        }
        let is_stored = found.as_deref() == expected
            && self
                .client
                .change_if(&key, index, Some(record.value))
                .await?;
        if is_stored {
            self.stamp(&key, record.updated).await?;
        }
        Ok(is_stored)
    }

    async fn changes(&self, bank: &Bank, since: Watch) -> Result<(Changes, Watch), CacheError> {
        match self.look(bank, since).await {
            // A token may be allowed to list only what is inside the folder.
            Err(error) if error.kind() == ErrorKind::Denied => Ok((Changes::Any, Watch::default())),
            outcome => outcome,
        }
    }

    async fn flush_bank(&self, bank: &Bank) -> Result<bool, CacheError> {
        let exists = self.contains_bank(bank).await?;
        if exists {
            self.client
                .delete(&self.names.folder(Some(bank)), true)
                .await?;
        }
        Ok(exists)
    }

    async fn list(&self, bank: Option<&Bank>) -> Result<Listing, CacheError> {
        if let Some(bank) = bank {
            let keys = self.keys_in(bank).await?;
            return Ok(Listing::of(Some(bank), self.names.entries(&keys)));
        }
        let folders = self.client.keys(&self.names.folder(None), true).await?;
        let mut listing = Listing::default();
        listing.banks.extend(
            folders
                .iter()
                .filter_map(|folder| self.names.top_bank(folder)),
        );
        Ok(listing)
    }

    async fn contains_bank(&self, bank: &Bank) -> Result<bool, CacheError> {
        let keys = self.keys_in(bank).await?;
        Ok(self.names.entries(&keys).next().is_some())
    }

    fn walk<'a>(&'a self, bank: &'a Bank) -> Batches<'a, Address> {
        Box::pin(stream::once(async {
            Ok(self.names.entries(&self.keys_in(bank).await?).collect())
        }))
    }

    fn fetch_many<'a>(&'a self, addresses: &'a [Address]) -> Batches<'a, Fetched> {
        let keys = addresses
            .iter()
            .map(|address| self.names.key(address))
            .zip(0..);
        let keys = keys.filter(|(key, _)| is_addressable(key));
        let (stamp_like, plain): (Vec<_>, _) =
            keys.partition(|(k, _)| self.names.looks_like_stamp(k));
        let singly = stream::iter(stamp_like).then(move |(_, position)| async move {
            let value = self.fetch(&addresses[position]).await?;
            Ok(Vec::from_iter(value.map(|value| (position, value))))
        });
        let readable = |pairs: Vec<Pair>| pairs.into_iter().map(|(at, v)| (at, Ok(v))).collect();
        Box::pin(self.read_many(plain).chain(singly).map_ok(readable))
    }

    fn updated_many<'a>(&'a self, addresses: &'a [Address]) -> Batches<'a, (usize, Timestamp)> {
        if addresses.len() <= FEW {
            return Box::pin(
                stream::iter(0..addresses.len()).then(move |position| async move {
                    let time = self.updated(&addresses[position]).await?;
                    Ok(Vec::from_iter(time.map(|time| (position, time))))
                }),
            );
        }
        Box::pin(try_stream! {
            // Names come first, so that no value is read from a bank that has no times at all.
            let keys: Vec<_> = addresses.iter().map(|address| self.names.key(address)).collect();
            let mut all = Vec::new();
            for folder in BTreeSet::from_iter(keys.iter().map(|key| self.names.top_folder(key))) {
                all.extend(self.client.keys(folder, false).await?);
                yield Vec::new();
            }
            all.sort_unstable();
            let exists = |key: &String| all.binary_search(key).is_ok();
            let times = keys.iter().zip(0..).filter_map(|(key, position)| {
                let time = self.names.stamp(key);
                let is_time = exists(key) && exists(&time) && !self.names.is_entry(&time, &all);
                is_time.then_some((time, position))
            });
            let mut batches = self.read_many(times.collect());
            while let Some(batch) = batches.try_next().await? {
                let decoded = |(position, time): Pair| Some((position, stamp::decode(&time)?));
                yield batch.into_iter().filter_map(decoded).collect();
            }
        })
    }

    async fn store_many(&self, records: &[Record]) -> Result<(), CacheError> {
        for record in records {
            self.check_storable(record)?;
        }
        let groups = stream::iter(records.chunks(ENTRIES_PER_TRANSACTION).map(Ok));
        groups
            .try_for_each_concurrent(REQUESTS_IN_FLIGHT, |group| self.store_group(group))
            .await
    }

    async fn flush_many(&self, addresses: &[Address]) -> Result<(), CacheError> {
        for group in addresses.chunks(ENTRIES_PER_TRANSACTION) {
            let keys: Vec<_> = group
                .iter()
                .map(|address| self.names.key(address))
                .collect();
            let has_stamp_like_key = keys.iter().any(|key| self.names.looks_like_stamp(key));
            if has_stamp_like_key || !self.try_flush_group(&keys).await? {
                for address in group {
                    self.flush(address).await?;
                }
            }
        }
        Ok(())
    }

    async fn swap_many(&self, swaps: &[Swap]) -> Result<Vec<bool>, CacheError> {
        for record in swaps.iter().filter_map(Swap::record) {
            self.check_storable(record)?;
        }
        let groups = Vec::from_iter(
            swaps
                .chunks(ENTRIES_PER_TRANSACTION)
                .map(|group| self.swap_group(group)),
        );
        stream::iter(groups)
            .buffered(REQUESTS_IN_FLIGHT)
            .try_concat()
            .await
    }
}
