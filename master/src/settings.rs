//! The daemon's settings, checked once at start.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use salt_rs_model::{Config, ConfigError};
use salt_rs_wire::request::VERSION;
use salt_rs_wire::{Digest, Transport};

pub(crate) struct Settings {
    pub(crate) interface: IpAddr,
    pub(crate) request_port: u16,
    pub(crate) publish_port: u16,
    pub(crate) transport: Transport,
    pub(crate) metrics_address: Option<SocketAddr>,
    pub(crate) max_open_files: u64,
    pub(crate) max_queued_write_bytes: usize,
    /// How long a connection may show no sign of life.
    pub(crate) presence_timeout: Duration,
    /// How often to fire presence events, if at all.
    pub(crate) presence_events: Option<Duration>,

    pub(crate) least_version: u32,
    /// How far a request's time may be from ours.
    pub(crate) request_lifetime: Option<Duration>,
    pub(crate) key_lifetime: Option<Duration>,
    pub(crate) rotates_on_revocation: bool,
    pub(crate) minions_may_revoke: bool,
    pub(crate) preserves_minion_cache: bool,
    pub(crate) max_minions: Option<usize>,
    pub(crate) max_pending_keys: usize,
    pub(crate) fires_auth_events: bool,
    pub(crate) fires_refresh_events: bool,

    pub(crate) publish_digest: Digest,
    pub(crate) master_id: Option<String>,
    pub(crate) timeout: Duration,
    pub(crate) gather_job_timeout: Duration,
    pub(crate) busy_minion_timeout: Duration,
    /// How long a job that no command waits for is kept for minions that missed it.
    pub(crate) missed_job_timeout: Duration,
}

impl Settings {
    pub(crate) fn from_config(config: &Config) -> Result<Self, ConfigError> {
        let port = |name, default| Ok(config.number(name, 1..=u16::MAX)?.unwrap_or(default));
        let flag = |name, default| Ok(config.flag(name)?.unwrap_or(default));
        let count = |name, default| Ok(config.number(name, 0..=usize::MAX)?.unwrap_or(default));
        let seconds = |name, default| {
            Ok(config
                .seconds(name)?
                .unwrap_or(Duration::from_secs(default)))
        };
        let unless_zero = |time: Duration| Some(time).filter(|time| !time.is_zero());
        let presence_timeout = config
            .number("presence_timeout", 1.0..=3600.0)?
            .unwrap_or(30.0);
        let loop_interval = seconds("loop_interval", 60)?.max(Duration::from_secs(1));
        Ok(Self {
            interface: interface(config)?,
            request_port: port("ret_port", 4506)?,
            publish_port: port("publish_port", 4505)?,
            transport: Transport::from_config(config)?,
            metrics_address: Some(address(config, "metrics_interface", "127.0.0.1")?)
                .zip(config.number("metrics_port", 1..=u16::MAX)?)
                .map(SocketAddr::from),
            max_queued_write_bytes: (config
                .number("max_queued_write_mib", 1..=1usize << 20)?
                .unwrap_or(512))
            .saturating_mul(1 << 20),
            max_open_files: config
                .number("max_open_files", 64..=u64::MAX)?
                .unwrap_or(100_000),
            presence_timeout: Duration::from_secs_f64(presence_timeout),
            presence_events: flag("presence_events", false)?.then_some(loop_interval),

            // Envelopes before version 2 have no nonces, and are never served.
            least_version: (config.number("minimum_auth_version", 0..=VERSION)?)
                .map_or(VERSION, |v| v.max(2)),
            request_lifetime: unless_zero(seconds("request_server_ttl", 0)?),
            key_lifetime: unless_zero(seconds("publish_session", 86_400)?),
            rotates_on_revocation: flag("rotate_aes_key", true)?,
            minions_may_revoke: flag("allow_minion_key_revoke", true)?,
            preserves_minion_cache: flag("preserve_minion_cache", false)?,
            max_minions: Some(count("max_minions", 0)?).filter(|max| *max > 0),
            max_pending_keys: count("max_pending_keys", 20_000)?,
            fires_auth_events: flag("auth_events", true)?,
            fires_refresh_events: flag("minion_data_cache_events", true)?,

            publish_digest: Digest::for_signing(config, "publish_signing_algorithm")?,
            master_id: config.text("master_id")?,
            timeout: seconds("timeout", 5)?,
            gather_job_timeout: seconds("gather_job_timeout", 10)?,
            busy_minion_timeout: seconds("busy_minion_timeout", 300)?,
            missed_job_timeout: seconds("missed_job_timeout", 60)?,
        })
    }

    /// Three heartbeats fit in the time that a connection may be silent.
    pub(crate) fn heartbeat(&self) -> Duration {
        self.presence_timeout / 3
    }
}

fn address(config: &Config, name: &str, default: &str) -> Result<IpAddr, ConfigError> {
    let text = config.text(name)?.unwrap_or_else(|| default.into());
    (text.trim().trim_matches(['[', ']']).parse())
        .map_err(|_| config.error(name, "expected an IP address"))
}

fn interface(config: &Config) -> Result<IpAddr, ConfigError> {
    let address = address(config, "interface", "0.0.0.0")?;
    Ok(
        match address.is_unspecified() && config.flag("ipv6")?.unwrap_or(false) {
            true => Ipv6Addr::UNSPECIFIED.into(),
            false => address,
        },
    )
}
