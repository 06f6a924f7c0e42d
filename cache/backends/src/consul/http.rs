//! The HTTP client for one agent, with the TLS that the settings and the environment ask for.

use std::fs;
use std::path::Path;

use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use reqwest::{Certificate, ClientBuilder, Identity, Url};
use salt_rs_model::{Config, ConfigError};

use super::environment;
use crate::endpoint::Endpoint;
use crate::tls::{self, PemFile};

const VERIFY: &str = "consul.verify";
const CERT: &str = "consul.cert";
const KEY: &str = "consul.key";
const SERVER_NAME: &str = "CONSUL_TLS_SERVER_NAME";

/// An agent or a server of Consul.
pub(super) struct Agent {
    /// What requests are addressed to. Its host is the name that the certificate must have.
    pub(super) url: Url,
    pub(super) http: reqwest::Client,
}

impl Agent {
    pub(super) fn new(config: &Config, mut url: Url) -> Result<Self, ConfigError> {
        tls::install_provider();
        let verifies = environment::flag(config, "CONSUL_HTTP_SSL_VERIFY", &[VERIFY])?;
        // A redirect would lead to another key, and a proxy would be shown the token.
        let mut builder = reqwest::Client::builder()
            .redirect(reqwest::redirect::Policy::none())
            .no_proxy();
        if url.scheme() == "https" {
            builder = with_identity(builder, config)?;
            builder = with_trust(builder, config, verifies)?;
            builder = with_server_name(builder, config, &mut url)?;
        } else if config.text(CERT)?.is_some() {
            return Err(config.error(CERT, "needs consul.scheme: https"));
        } else {
            // Loading the system's certificates would take longer than a small query.
            builder = builder.tls_certs_only([]);
        }
        let problem = |error| format!("cannot set up TLS: {}", super::client::root_cause(&error));
        let http = builder
            .build()
            .map_err(|error| config.error("consul.scheme", problem(error)))?;
        Ok(Self { url, http })
    }
}

fn file_in_variable<'a>(
    config: &Config,
    name: &'a str,
    setting: &str,
) -> Result<Option<PemFile<'a>>, ConfigError> {
    let path = environment::text(config, name, &[setting])?;
    Ok(path.map(|path| PemFile {
        setting: name,
        path,
    }))
}

fn with_identity(builder: ClientBuilder, config: &Config) -> Result<ClientBuilder, ConfigError> {
    // A certificate and its key come from the same place, or they would not fit each other.
    let mut chain_setting = "CONSUL_CLIENT_CERT";
    let mut chain = file_in_variable(config, chain_setting, CERT)?;
    let mut key = file_in_variable(config, "CONSUL_CLIENT_KEY", CERT)?;
    if chain.is_none() && key.is_none() {
        chain_setting = CERT;
        chain = PemFile::named_by(config, CERT)?;
        key = PemFile::named_by(config, KEY)?;
    }
    let Some(tls::Identity { chain, key }) = tls::identity(config, chain_setting, chain, key)?
    else {
        return Ok(builder);
    };
    let identity = Identity::from_pem(&[chain, key].join(&b'\n'));
    Ok(builder.identity(identity.map_err(|error| config.error(chain_setting, error))?))
}

/// `verifies` is what the environment says.
fn with_trust(
    builder: ClientBuilder,
    config: &Config,
    verifies: Option<bool>,
) -> Result<ClientBuilder, ConfigError> {
    // As in Salt, `consul.verify` is either a flag or the file of a certificate authority.
    let (flag, in_config) = match config.flag(VERIFY) {
        Ok(flag) => (flag, None),
        Err(_) => (None, PemFile::named_by(config, VERIFY)?),
    };
    if verifies.or(flag) == Some(false) {
        return Ok(builder.tls_danger_accept_invalid_certs(true));
    }
    let mut files = Vec::from_iter(file_in_variable(config, "CONSUL_CACERT", VERIFY)?);
    if files.is_empty() {
        files = files_in_capath(config)?;
    }
    if files.is_empty() {
        files.extend(in_config);
    }
    let mut authorities = Vec::new();
    for file in &files {
        let bundle = Certificate::from_pem_bundle(&file.certificates(config)?);
        authorities.extend(bundle.map_err(|error| config.error(file.setting, error))?);
    }
    Ok(if files.is_empty() {
        builder
    } else {
        builder.tls_certs_only(authorities)
    })
}

/// Every file in and below the folder that `CONSUL_CAPATH` names.
fn files_in_capath(config: &Config) -> Result<Vec<PemFile<'static>>, ConfigError> {
    const CAPATH: &str = "CONSUL_CAPATH";
    let Some(top) = environment::text(config, CAPATH, &[VERIFY])? else {
        return Ok(Vec::new());
    };
    let unreadable = |error| config.error(CAPATH, format!("cannot list {top}: {error}"));
    let mut files = Vec::new();
    let mut folders = vec![Path::new(&top).to_owned()];
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(folder).map_err(unreadable)? {
            let path = entry.map_err(unreadable)?.path();
            if !path.is_dir() {
                files.push(PemFile {
                    setting: CAPATH,
                    path: path.display().to_string(),
                });
            } else if !path.is_symlink() {
                folders.push(path);
            }
        }
    }
    if files.is_empty() {
        return Err(config.error(CAPATH, format!("{top} holds no certificate")));
    }
    Ok(files)
}

/// Addresses requests to the name that the certificate has, and still sends them to the host of `url`.
fn with_server_name(
    builder: ClientBuilder,
    config: &Config,
    url: &mut Url,
) -> Result<ClientBuilder, ConfigError> {
    let Some(text) = environment::text(config, SERVER_NAME, &[VERIFY])? else {
        return Ok(builder);
    };
    let not_a_name = || {
        config.error(
            SERVER_NAME,
            "expected a host name, or the address that is connected to",
        )
    };
    // As in Consul, a port after the name means nothing.
    let name = Endpoint::parse(&text, 1).ok_or_else(not_a_name)?.host;
    let host = url
        .host_str()
        .unwrap_or_default()
        .trim_matches(['[', ']'])
        .to_owned();
    if name == host {
        return Ok(builder);
    }
    // An address would be connected to, with no look-up to lead elsewhere.
    if url.set_host(Some(&name)).is_err() || url.domain().is_none() {
        return Err(not_a_name());
    }
    Ok(builder.dns_resolver(AlwaysHost(host)))
}

/// A resolver that gives the addresses of one host for any name.
struct AlwaysHost(String);

impl Resolve for AlwaysHost {
    fn resolve(&self, _: Name) -> Resolving {
        let host = self.0.clone();
        Box::pin(async move { Ok(Box::new(tokio::net::lookup_host((host, 0)).await?) as Addrs) })
    }
}
