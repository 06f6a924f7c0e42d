//! Which server holds which keys, as the sentinels or the cluster tell it.

use std::collections::HashMap;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use redis::{RedisError, RedisResult, Value, cmd, from_redis_value};
use tokio::time::timeout;

use super::pool::Pool;
use super::settings::{Deployment, Node};
use crate::endpoint::Endpoint;

const SLOTS: u16 = 16384;
/// How long one server may take to say where the data is. Other servers can say it too.
const TIMEOUT: Duration = Duration::from_secs(1);

/// Every key has a primary. A cluster that lacks one for some gives no map, so that no scan is short.
pub(super) struct Topology {
    /// The last slot of each range, in order, and its primary.
    ranges: Vec<(u16, Node)>,
    /// The nodes to ask for the next topology, starting with the last that answered.
    known_nodes: Vec<Node>,
}

impl Topology {
    pub(super) async fn discover(pool: &Pool, earlier: Option<&Self>) -> RedisResult<Self> {
        let primary = match &pool.settings.deployment {
            Deployment::Single(node) => node.clone(),
            Deployment::Sentinel {
                sentinels, service, ..
            } => ask_sentinels(pool, sentinels, service).await?,
            Deployment::Cluster { seeds } => {
                let known = earlier.into_iter().flat_map(|earlier| &earlier.known_nodes);
                return ask_cluster(pool, distinct(known.chain(seeds))).await;
            }
        };
        Ok(Self {
            ranges: vec![(SLOTS - 1, primary)],
            known_nodes: Vec::new(),
        })
    }

    pub(super) fn primary_of(&self, key: &[u8]) -> &Node {
        let slot = slot(key);
        &self.ranges[self.ranges.partition_point(|(last, _)| *last < slot)].1
    }

    pub(super) fn primaries(&self) -> Vec<Node> {
        distinct(self.ranges.iter().map(|(_, node)| node))
    }
}

pub(super) fn unavailable(cause: impl ToString) -> RedisError {
    std::io::Error::other(cause.to_string()).into()
}

/// Whether an answer to `HELLO` is a primary's. `ROLE` would need an administrator's rights.
pub(super) fn is_primary(hello: &HashMap<String, Value>) -> bool {
    hello
        .get("role")
        .cloned()
        .is_some_and(|role| from_redis_value::<String>(role).is_ok_and(|role| role == "master"))
}

fn distinct<'a>(nodes: impl Iterator<Item = &'a Node>) -> Vec<Node> {
    let mut seen = std::collections::HashSet::new();
    nodes.filter(|node| seen.insert(*node)).cloned().collect()
}

/// The cluster slot of `key`. If the key has something in braces, only that counts.
fn slot(key: &[u8]) -> u16 {
    let tag = || {
        let rest = &key[key.iter().position(|byte| *byte == b'{')? + 1..];
        Some(&rest[..rest.iter().position(|byte| *byte == b'}')?]).filter(|tag| !tag.is_empty())
    };
    crc16::State::<crc16::XMODEM>::calculate(tag().unwrap_or(key)) % SLOTS
}

async fn with_timeout<T>(
    node: &Node,
    question: impl Future<Output = RedisResult<T>>,
) -> RedisResult<T> {
    timeout(TIMEOUT, question)
        .await
        .unwrap_or_else(|_| Err(unavailable(format!("{node} is silent"))))
}

/// A sentinel that was cut off still names the old primary, which may have restarted empty. Of a
/// majority, one took part in the last failover, and it has the highest epoch.
async fn ask_sentinels(pool: &Pool, sentinels: &[Node], service: &str) -> RedisResult<Node> {
    let mut question = redis::pipe();
    question.cmd("SENTINEL").arg(("MASTER", service));
    question
        .cmd("SENTINEL")
        .arg(("GET-MASTER-ADDR-BY-NAME", service));
    let question = &question;
    let ask = |sentinel| {
        with_timeout(sentinel, async move {
            let (state, (host, port)): (HashMap<String, String>, _) =
                pool.pipeline(sentinel, question).await?;
            let epoch = state
                .get("config-epoch")
                .and_then(|epoch| epoch.parse::<u64>().ok());
            Ok((epoch, Node::Tcp(Endpoint { host, port })))
        })
    };
    let mut answers = FuturesUnordered::from_iter(sentinels.iter().map(ask));
    let mut named = Vec::new();
    let mut failure = unavailable("no sentinel answers");
    while named.len() <= sentinels.len() / 2
        && let Some(answer) = answers.next().await
    {
        match answer {
            Ok(answer) => named.push(answer),
            Err(error) if error.is_io_error() => {}
            Err(error) => failure = error,
        }
    }
    let (_, primary) = named
        .into_iter()
        .max_by_key(|(epoch, _)| *epoch)
        .ok_or(failure)?;
    if is_primary(&pool.command(&primary, cmd("HELLO").arg(2)).await?) {
        Ok(primary)
    } else {
        Err(unavailable(format!(
            "the sentinels name {primary}, which is not a primary"
        )))
    }
}

async fn ask_cluster(pool: &Pool, candidates: Vec<Node>) -> RedisResult<Topology> {
    let mut failure = unavailable("no node answers");
    for node in &candidates {
        let slots = with_timeout(node, async {
            pool.command(node, cmd("CLUSTER").arg("SLOTS")).await
        });
        match slots.await.and_then(|slots| read_slots(node, slots)) {
            Ok(topology) => return Ok(topology),
            Err(error) => failure = error,
        }
    }
    Err(failure)
}

/// Reads the answer to `CLUSTER SLOTS`. Each row is a first and a last slot, the primary, and its
/// replicas.
fn read_slots(asked: &Node, rows: Vec<Vec<Value>>) -> RedisResult<Topology> {
    let node = |server: Value| {
        let mut parts = from_redis_value::<Vec<Value>>(server).ok()?.into_iter();
        let host: Option<String> = from_redis_value(parts.next()?).ok()?;
        Some(asked.neighbour(
            host.as_deref().unwrap_or_default(),
            from_redis_value(parts.next()?).ok()?,
        ))
    };
    let mut ranges = Vec::new();
    let mut known_nodes = vec![asked.clone()];
    for row in rows {
        let mut parts = row.into_iter();
        let mut slot = || {
            from_redis_value::<u16>(parts.next()?)
                .ok()
                .filter(|slot| *slot < SLOTS)
        };
        let bounds = slot().zip(slot());
        let servers = Vec::from_iter(parts.filter_map(node));
        if let Some(range) = bounds.zip(servers.first().cloned()) {
            ranges.push(range);
        }
        known_nodes.extend(servers);
    }
    ranges.sort_by_key(|(bounds, _)| *bounds);
    let covered = ranges.iter().try_fold(0, |next, ((first, last), _)| {
        (*first == next && last >= first).then_some(last + 1)
    });
    if covered != Some(SLOTS) {
        return Err(unavailable(format!(
            "{asked} knows no primary for some of the cluster's slots"
        )));
    }
    let ranges = ranges
        .into_iter()
        .map(|((_, last), node)| (last, node))
        .collect();
    Ok(Topology {
        ranges,
        known_nodes,
    })
}

impl Node {
    /// The node that this node calls `host` and `port`. An empty host means this node's own.
    pub(super) fn neighbour(&self, host: &str, port: u16) -> Self {
        let host = match self {
            Self::Tcp(own) if host.is_empty() => own.host.clone(),
            _ => host.into(),
        };
        Self::Tcp(Endpoint { host, port })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slots_are_those_of_cluster_keyslot() {
        for (key, expected) in [
            ("$BANKS_", 9269),
            ("$KEYS_grains/", 9065),
            ("$TSTAMP_grains/", 16181),
        ] {
            assert_eq!(slot(key.as_bytes()), expected);
        }
        assert_eq!(slot(b"$TSTAMP_{'a'}/{'b'}"), slot(b"'a'"));
        assert_ne!(slot(b"x{}{y}"), slot(b"y"));
    }

    #[test]
    fn a_map_with_a_gap_is_no_map() {
        let asked = Node::Tcp(Endpoint {
            host: "seed".into(),
            port: 1,
        });
        let row = |first, last, port| {
            vec![
                Value::Int(first),
                Value::Int(last),
                Value::Array(vec![Value::Nil, Value::Int(port)]),
            ]
        };
        let whole = read_slots(&asked, vec![row(9066, 16383, 3), row(0, 9065, 2)]).unwrap();
        assert_eq!(whole.primary_of(b"$KEYS_grains/").to_string(), "seed:2");
        assert_eq!(whole.primary_of(b"$BANKS_").to_string(), "seed:3");
        for rows in [
            vec![],
            vec![row(0, 9065, 2)],
            vec![row(0, 9, 2), row(11, 16383, 3)],
            vec![row(0, 65535, 2)],
        ] {
            assert!(read_slots(&asked, rows).is_err());
        }
    }
}
