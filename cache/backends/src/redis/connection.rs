//! Redis as one thing to ask, whether it is a server, a primary behind sentinels, or a cluster.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use redis::{Cmd, FromRedisValue, Pipeline, RedisError, RedisResult, ServerErrorKind};
use salt_rs_cache::{CacheError, ErrorKind, Location};
use salt_rs_model::{Config, ConfigError};

use super::pool::Pool;
use super::router::Router;
use super::settings::{Deployment, Node, Settings};
use super::topology::Topology;
use crate::forget::ForgetUnlessAnswered;

/// A primary that is cut off from its peers goes on answering after it has been replaced.
const TOPOLOGY_LIFETIME: Duration = Duration::from_secs(2);

pub(super) struct Connection {
    pool: Pool,
    /// The last topology, and when it was found. The lock is held while asking, so that concurrent
    /// callers ask once.
    topology: tokio::sync::Mutex<Option<(Instant, Arc<Topology>)>>,
    needs_discovery: AtomicBool,
}

impl Connection {
    pub(super) fn from_config(config: &Config) -> Result<Self, ConfigError> {
        let pool = Pool::new(Settings::from_config(config)?);
        Ok(Self {
            pool,
            topology: Default::default(),
            needs_discovery: false.into(),
        })
    }

    pub(super) fn settings(&self) -> &Settings {
        &self.pool.settings
    }

    pub(super) fn location(&self) -> &Location {
        &self.settings().location
    }

    /// Whether Redis is a cluster. There a command takes one key, and a transaction is not atomic.
    /// See [`Router`].
    pub(super) fn is_cluster(&self) -> bool {
        matches!(self.settings().deployment, Deployment::Cluster { .. })
    }

    pub(super) async fn command<T: FromRedisValue>(&self, command: &Cmd) -> Result<T, CacheError> {
        let topology = self.topology().await?;
        if self.is_cluster() {
            self.answered(command.query_async(&mut Router(&self.pool, &topology)))
                .await
        } else {
            self.command_on(topology.primary_of(b""), command).await
        }
    }

    pub(super) async fn command_on<T: FromRedisValue>(
        &self,
        node: &Node,
        command: &Cmd,
    ) -> Result<T, CacheError> {
        self.answered(self.pool.command(node, command)).await
    }

    pub(super) async fn pipeline<T: FromRedisValue + Default>(
        &self,
        pipeline: &Pipeline,
    ) -> Result<T, CacheError> {
        if pipeline.is_empty() {
            return Ok(T::default());
        }
        let topology = self.topology().await?;
        if self.is_cluster() {
            self.answered(pipeline.query_async(&mut Router(&self.pool, &topology)))
                .await
        } else {
            self.answered(self.pool.pipeline(topology.primary_of(b""), pipeline))
                .await
        }
    }

    /// Sends `pipeline` to the primary that holds `key`, which is the only key that it may touch.
    pub(super) async fn pipeline_for<T: FromRedisValue>(
        &self,
        key: &str,
        pipeline: &Pipeline,
    ) -> Result<T, CacheError> {
        let topology = self.topology().await?;
        let primary = topology.primary_of(key.as_bytes());
        self.answered(self.pool.pipeline(primary, pipeline)).await
    }

    pub(super) async fn any_exists(
        &self,
        keys: impl IntoIterator<Item = String>,
    ) -> Result<bool, CacheError> {
        let mut pipeline = redis::pipe();
        for key in keys {
            pipeline.cmd("EXISTS").arg(key);
        }
        Ok(self.pipeline::<Vec<bool>>(&pipeline).await?.contains(&true))
    }

    pub(super) async fn topology(&self) -> Result<Arc<Topology>, CacheError> {
        let mut known = self.topology.lock().await;
        let needs_discovery = self.needs_discovery.swap(false, Ordering::Relaxed);
        if let Some((since, topology)) = &*known
            && !needs_discovery
            && since.elapsed() < TOPOLOGY_LIFETIME
        {
            return Ok(topology.clone());
        }
        let earlier = known.as_ref().map(|(_, topology)| &**topology);
        let topology = Arc::new(
            self.answered(Topology::discover(&self.pool, earlier))
                .await?,
        );
        if earlier.is_some_and(|earlier| earlier.primaries() != topology.primaries()) {
            let primaries = topology.primaries();
            self.pool.keep_only(|node| primaries.contains(node));
        }
        *known = Some((Instant::now(), topology.clone()));
        Ok(topology)
    }

    /// Awaits `request`. After any failure, the topology is discovered again.
    pub(super) async fn answered<T>(
        &self,
        request: impl Future<Output = RedisResult<T>>,
    ) -> Result<T, CacheError> {
        let forget =
            ForgetUnlessAnswered::new(|| self.needs_discovery.store(true, Ordering::Relaxed));
        let answer = request.await.map_err(|error| self.error(&error))?;
        forget.answered();
        Ok(answer)
    }

    fn error(&self, error: &RedisError) -> CacheError {
        use ServerErrorKind::{
            Ask, BusyLoading, ClusterDown, MasterDown, Moved, NoPerm, ReadOnly, TryAgain,
        };
        use redis::ErrorKind::{AuthenticationFailed, Io, Parse, Server, UnexpectedReturnType};

        // A pipeline repeats one cause for each of its commands.
        let first = error.clone().into_server_errors();
        let first = first.and_then(|all| Some(RedisError::from(all.first()?.1.clone())));
        let error = first.as_ref().unwrap_or(error);
        let mut cause = error.to_string();
        let kind = match error.kind() {
            Server(Ask | Moved | ServerErrorKind::CrossSlot) if !self.is_cluster() => {
                cause = "it is a cluster; set 'cache.redis.cluster_mode: True'".into();
                ErrorKind::Misconfigured
            }
            Io
            | Server(Ask | BusyLoading | ClusterDown | MasterDown | Moved | ReadOnly | TryAgain) => {
                ErrorKind::Unavailable
            }
            _ if is_temporary(error) => ErrorKind::Unavailable,
            AuthenticationFailed | Server(NoPerm) => ErrorKind::Denied,
            _ if matches!(error.code(), Some("NOAUTH" | "WRONGPASS")) => ErrorKind::Denied,
            // The client's own message would quote the answer, which may be pillar.
            Parse | UnexpectedReturnType => {
                cause = "its answer is not what Redis sends for Salt's cache".into();
                ErrorKind::Other
            }
            _ => ErrorKind::Other,
        };
        // A server that does not know AUTH repeats its arguments.
        for password in self.settings().passwords() {
            cause = cause.replace(&format!("'{password}'"), "<password>");
            cause = cause.replace(&format!("`{password}`"), "<password>");
        }
        if kind == ErrorKind::Denied {
            cause += "; check cache.redis.password and cache.redis.username";
            if let Deployment::Sentinel { .. } = self.settings().deployment {
                cause += ", and the same under cache.redis.sentinel";
            }
        }
        self.location().error(kind, cause)
    }
}

/// Whether the server refuses for now: it is full, busy with a script, unable to save, short of
/// replicas, or out of connections.
fn is_temporary(error: &RedisError) -> bool {
    matches!(
        error.code(),
        Some("OOM" | "BUSY" | "MISCONF" | "NOREPLICAS")
    ) || error
        .detail()
        .is_some_and(|detail| detail.starts_with("max number of clients"))
}
