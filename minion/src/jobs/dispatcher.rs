//! Starting each job once, and seeing its return through.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use salt_rs_model::{Fields, Map, Packed};
use tokio::sync::{Semaphore, oneshot};
use tokio::time::{Instant, sleep};
use tracing::{error, warn};

use super::job::Job;
use super::journal::{Journal, Undelivered};
use crate::link::Uplink;
use crate::process::Control;
use crate::source::Source;
use crate::state::{Minion, blocking};

const INTERRUPTED: &str = "The minion stopped before this job ended. The job may have done any part of its work, and was not run again.";

pub(crate) struct Dispatcher {
    minion: Arc<Minion>,
    journal: Journal,
    turns: Semaphore,
    is_stopping: AtomicBool,
}

impl Dispatcher {
    pub(crate) fn new(minion: Arc<Minion>, journal: Journal) -> Self {
        Self {
            turns: Semaphore::new(minion.settings.most_jobs_at_once),
            is_stopping: AtomicBool::new(false),
            minion,
            journal,
        }
    }

    /// Starts a job that a master has sent, and returns whether it is new.
    pub(crate) fn take(self: &Arc<Self>, fields: Packed, uplink: &Arc<Uplink>) -> bool {
        let job = match Job::read(fields) {
            Ok(job) => job,
            Err(problem) => {
                warn!("dropped a job: {problem}");
                return false;
            }
        };
        // A job that is left alone now can be asked for after the restart.
        let is_wanted = job.is_instant() || !self.is_stopping.load(Ordering::Relaxed);
        let is_new = is_wanted && self.journal.is_new(&job.jid);
        if is_new {
            tokio::spawn(self.clone().see_through(job.into(), uplink.clone()));
        }
        is_new
    }

    async fn see_through(self: Arc<Self>, job: Arc<Job>, uplink: Arc<Uplink>) {
        let Some(remote) = uplink.remote() else {
            return;
        };
        if !self
            .blocking(&job, |this, job| job.is_for(&this.minion))
            .await
        {
            return self.journal.pass(job.jid.clone());
        }
        // Denying a job that is on its way would make the master give up on it.
        if job.sought().is_some_and(|jid| !self.journal.has_seen(&jid)) {
            uplink.catch_up().await;
        }
        let (master, control) = (remote.master.to_string(), Arc::<Control>::default());
        let _running = self
            .minion
            .running
            .add(&job.jid, job.summary(), control.clone());
        let run = {
            let control = control.clone();
            move |this: &Self, job: &Job| {
                job.run(
                    &this.minion,
                    &Source::new(&this.minion, Some(remote)),
                    &control,
                )
            }
        };
        if job.wants_start_event() {
            let tag = format!("salt/job/{}/start/{}", job.jid, self.minion.id());
            uplink.fire(
                &tag,
                Fields::new().with("data", job.outline().with("id", self.minion.id())),
            );
        }
        if job.is_instant() {
            uplink
                .deliver(&self.on_own_thread(&job, run).await, &master)
                .await;
            return self.journal.pass(job.jid.clone());
        }

        if !self.save(&job, &master, job.failure(INTERRUPTED, 1)).await {
            // With a full disk the operator needs jobs more than ever. Once the master knows that
            // this one has started, it will not offer it again.
            uplink.catch_up().await;
        }
        let result = tokio::select! {
            biased;
            signal = control.killed() => job.failure(&format!("The job was killed by signal {}.", signal.0), 128 + i64::from(signal.0)),
            result = async {
                let _turn = self.turns.acquire().await;
                self.on_own_thread(&job, run).await
            } => result,
        };
        self.save(&job, &master, result.clone()).await;
        uplink.deliver(&result, &master).await;
        self.blocking(&job, |this, job| this.journal.close(job.jid.clone()))
            .await;
    }

    async fn save(self: &Arc<Self>, job: &Arc<Job>, master: &str, result: Packed) -> bool {
        let master = master.to_owned();
        let saved = self
            .blocking(job, move |this, job| {
                this.journal.save(&job.jid, &master, &result)
            })
            .await;
        (saved.inspect_err(|error| {
            error!(
                "the return of job {} would not outlive a restart: {error}",
                job.jid
            )
        }))
        .is_ok()
    }

    async fn blocking<T: Send + 'static>(
        self: &Arc<Self>,
        job: &Arc<Job>,
        work: impl FnOnce(&Self, &Job) -> T + Send + 'static,
    ) -> T {
        let (this, job) = (self.clone(), job.clone());
        blocking(move || work(&this, &job)).await
    }

    /// A job that never ends must not use up the threads that the others share.
    async fn on_own_thread(
        self: &Arc<Self>,
        job: &Arc<Job>,
        run: impl FnOnce(&Self, &Job) -> Packed + Send + 'static,
    ) -> Packed {
        let ((done, result), runtime) = (oneshot::channel(), tokio::runtime::Handle::current());
        let (this, its_job) = (self.clone(), job.clone());
        let thread = std::thread::Builder::new()
            .stack_size(8 << 20)
            .spawn(move || {
                let _runtime = runtime.enter();
                let _ = done.send(run(&this, &its_job));
            });
        match thread {
            Ok(_) => (result.await).unwrap_or_else(|_| {
                job.failure(
                    "The job met a bug in salt-rs. The minion's stderr has the details.",
                    1,
                )
            }),
            Err(error) => job.failure(
                &format!("The job was not run: cannot start a thread: {error}"),
                1,
            ),
        }
    }

    /// Sends the returns that were left over when the minion last stopped.
    pub(crate) fn resume(self: &Arc<Self>, undelivered: Vec<Undelivered>, uplinks: &[Arc<Uplink>]) {
        for Undelivered {
            jid,
            master,
            result,
        } in undelivered
        {
            let Some(uplink) = (uplinks
                .iter()
                .find(|uplink| uplink.serves(&master))
                .or(uplinks.first()))
            .cloned() else {
                return;
            };
            let summary = Map::default()
                .with("jid", jid.as_str())
                .with("fun", result.view().get("fun"));
            let (this, running) = (
                self.clone(),
                self.minion.running.add(&jid, summary, Arc::default()),
            );
            tokio::spawn(async move {
                uplink.deliver(&result, &master).await;
                blocking(move || this.journal.close(jid)).await;
                drop(running);
            });
        }
    }

    /// Takes no more jobs, and waits a while for the others. Their commands are left running,
    /// because one may be the upgrade that is restarting the minion.
    pub(crate) async fn wind_down(&self, patience: Duration) {
        self.is_stopping.store(true, Ordering::Relaxed);
        let (running, deadline) = (&self.minion.running, Instant::now() + patience);
        while !running.jids().is_empty() && Instant::now() < deadline {
            sleep(Duration::from_millis(20)).await;
        }
        for control in running.jids().iter().filter_map(|jid| running.control(jid)) {
            control.abandon();
        }
    }
}
