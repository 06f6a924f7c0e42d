//! Keeping the remotes of gitfs and git_pillar fetched.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::future::join_all;
use salt_rs_model::{Config, ConfigError, Fields};
use salt_rs_process::{Control, Signal};
use salt_rs_roots::git::{Fetch, Remote};
use serde::{Deserialize, Serialize};
use tokio::sync::{Semaphore, watch};
use tracing::{error, info};

use crate::events::{Events, Origin};
use crate::metrics::{Fault, Metrics};
use crate::tasks::{Tasks, on_own_thread};

/// More at once would run into `MaxStartups` of an SSH server.
const FETCHES_AT_ONCE: usize = 8;
/// After this long a fetch no longer counts among those, so that hung ones hold up no other.
const LONGEST_TURN: Duration = Duration::from_secs(5);
/// How long a starting master waits for the remotes that it has no copy of.
const LONGEST_FIRST_WAIT: Duration = Duration::from_secs(10);

/// Which remotes to fetch now.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct FetchRequest {
    /// `gitfs` or `git_pillar`, or else both.
    pub(crate) role: Option<String>,
    /// URLs or names. None stands for all.
    pub(crate) remotes: Vec<String>,
    /// The ref of a git_pillar remote.
    pub(crate) branch: Option<String>,
    pub(crate) extent: Extent,
}

/// How much is fetched.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) enum Extent {
    /// What has changed.
    #[default]
    Changes,
    /// All of it again, in place of the local copy.
    Everything,
    /// Only the remotes that have never been fetched.
    NewRemotes,
}

/// How the fetch of one remote went.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct FetchReport {
    /// The remote as the config names it, less any credentials.
    pub(crate) remote: String,
    /// Whether anything changed, or why it failed.
    pub(crate) outcome: Result<bool, String>,
}

#[derive(Clone, Copy)]
pub(crate) struct GitSettings {
    fires_events: bool,
}

impl GitSettings {
    pub(crate) fn from_config(config: &Config) -> Result<Self, ConfigError> {
        Ok(Self {
            fires_events: config.flag("fileserver_events")?.unwrap_or(false),
        })
    }
}

/// Fails if there are `remotes`, and no program to fetch them with.
pub(crate) fn require_program(config: &Config, remotes: &[Remote]) -> Result<(), ConfigError> {
    match remotes.first() {
        Some(remote) if salt_rs_process::which("git").is_none() => {
            let is_gitfs = remote.role() == "gitfs";
            let setting = if is_gitfs {
                "gitfs_remotes"
            } else {
                "ext_pillar"
            };
            Err(config.error(
                setting,
                "this needs the program git, which is not installed",
            ))
        }
        _ => Ok(()),
    }
}

pub(crate) struct GitUpdater {
    settings: GitSettings,
    /// Each remote, and whether its last fetch failed.
    remotes: Vec<(Remote, AtomicBool)>,
    turns: Semaphore,
    control: Arc<Control>,
    events: Arc<Events>,
    metrics: Arc<Metrics>,
}

impl GitUpdater {
    pub(crate) fn new(
        settings: GitSettings,
        remotes: Vec<Remote>,
        events: Arc<Events>,
        metrics: Arc<Metrics>,
    ) -> Self {
        let with_state = |remote| (remote, AtomicBool::new(false));
        Self {
            settings,
            remotes: remotes.into_iter().map(with_state).collect(),
            turns: Semaphore::new(FETCHES_AT_ONCE),
            control: Arc::default(),
            events,
            metrics,
        }
    }

    /// Fetches each remote now and after each of its intervals. The result resolves once those that
    /// had never been fetched have been tried, or soon.
    pub(crate) fn start(self: &Arc<Self>, tasks: &Tasks) -> impl Future<Output = ()> + use<> {
        let (first_tries, _) = watch::channel(());
        let mut by_interval = Vec::from_iter(0..self.remotes.len());
        by_interval.sort_by_key(|position| self.remotes[*position].0.interval());
        for position in self.one_for_each_copy(by_interval) {
            let this = self.clone();
            let remote = self.remotes[position].0.clone();
            let mut awaited = (!remote.has_been_fetched()).then(|| first_tries.subscribe());
            tasks.until_stopped(async move {
                loop {
                    // It has logged any failure.
                    let _ = this.fetch_one(position, Fetch::Changes).await;
                    awaited.take();
                    tokio::time::sleep(remote.interval()).await;
                }
            });
        }
        async move { _ = tokio::time::timeout(LONGEST_FIRST_WAIT, first_tries.closed()).await }
    }

    /// Kills the fetches that are under way, and any later one.
    pub(crate) fn stop(&self) {
        self.control.signal(Signal::KILL);
    }

    /// Fetches now, and reports on each remote that `request` names.
    pub(crate) async fn fetch(&self, request: &FetchRequest) -> Vec<FetchReport> {
        let is_wanted = |position: &usize| {
            let (remote, _) = &self.remotes[*position];
            request
                .role
                .as_ref()
                .is_none_or(|role| role == remote.role())
                && request
                    .branch
                    .as_deref()
                    .is_none_or(|own| Some(own) == remote.branch())
                && (request.remotes.is_empty()
                    || request.remotes.iter().any(|name| remote.is_called(name)))
                && (request.extent != Extent::NewRemotes || !remote.has_been_fetched())
        };
        let wanted = Vec::from_iter((0..self.remotes.len()).filter(is_wanted));
        let what = match request.extent {
            Extent::Everything => Fetch::Everything,
            Extent::Changes | Extent::NewRemotes => Fetch::Changes,
        };
        let fetched = self.one_for_each_copy(wanted.clone());
        let outcomes = join_all(
            fetched
                .iter()
                .map(|position| self.fetch_one(*position, what)),
        )
        .await;
        let report = |position: usize| {
            let (remote, _) = &self.remotes[position];
            let shares_copy = |other: &usize| self.remotes[*other].0.folder() == remote.folder();
            let outcome = outcomes[fetched.iter().position(shares_copy)?].clone();
            let remote = match remote.branch() {
                Some(branch) => format!("{branch} {}", remote.url()),
                None => remote.url().into(),
            };
            Some(FetchReport { remote, outcome })
        };
        wanted.into_iter().filter_map(report).collect()
    }

    /// Of the remotes at `positions` that share a local copy, the first.
    fn one_for_each_copy(&self, mut positions: Vec<usize>) -> Vec<usize> {
        let mut seen = HashSet::new();
        positions.retain(|position| seen.insert(self.remotes[*position].0.folder()));
        positions
    }

    async fn fetch_one(&self, position: usize, what: Fetch) -> Result<bool, String> {
        let (remote, _) = &self.remotes[position];
        let turn = self.turns.acquire().await;
        let fetch = {
            let remote = remote.clone();
            let control = self.control.clone();
            move || remote.fetch(what, &control)
        };
        let mut fetching = std::pin::pin!(async {
            let outcome = on_own_thread(fetch)
                .await
                .unwrap_or_else(|error| Err(error.into()));
            outcome.map_err(|error| error.to_string())
        });
        let outcome = match tokio::time::timeout(LONGEST_TURN, &mut fetching).await {
            Ok(outcome) => outcome,
            Err(_) => {
                drop(turn);
                fetching.await
            }
        };
        self.report(remote, &outcome);
        outcome
    }

    fn report(&self, remote: &Remote, outcome: &Result<bool, String>) {
        let (role, url) = (remote.role(), remote.url());
        match outcome {
            Ok(true) => info!("the {role} remote {url} has changed"),
            Ok(false) => {}
            Err(cause) => {
                let effect = if remote.has_been_fetched() {
                    "what was fetched before is still served"
                } else {
                    "its files are an error until that succeeds"
                };
                error!("cannot fetch the {role} remote {url}, so {effect}: {cause}");
                self.metrics.fail(Fault::Git);
            }
        }
        let mut failing = 0;
        for (other, is_failing) in &self.remotes {
            if other.folder() == remote.folder() {
                is_failing.store(outcome.is_err(), Ordering::Relaxed);
            }
            failing += i64::from(is_failing.load(Ordering::Relaxed));
        }
        self.metrics.failing_git_remotes.set(failing);
        if self.settings.fires_events && role == "gitfs" {
            let data = Fields::new()
                .with("changed", *outcome == Ok(true))
                .with("backend", role);
            (self.events).fire(Origin::Master, "salt/fileserver/gitfs/update", data);
        }
    }
}
