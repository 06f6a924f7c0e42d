//! Starting and stopping the master.

mod python;
mod services;
mod settings;
mod stores;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use salt_rs_cache::{CacheBackend, ErrorKind};
use salt_rs_fleet::{Drivers, FleetError, FleetErrorKind, Minions};
use salt_rs_model::files::create_dirs;
use salt_rs_model::{Config, ConfigError};
use salt_rs_pillar::Compiler;
use salt_rs_roots::Backends;
use salt_rs_settings::{Program, Review};
use salt_rs_wire::Transport;
use tokio::task::JoinSet;
use tracing::{info, warn};

use python::DaemonPython;
pub(crate) use services::{Parts, Services};
pub(crate) use settings::Settings;
pub(crate) use stores::Stores;

use crate::adapters::bridge::BridgedStores;
use crate::adapters::control_socket::{Commands, ControlSocket};
use crate::adapters::event_bus::EventBus;
use crate::adapters::local_clients::{ClientFiles, ExternalAuth, LocalClients};
use crate::adapters::metrics_endpoint::{MetricsEndpoint, MetricsPort};
use crate::adapters::ports::{BoundPorts, ConnectionLimiter, MinionPorts, PortSettings};
use crate::files::{FileServer, FileSettings};
use crate::keys::{OwnKeys, group_secret};
use crate::metrics::{Measured, Metrics};
use crate::pillar::CompilerPool;
use crate::tasks::Tasks;
use crate::{control, git};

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
    cache: Arc<dyn CacheBackend>,
    stores: Stores,
    renderer: CompilerPool,
    backends: Backends,
    python: Option<DaemonPython>,
    /// Whether the config cannot be carried out without Python Salt.
    needs_python: bool,
    metrics: Arc<Metrics>,
    network: Network,
}

/// What only root may be able to get.
struct Network {
    settings: PortSettings,
    limiter: Arc<ConnectionLimiter>,
    ports: BoundPorts,
    metrics_port: Option<MetricsPort>,
}

impl Daemon {
    /// Refuses unsupported settings, raises the limit on open files, and takes the ports.
    pub fn bind(config: Config, drivers: &dyn Drivers) -> Result<Self, FleetError> {
        let cache = drivers.cache(&config)?;
        let settings = Settings::from_config(&config)?;
        let has_settings_for_python = refuse_unsupported(&config)?;
        let metrics = Arc::new(Metrics::new());
        let cache = Arc::new(Measured {
            inner: cache,
            metrics: metrics.clone(),
        });
        let python = DaemonPython::new(&config)?;
        let host = python.as_ref().map(|python| python.host.clone());
        let stores = Stores::open(&config, drivers.group(&config)?)?;
        let minions = Arc::new(Minions::warmed(
            &config,
            cache.clone(),
            stores.keys.clone(),
        )?);
        let renderer = CompilerPool::new(&config, minions.clone(), host, metrics.clone())?;
        let backends = Backends::from_config(&config)?;
        git::require_program(
            &config,
            &[backends.remotes(), &renderer.git_remotes()].concat(),
        )?;
        for rule in settings.access.void_rules() {
            warn!("{rule}");
        }
        let network = Network {
            settings: settings.ports,
            limiter: ConnectionLimiter::for_open_files(
                settings.ports.max_open_files,
                metrics.clone(),
            )
            .into(),
            ports: BoundPorts::bind(&settings.ports)?,
            metrics_port: settings
                .metrics_address
                .map(MetricsPort::bind)
                .transpose()?,
        };
        Ok(Self {
            config,
            settings,
            minions,
            cache,
            stores,
            needs_python: has_settings_for_python || renderer.needs_python(),
            renderer,
            backends,
            python,
            metrics,
            network,
        })
    }

    /// The folders that the daemon writes to.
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
            minions,
            metrics,
            network,
            ..
        } = self;
        let PortSettings {
            interface,
            request_port,
            publish_port,
            transport,
            ..
        } = network.settings;
        if let Some(python) = self.python.as_ref().filter(|_| self.needs_python) {
            python.require().await?;
        }
        let host = self.python.as_ref().map(|python| python.host.clone());
        let files = FileServer::new(FileSettings::from_config(&config)?, self.backends.source());
        if self.stores.shared.is_some() {
            // A pair that was made here would not be the group's.
            group_secret(&config)?;
            if !self.cache.capabilities().is_on_network {
                warn!(
                    "the cache is not shared, so targets on grains and pillar miss the minions of the group's other masters"
                );
            }
        }
        let identity = OwnKeys::find(&config, &config.pki_dir()?)?.load(publish_port)?;
        minions.keys().prepare().await?;
        // Python's runners note their jobs there, and fail without it.
        create_dirs(&config.cachedir()?.join("proc"))
            .map_err(|error| FleetErrorKind::Outage.because(error))?;
        let parts = Parts {
            identity,
            config: config.clone(),
            minions: minions.clone(),
            git_remotes: [self.backends.remotes(), &self.renderer.git_remotes()].concat(),
            renderer: Arc::new(self.renderer),
            python: host.clone(),
            metrics: metrics.clone(),
            job_store: self.stores.jobs.clone(),
            shared: self.stores.shared.clone(),
            files,
        };
        settle_cache(&minions).await?;
        // If another master has these sockets, no service may have started.
        let access = self.settings.access.clone();
        let control_socket = ControlSocket::bind(&config, &access)?;
        let (event_bus, listeners) = EventBus::bind(&config, &access)?;
        let serves_clients = self.settings.serves_local_clients;
        let client_files = serves_clients.then(|| ClientFiles::create(&config, &access));
        let client_files = client_files.transpose()?;

        let tasks = Tasks::default();
        let services = Services::start(self.settings, parts, &tasks)?;
        if let Some(python) = self.python {
            let bridged = BridgedStores {
                cache: self.cache,
                jobs: self.stores.jobs,
                group: self.stores.shared.map(|shared| shared.group),
                membership: services.group.clone(),
            };
            python.serve(&config, bridged, services.runners.clone(), &tasks)?;
        }
        let writer = tokio::spawn(services.data.clone().keep_writing());
        services.git.start(&tasks).await;
        if let Some(group) = &services.group {
            group.wait_for_the_others().await;
        }
        let commands = Commands {
            settings_digest: control::settings_digest(&config, minions.location()),
            access: access.clone(),
            keys: minions.keys().clone(),
            jobs: services.jobs.clone(),
            data: services.data.clone(),
            revocation: services.revocation.clone(),
            liveness: services.liveness.clone(),
            events: services.events.clone(),
            git: services.git.clone(),
            group: services.group.clone(),
            seals_cache: crate::python::seals_cache(&config)?,
        };
        let local_clients = client_files.map(|files| LocalClients {
            files,
            access: access.clone(),
            jobs: services.jobs.clone(),
            runners: services.runners.clone(),
            external: ExternalAuth::new(&config, host.as_ref(), access.clone()),
            job_caches: services.job_caches.clone(),
            listeners,
            metrics: metrics.clone(),
        });
        tasks.until_stopped(control_socket.serve(commands, tasks.clone()));
        tasks.until_stopped(event_bus.serve(services.events.clone(), access, tasks.clone()));
        let mut listeners = network.serve(&services, local_clients, metrics, &tasks)?;
        info!("listening on {interface}, ports {publish_port} and {request_port}");
        services.starting.cancel();
        on_ready();

        stop.await;
        info!("stopping");
        let downtime = match transport {
            Transport::Tcp if services.publisher.subscribers().count() > 0 => LEAST_TCP_DOWNTIME,
            _ => Duration::ZERO,
        };
        listeners.shutdown().await;
        let downtime = tokio::time::sleep(downtime);
        tasks.stop.cancel();
        services.git.stop();
        tasks.tracker.close();
        let _ = tokio::time::timeout(GRACE, tasks.tracker.wait()).await;
        if let unwritten @ 1.. = services.data.flush(GRACE).await {
            warn!("stopping with the newest data of {unwritten} minions not in the cache");
        }
        writer.abort();
        if let Some(group) = &services.group {
            let _ = tokio::time::timeout(GRACE, group.say_goodbye()).await;
        }
        downtime.await;
        Ok(())
    }
}

impl Network {
    /// Returns the tasks that accept minions' connections.
    fn serve(
        self,
        services: &Services,
        local_clients: Option<LocalClients>,
        metrics: Arc<Metrics>,
        tasks: &Tasks,
    ) -> Result<JoinSet<()>, FleetError> {
        if let Some(port) = self.metrics_port {
            let endpoint = MetricsEndpoint {
                metrics,
                presence: services.presence.clone(),
                publisher: services.publisher.clone(),
                data: services.data.clone(),
                limiter: self.limiter.clone(),
                group: services.group.clone(),
            };
            endpoint.serve(port, tasks)?;
        }
        let ports = MinionPorts {
            settings: self.settings,
            limiter: self.limiter,
            requests: services.requests.clone(),
            local_clients,
            presence: services.presence.clone(),
            publisher: services.publisher.clone(),
        };
        ports.serve(self.ports, tasks)
    }
}

/// Fails on the settings that stop the daemon, and logs those that it carries on without. Returns
/// whether any needs Python Salt.
fn refuse_unsupported(config: &Config) -> Result<bool, ConfigError> {
    let mut review = Review::of(config, Program::Master)?;
    for warning in review.warnings() {
        warn!("{warning}");
    }
    Compiler::check_support(config, &mut review.stopping)?;
    review.stopping.refuse()?;
    Ok(review.needs_python)
}

/// Only a cache that contradicts the config keeps the master from starting.
async fn settle_cache(minions: &Minions) -> Result<(), FleetError> {
    if minions.caches_minion_data() {
        match minions.settle().await {
            Ok(description) => {
                info!("using the {description}");
                if let Some(misfit) = minions.misfit_with_python().await {
                    warn!("{misfit}");
                }
            }
            Err(error) if error.kind() == ErrorKind::Misconfigured => return Err(error.into()),
            Err(error) => warn!("{error}; starting all the same, and trying again"),
        }
    }
    Ok(())
}
