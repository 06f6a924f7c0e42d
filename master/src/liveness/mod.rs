//! Finding out who is there, where open connections do not show it.

mod probing;
mod register;

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use salt_rs_model::{Config, ConfigError, Fields, MinionId};

pub(crate) use probing::keep_probing;
pub(crate) use register::keep_register;

use crate::events::{Events, Origin};
use crate::jobs::Jobs;
use crate::presence::{Contact, Presence};
use crate::tasks::every;
use crate::timing::Timing;

#[derive(Clone, Copy)]
pub(crate) struct LivenessSettings {
    timing: Timing,
    /// How often to fire presence events, if at all.
    event_period: Option<Duration>,
}

impl LivenessSettings {
    pub(crate) fn from_config(config: &Config) -> Result<Self, ConfigError> {
        let period = config
            .seconds("loop_interval")?
            .unwrap_or(Duration::from_mins(1));
        let fires_events = config.flag("presence_events")?.unwrap_or(false);
        Ok(Self {
            timing: Timing::from_config(config)?,
            event_period: fires_events.then_some(period.max(Duration::from_secs(1))),
        })
    }
}

pub(crate) struct Liveness {
    settings: LivenessSettings,
    presence: Arc<Presence>,
    jobs: Arc<Jobs>,
    events: Arc<Events>,
}

impl Liveness {
    pub(crate) fn new(
        settings: LivenessSettings,
        presence: Arc<Presence>,
        jobs: Arc<Jobs>,
        events: Arc<Events>,
    ) -> Self {
        Self {
            settings,
            presence,
            jobs,
            events,
        }
    }

    /// Who is present, sorted, each with the address that it connects from.
    ///
    /// A frozen minion's kernel keeps its connection open, and the TCP transport has no heartbeat. So
    /// there, those that have been quiet for `presence_timeout` must first answer a ping.
    pub(crate) async fn confirmed(&self) -> Vec<(MinionId, IpAddr)> {
        let period = self.settings.timing.presence_timeout;
        let mut quiet = self.presence.ids();
        quiet.retain(|id| self.presence.contact(id, period) == Contact::Quiet);
        let silent = self.jobs.ping(quiet).await;
        let mut present = self.presence.addresses();
        present.retain(|(id, _)| !silent.contains(id));
        present
    }

    /// Fires the events of Salt's `presence_events`.
    pub(crate) async fn keep_announcing(self: Arc<Self>) {
        let Some(period) = self.settings.event_period else {
            return;
        };
        let mut timer = every(period);
        let mut before = BTreeSet::new();
        loop {
            timer.tick().await;
            let now = BTreeSet::from_iter(self.confirmed().await.into_iter().map(|(id, _)| id));
            if now != before {
                let change = Fields::new()
                    .with("new", Vec::from_iter(now.difference(&before)))
                    .with("lost", Vec::from_iter(before.difference(&now)));
                self.events
                    .fire(Origin::Master, "salt/presence/change", change);
            }
            let present = Fields::new().with("present", Vec::from_iter(&now));
            self.events
                .fire(Origin::Master, "salt/presence/present", present);
            before = now;
        }
    }
}
