//! What a master does by itself through Python Salt: reactions, engines, its schedule and returners.

mod engines;
mod event_return;
mod job_caches;
mod reactor;
mod schedule;

use std::sync::Arc;
use std::time::{Duration, Instant};

use salt_rs_model::{Config, ConfigError, Value};
use salt_rs_python::{Call, Host};
use tracing::{error, warn};

pub(crate) use job_caches::JobCaches;

use crate::access::{Access, Principal};
use crate::events::Events;
use crate::group::Membership;
use crate::jobs::store::JobStore;
use crate::python;
use crate::runners::{HostedRunners, Run, RunnerCall};
use crate::tasks::{Tasks, on_own_thread};

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_mins(1);

pub(crate) struct AutomationSettings {
    reactor: Option<reactor::Settings>,
    engines: Vec<engines::Engine>,
    has_schedule: bool,
    event_return: Option<event_return::Settings>,
    job_caches: job_caches::Names,
}

impl AutomationSettings {
    pub(crate) fn from_config(config: &Config) -> Result<Self, ConfigError> {
        Ok(Self {
            reactor: reactor::Settings::from_config(config)?,
            engines: engines::from_config(config)?,
            has_schedule: python::setting(config, "schedule").is_some(),
            event_return: event_return::Settings::from_config(config)?,
            job_caches: job_caches::Names::from_config(config)?,
        })
    }

    /// The functions of Python Salt that each setting needs.
    pub(crate) fn functions(&self) -> Vec<(&'static str, Vec<String>)> {
        let each = |names: &[String], function| {
            Vec::from_iter(names.iter().map(|name| format!("{name}.{function}")))
        };
        let engines = Vec::from_iter(self.engines.iter().map(|engine| engine.module.clone()));
        let returners = self
            .event_return
            .as_ref()
            .map_or(&[][..], |settings| &settings.returners);
        vec![
            ("engines", each(&engines, "start")),
            ("event_return", each(returners, "event_return")),
            (
                "master_job_cache",
                each(&self.job_caches.of_master, "save_load"),
            ),
            (
                "ext_job_cache",
                each(&self.job_caches.external, "save_load"),
            ),
        ]
    }

    /// Each file or glob that the reactor names.
    pub(crate) fn reaction_files(&self) -> Vec<String> {
        self.reactor
            .iter()
            .flat_map(reactor::Settings::files)
            .collect()
    }
}

/// The services that automation uses.
#[derive(Clone)]
pub(crate) struct Automation {
    pub(crate) host: Arc<Host>,
    pub(crate) access: Arc<Access>,
    pub(crate) events: Arc<Events>,
    pub(crate) runners: Arc<HostedRunners>,
    pub(crate) job_store: Arc<dyn JobStore>,
    pub(crate) group: Option<Arc<Membership>>,
}

impl Automation {
    /// Listens from now on. Engines and the schedule begin once `ready` resolves, because they use the ports.
    pub(crate) fn start(
        self,
        settings: AutomationSettings,
        ready: impl Future<Output = ()> + Send + 'static,
        tasks: &Tasks,
    ) -> Option<JobCaches> {
        if let Some(reactor) = settings.reactor {
            reactor::start(reactor, self.clone(), tasks);
        }
        if let Some(event_return) = settings.event_return {
            let forwarding = event_return::forward(event_return, &self, tasks.stop.clone());
            tasks.tracker.spawn(forwarding);
        }
        let job_caches = job_caches::start(settings.job_caches, &self, tasks);
        let later = tasks.clone();
        tasks.until_stopped(async move {
            ready.await;
            for engine in settings.engines {
                later.until_stopped(engine.keep_running(self.host.clone()));
            }
            if settings.has_schedule {
                schedule::keep_running(self).await;
            }
        });
        job_caches
    }

    /// Starts a runner that the config itself has asked for, in the name of `user`.
    fn run(&self, user: &str, call: RunnerCall) -> Option<Run> {
        let permit = self
            .access
            .authorize(&Principal::RunnerFor(user.into()), call);
        Some(self.runners.start(permit.ok()?))
    }
}

/// Has a child of its own carry out a call that should never end, and another whenever it does.
async fn keep_calling(what: &str, host: Arc<Host>, call: impl Fn() -> Call<'static>) {
    let mut pause = FIRST_PAUSE;
    loop {
        let start = Instant::now();
        let host = host.clone();
        let call = call();
        let outcome = on_own_thread(move || host.start()?.call(call)).await;
        if start.elapsed() > LONGEST_PAUSE {
            pause = FIRST_PAUSE;
        }
        match outcome
            .map_err(|error| error.to_string())
            .and_then(|ended| ended.map_err(|error| error.to_string()))
        {
            Ok(_) => warn!("{what} has ended, and is started again in {pause:?}"),
            Err(cause) => error!("{what} has failed, and is started again in {pause:?}: {cause}"),
        }
        tokio::time::sleep(pause).await;
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}

/// The one entry of a map such as `- name: options`.
fn only_entry(member: &Value) -> Option<(String, &Value)> {
    let map = member.as_map().filter(|map| map.len() == 1)?;
    let (name, value) = map.iter().next()?;
    Some((name.scalar_text()?, value))
}
