//! What a runner works with.

use std::sync::Arc;
use std::time::Duration;

use salt_rs_cache::async_trait;
use salt_rs_fleet::keys::{self, KeyStore};
use salt_rs_fleet::{Cleared, ClearingListener, Drivers, Fleet, FleetError, Minions, Reporter};
use salt_rs_model::{Config, ConfigError, MinionId};
use salt_rs_python::Host;

use super::{TemplateData, TemplateHost};
use crate::control::{Client, Request};
use crate::events::Event;
use crate::group::Overview;
use crate::jobs::store::{self, JobStore};
use crate::liveness::Present;

/// Shows an event at once, over several lines if the flag is set. Returns false if nobody is reading.
pub type ShowEvent<'a> = dyn Fn(&Event, bool) -> bool + Sync + 'a;

/// The surroundings of one call of a runner.
pub struct Context<'a> {
    pub(crate) config: &'a Config,
    pub(crate) drivers: &'a dyn Drivers,
    pub(crate) reporter: &'a dyn Reporter,
    /// What `state.event` does with each event.
    pub show_event: &'a ShowEvent<'a>,
    /// Stands in for the setting `timeout`.
    pub timeout: Option<Duration>,
    /// The comparisons that [narrow](salt_rs_targeting::Target::narrowed) the runner's target.
    pub comparisons: &'a [String],
    /// For the pillar that salt-rs cannot compile.
    pub python: Option<Arc<Host>>,
    /// Set if a template makes the call.
    pub(super) template: Option<InTemplate<'a>>,
    /// Set if the daemon runs the call for somebody.
    pub(super) daemon: Option<InDaemon<'a>>,
}

#[derive(Clone, Copy)]
pub(super) struct InDaemon<'a> {
    pub(super) minions: &'a Arc<Minions>,
    pub(super) job_store: &'a Arc<dyn JobStore>,
    /// Whom the runner's jobs are recorded as coming from.
    pub(super) caller: &'a str,
}

#[derive(Clone, Copy)]
pub(super) struct InTemplate<'a> {
    pub(super) minions: &'a Arc<Minions>,
    pub(super) data: &'a dyn TemplateData,
}

impl<'a> Context<'a> {
    /// The context of a command. Notes go to `reporter`.
    pub fn new(config: &'a Config, drivers: &'a dyn Drivers, reporter: &'a dyn Reporter) -> Self {
        Self {
            config,
            drivers,
            reporter,
            show_event: &|_, _| false,
            timeout: None,
            comparisons: &[],
            python: None,
            template: None,
            daemon: None,
        }
    }

    pub(super) fn client(&self) -> Result<Client, ConfigError> {
        let client = Client::new(self.config)?;
        Ok(match self.daemon {
            Some(daemon) => client.acting_for(daemon.caller),
            None => client,
        })
    }

    /// The keys and the cache, if whoever makes the call has them open.
    fn open_minions(&self) -> Option<&Arc<Minions>> {
        let of_template = self.template.map(|template| template.minions);
        of_template.or(self.daemon.map(|daemon| daemon.minions))
    }

    pub(super) fn minions(&self) -> Result<Arc<Minions>, ConfigError> {
        match self.open_minions() {
            Some(minions) => Ok(minions.clone()),
            None => Ok(Minions::open(self.config, self.drivers)?.into()),
        }
    }

    /// The key store, without opening the cache.
    pub(super) fn keys(&self) -> Result<Arc<dyn KeyStore>, ConfigError> {
        match self.open_minions() {
            Some(minions) => Ok(minions.keys().clone()),
            None => keys::open(self.config, self.drivers.group(self.config)?),
        }
    }

    pub(super) fn job_store(&self) -> Result<Arc<dyn JobStore>, ConfigError> {
        match self.daemon {
            Some(daemon) => Ok(daemon.job_store.clone()),
            None => store::open(self.config, self.drivers.group(self.config)?),
        }
    }

    /// The group as the daemon sees it. `None` if there is no group, or no daemon.
    pub(super) async fn overview(&self) -> Result<Option<Overview>, FleetError> {
        if salt_rs_fleet::group::name(self.config)?.is_none() {
            return Ok(None);
        }
        Ok(self
            .client()?
            .status()
            .await?
            .and_then(|status| status.group))
    }

    pub(super) fn fleet(&self) -> Result<Fleet<'_>, ConfigError> {
        let fleet = Fleet::of(self.minions()?, self.config, self.drivers, self.reporter);
        Ok(match self.template {
            Some(_) => fleet.without_aliases(),
            None => fleet
                .with_clearing_listener(self)
                .narrowed(self.comparisons),
        })
    }

    /// What a command renders pillar with.
    pub(crate) fn template_host(&self) -> Result<TemplateHost, ConfigError> {
        TemplateHost::new(self.config, self.minions()?, self.python.clone())
    }

    pub(super) async fn present(&self) -> Result<Present, FleetError> {
        match self.template {
            Some(template) => template.data.present().await,
            None => self.client()?.present().await,
        }
    }

    async fn tell_daemon(&self, request: Request) -> Result<(), FleetError> {
        if let Some(replies) = self.client()?.ask_if_running(request).await? {
            replies.finish(self.reporter).await?;
        }
        Ok(())
    }
}

#[async_trait]
impl ClearingListener for Context<'_> {
    async fn will_clear(&self, what: Cleared, ids: &[MinionId]) {
        if let Err(error) = self
            .tell_daemon(Request::Clearing(what, ids.to_vec()))
            .await
        {
            let note = format!("{error}; it may ask the minions for this data again");
            self.reporter.note(&note);
        }
    }
}
