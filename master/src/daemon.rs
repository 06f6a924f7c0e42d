//! Starting and stopping the master.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use salt_rs_cache::{CacheBackend, ErrorKind};
use salt_rs_fleet::{FleetError, FleetErrorKind, Minions};
use salt_rs_model::Config;
use salt_rs_wire::Transport;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::{info, warn};

use crate::auth::{self, Admission, Credentials};
use crate::files::FileServer;
use crate::jobs::{self, JobCache, Syncer};
use crate::local_socket::LocalSocket;
use crate::metrics::{Endpoint, Measured, Metrics};
use crate::net::{ConnectionLimiter, Port};
use crate::serve::PillarSource;
use crate::settings::Settings;
use crate::state::Master;
use crate::{control, events, presence, records, unsupported};

/// How long requests under way, and then queued cache writes, get to finish.
const GRACE: Duration = Duration::from_secs(3);
/// On TCP, Salt's 3007 minion can spin for ever if its first try to reconnect succeeds. So the ports
/// close before the connections do, and a restart that waits for this process leaves them shut this long.
const LEAST_TCP_DOWNTIME: Duration = Duration::from_secs(3);

/// A master that has its ports. Between [`bind`](Self::bind) and [`run`](Self::run) a process can
/// give up root: nothing has been written yet.
pub struct Daemon {
    config: Config,
    settings: Settings,
    minions: Arc<Minions>,
    pillar: PillarSource,
    limiter: ConnectionLimiter,
    ports: [Port; 2],
    metrics: Arc<Metrics>,
    endpoint: Option<Endpoint>,
}

impl Daemon {
    /// Refuses unsupported settings, raises the limit on open files, and takes the ports.
    pub fn bind(config: Config, cache: Arc<dyn CacheBackend>) -> Result<Self, FleetError> {
        let settings = Settings::from_config(&config)?;
        unsupported::in_use(&config)?.refuse()?;
        let metrics = Arc::new(Metrics::new());
        let minions = Arc::new(Minions::warmed(
            &config,
            Arc::new(Measured(cache, metrics.clone())),
        )?);
        Ok(Self {
            pillar: PillarSource::new(&config, minions.clone())?,
            minions,
            limiter: ConnectionLimiter::for_open_files(settings.max_open_files, metrics.clone()),
            ports: Port::bind_both(&settings)?,
            endpoint: settings.metrics_address.map(Endpoint::bind).transpose()?,
            metrics,
            config,
            settings,
        })
    }

    /// The folders that it writes to.
    pub fn folders(&self) -> Result<[PathBuf; 3], FleetError> {
        let config = &self.config;
        Ok([
            config.pki_dir()?,
            config.cachedir()?,
            control::sock_dir(config)?,
        ])
    }

    /// Serves until `stop` resolves. `on_ready` is called once minions and commands are answered.
    pub async fn run(
        self,
        on_ready: impl FnOnce(),
        stop: impl Future<Output = ()>,
    ) -> Result<(), FleetError> {
        let Self {
            config,
            settings,
            minions,
            pillar,
            limiter,
            ports,
            metrics,
            endpoint,
        } = self;
        let master = Arc::new(Master {
            admission: Admission::from_config(&config)?,
            job_cache: JobCache::from_config(&config)?,
            syncer: Syncer::start().map_err(|error| FleetErrorKind::Outage.because(error))?,
            files: FileServer::from_config(&config)?,
            credentials: Credentials::load(&config, &settings, minions.keys())?,
            presence: presence::Presence::new(),
            subscribers: Default::default(),
            active_jobs: Default::default(),
            offers: Default::default(),
            events: Default::default(),
            writes: Default::default(),
            healer: Default::default(),
            arrivals: Default::default(),
            settings_digest: control::settings_digest(&config, minions.location()),
            metrics,
            settings,
            minions,
            pillar,
            limiter,
        });
        settle_cache(&master.minions).await?;
        let commands = LocalSocket::bind(control::socket_path(&config)?)?;
        let bus = events::Bus::bind(&config)?;

        let tasks = Tasks::default();
        let mut listeners = JoinSet::new();
        for port in ports {
            listeners.spawn(port.listen()?.serve(master.clone(), tasks.clone()));
        }
        if let Some(endpoint) = endpoint {
            tasks.until_stopped(endpoint.serve(master.clone(), tasks.clone())?);
        }
        tasks.until_stopped(control::serve(commands, master.clone(), tasks.clone()));
        tasks.until_stopped(bus.serve(master.clone(), tasks.clone()));
        tasks.until_stopped(auth::watch_keys(master.clone()));
        tasks.until_stopped(auth::rotate_on_schedule(master.clone()));
        tasks.until_stopped(presence::call_the_roll(master.clone()));
        tasks.until_stopped(presence::announce(master.clone()));
        tasks.until_stopped(presence::keep_in_touch(master.clone()));
        tasks.until_stopped(records::heal(master.clone()));
        tasks.until_stopped(jobs::expire(master.clone()));
        let writer = tokio::spawn(records::write(master.clone()));
        let Settings {
            interface,
            request_port,
            publish_port,
            ..
        } = master.settings;
        info!("listening on {interface}, ports {publish_port} and {request_port}");
        on_ready();

        stop.await;
        info!("stopping");
        let downtime = match master.settings.transport {
            Transport::Tcp if master.subscribers.count() > 0 => LEAST_TCP_DOWNTIME,
            _ => Duration::ZERO,
        };
        listeners.shutdown().await;
        let downtime = tokio::time::sleep(downtime);
        tasks.stop.cancel();
        tasks.tracker.close();
        let _ = tokio::time::timeout(GRACE, tasks.tracker.wait()).await;
        if let unwritten @ 1.. = master.writes.flush(GRACE).await {
            warn!("stopping with the newest data of {unwritten} minions not in the cache");
        }
        writer.abort();
        downtime.await;
        Ok(())
    }
}

/// Only a cache that contradicts the config keeps the master from starting.
async fn settle_cache(minions: &Minions) -> Result<(), FleetError> {
    if minions.caches_minion_data() {
        match minions.settle().await {
            Ok(description) => info!("using the {description}"),
            Err(error) if error.kind() == ErrorKind::Misconfigured => return Err(error.into()),
            Err(error) => warn!("{error}; starting all the same, and trying again"),
        }
    }
    Ok(())
}

/// The daemon's tasks, and the signal for them to end.
#[derive(Clone, Default)]
pub(crate) struct Tasks {
    pub(crate) tracker: TaskTracker,
    pub(crate) stop: CancellationToken,
}

impl Tasks {
    /// Runs a task that can be dropped at any point.
    pub(crate) fn until_stopped(&self, task: impl Future<Output = ()> + Send + 'static) {
        (self.tracker).spawn(self.stop.clone().run_until_cancelled_owned(task));
    }
}
