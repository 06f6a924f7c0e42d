//! A group's store in Redis. A table is a hash, a log a stream, and a lease a string that expires.
//!
//! Every key starts with `salt-rs:<group>:`. Each command touches one key, so a cluster spreads them.

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, SystemTime};

use redis::{FromRedisValue, ToRedisArgs, Value, cmd, from_redis_value};
use salt_rs_cache::group::{GroupStore, Page, Position, Row};
use salt_rs_cache::{Bytes, CacheError, Location, async_trait};
use salt_rs_model::{Config, ConfigError};

use super::connection::Connection;

const PAGE: usize = 64;
const REPLACE: &str = "
    if redis.call('HGET', KEYS[1], ARGV[1]) ~= ARGV[2] then return 0 end
    redis.call('HSET', KEYS[1], ARGV[1], ARGV[3])
    return 1";
const CLAIM: &str = "
    local holder = redis.call('GET', KEYS[1])
    if holder and holder ~= ARGV[1] then return 0 end
    redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2])
    return 1";

/// An entry of a stream: its id, and its fields and values in turn.
type Entry = (String, Vec<Vec<u8>>);

pub(crate) struct RedisGroup {
    redis: Connection,
    /// A read that waits holds up all else on its connection.
    waiting: Connection,
    prefix: String,
}

impl RedisGroup {
    pub(crate) fn new(config: &Config, group: &str) -> Result<Self, ConfigError> {
        Ok(Self {
            redis: Connection::from_config(config)?,
            waiting: Connection::from_config(config)?,
            prefix: format!("salt-rs:{group}:"),
        })
    }

    fn key(&self, kind: &str, name: &str) -> String {
        format!("{}{kind}:{name}", self.prefix)
    }

    /// A sorted set of the tables, by the time of the last insert.
    fn index(&self) -> String {
        format!("{}tables", self.prefix)
    }

    async fn ask<T: FromRedisValue>(
        &self,
        command: &str,
        key: &str,
        arguments: impl ToRedisArgs + Send,
    ) -> Result<T, CacheError> {
        let mut command = cmd(command);
        command.arg(key).arg(arguments);
        self.redis.command(&command).await
    }

    async fn run(&self, script: &str, key: &str, arguments: &[&[u8]]) -> Result<bool, CacheError> {
        let mut pipeline = redis::pipe();
        pipeline.cmd("EVAL").arg((script, 1, key, arguments));
        let (is_done,) = self.redis.pipeline_for(key, &pipeline).await?;
        Ok(is_done)
    }
}

fn milliseconds_before_now(time: Duration) -> u64 {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    now.saturating_sub(time).as_millis() as u64
}

fn position(id: &str) -> Option<Position> {
    let (time, number) = id.split_once('-')?;
    Some(Position(time.parse().ok()?, number.parse().ok()?))
}

#[async_trait]
impl GroupStore for RedisGroup {
    fn location(&self) -> &Location {
        self.redis.location()
    }

    /// A server that has restarted gives our connection a new id. Its own id needs an administrator's rights.
    async fn identity(&self) -> Result<String, CacheError> {
        let mut identity = String::new();
        for node in self.redis.topology().await?.primaries() {
            let hello = cmd("HELLO").arg(2).to_owned();
            let mut hello: HashMap<String, Value> = self.redis.command_on(&node, &hello).await?;
            let id = hello.remove("id").map(from_redis_value::<i64>);
            identity += &format!("{node} {:?} ", id.and_then(Result::ok));
        }
        Ok(identity)
    }

    async fn get(&self, table: &str, keys: &[String]) -> Result<Vec<Option<Bytes>>, CacheError> {
        if keys.is_empty() {
            return Ok(Vec::new());
        }
        let values: Vec<Option<Vec<u8>>> =
            self.ask("HMGET", &self.key("table", table), keys).await?;
        Ok(values.into_iter().map(|it| it.map(Bytes::from)).collect())
    }

    async fn keys(&self, table: &str) -> Result<Vec<String>, CacheError> {
        let key = self.key("table", table);
        let names: Vec<Vec<u8>> = self.redis.command(cmd("HKEYS").arg(key)).await?;
        Ok(names.into_iter().flat_map(String::from_utf8).collect())
    }

    async fn insert(&self, rows: &[Row]) -> Result<Vec<bool>, CacheError> {
        let now = milliseconds_before_now(Duration::ZERO);
        let mut pipeline = redis::pipe();
        for table in BTreeSet::from_iter(rows.iter().map(|row| &row.table)) {
            pipeline
                .cmd("ZADD")
                .arg((self.index(), now, table))
                .ignore();
        }
        for row in rows {
            let table = self.key("table", &row.table);
            pipeline
                .cmd("HSETNX")
                .arg((table, &row.key, &row.value[..]));
        }
        self.redis.pipeline(&pipeline).await
    }

    async fn replace(&self, row: &Row, expected: &[u8]) -> Result<bool, CacheError> {
        let arguments = [row.key.as_bytes(), expected, &row.value];
        self.run(REPLACE, &self.key("table", &row.table), &arguments)
            .await
    }

    async fn tables(&self, prefix: &str) -> Result<Vec<String>, CacheError> {
        let mut names: Vec<String> = self.ask("ZRANGE", &self.index(), (0, -1)).await?;
        names.retain(|name| name.starts_with(prefix));
        Ok(names)
    }

    async fn expire(&self, prefix: &str, lifetime: Duration) -> Result<(), CacheError> {
        let index = self.index();
        let old = ("-inf", milliseconds_before_now(lifetime));
        let mut names: Vec<String> = self.ask("ZRANGEBYSCORE", &index, old).await?;
        names.retain(|name| name.starts_with(prefix));
        for names in names.chunks(1000) {
            let mut pipeline = redis::pipe();
            for name in names {
                pipeline.cmd("UNLINK").arg(self.key("table", name));
            }
            self.redis.pipeline::<()>(&pipeline).await?;
            self.ask::<()>("ZREM", &index, names).await?;
        }
        Ok(())
    }

    async fn append(&self, log: &str, entry: Bytes) -> Result<(), CacheError> {
        self.ask("XADD", &self.key("log", log), ("*", "v", &entry[..]))
            .await
    }

    async fn end(&self, log: &str) -> Result<Option<Position>, CacheError> {
        let key = self.key("log", log);
        let last: Vec<Entry> = self.ask("XREVRANGE", &key, ("+", "-", "COUNT", 1)).await?;
        Ok(last.first().and_then(|(id, _)| position(id)))
    }

    async fn read(
        &self,
        log: &str,
        after: Option<&Position>,
        wait: Duration,
    ) -> Result<Page, CacheError> {
        let key = self.key("log", log);
        let Position(time, number) = after.unwrap_or(&Position(0, 0));
        let id = format!("{time}-{number}");
        let mut pipeline = redis::pipe();
        pipeline.cmd("XREAD").arg(("COUNT", PAGE));
        let mut redis = &self.redis;
        if !wait.is_zero() {
            pipeline.arg(("BLOCK", wait.as_millis().max(1) as u64));
            redis = &self.waiting;
        }
        pipeline.arg(("STREAMS", &key, &id));
        // This comes second, because the stream may be lost during the wait.
        pipeline.cmd("XRANGE").arg((&key, &id, &id));
        let (streams, anchor): (Option<Vec<(String, Vec<Entry>)>>, Vec<Entry>) =
            redis.pipeline_for(&key, &pipeline).await?;
        if after.is_some() && anchor.is_empty() {
            return Ok(Page::Broken);
        }
        let entries = streams.into_iter().flatten().flat_map(|(_, it)| it);
        let read = |(id, mut fields): Entry| Some((position(&id)?, fields.pop()?.into()));
        Ok(Page::Entries(entries.filter_map(read).collect()))
    }

    async fn trim(&self, log: &str, age: Duration) -> Result<(), CacheError> {
        let Some(Position(last, _)) = self.end(log).await? else {
            return Ok(());
        };
        let oldest = last.saturating_sub(age.as_millis() as u64);
        self.ask("XTRIM", &self.key("log", log), ("MINID", oldest))
            .await
    }

    async fn claim(&self, lease: &str, holder: &str, time: Duration) -> Result<bool, CacheError> {
        let time = time.as_millis().max(1).to_string();
        let arguments = [holder.as_bytes(), time.as_bytes()];
        self.run(CLAIM, &self.key("lease", lease), &arguments).await
    }
}
