//! The two periods that most of the daemon's waiting is measured in.

use std::time::Duration;

use salt_rs_model::{Config, ConfigError};

#[derive(Clone, Copy)]
pub(crate) struct Timing {
    /// How long a minion has to answer.
    pub(crate) timeout: Duration,
    /// How long a connection may show no sign of life.
    pub(crate) presence_timeout: Duration,
}

impl Timing {
    pub(crate) fn from_config(config: &Config) -> Result<Self, ConfigError> {
        let presence_timeout = config.number("presence_timeout", 1.0..=3600.0)?;
        Ok(Self {
            timeout: config.seconds("timeout")?.unwrap_or(Duration::from_secs(5)),
            presence_timeout: Duration::from_secs_f64(presence_timeout.unwrap_or(30.0)),
        })
    }

    /// A live minion is heard from once in each heartbeat, give or take.
    pub(crate) fn longest_quiet(self) -> Duration {
        self.heartbeat().mul_f32(1.2)
    }

    /// Three heartbeats fit in the time that a connection may be silent.
    pub(crate) fn heartbeat(self) -> Duration {
        self.presence_timeout / 3
    }
}
