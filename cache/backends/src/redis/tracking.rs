//! Learning of every write under a prefix, with `CLIENT TRACKING`. It needs no setting on the server.
//!
//! Redis queues its notice of a write before it answers the writer. So once it has answered a question
//! on the same connection, all earlier notices have arrived. Nothing is replayed on a new connection.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Instant;

use futures_util::future::try_join_all;
use parking_lot::Mutex;
use redis::aio::MultiplexedConnection;
use redis::{
    AsyncConnectionConfig, ProtocolVersion, PushInfo, PushKind, RedisResult, Value, cmd,
    from_redis_value,
};

use super::settings::{Node, Settings};
use super::topology::is_primary;

/// How many changed keys are kept. With more, reading the whole bank is no slower.
const MAX_KEYS: usize = 10_000;

/// The keys that were written. `None` after `FLUSHALL`, or too many.
type ChangedKeys = Option<HashMap<Vec<u8>, usize>>;

pub(super) struct Notices {
    /// Each key that was written, and how many notices named it. Writes that Redis takes in one go share one.
    pub(super) keys: HashMap<Vec<u8>, usize>,
    /// They cover every write before this.
    pub(super) until: Instant,
}

pub(super) struct Tracking {
    nodes: Vec<Node>,
    /// A connection to each node, and whether the node was a primary. A node that changes its role
    /// may be given other data.
    servers: Vec<(MultiplexedConnection, bool)>,
    changed: Arc<Mutex<ChangedKeys>>,
    /// When the servers were last asked a question.
    asked: Instant,
}

impl Tracking {
    pub(super) async fn start(
        settings: &Settings,
        nodes: Vec<Node>,
        prefixes: &[String],
    ) -> RedisResult<Self> {
        let changed = Arc::new(Mutex::new(Some(HashMap::new())));
        let login = &settings.login.clone().set_protocol(ProtocolVersion::RESP3);
        let track = |node| {
            let changed = changed.clone();
            let options = AsyncConnectionConfig::new()
                .set_push_sender(move |push| record_push(&mut changed.lock(), push));
            async move {
                let mut server = settings.dial(node, login, options).await?;
                cmd("CLIENT")
                    .arg(("TRACKING", "ON", "BCAST"))
                    .arg(Vec::from_iter(
                        prefixes.iter().map(|prefix| ("PREFIX", prefix)),
                    ))
                    .exec_async(&mut server)
                    .await?;
                role(&mut server).await.map(|role| (server, role))
            }
        };
        let servers = try_join_all(nodes.iter().map(track)).await?;
        Ok(Self {
            nodes,
            servers,
            changed,
            asked: Instant::now(),
        })
    }

    /// Whether every write so far to the data that `nodes` now hold has been recorded.
    pub(super) async fn is_intact(&mut self, nodes: &[Node]) -> bool {
        self.asked = Instant::now();
        let kept_roles = self
            .servers
            .iter_mut()
            .map(|(server, was)| async { role(server).await.map(|is| is == *was) });
        self.nodes == nodes
            && try_join_all(kept_roles)
                .await
                .is_ok_and(|kept| !kept.contains(&false))
    }

    pub(super) fn take_notices(&self) -> Option<Notices> {
        Some(Notices {
            keys: self.changed.lock().replace(HashMap::new())?,
            until: self.asked,
        })
    }
}

async fn role(server: &mut MultiplexedConnection) -> RedisResult<bool> {
    let hello: HashMap<String, Value> = cmd("HELLO").arg(3).query_async(server).await?;
    Ok(is_primary(&hello))
}

fn record_push(
    changed: &mut ChangedKeys,
    PushInfo { kind, mut data }: PushInfo,
) -> Result<(), Infallible> {
    let named = data.pop().filter(|_| kind == PushKind::Invalidate);
    let named = named.and_then(|keys| from_redis_value::<Option<Vec<Vec<u8>>>>(keys).ok()?);
    *changed = changed.take().zip(named).and_then(|(mut keys, named)| {
        for key in named {
            *keys.entry(key).or_default() += 1;
        }
        Some(keys).filter(|keys| keys.len() <= MAX_KEYS)
    });
    Ok(())
}
