//! How to reach Redis, from the `cache.redis.*` settings.

use std::fmt;
use std::path::PathBuf;

use redis::aio::MultiplexedConnection;
use redis::{
    AsyncConnectionConfig, Client, ClientTlsConfig, ConnectionAddr, IntoConnectionInfo,
    RedisConnectionInfo, RedisResult, TlsCertificates,
};
use salt_rs_cache::Location;
use salt_rs_model::{Config, ConfigError};

use crate::endpoint::Endpoint;
use crate::tls;

const SSL: &str = "cache.redis.ssl";
const SOCKET: &str = "cache.redis.unix_socket_path";
const SENTINELS: &str = "cache.redis.sentinel.nodes";
const SERVICE: &str = "cache.redis.sentinel.service";
const DB: &str = "cache.redis.db";

/// The address of one Redis server.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Node {
    Tcp(Endpoint),
    Unix(PathBuf),
}

pub(super) enum Deployment {
    Single(Node),
    Sentinel {
        sentinels: Vec<Node>,
        service: String,
        login: RedisConnectionInfo,
    },
    Cluster {
        seeds: Vec<Node>,
    },
}

pub(super) struct Settings {
    pub(super) deployment: Deployment,
    pub(super) login: RedisConnectionInfo,
    pub(super) location: Location,
    /// `None` without TLS.
    certificates: Option<TlsCertificates>,
}

impl Settings {
    pub(super) fn from_config(config: &Config) -> Result<Self, ConfigError> {
        let db = config.number(DB, 0..=i32::MAX)?.unwrap_or(0);
        let deployment = Deployment::from_config(config)?;
        let settings = Self {
            login: login(config, "cache.redis")?.set_db(db.into()),
            location: location(config, &deployment, db)?,
            certificates: certificates(config)?,
            deployment,
        };
        let first = match &settings.deployment {
            Deployment::Cluster { .. } if db != 0 => {
                return Err(config.error(DB, "a Redis Cluster has only database 0"));
            }
            Deployment::Single(Node::Unix(_)) if settings.certificates.is_some() => {
                return Err(config.error(SSL, "cannot be used with a Unix socket"));
            }
            Deployment::Single(node) => node,
            Deployment::Sentinel {
                sentinels: nodes, ..
            }
            | Deployment::Cluster { seeds: nodes } => &nodes[0],
        };
        tls::install_provider();
        settings
            .client(first, &settings.login)
            .map_err(|error| config.error(SSL, error))?;
        Ok(settings)
    }

    pub(super) async fn dial(
        &self,
        node: &Node,
        login: &RedisConnectionInfo,
        options: AsyncConnectionConfig,
    ) -> RedisResult<MultiplexedConnection> {
        // Deadlines belong to the timeout layer.
        let options = options
            .set_connection_timeout(None)
            .set_response_timeout(None);
        self.client(node, login)?
            .get_multiplexed_async_connection_with_config(&options)
            .await
    }

    pub(super) fn passwords(&self) -> impl Iterator<Item = &str> {
        let of_sentinels = match &self.deployment {
            Deployment::Sentinel { login, .. } => login.password(),
            _ => None,
        };
        self.login.password().into_iter().chain(of_sentinels)
    }

    fn client(&self, node: &Node, login: &RedisConnectionInfo) -> RedisResult<Client> {
        let address = match (node.clone(), &self.certificates) {
            (Node::Unix(socket), _) => ConnectionAddr::Unix(socket),
            (Node::Tcp(Endpoint { host, port }), None) => ConnectionAddr::Tcp(host, port),
            (Node::Tcp(Endpoint { host, port }), Some(_)) => ConnectionAddr::TcpTls {
                host,
                port,
                insecure: false,
                tls_params: None,
            },
        };
        let target = address
            .into_connection_info()?
            .set_redis_settings(login.clone());
        match &self.certificates {
            Some(certificates) => Client::build_with_tls(target, certificates.clone()),
            None => Client::open(target),
        }
    }
}

impl Deployment {
    fn from_config(config: &Config) -> Result<Self, ConfigError> {
        let nodes = |setting, port| {
            Ok(Vec::from_iter(
                Endpoint::list(config, setting, port)?
                    .into_iter()
                    .map(Node::Tcp),
            ))
        };
        let host = text(config, "cache.redis.host")?.unwrap_or_else(|| "localhost".into());
        let port = config
            .number("cache.redis.port", 1..=u16::MAX)?
            .unwrap_or(6379);
        let own = Endpoint::new(&host, port).map(Node::Tcp);
        let own = own.ok_or_else(|| {
            config.error("cache.redis.host", "expected a host name or an address")
        })?;
        let socket = text(config, SOCKET)?;
        let sentinels = nodes(SENTINELS, 26379)?;
        let is_cluster = config.flag("cache.redis.cluster_mode")?.unwrap_or(false);
        match (is_cluster, sentinels.is_empty(), text(config, SERVICE)?) {
            (_, true, Some(_)) => Err(config.error(SERVICE, format!("needs {SENTINELS} too"))),
            (false, true, None) => Ok(Self::Single(
                socket.map_or(own, |socket| Node::Unix(socket.into())),
            )),
            _ if socket.is_some() => {
                Err(config.error(SOCKET, "cannot be used with Sentinel or a cluster"))
            }
            (true, false, _) => {
                Err(config.error(SENTINELS, "cannot be used with cache.redis.cluster_mode"))
            }
            (false, false, None) => Err(config.error(
                SENTINELS,
                format!("needs {SERVICE}, the name that they monitor"),
            )),
            (false, false, Some(service)) => Ok(Self::Sentinel {
                sentinels,
                service,
                login: login(config, "cache.redis.sentinel")?,
            }),
            (true, true, None) => {
                let seeds = nodes("cache.redis.cluster.startup_nodes", 6379)?;
                Ok(Self::Cluster {
                    seeds: if seeds.is_empty() { vec![own] } else { seeds },
                })
            }
        }
    }
}

impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(endpoint) => endpoint.fmt(f),
            Self::Unix(socket) => socket.display().fmt(f),
        }
    }
}

fn text(config: &Config, name: &str) -> Result<Option<String>, ConfigError> {
    Ok(config.text(name)?.filter(|text| !text.is_empty()))
}

fn login(config: &Config, prefix: &str) -> Result<RedisConnectionInfo, ConfigError> {
    let login = RedisConnectionInfo::default().set_skip_set_lib_name();
    Ok(
        match (
            text(config, &format!("{prefix}.username"))?,
            text(config, &format!("{prefix}.password"))?,
        ) {
            // The client logs in only if it has a password, and a `nopass` user takes any.
            (Some(username), password) => login
                .set_username(username)
                .set_password(password.unwrap_or_default()),
            (None, Some(password)) => login.set_password(password),
            (None, None) => login,
        },
    )
}

/// Another database or other key names are another cache on the same server.
fn location(config: &Config, deployment: &Deployment, db: i32) -> Result<Location, ConfigError> {
    let all = |nodes: &[Node]| Vec::from_iter(nodes.iter().map(Node::to_string)).join(",");
    let (address, mut details) = match deployment {
        Deployment::Single(node) => (node.to_string(), Vec::new()),
        Deployment::Sentinel {
            sentinels, service, ..
        } => (all(sentinels), vec![format!("sentinels of {service}")]),
        Deployment::Cluster { seeds } => (all(seeds), vec!["cluster".into()]),
    };
    if db != 0 {
        details.push(format!("db {db}"));
    }
    for name in ["key_prefix", "keys_prefix", "separator"] {
        let value = config.text(&format!("cache.redis.{name}"))?;
        if let Some(value) = value {
            details.push(format!("{name} {value}"));
        }
    }
    Ok(if details.is_empty() {
        Location::new("redis", address)
    } else {
        Location::new("redis", format!("{address} ({})", details.join(", ")))
    })
}

fn certificates(config: &Config) -> Result<Option<TlsCertificates>, ConfigError> {
    const CHAIN: &str = "cache.redis.ssl_certfile";
    let file = |setting| tls::PemFile::named_by(config, setting);
    let identity = tls::identity(
        config,
        CHAIN,
        file(CHAIN)?,
        file("cache.redis.ssl_keyfile")?,
    )?;
    let authorities = file("cache.redis.ssl_ca_certs")?;
    let certificates = TlsCertificates {
        root_cert: authorities
            .map(|file| file.certificates(config))
            .transpose()?,
        client_tls: identity.map(|identity| ClientTlsConfig {
            client_cert: identity.chain,
            client_key: identity.key,
        }),
    };
    if config.flag(SSL)?.unwrap_or(false) {
        return Ok(Some(certificates));
    }
    if certificates.root_cert.is_some() || certificates.client_tls.is_some() {
        return Err(config.error(SSL, "must be True for the certificates to be used"));
    }
    Ok(None)
}
