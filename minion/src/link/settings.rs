//! Which masters to talk to, and the timeouts and waits for them.

use std::fmt;
use std::net::Ipv6Addr;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use rand::seq::SliceRandom;
use salt_rs_model::{ConfigError, HashType, Packed};
use salt_rs_wire::Transport;

use super::remote::Remote;
use crate::guards::SavedGuards;
use crate::pillar::PillarSlot;
use crate::state::Minion;

/// One entry of the `master` setting.
pub(crate) struct Master {
    pub(super) host: String,
    pub(super) port: u16,
    /// The grains that this master has been sent. The lock is held while newer ones are on their
    /// way.
    pub(crate) known_grains: Mutex<Option<Packed>>,
    /// Masters that stand in for one another share one.
    pub(crate) pillar: Arc<PillarSlot>,
    /// The last sign-in, for as long as something uses it.
    pub(super) signed_in: Mutex<Weak<Remote>>,
}

impl fmt::Display for Master {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.host.contains(':') {
            write!(f, "[{}]:{}", self.host, self.port)
        } else {
            write!(f, "{}:{}", self.host, self.port)
        }
    }
}

pub(crate) struct LinkSettings {
    /// The minion is connected to one master of each group.
    pub(crate) groups: Vec<Vec<Arc<Master>>>,
    pub(super) transport: Transport,
    /// The port to subscribe on, in place of the one that the master names.
    pub(super) publish_port: Option<u16>,
    pub(super) prefers_ipv6: bool,
    pub(super) filters: bool,
    pub(super) needs_signed_jobs: bool,

    pub(super) heartbeat: Duration,
    pub(super) sign_in_timeout: Duration,
    pub(super) request_timeout: Duration,
    pub(super) reconnect_waits: [Duration; 2],
    pub(super) acceptance_waits: [Duration; 2],
    pub(super) retries_when_refused: bool,
    pub(super) failback: Option<Duration>,
    pub(super) fires_legacy_start_event: bool,
    pub(super) start_event_grains: Vec<String>,
}

impl LinkSettings {
    pub(super) fn of(minion: &Minion) -> Result<Self, ConfigError> {
        let config = &minion.config;
        let flag = |name, default| Ok::<_, ConfigError>(config.flag(name)?.unwrap_or(default));
        let seconds = |name, default| {
            let given = config.seconds(name)?.filter(|time| !time.is_zero());
            Ok::<_, ConfigError>(given.unwrap_or(Duration::from_secs(default)))
        };
        let millis = |name, default| {
            Ok::<_, ConfigError>(Duration::from_millis(
                config
                    .number(name, 0..=86_400_000)?
                    .unwrap_or(default)
                    .max(10),
            ))
        };
        Ok(Self {
            groups: groups(minion)?,
            transport: Transport::from_config(config)?,
            publish_port: config.number("publish_port", 1..=u16::MAX)?,
            prefers_ipv6: flag("ipv6", false)?,
            filters: flag("zmq_filtering", false)?,
            needs_signed_jobs: flag("sign_pub_messages", true)?,

            heartbeat: seconds("master_alive_interval", 10)?,
            // A sign-in that is given up on has still cost a busy master its work.
            sign_in_timeout: seconds("auth_timeout", 15)?,
            request_timeout: seconds("request_channel_timeout", 60)?,
            reconnect_waits: [millis("recon_default", 1000)?, millis("recon_max", 10_000)?],
            acceptance_waits: [
                seconds("acceptance_wait_time", 10)?,
                seconds("acceptance_wait_time_max", 0)?,
            ],
            retries_when_refused: flag("rejected_retry", false)?,
            failback: flag("master_failback", false)?
                .then_some(seconds("master_failback_interval", 60)?),
            fires_legacy_start_event: flag("enable_legacy_startup_events", true)?,
            start_event_grains: config.texts("start_event_grains")?,
        })
    }

    /// How long a connection may show no sign of life.
    pub(super) fn silence(&self) -> Duration {
        self.heartbeat * 3
    }
}

fn groups(minion: &Minion) -> Result<Vec<Vec<Arc<Master>>>, ConfigError> {
    let config = &minion.config;
    let default_port = config.number("master_port", 1..=u16::MAX)?.unwrap_or(4506);
    let mut names = config.texts("master")?;
    if names.is_empty() {
        names.push("salt".into());
    }
    if config
        .flag("random_master")?
        .or(config.flag("master_shuffle")?)
        == Some(true)
    {
        names.shuffle(&mut rand::rng());
    }
    let groups = match config.text("master_type")?.as_deref() {
        Some("failover") => vec![names],
        _ => Vec::from_iter(names.into_iter().map(|name| vec![name])),
    };
    // The guards of the usual master still hold when it gets a new name.
    let is_usual = groups.len() == 1 && !config.is_override("master");
    let group = |names: &Vec<String>| {
        let source = if is_usual {
            String::new()
        } else {
            names.concat()
        };
        let name = HashType::SHA256.hex(format!("{}/{source}", minion.settled_id()));
        let saved = SavedGuards(minion.settings.own_dir("guards").join(&name[..16]));
        let pillar = Arc::new(PillarSlot::saving_guards(saved));
        let master = |name: &String| {
            let (host, port) = split_port(name.trim()).ok_or_else(|| {
                config.error("master", "expected HOST or HOST:PORT, or a list of those")
            })?;
            Ok(Arc::new(Master {
                host: host.into(),
                port: port.unwrap_or(default_port),
                known_grains: Mutex::default(),
                pillar: pillar.clone(),
                signed_in: Mutex::default(),
            }))
        };
        names.iter().map(master).collect()
    };
    groups.iter().map(group).collect()
}

fn split_port(name: &str) -> Option<(&str, Option<u16>)> {
    let (host, port) = match name.rsplit_once(':') {
        Some((host, port)) if name.parse::<Ipv6Addr>().is_err() && !name.ends_with(']') => {
            (host, Some(port.parse().ok().filter(|port| *port > 0)?))
        }
        _ => (name, None),
    };
    let host = host.trim_matches(['[', ']']);
    (!host.is_empty() && !host.contains([' ', ',', '/'])).then_some((host, port))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_master_is_a_host_with_or_without_a_port() {
        assert_eq!(split_port("salt"), Some(("salt", None)));
        assert_eq!(split_port("10.0.0.1:4606"), Some(("10.0.0.1", Some(4606))));
        assert_eq!(split_port("fd00::1"), Some(("fd00::1", None)));
        assert_eq!(split_port("[fd00::1]"), Some(("fd00::1", None)));
        assert_eq!(split_port("[fd00::1]:4606"), Some(("fd00::1", Some(4606))));
        for bad in [
            "",
            ":1",
            "salt:",
            "salt:0",
            "salt:x",
            "a, b",
            "tcp://salt:4506",
        ] {
            assert_eq!(split_port(bad), None, "{bad}");
        }
    }
}
