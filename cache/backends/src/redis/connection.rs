//! One shared connection to Redis, made on first use and again after any doubt.

use std::sync::{Mutex, MutexGuard, PoisonError};

use redis::aio::MultiplexedConnection;
use redis::{
    AsyncConnectionConfig, Client, ClientTlsConfig, Cmd, ConnectionAddr, FromRedisValue,
    IntoConnectionInfo, Pipeline, RedisConnectionInfo, RedisError, RedisResult, ServerErrorKind,
    TlsCertificates,
};
use salt_rs_cache::{CacheError, ErrorKind, Location};
use salt_rs_model::{Config, ConfigError};

use crate::tls;

pub(super) struct Connection {
    client: Client,
    pub(super) location: Location,
    password: Option<String>,
    current: Mutex<Option<MultiplexedConnection>>,
    /// Held while connecting, so that a crowd of callers makes one connection.
    connecting: tokio::sync::Mutex<()>,
}

/// Forgets the connection unless the server answered. A request that timed out is simply dropped,
/// and its connection may be dead without ever saying so.
struct ForgetUnlessAnswered<'a>(Option<&'a Connection>);

impl Drop for ForgetUnlessAnswered<'_> {
    fn drop(&mut self) {
        if let Some(connection) = self.0 {
            *connection.current() = None;
        }
    }
}

impl Connection {
    pub(super) fn from_config(config: &Config) -> Result<Self, ConfigError> {
        const CLUSTER: &str = "cache.redis.cluster_mode";
        if config.flag(CLUSTER)?.unwrap_or(false) {
            return Err(config.error(CLUSTER, "Redis Cluster is not supported"));
        }
        let text = |name| Ok(config.text(name)?.filter(|text| !text.is_empty()));
        let db = config.number("cache.redis.db", 0..=i32::MAX)?.unwrap_or(0);
        let password = text("cache.redis.password")?;
        let mut login = RedisConnectionInfo::default()
            .set_skip_set_lib_name()
            .set_db(db.into());
        if let Some(password) = &password {
            login = login.set_password(password);
        }
        if let Some(username) = text("cache.redis.username")? {
            // The client logs in only if it has a password, and a `nopass` user takes any.
            let password = password.as_deref().unwrap_or_default();
            login = login.set_username(username).set_password(password);
        }
        let address = address(config, text("cache.redis.unix_socket_path")?)?;
        let location = location(config, &address, db)?;
        Ok(Self {
            client: client(config, address, login)?,
            location,
            password,
            current: Mutex::default(),
            connecting: Default::default(),
        })
    }

    pub(super) async fn command<T: FromRedisValue>(&self, command: &Cmd) -> Result<T, CacheError> {
        let mut server = self.connected().await?;
        self.answered(command.query_async(&mut server)).await
    }

    pub(super) async fn pipeline<T: FromRedisValue + Default>(
        &self,
        pipeline: &Pipeline,
    ) -> Result<T, CacheError> {
        if pipeline.is_empty() {
            return Ok(T::default());
        }
        let mut server = self.connected().await?;
        self.answered(pipeline.query_async(&mut server)).await
    }

    fn current(&self) -> MutexGuard<'_, Option<MultiplexedConnection>> {
        self.current.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn connected(&self) -> Result<MultiplexedConnection, CacheError> {
        let _turn = self.connecting.lock().await;
        if let Some(server) = self.current().clone() {
            return Ok(server);
        }
        // Deadlines belong to the timeout layer.
        let options = AsyncConnectionConfig::new()
            .set_connection_timeout(None)
            .set_response_timeout(None);
        let server = (self.client)
            .get_multiplexed_async_connection_with_config(&options)
            .await;
        let server = server.map_err(|error| self.error(&error))?;
        *self.current() = Some(server.clone());
        Ok(server)
    }

    async fn answered<T>(
        &self,
        request: impl Future<Output = RedisResult<T>>,
    ) -> Result<T, CacheError> {
        let mut forget = ForgetUnlessAnswered(Some(self));
        let answer = request.await.map_err(|error| self.error(&error))?;
        forget.0 = None;
        Ok(answer)
    }

    fn error(&self, error: &RedisError) -> CacheError {
        use ServerErrorKind::{BusyLoading, MasterDown, NoPerm, TryAgain};
        use redis::ErrorKind::{AuthenticationFailed, Io, Parse, Server, UnexpectedReturnType};
        // A pipeline repeats one cause for each of its commands.
        let first = error.clone().into_server_errors();
        let first = first.and_then(|all| Some(RedisError::from(all.first()?.1.clone())));
        let error = first.as_ref().unwrap_or(error);
        let mut cause = error.to_string();
        let kind = match error.kind() {
            Io | Server(BusyLoading | MasterDown | TryAgain) => ErrorKind::Unavailable,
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
        if let Some(password) = &self.password {
            cause = cause.replace(&format!("'{password}'"), "<password>");
            cause = cause.replace(&format!("`{password}`"), "<password>");
        }
        if kind == ErrorKind::Denied {
            cause += "; check cache.redis.password and cache.redis.username";
        }
        self.location.error(kind, cause)
    }
}

const SSL: &str = "cache.redis.ssl";

/// Another database or other key names are another cache on the same server.
fn location(config: &Config, address: &ConnectionAddr, db: i32) -> Result<Location, ConfigError> {
    let mut details = Vec::from_iter((db != 0).then(|| format!("db {db}")));
    for name in ["key_prefix", "keys_prefix", "separator"] {
        let value = config.text(&format!("cache.redis.{name}"))?;
        details.extend(value.map(|value| format!("{name} {value}")));
    }
    Ok(match details.is_empty() {
        true => Location::new("redis", address),
        false => Location::new("redis", format!("{address} ({})", details.join(", "))),
    })
}

fn address(config: &Config, socket: Option<String>) -> Result<ConnectionAddr, ConfigError> {
    let host = config
        .text("cache.redis.host")?
        .unwrap_or_else(|| "localhost".into());
    // It appears in messages, so a URL with a password in it must not get through.
    if host.is_empty() || host.contains(|c: char| matches!(c, '/' | '@') || c.is_whitespace()) {
        return Err(config.error("cache.redis.host", "expected a host name or an address"));
    }
    let port = config
        .number("cache.redis.port", 1..=u16::MAX)?
        .unwrap_or(6379);
    match (socket, config.flag(SSL)?.unwrap_or(false)) {
        (Some(_), true) => Err(config.error(SSL, "cannot be used with a Unix socket")),
        (Some(socket), false) => Ok(ConnectionAddr::Unix(socket.into())),
        (None, false) => Ok(ConnectionAddr::Tcp(host, port)),
        (None, true) => Ok(ConnectionAddr::TcpTls {
            host,
            port,
            insecure: false,
            tls_params: None,
        }),
    }
}

fn client(
    config: &Config,
    address: ConnectionAddr,
    login: RedisConnectionInfo,
) -> Result<Client, ConfigError> {
    let is_tls = matches!(address, ConnectionAddr::TcpTls { .. });
    let identity = tls::identity(
        config,
        "cache.redis.ssl_certfile",
        "cache.redis.ssl_keyfile",
    )?;
    let certificates = TlsCertificates {
        root_cert: tls::certificates(config, "cache.redis.ssl_ca_certs")?,
        client_tls: identity.map(|identity| ClientTlsConfig {
            client_cert: identity.chain,
            client_key: identity.key,
        }),
    };
    if !is_tls && (certificates.root_cert.is_some() || certificates.client_tls.is_some()) {
        return Err(config.error(SSL, "must be True for the certificates to be used"));
    }
    tls::install_provider();
    let client = address.into_connection_info().and_then(|target| {
        let target = target.set_redis_settings(login);
        match is_tls {
            true => Client::build_with_tls(target, certificates),
            false => Client::open(target),
        }
    });
    client.map_err(|error| config.error(SSL, error))
}
