//! A daemon's background tasks: watching its grains, and keeping each master up to date.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use salt_rs_model::{Map, Unsupported, View};
use salt_rs_process::Control;
use salt_rs_settings::{InPillar, unsupported_in_pillar};
use tokio::time::{Instant, sleep};
use tracing::{debug, error, warn};

use crate::blocking::blocking;
use crate::functions::{self, Context, Failure, Reply};
use crate::link::{MasterLink, Remote};
use crate::python::PythonGrains;
use crate::source::Source;
use crate::state::Minion;
use crate::{guards, refresh_request};

/// How often the minion looks for a change in its grains.
const WATCH_PERIOD: Duration = Duration::from_secs(2);
/// How often the minion looks for a refresh request, a new pillar or a due mine update.
const POLL_PERIOD: Duration = Duration::from_millis(500);
const RETRY_DELAY: Duration = Duration::from_secs(30);

pub(crate) async fn watch_grains(minion: Arc<Minion>) -> Infallible {
    let starting = minion.clone();
    blocking(move || {
        let are_old = PythonGrains::are_saved(&starting);
        starting.grains();
        if are_old {
            starting.grains.refresh(&starting);
        }
    })
    .await;
    let mut refreshed = Instant::now();
    loop {
        let is_due = minion
            .settings
            .grains_refresh
            .is_some_and(|period| refreshed.elapsed() >= period);
        if is_due {
            refreshed = Instant::now();
        }
        let minion = minion.clone();
        blocking(move || {
            if is_due || minion.grains.is_host_changed() {
                minion.grains.refresh(&minion)
            } else {
                minion.grains.reread(&minion)
            }
        })
        .await;
        sleep(WATCH_PERIOD).await;
    }
}

/// Refreshes grains and pillar whenever a call asks. `seen` is the request from before the start.
pub(crate) async fn serve_refresh_requests(
    minion: Arc<Minion>,
    links: Vec<Arc<MasterLink>>,
    mut seen: Option<Vec<u8>>,
) -> Infallible {
    loop {
        sleep(POLL_PERIOD).await;
        let minion = minion.clone();
        let links = links.clone();
        seen = blocking(move || {
            let latest = refresh_request::latest(&minion.settings);
            if latest != seen {
                minion.grains.refresh(&minion);
                for link in &links {
                    link.outdate_pillar();
                }
            }
            latest
        })
        .await;
    }
}

/// Fetches a master's pillar whenever it is outdated, or the master has not seen the grains.
pub(crate) async fn report_grains(minion: Arc<Minion>, link: Arc<MasterLink>) -> Infallible {
    loop {
        sleep(POLL_PERIOD).await;
        let Some(remote) = link.remote() else {
            continue;
        };
        if Source::new(&minion, Some(remote.clone())).is_up_to_date() {
            continue;
        }
        let minion = minion.clone();
        if let Err(error) =
            blocking(move || Source::new(&minion, Some(remote)).refresh_pillar()).await
        {
            warn!("cannot send the new grains yet: {error}");
            sleep(RETRY_DELAY).await;
        }
    }
}

/// Logs what each new pillar asks for that this minion will not do, unless the last asked the same.
pub(crate) async fn log_unsupported_pillar(
    minion: Arc<Minion>,
    link: Arc<MasterLink>,
) -> Infallible {
    let mut examined = std::sync::Weak::new();
    let mut named = Vec::new();
    loop {
        let pillar = link.remote().and_then(|remote| remote.master.pillar.last());
        if let Some(pillar) = pillar.filter(|pillar| !examined.ptr_eq(&Arc::downgrade(pillar))) {
            let found = unsupported_in(&minion, pillar.data.view());
            for message in found.iter().filter(|message| !named.contains(*message)) {
                error!("{message}");
            }
            named = found;
            examined = Arc::downgrade(&pillar);
        }
        sleep(POLL_PERIOD).await;
    }
}

fn unsupported_in(minion: &Minion, pillar: View<'_>) -> Vec<String> {
    let is_ignored =
        |name| Unsupported::new(&minion.config).is_ok_and(|found| found.is_ignored(name));
    let message = |found: InPillar| {
        format!(
            "'{}' in the pillar is ignored, because salt-rs does not support {}: {}",
            found.key,
            found.feature,
            found.entries.join(", ")
        )
    };
    let found = unsupported_in_pillar(pillar).into_iter();
    found
        .filter(|found| !(is_ignored(found.key) || found.runs_in_python && minion.python.is_some()))
        .map(message)
        .collect()
}

/// Sends `mine_functions` to each new master, and then every `mine_interval`.
pub(crate) async fn keep_mine_updated(minion: Arc<Minion>, link: Arc<MasterLink>) -> Infallible {
    let Some(interval) = minion.settings.mine_interval else {
        return std::future::pending().await;
    };
    let mut updated_master = String::new();
    let mut due = Instant::now();
    loop {
        if let Some(remote) = link
            .remote()
            .filter(|remote| remote.master.to_string() != updated_master || due <= Instant::now())
        {
            let minion = minion.clone();
            updated_master = remote.master.to_string();
            let wait = match blocking(move || update_mine(&minion, remote)).await {
                Err(Failure::Failed(why)) => {
                    warn!("cannot update the mine yet: {why}");
                    interval.min(RETRY_DELAY)
                }
                // That is a blackout, and the update is due as soon as it ends.
                Err(Failure::Invalid(why)) => {
                    debug!("the mine is not updated: {why}");
                    WATCH_PERIOD
                }
                _ => interval,
            };
            due = Instant::now() + wait;
        }
        sleep(POLL_PERIOD).await;
    }
}

fn update_mine(minion: &Minion, remote: Arc<Remote>) -> Result<Reply, Failure> {
    const FUNCTION: &str = "mine.update";
    // Each of the other masters has a task of its own.
    let source = &Source::new(minion, Some(remote)).without_other_masters();
    guards::check_blackout(minion, source, FUNCTION)?;
    let context = Context {
        minion,
        source,
        control: &Control::default(),
        job: &Map::default(),
    };
    functions::run(context, FUNCTION, &[])
}
