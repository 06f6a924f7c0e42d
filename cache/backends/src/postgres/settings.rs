//! How to reach PostgreSQL, from `cache.postgres.url`, which is a URL as libpq reads it.

use std::error::Error;
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use salt_rs_cache::Location;
use salt_rs_model::{Config, ConfigError};
use tokio_postgres::config::Host;
use tokio_postgres_rustls::MakeRustlsConnect;

use super::tls::TlsOptions;
use crate::endpoint::Endpoint;

pub(super) const URL: &str = "cache.postgres.url";
const PASSWORD: &str = "cache.postgres.password";
const EXAMPLE: &str = "postgres://USER@HOST/DATABASE";

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Server {
    Tcp(Endpoint),
    Unix(PathBuf),
}

pub(super) struct Settings {
    pub(super) servers: Vec<Server>,
    pub(super) login: tokio_postgres::Config,
    pub(super) tls: MakeRustlsConnect,
    /// Whether a standby will do. Its answers may be out of date.
    pub(super) takes_standby: bool,
    /// How long a server may take to let us in, before the next is tried.
    pub(super) connect_timeout: Duration,
    pub(super) location: Location,
}

/// The parameters that the client library does not know, or reads otherwise than libpq.
#[derive(Default)]
struct OwnParameters {
    tls: TlsOptions,
    session: Option<String>,
}

impl Settings {
    pub(super) fn from_config(config: &Config) -> Result<Self, ConfigError> {
        let bad = |problem: &str| config.error(URL, problem);
        let url = config.nonempty_text(URL)?;
        let url = url.ok_or_else(|| bad(&format!("it must be set, to a URL such as {EXAMPLE}")))?;
        let (rest, own) = take_own_parameters(url.trim()).map_err(|why| bad(&why))?;
        let mut login: tokio_postgres::Config =
            rest.parse().map_err(|error: tokio_postgres::Error| {
                bad(&error
                    .source()
                    .map_or(error.to_string(), ToString::to_string))
            })?;
        if let Some(password) = config.nonempty_text(PASSWORD)? {
            login.password(password);
        }
        if login.get_application_name().is_none() {
            login.application_name("salt-rs");
        }
        let servers = servers(&login).map_err(bad)?;
        let (mode, tls) = own.tls.connector(config)?;
        login.ssl_mode(mode);
        let names = Vec::from_iter(servers.iter().map(Server::to_string)).join(",");
        let database = login.get_dbname().or(login.get_user()).unwrap_or_default();
        let share = crate::registry::timeout(config)? / (servers.len() as u32);
        Ok(Self {
            takes_standby: match own.session.as_deref() {
                None | Some("read-write" | "primary") => false,
                Some("any") => true,
                Some(_) => return Err(bad("target_session_attrs must be read-write or any")),
            },
            connect_timeout: login.get_connect_timeout().copied().unwrap_or(share),
            location: Location::new("postgres", format!("{names}/{database}")),
            servers,
            login,
            tls,
        })
    }
}

/// No error quotes the URL, since it may hold a password.
fn take_own_parameters(url: &str) -> Result<(String, OwnParameters), String> {
    if !url.starts_with("postgres://") && !url.starts_with("postgresql://") {
        return Err(format!("expected a URL such as {EXAMPLE}"));
    }
    let (login, place) = url.split_at(url.find('@').map_or(0, |at| at + 1));
    // Otherwise a part of a password could pass for a host, or a parameter for a login.
    if place.contains('@') || login.contains('?') || login.matches('/').count() > 2 {
        return Err(format!(
            "write @, / and ? in a user or a password as %40, %2F and %3F, or use {PASSWORD}"
        ));
    }
    let (path, query) = place.split_once('?').unwrap_or((place, ""));
    let mut own = OwnParameters::default();
    let mut others = Vec::new();
    for parameter in query.split('&').filter(|it| !it.is_empty()) {
        let (name, value) = parameter.split_once('=').unwrap_or((parameter, ""));
        let slot = match name {
            "sslmode" => &mut own.tls.mode,
            "sslrootcert" => &mut own.tls.authorities,
            "sslcert" => &mut own.tls.certificate,
            "sslkey" => &mut own.tls.key,
            "target_session_attrs" => &mut own.session,
            "hostaddr" | "load_balance_hosts" => return Err(format!("{name} is not supported")),
            _ => {
                others.push(parameter);
                continue;
            }
        };
        *slot = Some(percent_decode_str(value).decode_utf8_lossy().into());
    }
    Ok((format!("{login}{path}?{}", others.join("&")), own))
}

fn servers(login: &tokio_postgres::Config) -> Result<Vec<Server>, &'static str> {
    let (hosts, ports) = (login.get_hosts(), login.get_ports());
    if hosts.is_empty() {
        return Err("it names no host");
    }
    // The ports of a `port` parameter come after those of the hosts.
    let ports = ports
        .get(hosts.len()..)
        .filter(|rest| !rest.is_empty())
        .unwrap_or(ports);
    if ports.len() > 1 && ports.len() != hosts.len() {
        return Err("it must have one port, or one for each host");
    }
    let server = |(index, host): (usize, &Host)| {
        let port = (ports.get(index).or(ports.first())).map_or(5432, |port| *port);
        match host {
            Host::Tcp(name) => Endpoint::new(name, port).map(Server::Tcp),
            Host::Unix(folder) => Some(Server::Unix(folder.join(format!(".s.PGSQL.{port}")))),
        }
    };
    let servers = hosts.iter().enumerate().map(server).collect::<Option<_>>();
    servers.ok_or("one of its hosts is no host name or address")
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(endpoint) => endpoint.fmt(f),
            Self::Unix(socket) => socket.display().fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn address(url: &str) -> Result<String, String> {
        let mut config = Config::default();
        config.set(URL, url);
        match Settings::from_config(&config) {
            Ok(settings) => Ok(settings.location.address().into()),
            Err(error) => Err(error.to_string()),
        }
    }

    #[test]
    fn urls_are_read_as_libpq_reads_them() {
        for (url, expected) in [
            ("postgres://u@a", "a:5432/u"),
            (
                "postgresql://u:p@a:1,[::1]:2,c/d?sslmode=require",
                "a:1,[::1]:2,c:5432/d",
            ),
            ("postgres://a,b/d?port=7,8", "a:7,b:8/d"),
            ("postgres://a,b/d?port=7", "a:7,b:7/d"),
            ("postgres://a/d?port=7&target_session_attrs=any", "a:7/d"),
            (
                "postgres:///d?host=/run/postgresql",
                "/run/postgresql/.s.PGSQL.5432/d",
            ),
        ] {
            assert_eq!(address(url).as_deref(), Ok(expected));
        }
        for (url, cause) in [
            ("host=a", "expected a URL"),
            ("postgres:///d", "names no host"),
            ("postgres://a/d?password=b@c", "%40"),
            (
                "postgres://a/d?sslmode=require&sslrootcert=system",
                "verify-full",
            ),
            ("postgres://a/d?sslmode=yes", "sslmode"),
            ("postgres://a/d?colour=red", "colour"),
        ] {
            assert!(address(url).unwrap_err().contains(cause), "{url}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn no_part_of_a_password_is_shown(password in "(hunter[@:/?&=#%, ]?){1,4}") {
            let (Ok(shown) | Err(shown)) = address(&format!("postgres://u:{password}@a/d"));
            prop_assert!(!shown.contains("hunter"), "{}", shown);
        }
    }
}
