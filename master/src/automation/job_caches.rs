//! `master_job_cache` and `ext_job_cache`, which get a copy of each job and return. The master's own job
//! cache keeps them too, and nothing waits for these but Salt's own clients, which read them.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use salt_rs_model::{Config, ConfigError, Fields, Jid, MinionId};
use tokio::sync::watch;
use tracing::error;

use super::Automation;
use crate::events::{Event, Following, Origin};
use crate::python::{self, Workers};
use crate::tasks::{Tasks, every};

/// How many of the latest jobs are known to have been saved.
const REMEMBERED: usize = 1000;
const LONGEST_WAIT_FOR_JOB: Duration = Duration::from_secs(3);
const EXPIRY_PERIOD: Duration = Duration::from_hours(1);

pub(super) struct Names {
    pub(super) of_master: Vec<String>,
    pub(super) external: Vec<String>,
}

impl Names {
    pub(super) fn from_config(config: &Config) -> Result<Self, ConfigError> {
        let of_master = python::names(config, "master_job_cache")?;
        let mut external = python::names(config, "ext_job_cache")?;
        external.retain(|name| !of_master.contains(name) && name != "local_cache");
        Ok(Self {
            of_master,
            external,
        })
    }

    fn all(&self) -> Vec<&String> {
        self.of_master.iter().chain(&self.external).collect()
    }
}

/// Tells when a job has been handed to the other job caches.
#[derive(Clone)]
pub(crate) struct JobCaches(watch::Receiver<VecDeque<String>>);

impl JobCaches {
    /// Gives up after a few seconds.
    pub(crate) async fn wait_for(&self, jid: &Jid) {
        let mut saved = self.0.clone();
        let is_saved = saved.wait_for(|jids| jids.iter().any(|saved| saved == jid.as_str()));
        let _ = tokio::time::timeout(LONGEST_WAIT_FOR_JOB, is_saved).await;
    }
}

struct Copier {
    names: Names,
    uses: Automation,
    /// One for jobs, so that none waits behind returns, and one for returns.
    workers: Workers,
    saved: watch::Sender<VecDeque<String>>,
}

pub(super) fn start(names: Names, uses: &Automation, tasks: &Tasks) -> Option<JobCaches> {
    if names.all().is_empty() {
        return None;
    }
    let (saved, waiting) = watch::channel(VecDeque::new());
    let copier = Arc::new(Copier {
        names,
        uses: uses.clone(),
        workers: Workers::new(&uses.host, 2),
        saved,
    });
    let follow = || uses.events.follow("the external job cache");
    tasks.until_stopped(copier.clone().copy_jobs(follow()));
    tasks.until_stopped(copier.clone().copy_returns(follow()));
    tasks.until_stopped(copier.keep_expiring());
    Some(JobCaches(waiting))
}

/// The jid of an event under `salt/job/<jid>/<kind>`.
fn jid_of(event: &Event, kind: &str) -> Option<Jid> {
    let mut parts = event.tag.strip_prefix("salt/job/")?.split('/');
    let jid = Jid::new(parts.next()?).ok()?;
    (parts.next() == Some(kind)).then_some(jid)
}

impl Copier {
    async fn send(&self, function: &'static str, arguments: Fields, what: impl std::fmt::Display) {
        if let Err(error) = self.workers.ask(function, arguments).await {
            error!("the external job cache has not taken {what}: {error}");
        }
    }

    async fn copy_jobs(self: Arc<Self>, mut events: Following) {
        loop {
            let event = events.next().await;
            let Some(jid) = jid_of(&event, "new").filter(|_| event.origin == Origin::Master) else {
                continue;
            };
            let load = Fields::copy(event.data.view(), &["_stamp", "missing"]);
            let arguments = Fields::new()
                .with("names", self.names.all())
                .with("load", load);
            self.send("returners.save_job", arguments, format!("job {jid}"))
                .await;
            self.saved.send_modify(|jids| {
                jids.truncate(REMEMBERED);
                jids.push_front(jid.as_str().into());
            });
        }
    }

    async fn copy_returns(self: Arc<Self>, mut events: Following) {
        loop {
            let event = events.next().await;
            if let (Some(jid), Origin::Minion(id)) = (jid_of(&event, "ret"), &event.origin) {
                self.copy_return(&jid, id, &event).await;
            }
        }
    }

    async fn copy_return(&self, jid: &Jid, id: &MinionId, event: &Event) {
        let job = self.uses.job_store.load(jid).await.ok().flatten();
        let job = job.as_ref().map(|job| job.view());
        // Only a job that a master has sent says which returners its minions write to by themselves.
        let own_returners = job.and_then(|job| job.text("ret"));
        let mut names = self.names.all();
        names.retain(|name| {
            self.names.of_master.contains(name)
                || own_returners.is_none_or(|own| own.split(',').all(|own| own != *name))
        });
        if names.is_empty() {
            return;
        }
        let unasked = job.filter(|_| own_returners.is_none());
        let arguments = Fields::new()
            .with("names", names)
            .with("load", Fields::copy(event.data.view(), &["_stamp"]))
            .with(
                "job",
                unasked.map(|job| Fields::copy(job, &[]).with("minions", vec![id])),
            );
        self.send(
            "returners.save_return",
            arguments,
            format!("the return of {id} for job {jid}"),
        )
        .await;
    }

    async fn keep_expiring(self: Arc<Self>) {
        let mut timer = every(EXPIRY_PERIOD);
        timer.tick().await;
        while !self.names.of_master.is_empty() {
            timer.tick().await;
            let arguments = Fields::new().with("names", &self.names.of_master);
            self.send(
                "returners.expire",
                arguments,
                "the order to remove old jobs",
            )
            .await;
        }
    }
}
