//! `salt-rs minion`: starting and stopping.

use std::convert::Infallible;
use std::fs::{File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use salt_rs_model::Config;
use salt_rs_python::bus;
use salt_rs_settings::Program;
use tokio::task::JoinSet;
use tracing::{error, info, warn};

use crate::blocking::blocking;
use crate::error::{Failed, Unavailable};
use crate::jobs::{Dispatcher, Journal};
use crate::link::{Authenticator, MasterLink};
use crate::python::timers::Timers;
use crate::state::Minion;
use crate::{MinionError, background, private, refresh_request, unsupported};

/// How long a stop waits for jobs to end and return.
const STOP_TIMEOUT: Duration = Duration::from_secs(3);

/// A minion whose config has been checked.
pub struct Daemon {
    minion: Arc<Minion>,
    /// Whether the config cannot be carried out without Python Salt.
    needs_python: bool,
    /// Where the event sockets for Python Salt go.
    bus_folder: Option<PathBuf>,
}

impl Daemon {
    /// Checks the config. Nothing is written or contacted yet.
    pub fn new(config: Config) -> Result<Self, MinionError> {
        let needs_python = unsupported::refuse(&config, Program::Minion)?;
        let mut minion = Minion::new(config)?;
        if let Some(python) = &mut minion.python {
            python.starts_on_saved_grains = true;
        }
        if !minion.settings.has_master {
            let setting = if minion.config.text("master_type")?.as_deref() == Some("disable") {
                "master_type"
            } else {
                "file_client"
            };
            let problem =
                "with no master a daemon has nothing to do, and 'salt-rs call' needs none";
            return Err(minion.config.error(setting, problem).into());
        }
        let bus_folder = minion
            .python
            .as_ref()
            .map(|_| bus::folder(&minion.config, "minion"));
        let mut bus_folder = bus_folder.transpose()?;
        if minion.settings.has_sockets_by_id {
            bus_folder = bus_folder.map(|folder| folder.join(minion.settled_id().as_str()));
        }
        Ok(Self {
            minion: minion.into(),
            needs_python,
            bus_folder,
        })
    }

    /// The folders that the daemon writes to.
    pub fn folders(&self) -> Vec<PathBuf> {
        let settings = &self.minion.settings;
        [&settings.pki_dir, &settings.cachedir]
            .into_iter()
            .chain(&self.bus_folder)
            .cloned()
            .collect()
    }

    /// The path of the daemon's pid file, given the `configured` value of the setting `pidfile`.
    pub fn pid_file(&self, configured: PathBuf) -> PathBuf {
        match configured.file_name() {
            Some(name) if self.minion.settings.has_pid_file_by_id => configured
                .with_file_name("salt")
                .join(self.minion.settled_id().as_str())
                .join(name),
            _ => configured,
        }
    }

    /// Runs until `stop` gives its reason, which is passed on. `on_ready` is called once the minion
    /// has its key, whether or not a master answers.
    pub async fn run<T>(
        self,
        on_ready: impl FnOnce(),
        stop: impl Future<Output = T>,
    ) -> Result<T, MinionError> {
        let minion = self.minion;
        restrict_root_dir(&minion.config)?;
        let _lock = lock(&minion)?;
        prepare_python(minion.clone(), self.needs_python).await?;
        let last_refresh_request = refresh_request::latest(&minion.settings);
        let authenticator = Authenticator::new(minion.clone())?;
        let (journal, undelivered) =
            Journal::open(minion.settings.own_dir("jobs")).map_err(Unavailable::Journal)?;
        info!("starting as {}", minion.id());
        on_ready();

        let dispatcher = Arc::new(Dispatcher::new(minion.clone(), journal));
        let mut connections = JoinSet::new();
        let mut tasks = JoinSet::new();
        let mut links = Vec::new();
        for masters in &authenticator.settings.groups {
            let (link, connection) =
                MasterLink::new(authenticator.clone(), masters.clone(), dispatcher.clone());
            connections.spawn(connection);
            tasks.spawn(background::report_grains(minion.clone(), link.clone()));
            tasks.spawn(background::log_unsupported_pillar(
                minion.clone(),
                link.clone(),
            ));
            tasks.spawn(background::keep_mine_updated(minion.clone(), link.clone()));
            links.push(link);
        }
        tasks.spawn(background::watch_grains(minion.clone()));
        tasks.spawn(background::serve_refresh_requests(
            minion.clone(),
            links.clone(),
            last_refresh_request,
        ));
        if let Some(folder) = &self.bus_folder {
            start_python_tasks(&minion, &dispatcher, &links, folder, &mut tasks);
        }
        dispatcher.resume(undelivered, &links);

        let outcome = tokio::select! {
            reason = stop => Ok(reason),
            refusal = last_refusal(&mut connections) => Err(refusal),
        };
        dispatcher
            .shut_down(if outcome.is_ok() {
                STOP_TIMEOUT
            } else {
                Duration::ZERO
            })
            .await;
        outcome
    }
}

/// If `is_needed`, this fails unless a child can start.
async fn prepare_python(minion: Arc<Minion>, is_needed: bool) -> Result<(), MinionError> {
    blocking(move || {
        let Some(python) = &minion.python else {
            return Ok(());
        };
        let host = python.host(&minion).map_err(Unavailable::RootDir)?;
        if is_needed {
            info!(
                "using Salt {}, in {}",
                host.probe()?,
                host.interpreter().path().display()
            );
        }
        Ok(())
    })
    .await
}

fn start_python_tasks(
    minion: &Arc<Minion>,
    dispatcher: &Arc<Dispatcher>,
    links: &[Arc<MasterLink>],
    #[cfg_attr(windows, expect(unused_variables))] bus_folder: &Path,
    tasks: &mut JoinSet<Infallible>,
) {
    let timers = Arc::new(Timers::new(
        minion.clone(),
        dispatcher.clone(),
        links.into(),
    ));
    #[cfg(unix)]
    match crate::python::bus::Bus::open(minion.clone(), links.into(), timers.clone(), bus_folder) {
        Ok(serving) => _ = tasks.spawn(serving),
        Err(error) => error!(
            "Python Salt cannot fire events, or change the mine, schedule or beacons: {error}"
        ),
    }
    tasks.spawn(timers.keep_running());
    if let Some(link) = links.first() {
        tokio::spawn(dispatcher.clone().apply_startup_states(link.clone()));
    }
}

/// On Windows the default `root_dir` is the minion's alone, and any user could add to the config in it.
fn restrict_root_dir(config: &Config) -> Result<(), MinionError> {
    if cfg!(windows) && config.value("root_dir").is_none() {
        private::create_dir(&config.root_dir()?).map_err(Unavailable::RootDir)?;
    }
    Ok(())
}

/// Two daemons with one key would each run every job.
fn lock(minion: &Minion) -> Result<File, Unavailable> {
    let path = minion.settings.lock_file();
    let file = minion
        .settings
        .create_own_dir()
        .and_then(|()| File::open(&path).or_else(|_| File::create(&path)));
    let file = match file {
        Ok(file) => file,
        Err(source) => return Err(Unavailable::OpenLock { path, source }),
    };
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => Err(Unavailable::AlreadyRunning {
            cachedir: minion.settings.cachedir.clone(),
        }),
        Err(TryLockError::Error(error)) if error.kind() == io::ErrorKind::Unsupported => {
            warn!(
                "{} takes no lock, so a second minion would go unnoticed",
                path.display()
            );
            Ok(file)
        }
        Err(TryLockError::Error(source)) => Err(Unavailable::Lock { path, source }),
        Ok(()) => Ok(file),
    }
}

async fn last_refusal(connections: &mut JoinSet<MinionError>) -> MinionError {
    loop {
        match connections.join_next().await {
            Some(Ok(refusal)) if connections.is_empty() => return refusal,
            Some(Ok(refusal)) => error!("{refusal}. Then restart the minion"),
            Some(Err(error)) => {
                return Failed::Panic(error).into();
            }
            None => return std::future::pending().await,
        }
    }
}
