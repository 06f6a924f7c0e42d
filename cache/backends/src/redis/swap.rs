//! Conditional writes, with `WATCH`. A script would be shorter, but restricted users may run none.

use std::collections::{BTreeSet, HashMap};

use futures_util::TryStreamExt;
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, RedisResult, Value, cmd};
use salt_rs_cache::{Address, CacheError, Record, Swap, Version};
use tokio::sync::Mutex;

use super::connection::Connection;
use super::format::{self, Format, Part};
use super::settings::Node;
use crate::stamp;

/// The idle connections for conditional writes. `WATCH` belongs to a connection, so none is shared.
/// A connection is out of the map while in use, and so is closed if its request fails or is
/// dropped.
#[derive(Default)]
pub(super) struct Swapper(Mutex<HashMap<Node, MultiplexedConnection>>);

impl Swapper {
    pub(super) async fn store_if(
        &self,
        redis: &Connection,
        format: &dyn Format,
        expected: Option<&[u8]>,
        record: &Record,
    ) -> Result<bool, CacheError> {
        let key = format.key_of_value(&record.address);
        let mut read = redis::pipe();
        let mut write = redis::pipe();
        let mut afterwards = redis::pipe();
        read.cmd("WATCH").arg(&key).ignore();
        format.queue_read(
            &mut read,
            Part::Value,
            std::slice::from_ref(&record.address),
        );
        format.queue_value(write.atomic(), record);
        format.queue_time_and_index(
            if redis.is_cluster() {
                &mut afterwards
            } else {
                &mut write
            },
            record,
        );

        let mut idle = self.0.lock().await;
        let node = redis.topology().await?.primary_of(key.as_bytes()).clone();
        let swap = async {
            let mut server = reuse_or_dial(redis, &node, idle.remove(&node)).await?;
            let is_stored = loop {
                let ((found,),): ((Option<Vec<u8>>,),) = read.query_async(&mut server).await?;
                if found.as_deref() != expected {
                    cmd("UNWATCH").exec_async(&mut server).await?;
                    break false;
                }
                // In the 3008 format the key is the whole bank, so another entry may have changed.
                if write.query_async::<Value>(&mut server).await? != Value::Nil {
                    break true;
                }
            };
            idle.insert(node, server);
            RedisResult::Ok(is_stored)
        };
        let is_stored = redis.answered(swap).await?;
        drop(idle);
        if is_stored {
            redis.pipeline::<()>(&afterwards).await?;
        }
        Ok(is_stored)
    }

    pub(super) async fn swap_many(
        &self,
        redis: &Connection,
        format: &dyn Format,
        swaps: &[Swap],
    ) -> Result<Vec<bool>, CacheError> {
        let key = |swap: &Swap| format.key_of_value(swap.address());
        let mut applied = Vec::with_capacity(swaps.len());
        // A transaction in a cluster can watch only one slot.
        for mut rest in swaps.chunk_by(|a, b| !redis.is_cluster() || key(a) == key(b)) {
            let mut size = rest.len();
            while !rest.is_empty() {
                let (group, later) = rest.split_at(size.min(rest.len()));
                match self.try_group(redis, format, group).await? {
                    Some(outcomes) => {
                        applied.extend(outcomes);
                        rest = later;
                    }
                    // A smaller group is quicker, and so more likely to fit between others' writes.
                    None => size = size.div_ceil(2),
                }
            }
        }
        Ok(applied)
    }

    /// Applies `swaps` in one transaction. `None` if another client wrote to one of its keys first.
    async fn try_group(
        &self,
        redis: &Connection,
        format: &dyn Format,
        swaps: &[Swap],
    ) -> Result<Option<Vec<bool>>, CacheError> {
        let addresses = Vec::from_iter(swaps.iter().map(|swap| swap.address().clone()));
        let keys = BTreeSet::from_iter(addresses.iter().map(|at| format.key_of_value(at)));
        let Some(first) = keys.first() else {
            return Ok(Some(Vec::new()));
        };
        let mut idle = self.0.lock().await;
        let node = redis.topology().await?.primary_of(first.as_bytes()).clone();
        let mut server = redis
            .answered(reuse_or_dial(redis, &node, idle.remove(&node)))
            .await?;
        redis
            .answered(cmd("WATCH").arg(&keys).exec_async(&mut server))
            .await?;

        let found = swaps.iter().zip(versions(redis, format, &addresses).await?);
        let is_current = Vec::from_iter(found.map(|(swap, version)| swap.expected() == version));
        let mut write = redis::pipe();
        let mut records = Vec::new();
        let mut removed = Vec::new();
        for (swap, _) in swaps.iter().zip(&is_current).filter(|(_, is)| **is) {
            if let Some(record) = swap.record() {
                format.queue_value(&mut write, record);
                records.push(record);
            } else {
                format.queue_removal(&mut write, swap.address());
                removed.push(swap.address().clone());
            }
        }
        // In a cluster, the times and indexes are on other nodes.
        let mut afterwards = redis::pipe();
        let bookkeeping = if redis.is_cluster() {
            &mut afterwards
        } else {
            &mut write
        };
        for record in records {
            format.queue_time_and_index(bookkeeping, record);
        }
        format
            .queue_index_removal(redis, bookkeeping, &removed)
            .await?;
        let commit = async {
            if write.is_empty() {
                cmd("UNWATCH").query_async::<Value>(&mut server).await
            } else {
                write.atomic().query_async(&mut server).await
            }
        };
        let reply = redis.answered(commit).await?;
        idle.insert(node, server);
        drop(idle);
        if reply == Value::Nil {
            return Ok(None);
        }
        redis.pipeline::<()>(&afterwards).await?;
        format.forget_emptied_banks(redis, &removed).await?;
        Ok(Some(is_current))
    }
}

async fn reuse_or_dial(
    redis: &Connection,
    node: &Node,
    idle: Option<MultiplexedConnection>,
) -> RedisResult<MultiplexedConnection> {
    let settings = redis.settings();
    match idle {
        Some(server) => Ok(server),
        None => {
            settings
                .dial(node, &settings.login, AsyncConnectionConfig::new())
                .await
        }
    }
}

async fn versions(
    redis: &Connection,
    format: &dyn Format,
    addresses: &[Address],
) -> Result<Vec<Version>, CacheError> {
    let read = |part| format::read(format, redis, part, addresses).try_concat();
    let (values, times) = tokio::try_join!(read(Part::Value), read(Part::Time))?;
    let times: HashMap<_, _> = times.into_iter().collect();
    let mut versions = vec![Version::ABSENT; addresses.len()];
    for (index, value) in values {
        let time = times.get(&index).and_then(|time| stamp::decode(time));
        versions[index] = Version::of(Some(&value), time);
    }
    Ok(versions)
}
