//! How to reach Consul, from the `consul.*` settings and Consul's own environment variables.

use reqwest::header::HeaderValue;
use reqwest::{Certificate, Identity, Url};
use salt_rs_model::{Config, ConfigError};

use crate::endpoint::Endpoint;
use crate::tls;

pub(super) struct Settings {
    /// At least one. They are agents or servers of one datacenter.
    pub(super) agents: Vec<Url>,
    pub(super) http: reqwest::Client,
    pub(super) token: Option<HeaderValue>,
    pub(super) datacenter: Option<String>,
    /// The query parameter for reads, if the mode is not the default.
    pub(super) consistency: Option<&'static str>,
}

impl Settings {
    pub(super) fn from_config(config: &Config) -> Result<Self, ConfigError> {
        let agents = agents(config)?;
        let modes = [
            ("default", None),
            ("consistent", Some("consistent")),
            ("stale", Some("stale")),
        ];
        Ok(Self {
            http: http_client(config, agents[0].scheme() == "https")?,
            agents,
            token: token(config)?,
            datacenter: config.text("consul.dc")?.filter(|dc| is_set(dc)),
            consistency: config.choice("consul.consistency", &modes)?.flatten(),
        })
    }
}

/// As in Salt, a variable outranks the `settings` in the files. It does not outrank one that was
/// given for a single command, such as one side of a migration.
fn environment(config: &Config, name: &str, settings: &[&str]) -> Option<String> {
    let is_outranked = settings.iter().any(|setting| config.is_override(setting));
    std::env::var(name)
        .ok()
        .filter(|value| !value.is_empty() && !is_outranked)
}

/// Salt's manual writes an unset option as `None`, which YAML reads as text.
fn is_set(text: &str) -> bool {
    !matches!(text, "" | "None")
}

fn agents(config: &Config) -> Result<Vec<Url>, ConfigError> {
    const HOSTS: &str = "consul.hosts";
    let schemes = [("http", "http"), ("https", "https")];
    let scheme = match environment(config, "CONSUL_HTTP_SSL", &["consul.scheme"]).as_deref() {
        Some("true") => "https",
        Some(_) => "http",
        None => config.choice("consul.scheme", &schemes)?.unwrap_or("http"),
    };
    let overrides = ["consul.host", "consul.port", HOSTS];
    let (setting, urls) = match environment(config, "CONSUL_HTTP_ADDR", &overrides) {
        Some(url) if url.contains("://") => ("CONSUL_HTTP_ADDR", vec![url]),
        Some(address) => ("CONSUL_HTTP_ADDR", vec![format!("{scheme}://{address}")]),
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
    (urls.collect::<Option<_>>())
        .ok_or_else(|| config.error(setting, "expected a host name or an address"))
}

fn token(config: &Config) -> Result<Option<HeaderValue>, ConfigError> {
    let (setting, token) = match environment(config, "CONSUL_HTTP_TOKEN", &["consul.token"]) {
        None => ("consul.token", config.text("consul.token")?),
        token => ("CONSUL_HTTP_TOKEN", token),
    };
    let Some(token) = token
        .as_deref()
        .map(str::trim)
        .filter(|token| is_set(token))
    else {
        return Ok(None);
    };
    let mut header = HeaderValue::from_str(token)
        .map_err(|_| config.error(setting, "holds a character that no token has"))?;
    header.set_sensitive(true);
    Ok(Some(header))
}

fn http_client(config: &Config, is_https: bool) -> Result<reqwest::Client, ConfigError> {
    tls::install_provider();
    // A redirect would lead to another key, and a proxy would be shown the token.
    let builder = reqwest::Client::builder()
        .redirect(reqwest::redirect::Policy::none())
        .no_proxy();
    let builder = match is_https {
        true => with_tls(builder, config)?,
        // Loading the system's certificates would take longer than a small query.
        false if config.text("consul.cert")?.is_none() => builder.tls_certs_only([]),
        false => return Err(config.error("consul.cert", "needs consul.scheme: https")),
    };
    let problem = |error| format!("cannot set up TLS: {}", super::client::root_cause(&error));
    (builder.build()).map_err(|error| config.error("consul.scheme", problem(error)))
}

fn with_tls(
    mut builder: reqwest::ClientBuilder,
    config: &Config,
) -> Result<reqwest::ClientBuilder, ConfigError> {
    const VERIFY: &str = "consul.verify";
    if let Some(tls::Identity { chain, key }) = tls::identity(config, "consul.cert", "consul.key")?
    {
        let identity = Identity::from_pem(&[chain, key].join(&b'\n'));
        builder = builder.identity(identity.map_err(|error| config.error("consul.cert", error))?);
    }
    // As in Salt, `consul.verify` is either a flag or the file of a certificate authority.
    let flag = config.flag(VERIFY);
    let verifies = match environment(config, "CONSUL_HTTP_SSL_VERIFY", &[VERIFY]) {
        Some(verifies) => verifies == "true",
        None => !matches!(flag, Ok(Some(false))),
    };
    if !verifies {
        return Ok(builder.tls_danger_accept_invalid_certs(true));
    }
    if flag.is_err() {
        let bundle = tls::certificates(config, VERIFY)?.unwrap_or_default();
        let authorities = Certificate::from_pem_bundle(&bundle);
        builder = builder.tls_certs_only(authorities.map_err(|error| config.error(VERIFY, error))?);
    }
    Ok(builder)
}
