//! Finding out who is there, where open connections do not show it.

mod probing;
mod register;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use salt_rs_model::{Config, ConfigError, Fields, MinionId};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

pub(crate) use probing::keep_probing;
pub(crate) use register::keep_register;

use crate::events::{Events, Origin};
use crate::group::Membership;
use crate::jobs::Jobs;
use crate::presence::{Contact, Presence};
use crate::tasks::every;
use crate::timing::Timing;

/// Who is connected.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Present {
    /// Each with the address that it connects from.
    pub(crate) minions: BTreeMap<MinionId, IpAddr>,
    /// Why others may be connected too, to a master that is out of reach.
    pub(crate) gap: Option<String>,
}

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
    group: Option<Arc<Membership>>,
}

impl Liveness {
    pub(crate) fn new(
        settings: LivenessSettings,
        presence: Arc<Presence>,
        jobs: Arc<Jobs>,
        events: Arc<Events>,
        group: Option<Arc<Membership>>,
    ) -> Self {
        Self {
            settings,
            presence,
            jobs,
            events,
            group,
        }
    }

    /// Who is present anywhere in the group, each with the address that it connects from.
    ///
    /// A frozen minion's kernel keeps its connection open, and the TCP transport has no heartbeat. So
    /// there, those that have been quiet for `presence_timeout` must first answer a ping.
    pub(crate) async fn confirmed(&self) -> BTreeMap<MinionId, IpAddr> {
        let period = self.settings.timing.presence_timeout;
        let mut quiet = self.presence.ids();
        quiet.retain(|id| self.presence.contact(id, period) == Contact::Quiet);
        let elsewhere = || self.group.iter().flat_map(|group| group.minions());
        let mut alive_elsewhere = BTreeSet::new();
        for (id, (_, is_quiet)) in elsewhere() {
            if !is_quiet {
                alive_elsewhere.insert(id);
            } else if !self.presence.contains(&id) {
                quiet.push(id);
            }
        }
        quiet.retain(|id| !alive_elsewhere.contains(id));
        let silent = self.jobs.ping(quiet).await;
        let mut present = BTreeMap::from_iter(elsewhere().map(|(id, (address, _))| (id, address)));
        present.extend(self.presence.addresses());
        present.retain(|id, _| !silent.contains(id));
        present
    }

    /// Like [`confirmed`](Self::confirmed), once the rest of the group has been asked.
    pub(crate) async fn present(&self) -> Present {
        let start = Instant::now();
        if let Some(group) = &self.group {
            group.call_the_roll().await;
        }
        Present {
            minions: self.confirmed().await,
            gap: self.group.as_ref().and_then(|group| group.gap_since(start)),
        }
    }

    /// Whether it falls to this master to announce who is present.
    async fn may_announce(&self) -> bool {
        let Some(group) = &self.group else {
            return true;
        };
        group.lead("presence").await.unwrap_or(false)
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
            let now = BTreeSet::from_iter(self.confirmed().await.into_keys());
            if !self.may_announce().await {
                before = now;
                continue;
            }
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
