//! How to reach MySQL, from Salt's `mysql.*` settings.

use mysql_async::{ClientIdentity, Opts, OptsBuilder, SslOpts};
use nix::unistd::{Uid, User};
use salt_rs_cache::Location;
use salt_rs_model::{Config, ConfigError};

use crate::endpoint::Endpoint;
use crate::tls::{self, PemFile};

const TABLE: &str = "mysql.table_name";
const SSL: &str = "mysql.ssl";
/// Salt hands these to its client library, where they decide who logs in or what a session does.
const UNSUPPORTED: [&str; 7] = [
    "mysql.auth_plugin_map",
    "mysql.bind_address",
    "mysql.init_command",
    "mysql.read_default_file",
    "mysql.read_default_group",
    "mysql.server_public_key",
    "mysql.ssl_key_password",
];
/// In strict mode a value that does not fit is an error, and is not cut short.
const SESSION: &str =
    "SET NAMES utf8mb4, time_zone = '+00:00', sql_mode = 'STRICT_ALL_TABLES', autocommit = 1";

pub(super) struct Settings {
    pub(super) options: Opts,
    /// The table's name, quoted.
    pub(super) table: String,
    pub(super) location: Location,
}

impl Settings {
    pub(super) fn from_config(config: &Config) -> Result<Self, ConfigError> {
        if let Some(name) = UNSUPPORTED.iter().find(|name| config.value(name).is_some()) {
            return Err(config.error(name, "salt-rs does not support it for the cache"));
        }
        let text = |name| config.nonempty_text(name);
        let host = text("mysql.host")?.unwrap_or_else(|| "127.0.0.1".into());
        let port = config.number("mysql.port", 1..=u16::MAX)?.unwrap_or(3306);
        let endpoint = Endpoint::new(&host, port)
            .ok_or_else(|| config.error("mysql.host", "expected a host name or an address"))?;
        let socket = text("mysql.unix_socket")?;
        // As in Salt, the client library's own names outrank the documented ones.
        let database = text("mysql.db")?.or(text("mysql.database")?);
        let database = database.unwrap_or_else(|| "salt_cache".into());
        let password = text("mysql.passwd")?.or(text("mysql.password")?);
        let own_name = || Some(User::from_uid(Uid::effective()).ok()??.name);
        let table = text(TABLE)?.unwrap_or_else(|| "salt".into());
        if !table
            .chars()
            .all(|c| c.is_alphanumeric() || "_$".contains(c))
        {
            return Err(config.error(TABLE, "expected letters, digits, _ and $"));
        }
        let server = socket.clone().unwrap_or_else(|| endpoint.to_string());
        let options = OptsBuilder::default()
            .ip_or_hostname(endpoint.host)
            .tcp_port(port)
            .ssl_opts(tls_options(config)?.filter(|_| socket.is_none()))
            .socket(socket)
            .prefer_socket(false)
            .user(text("mysql.user")?.or_else(own_name))
            .pass(password)
            .db_name(Some(&database))
            // The library would ask the server for these two, each time.
            .max_allowed_packet(Some(1 << 30))
            .wait_timeout(Some(28_800))
            .init(vec![SESSION]);
        Ok(Self {
            options: options.into(),
            location: Location::new("mysql", format!("{server}/{database}.{table}")),
            table: format!("`{table}`"),
        })
    }
}

/// PyMySQL takes `mysql.ssl_ca` and the like, and both of Salt's libraries the map `mysql.ssl`.
fn tls_options(config: &Config) -> Result<Option<SslOpts>, ConfigError> {
    let map = config.value(SSL).and_then(|value| value.as_map());
    let file = |setting, member| {
        let path = map.and_then(|map| map.at(member)?.scalar_text());
        let in_map = path.map(|path| PemFile { setting: SSL, path });
        Ok::<_, ConfigError>(PemFile::named_by(config, setting)?.or(in_map))
    };
    let authorities = file("mysql.ssl_ca", "ca")?;
    let certificate = file("mysql.ssl_cert", "cert")?;
    let identity = tls::identity(
        config,
        "mysql.ssl_cert",
        certificate,
        file("mysql.ssl_key", "key")?,
    )?;
    let modes = [
        "DISABLED",
        "PREFERRED",
        "REQUIRED",
        "VERIFY_CA",
        "VERIFY_IDENTITY",
    ];
    let mode = config.choice("mysql.ssl_mode", &modes.map(|name| (name, name)))?;
    let checks_name = config
        .flag("mysql.ssl_verify_identity")?
        .unwrap_or_else(|| {
            let in_map = map.filter(|map| map.at("ca").is_some() && mode.is_none());
            mode == Some("VERIFY_IDENTITY")
                || in_map
                    .is_some_and(|map| map.at("check_hostname").is_none_or(|it| it.is_truthy()))
        });
    let checks_chain = checks_name
        || mode == Some("VERIFY_CA")
        || (config.flag("mysql.ssl_verify_cert")?).unwrap_or(authorities.is_some());
    let is_asked_for = checks_chain
        || authorities.is_some()
        || identity.is_some()
        || mode == Some("REQUIRED")
        || config.value(SSL).is_some_and(|value| value.is_truthy());
    if !is_asked_for || mode == Some("DISABLED") || config.flag("mysql.ssl_disabled")? == Some(true)
    {
        return Ok(None);
    }
    tls::install_provider();
    let roots = authorities
        .map(|file| file.certificates(config))
        .transpose()?;
    let identity = identity.map(|it| ClientIdentity::new(it.chain.into(), it.key.into()));
    let options = SslOpts::default()
        .with_disable_built_in_roots(roots.is_some())
        .with_root_certs(roots.into_iter().map(Into::into).collect())
        .with_client_identity(identity)
        .with_danger_accept_invalid_certs(!checks_chain)
        .with_danger_skip_domain_validation(!checks_name);
    Ok(Some(options))
}
