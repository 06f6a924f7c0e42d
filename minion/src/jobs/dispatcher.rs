//! Starting each job once, and delivering its return.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use salt_rs_model::{Fields, Map, Packed};
use salt_rs_process::Control;
use tokio::sync::{Semaphore, oneshot};
use tokio::time::{Instant, sleep};
use tracing::{error, warn};

use super::job::Job;
use super::journal::{Journal, Undelivered};
use super::start_order::{StartOrder, StartPosition};
use crate::blocking::blocking;
use crate::link::MasterLink;
use crate::source::Source;
use crate::state::Minion;

const INTERRUPTED: &str = "The minion stopped before this job ended. The job may have done any part of its work, and was not run again.";

const NEVER_STARTED: &str =
    "The minion stopped while this job waited for its turn. The job was not run.";

pub(crate) struct Dispatcher {
    minion: Arc<Minion>,
    journal: Journal,
    slots: Semaphore,
    is_stopping: AtomicBool,
}

impl Dispatcher {
    pub(crate) fn new(minion: Arc<Minion>, journal: Journal) -> Self {
        Self {
            slots: Semaphore::new(minion.settings.max_jobs_at_once),
            is_stopping: AtomicBool::new(false),
            minion,
            journal,
        }
    }

    /// Starts a published job. With `may_be_stale`, a job that changes anything is dropped here:
    /// the master offers it again, but only while it is still awaited.
    pub(crate) fn take(
        self: &Arc<Self>,
        fields: Packed,
        may_be_stale: bool,
        link: &Arc<MasterLink>,
    ) {
        if let Some(job) = self.admit(fields, may_be_stale) {
            tokio::spawn(
                self.clone()
                    .run_and_return(job, StartPosition::default(), link.clone()),
            );
        }
    }

    /// Starts jobs that were missed, in their order. Returns whether any is new.
    pub(crate) fn take_missed(
        self: &Arc<Self>,
        jobs: impl Iterator<Item = Packed>,
        link: &Arc<MasterLink>,
    ) -> bool {
        let mut start_order = StartOrder::default();
        let mut is_any_new = false;
        for job in jobs.filter_map(|fields| self.admit(fields, false)) {
            let position = if job.is_instant() {
                StartPosition::default()
            } else {
                start_order.push(&job.jid)
            };
            tokio::spawn(self.clone().run_and_return(job, position, link.clone()));
            is_any_new = true;
        }
        is_any_new
    }

    fn admit(&self, fields: Packed, may_be_stale: bool) -> Option<Arc<Job>> {
        let job = match Job::read(fields) {
            Ok(job) => job,
            Err(problem) => {
                warn!("dropped a job: {problem}");
                return None;
            }
        };
        // A job that is left alone now can be asked for after the restart, so long as it is not denied.
        let is_stopping = self.is_stopping.load(Ordering::Relaxed);
        let is_wanted = if job.is_instant() {
            !is_stopping
                || job
                    .queried_jid()
                    .is_none_or(|jid| self.journal.has_seen(&jid))
        } else {
            !is_stopping && !may_be_stale
        };
        if !is_wanted || !self.journal.is_new(&job.jid) {
            return None;
        }
        Some(job.into())
    }

    async fn run_and_return(
        self: Arc<Self>,
        job: Arc<Job>,
        mut position: StartPosition,
        link: Arc<MasterLink>,
    ) {
        let Some(remote) = link.remote() else {
            return;
        };
        let is_for_this_minion = {
            let remote = remote.clone();
            move |this: &Self, job: &Job| {
                job.is_for(&this.minion, &Source::new(&this.minion, Some(remote)))
            }
        };
        if !self.blocking(&job, is_for_this_minion).await {
            return self.journal.finish_unsaved(job.jid.clone());
        }
        // Denying a job that is on its way would make the master give up on it.
        if job
            .queried_jid()
            .is_some_and(|jid| !self.journal.has_seen(&jid))
        {
            link.catch_up().await;
        }
        let master = remote.master.to_string();
        let control = Arc::<Control>::default();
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
            link.fire(
                &tag,
                Fields::new().with("data", job.outline().with("id", self.minion.id())),
            );
        }
        if job.is_instant() {
            link.deliver(&self.on_own_thread(&job, run).await, &master)
                .await;
            return self.journal.finish_unsaved(job.jid.clone());
        }

        let save_fallback = async |why| {
            // With a full disk the operator needs jobs more than ever. Once the master knows that this
            // one has arrived, it will not offer it again.
            if !self.save(&job, &master, job.failure(why, 1)).await {
                link.catch_up().await;
            }
        };
        let mut slot = self
            .slots
            .try_acquire()
            .ok()
            .filter(|_| position.is_first());
        save_fallback(if slot.is_some() {
            INTERRUPTED
        } else {
            NEVER_STARTED
        })
        .await;
        if slot.is_none() {
            slot = tokio::select! {
                biased;
                _ = control.killed() => None,
                slot = async { position.wait().await; self.slots.acquire().await } => slot.ok(),
            };
            if slot.is_some() && self.is_stopping.load(Ordering::Relaxed) {
                return;
            }
            save_fallback(INTERRUPTED).await;
        }
        position.start();
        let result = tokio::select! {
            biased;
            signal = control.killed() => job.failure(&format!("The job was killed by signal {}.", signal.0), 128 + i64::from(signal.0)),
            result = self.on_own_thread(&job, run) => result,
        };
        drop(slot);
        drop(position);
        self.save(&job, &master, result.clone()).await;
        link.deliver(&result, &master).await;
        self.blocking(&job, |this, job| {
            this.journal.finish_delivered(job.jid.clone())
        })
        .await;
    }

    async fn save(self: &Arc<Self>, job: &Arc<Job>, master: &str, result: Packed) -> bool {
        let master = master.to_owned();
        let saved = self
            .blocking(job, move |this, job| {
                this.journal.save(&job.jid, &master, &result)
            })
            .await;
        if let Err(error) = &saved {
            error!(
                "the return of job {} would not outlive a restart: {error}",
                job.jid
            );
        }
        saved.is_ok()
    }

    async fn blocking<T: Send + 'static>(
        self: &Arc<Self>,
        job: &Arc<Job>,
        work: impl FnOnce(&Self, &Job) -> T + Send + 'static,
    ) -> T {
        let this = self.clone();
        let job = job.clone();
        blocking(move || work(&this, &job)).await
    }

    /// A job that never ends must not use up the threads that the others share.
    async fn on_own_thread(
        self: &Arc<Self>,
        job: &Arc<Job>,
        run: impl FnOnce(&Self, &Job) -> Packed + Send + 'static,
    ) -> Packed {
        let (done, result) = oneshot::channel();
        let runtime = tokio::runtime::Handle::current();
        let this = self.clone();
        let its_job = job.clone();
        let thread = std::thread::Builder::new()
            .stack_size(8 << 20)
            .spawn(move || {
                let _runtime = runtime.enter();
                let _ = done.send(run(&this, &its_job));
            });
        match thread {
            Ok(_) => result.await.unwrap_or_else(|_| {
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
    pub(crate) fn resume(
        self: &Arc<Self>,
        undelivered: Vec<Undelivered>,
        links: &[Arc<MasterLink>],
    ) {
        for Undelivered {
            jid,
            master,
            result,
        } in undelivered
        {
            let Some(link) = links
                .iter()
                .find(|link| link.serves(&master))
                .or(links.first())
                .cloned()
            else {
                return;
            };
            let summary = Map::default()
                .with("jid", jid.as_str())
                .with("fun", result.view().get("fun"));
            let this = self.clone();
            let running = self.minion.running.add(&jid, summary, Arc::default());
            tokio::spawn(async move {
                link.deliver(&result, &master).await;
                blocking(move || this.journal.finish_delivered(jid)).await;
                drop(running);
            });
        }
    }

    /// Takes no more jobs, and waits a while for the others. Their commands are left running,
    /// because one may be the upgrade that is restarting the minion.
    pub(crate) async fn shut_down(&self, time_limit: Duration) {
        self.is_stopping.store(true, Ordering::Relaxed);
        let running = &self.minion.running;
        let deadline = Instant::now() + time_limit;
        while !running.jids().is_empty() && Instant::now() < deadline {
            sleep(Duration::from_millis(20)).await;
        }
        for control in running.jids().iter().filter_map(|jid| running.control(jid)) {
            control.abandon();
        }
    }
}
