//! `salt-rs minion`: starting, the chores, and stopping.

use std::convert::Infallible;
use std::fs::{File, TryLockError};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use salt_rs_model::{Config, Map, files};
use salt_rs_process::Control;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};
use tracing::{error, info, warn};

use crate::functions::{self, Context, Failure};
use crate::jobs::{Dispatcher, Journal};
use crate::link::{Enrolment, Uplink};
use crate::source::Source;
use crate::state::{Minion, blocking};
use crate::{MinionError, unsupported};

/// How often the minion looks for a change in its grains.
const WATCH_PERIOD: Duration = Duration::from_secs(2);
const AFTER_FAILED_REFRESH: Duration = Duration::from_secs(30);
/// How long a stop waits for jobs to end and return.
const STOP_PATIENCE: Duration = Duration::from_secs(3);

/// A minion whose config has been checked.
pub struct Daemon(Arc<Minion>);

impl Daemon {
    /// Nothing is written or contacted yet.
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

    /// The folders that it writes to.
    pub fn folders(&self) -> [PathBuf; 2] {
        [&self.0.settings.pki_dir, &self.0.settings.cachedir].map(Clone::clone)
    }

    /// Runs until `stop` gives its reason, which is passed on. `on_ready` is called once the minion
    /// has its key, whether or not a master answers.
    pub async fn run<T>(
        self,
        on_ready: impl FnOnce(),
        stop: impl Future<Output = T>,
    ) -> Result<T, MinionError> {
        let minion = self.0;
        let _lock = lock(&minion)?;
        let enrolment = Enrolment::new(minion.clone())?;
        let (journal, undelivered) =
            Journal::open(minion.settings.own_dir("jobs")).map_err(|error| {
                MinionError::Unavailable(format!("cannot tell which jobs have run: {error}"))
            })?;
        info!("starting as {}", minion.id());
        on_ready();

        let dispatcher = Arc::new(Dispatcher::new(minion.clone(), journal));
        let (mut connections, mut chores, mut uplinks) =
            (JoinSet::new(), JoinSet::new(), Vec::new());
        for masters in &enrolment.settings.groups {
            let (uplink, connection) =
                Uplink::new(enrolment.clone(), masters.clone(), dispatcher.clone());
            connections.spawn(connection);
            chores.spawn(report_grains(minion.clone(), uplink.clone()));
            chores.spawn(feed_mine(minion.clone(), uplink.clone()));
            uplinks.push(uplink);
        }
        chores.spawn(watch_grains(minion.clone()));
        dispatcher.resume(undelivered, &uplinks);

        let outcome = tokio::select! {
            reason = stop => Ok(reason),
            refusal = last_refusal(&mut connections) => Err(refusal),
        };
        dispatcher
            .wind_down(if outcome.is_ok() {
                STOP_PATIENCE
            } else {
                Duration::ZERO
            })
            .await;
        outcome
    }
}

/// Two daemons with one key would each run every job.
fn lock(minion: &Minion) -> Result<File, MinionError> {
    let (dir, path) = (minion.settings.own_dir(""), minion.settings.own_dir("lock"));
    let file =
        files::create_dirs(&dir).and_then(|()| File::open(&path).or_else(|_| File::create(&path)));
    let file = file.map_err(|error| {
        MinionError::Unavailable(format!(
            "cannot open {} (cachedir): {error}",
            path.display()
        ))
    })?;
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => Err(MinionError::Unavailable(format!(
            "another minion is running with the cachedir {}",
            minion.settings.cachedir.display()
        ))),
        _ => Ok(file),
    }
}

async fn last_refusal(connections: &mut JoinSet<MinionError>) -> MinionError {
    loop {
        match connections.join_next().await {
            Some(Ok(refusal)) if connections.is_empty() => return refusal,
            Some(Ok(refusal)) => error!("{refusal}. Then restart the minion"),
            Some(Err(error)) => {
                return MinionError::Failed(format!("a bug ended a connection: {error}"));
            }
            None => return std::future::pending().await,
        }
    }
}

async fn watch_grains(minion: Arc<Minion>) -> Infallible {
    let mut refreshed = Instant::now();
    loop {
        let is_due =
            (minion.settings.grains_refresh).is_some_and(|period| refreshed.elapsed() >= period);
        if is_due {
            refreshed = Instant::now();
        }
        let minion = minion.clone();
        blocking(move || match is_due || minion.grains.is_host_changed() {
            true => minion.grains.refresh(&minion),
            false => minion.grains.reread(&minion),
        })
        .await;
        sleep(WATCH_PERIOD).await;
    }
}

/// Sends a master the grains whenever it has not seen them.
async fn report_grains(minion: Arc<Minion>, uplink: Arc<Uplink>) -> Infallible {
    loop {
        sleep(WATCH_PERIOD / 4).await;
        let (minion, Some(remote)) = (minion.clone(), uplink.remote()) else {
            continue;
        };
        if Source::new(&minion, Some(remote.clone())).is_up_to_date() {
            continue;
        }
        if let Err(error) =
            blocking(move || Source::new(&minion, Some(remote)).refresh_pillar()).await
        {
            warn!("cannot send the new grains yet: {error}");
            sleep(AFTER_FAILED_REFRESH).await;
        }
    }
}

/// Sends `mine_functions` to each new master, and then every `mine_interval`.
async fn feed_mine(minion: Arc<Minion>, uplink: Arc<Uplink>) -> Infallible {
    let Some(interval) = minion.settings.mine_interval else {
        return std::future::pending().await;
    };
    let (mut fed, mut due) = (String::new(), Instant::now());
    loop {
        if let Some(remote) = uplink
            .remote()
            .filter(|remote| remote.master.to_string() != fed || due <= Instant::now())
        {
            let minion = minion.clone();
            fed = remote.master.to_string();
            let update = move || {
                let (source, control, job) = (
                    &Source::new(&minion, Some(remote)),
                    &Control::default(),
                    &Map::default(),
                );
                functions::run(
                    Context {
                        minion: &minion,
                        source,
                        control,
                        job,
                    },
                    "mine.update",
                    &[],
                )
            };
            due = Instant::now()
                + match blocking(update).await {
                    Err(Failure::Failed(why)) => {
                        warn!("cannot update the mine yet: {why}");
                        interval.min(AFTER_FAILED_REFRESH)
                    }
                    _ => interval,
                };
        }
        sleep(WATCH_PERIOD / 4).await;
    }
}
