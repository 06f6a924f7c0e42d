//! `salt-rs minion`: starting and stopping.

use std::fs::{File, TryLockError};
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use salt_rs_model::Config;
use tokio::task::JoinSet;
use tracing::{error, info, warn};

use crate::error::{Failed, Unavailable};
use crate::jobs::{Dispatcher, Journal};
use crate::link::{Authenticator, MasterLink};
use crate::state::Minion;
use crate::{MinionError, background, private, refresh_request, unsupported};

/// How long a stop waits for jobs to end and return.
const STOP_TIMEOUT: Duration = Duration::from_secs(3);

/// A minion whose config has been checked.
pub struct Daemon(Arc<Minion>);

impl Daemon {
    /// Checks the config. Nothing is written or contacted yet.
    pub fn new(config: Config) -> Result<Self, MinionError> {
        unsupported::for_daemons(&config)?.refuse()?;
        let minion = Minion::new(config)?;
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
        Ok(Self(minion.into()))
    }

    /// The folders that the daemon writes to.
    pub fn folders(&self) -> [PathBuf; 2] {
        [&self.0.settings.pki_dir, &self.0.settings.cachedir].map(Clone::clone)
    }

    /// The path of the daemon's pid file, given the `configured` value of the setting `pidfile`.
    pub fn pid_file(&self, configured: PathBuf) -> PathBuf {
        match configured.file_name() {
            Some(name) if self.0.settings.has_pid_file_by_id => configured
                .with_file_name("salt")
                .join(self.0.settled_id().as_str())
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
        let minion = self.0;
        restrict_root_dir(&minion.config)?;
        let _lock = lock(&minion)?;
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
