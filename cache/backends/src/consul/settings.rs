//! How to reach Consul, from the `consul.*` settings and Consul's own environment variables.

use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use reqwest::Url;
use reqwest::header::HeaderValue;
use salt_rs_model::{Config, ConfigError, files, text};

use super::environment;
use super::http::Agent;
use crate::endpoint::Endpoint;

pub(super) struct Settings {
    /// The agents or servers of one datacenter. There is at least one.
    pub(super) agents: Vec<Agent>,
    /// The agents' addresses, for messages.
    pub(super) origins: String,
    pub(super) token: Option<HeaderValue>,
    /// HTTP's basic authentication, for a proxy in front of Consul.
    pub(super) authorization: Option<HeaderValue>,
    pub(super) datacenter: Option<String>,
    /// The query parameter for reads, if the mode is not the default.
    pub(super) consistency: Option<&'static str>,
}

impl Settings {
    pub(super) fn from_config(config: &Config) -> Result<Self, ConfigError> {
        refuse_enterprise_scopes(config)?;
        let urls = urls(config)?;
        let modes = [
            ("default", None),
            ("consistent", Some("consistent")),
            ("stale", Some("stale")),
        ];
        Ok(Self {
            origins: Vec::from_iter(urls.iter().map(|url| url.origin().ascii_serialization()))
                .join(","),
            agents: urls
                .into_iter()
                .map(|url| Agent::new(config, url))
                .collect::<Result<_, _>>()?,
            token: token(config)?,
            authorization: authorization(config)?,
            datacenter: config.text("consul.dc")?.filter(|dc| is_set(dc)),
            consistency: config.choice("consul.consistency", &modes)?.flatten(),
        })
    }
}

/// Salt's manual writes an unset option as `None`, which YAML reads as text.
fn is_set(text: &str) -> bool {
    !matches!(text, "" | "None")
}

fn urls(config: &Config) -> Result<Vec<Url>, ConfigError> {
    const HOSTS: &str = "consul.hosts";
    const ADDRESS: &str = "CONSUL_HTTP_ADDR";
    let schemes = [("http", "http"), ("https", "https")];
    let uses_tls = environment::flag(config, "CONSUL_HTTP_SSL", &["consul.scheme"])?;
    let scheme = match uses_tls {
        Some(true) => "https",
        Some(false) => "http",
        None => config.choice("consul.scheme", &schemes)?.unwrap_or("http"),
    };
    let overrides = ["consul.host", "consul.port", HOSTS];
    let (setting, urls) = match environment::text(config, ADDRESS, &overrides)? {
        Some(address) => {
            let url = match address.split_once("://") {
                None => format!("{scheme}://{address}"),
                // As in Consul, an address never turns off TLS that has been asked for.
                Some(("http", rest)) if uses_tls == Some(true) => format!("https://{rest}"),
                Some(("unix", _)) => {
                    return Err(config.error(ADDRESS, "a Unix socket is not supported"));
                }
                Some(_) => address,
            };
            (ADDRESS, vec![url])
        }
        None => {
            let host = config
                .text("consul.host")?
                .unwrap_or_else(|| "127.0.0.1".into());
            let port = config.number("consul.port", 1..=u16::MAX)?.unwrap_or(8500);
            let url = |endpoint: &Endpoint| format!("{scheme}://{endpoint}");
            match &Endpoint::list(config, HOSTS, port)?[..] {
                hosts @ [_, ..] if !config.is_override("consul.host") => {
                    (HOSTS, hosts.iter().map(url).collect())
                }
                _ => (
                    "consul.host",
                    vec![url(&Endpoint {
                        host: host.trim_matches(['[', ']']).into(),
                        port,
                    })],
                ),
            }
        }
    };
    let is_bare = |url: &Url| {
        matches!(url.scheme(), "http" | "https")
            && url.as_str() == format!("{}/", url.origin().ascii_serialization())
    };
    let urls = urls.iter().map(|url| Url::parse(url).ok().filter(is_bare));
    urls.collect::<Option<_>>()
        .ok_or_else(|| config.error(setting, "expected a host name or an address"))
}

/// The ACL token. As in Consul, the token file outranks `CONSUL_HTTP_TOKEN` unless the file is
/// empty.
fn token(config: &Config) -> Result<Option<HeaderValue>, ConfigError> {
    const SETTING: &str = "consul.token";
    const FILE: &str = "CONSUL_HTTP_TOKEN_FILE";
    const VARIABLE: &str = "CONSUL_HTTP_TOKEN";
    // The path is left out of the message, in case it is the token, put in the wrong variable.
    let read = |path: String| {
        text::read(Path::new(&path)).map_err(|error| {
            let cause = files::without_path(&error);
            config.error(FILE, format!("cannot read the file: {cause}"))
        })
    };
    let in_file = environment::text(config, FILE, &[SETTING])?
        .map(read)
        .transpose()?;
    let (setting, token) = if let Some(token) = in_file.filter(|token| !token.trim().is_empty()) {
        (FILE, token)
    } else if let Some(token) = environment::text(config, VARIABLE, &[SETTING])? {
        (VARIABLE, token)
    } else {
        (SETTING, config.text(SETTING)?.unwrap_or_default())
    };
    let token = Some(token.trim()).filter(|token| is_set(token));
    token
        .map(|token| secret_header(config, setting, token))
        .transpose()
}

fn authorization(config: &Config) -> Result<Option<HeaderValue>, ConfigError> {
    const VARIABLE: &str = "CONSUL_HTTP_AUTH";
    let Some(mut login) = environment::text(config, VARIABLE, &[])? else {
        return Ok(None);
    };
    if !login.contains(':') {
        login.push(':');
    }
    let value = format!("Basic {}", BASE64_STANDARD.encode(login));
    secret_header(config, VARIABLE, &value).map(Some)
}

fn secret_header(config: &Config, setting: &str, value: &str) -> Result<HeaderValue, ConfigError> {
    let mut header = HeaderValue::from_str(value)
        .map_err(|_| config.error(setting, "holds a character that no token has"))?;
    header.set_sensitive(true);
    Ok(header)
}

/// Reading another store than the one that these name would give another fleet's answers.
fn refuse_enterprise_scopes(config: &Config) -> Result<(), ConfigError> {
    for name in ["CONSUL_NAMESPACE", "CONSUL_PARTITION"] {
        if environment::text(config, name, &[])?.is_some_and(|scope| scope != "default") {
            return Err(config.error(name, "is not supported; unset it for salt-rs"));
        }
    }
    Ok(())
}
