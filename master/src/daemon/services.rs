//! The one place where the services are wired together. Each is given only what it uses.

use std::sync::Arc;

use salt_rs_fleet::{FleetError, FleetErrorKind, Minions};
use salt_rs_model::Config;
use salt_rs_python::Host;
use salt_rs_roots::git::Remote;
use salt_rs_wire::sign_in::MasterIdentity;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use super::Settings;
use super::stores::Shared;
use crate::adapters::group_messages::GroupMessages;
use crate::adapters::requests::{FILE_REQUESTS_AT_ONCE, Peers, Requests, Tops};
use crate::auth::{Admission, Revocation, SignIns, Verifier};
use crate::automation::{Automation, JobCaches};
use crate::delivery::Publisher;
use crate::events::Events;
use crate::files::FileServer;
use crate::git::GitUpdater;
use crate::group::{GroupDependencies, Membership, Message};
use crate::jobs::store::JobStore;
use crate::jobs::{JobDependencies, Jobs};
use crate::liveness::{self, Liveness};
use crate::metrics::Metrics;
use crate::minion_data::MinionData;
use crate::pillar::{Pillars, Renderer};
use crate::presence::Presence;
use crate::runners::{History, HostedRunners};
use crate::sessions::Sessions;
use crate::tasks::Tasks;
use crate::timing::Timing;

/// All that the services reach the outside through. Tests give them parts that live in memory.
pub(crate) struct Parts {
    /// For runners, which read it as a command would.
    pub(crate) config: Config,
    pub(crate) identity: MasterIdentity,
    /// The key store and the cache.
    pub(crate) minions: Arc<Minions>,
    pub(crate) job_store: Arc<dyn JobStore>,
    pub(crate) shared: Option<Shared>,
    pub(crate) files: FileServer,
    pub(crate) git_remotes: Vec<Remote>,
    pub(crate) renderer: Arc<dyn Renderer>,
    pub(crate) python: Option<Arc<Host>>,
    pub(crate) metrics: Arc<Metrics>,
}

/// The services that adapters are made from. No service is given this.
pub(crate) struct Services {
    pub(crate) events: Arc<Events>,
    pub(crate) presence: Arc<Presence>,
    pub(crate) publisher: Arc<Publisher>,
    pub(crate) data: Arc<MinionData>,
    pub(crate) revocation: Arc<Revocation>,
    pub(crate) jobs: Arc<Jobs>,
    pub(crate) liveness: Arc<Liveness>,
    pub(crate) git: Arc<GitUpdater>,
    pub(crate) runners: Arc<HostedRunners>,
    pub(crate) requests: Arc<Requests>,
    pub(crate) group: Option<Arc<Membership>>,
    pub(crate) job_caches: Option<JobCaches>,
    /// Must be cancelled once the ports are served.
    pub(crate) starting: CancellationToken,
}

impl Services {
    /// Builds the services, and starts their periodic work on `tasks`. That leaves out
    /// [`MinionData::keep_writing`], which must outlive the other tasks, and [`GitUpdater::start`],
    /// which the daemon waits for.
    pub(crate) fn start(
        settings: Settings,
        parts: Parts,
        tasks: &Tasks,
    ) -> Result<Self, FleetError> {
        let minions = parts.minions;
        let metrics = parts.metrics;
        let keys = minions.keys();
        let presence = Arc::new(Presence::new(settings.timing));
        let sessions = Sessions::new(settings.sessions, parts.identity);
        let sessions = Arc::new(sessions.map_err(|error| FleetErrorKind::Config.because(error))?);
        let publisher = Arc::new(Publisher::new(
            settings.delivery,
            sessions.clone(),
            metrics.clone(),
        ));
        let group = parts
            .shared
            .map(|shared| join(shared, settings.timing, &presence, &publisher, tasks));
        let events = Arc::new(group.clone().map_or_else(Events::default, |group| {
            Events::shared_through(Box::new(move |event| {
                group.post(Message::Event(event.clone()))
            }))
        }));
        let data = Arc::new(MinionData::new(
            settings.data,
            minions.clone(),
            presence.clone(),
            publisher.clone(),
            events.clone(),
            metrics.clone(),
        ));
        let revocation = Arc::new(Revocation::new(
            settings.revocation,
            keys.clone(),
            sessions.clone(),
            presence.clone(),
            publisher.clone(),
            data.clone(),
            events.clone(),
        ));
        let admission = Admission::new(
            settings.admission,
            keys.clone(),
            sessions.clone(),
            revocation.clone(),
            presence.clone(),
            events.clone(),
            metrics.clone(),
        );
        let sign_ins = Arc::new(SignIns::new(
            admission,
            sessions.clone(),
            presence.clone(),
            metrics.clone(),
        ));
        let verifier = Arc::new(Verifier::new(
            settings.verifier,
            sessions.clone(),
            revocation.clone(),
        ));
        let for_jobs = JobDependencies {
            store: parts.job_store.clone(),
            publisher: publisher.clone(),
            data: data.clone(),
            revocation: revocation.clone(),
            presence: presence.clone(),
            events: events.clone(),
            metrics: metrics.clone(),
            group: group.clone(),
        };
        let jobs = Arc::new(Jobs::new(settings.jobs, for_jobs));
        let liveness = Arc::new(Liveness::new(
            settings.liveness,
            presence.clone(),
            jobs.clone(),
            events.clone(),
            group.clone(),
        ));
        let git = GitUpdater::new(
            settings.git,
            parts.git_remotes,
            events.clone(),
            metrics.clone(),
        );
        let python = parts.python.as_ref();
        let tops = Tops::new(&parts.config, python)?;
        let history = History::from_config(&parts.config, parts.job_store.clone())?;
        let runners = Arc::new(HostedRunners::new(
            parts.config,
            minions.clone(),
            parts.job_store.clone(),
            events.clone(),
            python,
            history,
        ));
        let starting = CancellationToken::new();
        let job_caches = parts.python.and_then(|host| {
            let automation = Automation {
                host,
                access: settings.access.clone(),
                events: events.clone(),
                runners: runners.clone(),
                job_store: parts.job_store,
                group: group.clone(),
            };
            automation.start(
                settings.automation,
                starting.clone().cancelled_owned(),
                tasks,
            )
        });
        let requests = Arc::new(Requests {
            settings: settings.requests,
            sign_ins: sign_ins.clone(),
            verifier,
            sessions: sessions.clone(),
            revocation: revocation.clone(),
            publisher: publisher.clone(),
            pillars: Pillars::new(
                parts.renderer,
                data.clone(),
                liveness.clone(),
                metrics.clone(),
            ),
            jobs: jobs.clone(),
            data: data.clone(),
            events: events.clone(),
            files: parts.files.into(),
            uploads: settings.uploads,
            peers: Peers {
                access: settings.access,
                jobs: jobs.clone(),
                runners: runners.clone(),
            },
            tops,
            file_turns: Semaphore::new(FILE_REQUESTS_AT_ONCE),
            metrics: metrics.clone(),
        });

        tasks.until_stopped(sessions.rotate_on_schedule());
        tasks.until_stopped(revocation.clone().keep_watching());
        tasks.until_stopped(data.clone().keep_healing());
        tasks.until_stopped(jobs.clone().keep_expiring());
        tasks.until_stopped(liveness.clone().keep_announcing());
        tasks.until_stopped(jobs.clone().keep_delivering());
        tasks.until_stopped(liveness::keep_probing(publisher.clone(), sign_ins));
        tasks.until_stopped(liveness::keep_register(minions.clone(), presence.clone()));
        if let Some(membership) = group.clone() {
            let messages = GroupMessages {
                membership,
                jobs: jobs.clone(),
                data: data.clone(),
                events: events.clone(),
            };
            tasks.until_stopped(messages.serve());
        }
        Ok(Self {
            events,
            presence,
            publisher,
            data,
            revocation,
            jobs,
            liveness,
            git: git.into(),
            runners,
            requests,
            group,
            job_caches,
            starting,
        })
    }
}

/// Starts this master's part in its group.
fn join(
    shared: Shared,
    timing: Timing,
    presence: &Arc<Presence>,
    publisher: &Arc<Publisher>,
    tasks: &Tasks,
) -> Arc<Membership> {
    let Shared {
        group,
        own_name,
        roll_file,
        keys,
        jobs,
    } = shared;
    tasks.until_stopped(group.clone().keep_checking());
    tasks.until_stopped(keys.clone().keep_in_step());
    tasks.until_stopped(jobs.clone().keep_catching_up());
    let uses = GroupDependencies {
        group,
        keys,
        roll_file,
        presence: presence.clone(),
        publisher: publisher.clone(),
        has_backlog: Box::new(move || jobs.has_backlog()),
    };
    let membership = Arc::new(Membership::new(own_name, timing, uses));
    tasks.until_stopped(membership.clone().keep_sending());
    tasks.until_stopped(membership.clone().keep_watching());
    tasks.until_stopped(membership.clone().keep_house());
    membership
}
