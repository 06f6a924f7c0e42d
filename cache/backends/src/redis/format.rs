//! What Salt's three Redis formats have in common.

use futures_util::{StreamExt, TryStreamExt, stream};
use redis::Pipeline;
use salt_rs_cache::{Address, Bank, Batches, CacheError, Record, async_trait};
use salt_rs_model::{Config, ConfigError, Value};

use super::connection::Connection;
use super::write_times::BankHashes;
use crate::batching::Batching;

/// How many entries one request carries at most. Redis serves nobody else while it builds a reply.
pub(super) const BATCH: usize = 256;
const BATCHES_IN_FLIGHT: usize = 3;

/// The half of an entry that a read asks for.
#[derive(Clone, Copy)]
pub(super) enum Part {
    Value,
    Time,
}

/// What a write to one Redis key may have changed.
pub(super) enum Written {
    Entries(Vec<Address>),
    /// Any value in this bank.
    Values(Bank),
    /// Any write time in this bank.
    Times(Bank),
}

/// One way of laying banks out in Redis.
#[async_trait]
pub(super) trait Format: Send + Sync {
    /// Adds commands whose array replies, joined, hold one element for each address.
    fn queue_read(&self, pipeline: &mut Pipeline, part: Part, addresses: &[Address]);

    fn queue_value(&self, pipeline: &mut Pipeline, record: &Record);

    fn queue_time_and_index(&self, pipeline: &mut Pipeline, record: &Record);

    fn key_of_value(&self, address: &Address) -> String;

    /// What the keys start with that show a change in `bank` or below it.
    fn tracked_prefixes(&self, bank: &Bank) -> Vec<String>;

    /// What a write to one of those keys means, if its name tells.
    fn meaning_of(&self, key: &[u8]) -> Option<Written>;

    /// The hashes that hold all the values and write times of `bank`, if the format has those.
    fn hashes_of(&self, _: &Bank) -> Option<BankHashes> {
        None
    }

    /// Adds a command whose reply says whether the value existed.
    fn queue_removal(&self, pipeline: &mut Pipeline, address: &Address);

    /// Adds commands, with no replies, that remove the times and index entries of `addresses`.
    async fn queue_index_removal(
        &self,
        redis: &Connection,
        pipeline: &mut Pipeline,
        addresses: &[Address],
    ) -> Result<(), CacheError>;

    /// Updates what lists the banks, once `addresses` have been removed.
    async fn forget_emptied_banks(&self, _: &Connection, _: &[Address]) -> Result<(), CacheError> {
        Ok(())
    }

    /// Removes a bank and all below it, and says whether it held an entry.
    async fn remove_bank(&self, redis: &Connection, bank: &Bank) -> Result<bool, CacheError>;

    /// Every address in `bank`, or in all banks.
    fn walk<'a>(&'a self, redis: &'a Connection, bank: Option<&'a Bank>) -> Batches<'a, Address>;

    async fn contains_bank(&self, redis: &Connection, bank: &Bank) -> Result<bool, CacheError>;
}

/// One part of each of `addresses` that has it, by position.
pub(super) fn read<'a>(
    format: &'a dyn Format,
    redis: &'a Connection,
    part: Part,
    addresses: &'a [Address],
) -> Batches<'a, (usize, Vec<u8>)> {
    let batching = Batching::new(BATCH);
    let reads = stream::iter(batching.ranges(addresses.len())).map(move |range| {
        let batching = batching.clone();
        async move {
            let mut pipeline = redis::pipe();
            for group in addresses[range.clone()].chunks(if redis.is_cluster() { 1 } else { BATCH })
            {
                format.queue_read(&mut pipeline, part, group);
            }
            let replies: Vec<Vec<Option<Vec<u8>>>> = redis.pipeline(&pipeline).await?;
            let replies = range.zip(replies.into_iter().flatten());
            let found = Vec::from_iter(replies.filter_map(|(at, bytes)| Some((at, bytes?))));
            batching.note(found.iter().map(|(_, bytes)| bytes.len()));
            Ok(found)
        }
    });
    Box::pin(reads.buffered(BATCHES_IN_FLIGHT))
}

/// Removes up to [`BATCH`] entries, and says how many existed.
pub(super) async fn remove(
    format: &dyn Format,
    redis: &Connection,
    addresses: &[Address],
) -> Result<usize, CacheError> {
    let mut pipeline = redis::pipe();
    format
        .queue_index_removal(redis, pipeline.atomic(), addresses)
        .await?;
    for address in addresses {
        format.queue_removal(&mut pipeline, address);
    }
    let existed: Vec<usize> = redis.pipeline(&pipeline).await?;
    format.forget_emptied_banks(redis, addresses).await?;
    Ok(existed.iter().sum())
}

/// Whether a walk finds anything.
pub(super) async fn any(mut walk: Batches<'_, Address>) -> Result<bool, CacheError> {
    while let Some(batch) = walk.try_next().await? {
        if !batch.is_empty() {
            return Ok(true);
        }
    }
    Ok(false)
}

/// A prefix setting joined to the separator.
pub(super) fn prefix(config: &Config, name: &str, default: &str) -> Result<String, ConfigError> {
    let piece = |name: &str, default: &str| {
        let name = format!("cache.redis.{name}");
        match config.value(&name) {
            // The manual's `bank_prefix: #BANK` is a comment, so Salt's keys start with `None`.
            Some(Value::Null) => Ok("None".into()),
            _ => Ok(config.text(&name)?.unwrap_or_else(|| default.into())),
        }
    };
    Ok(piece(name, default)? + &piece("separator", "_")?)
}
