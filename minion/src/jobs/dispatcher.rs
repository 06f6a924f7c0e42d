//! Starting each job once, and delivering its return.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use salt_rs_model::{Fields, Jid, Map, Pack, Packed};
use salt_rs_process::Control;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, timeout};
use tracing::{error, warn};

use super::job::{Job, Origin};
use super::journal::{Journal, Undelivered};
use super::start_order::{StartOrder, StartPosition};
use crate::blocking::{blocking, on_own_thread};
use crate::link::MasterLink;
use crate::python::Orphan;
use crate::source::Source;
use crate::state::Minion;

const INTERRUPTED: &str = "The minion stopped before this job ended. The job may have done any part of its work, and was not run again.";

const NEVER_STARTED: &str =
    "The minion stopped while this job waited for its turn. The job was not run.";

/// A schedule goes on while the master is down, and its returns must not pile up without end.
const LONGEST_WAIT_FOR_MASTER: Duration = Duration::from_hours(1);

pub(crate) struct Dispatcher {
    pub(super) minion: Arc<Minion>,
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
        if let Some(job) = read(fields) {
            self.start(job, may_be_stale, link);
        }
    }

    pub(super) fn start(self: &Arc<Self>, job: Job, may_be_stale: bool, link: &Arc<MasterLink>) {
        if let Some(job) = self.admit(job, may_be_stale) {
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
        for job in jobs.filter_map(|fields| self.admit(read(fields)?, false)) {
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

    fn admit(&self, job: Job, may_be_stale: bool) -> Option<Arc<Job>> {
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
            let result = self.on_own_thread(&job, run).await;
            self.deliver(&job, &result, &master, &link).await;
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
        self.deliver(&job, &result, &master, &link).await;
        self.blocking(&job, |this, job| {
            this.journal.finish_delivered(job.jid.clone())
        })
        .await;
    }

    /// Sends a return to the master, and to any returners.
    async fn deliver(
        self: &Arc<Self>,
        job: &Arc<Job>,
        result: &Packed,
        master: &str,
        link: &MasterLink,
    ) {
        if !job.returners(&self.minion).is_empty() {
            let minion = self.minion.clone();
            let job = job.clone();
            let result = result.clone();
            let remote = link.remote();
            tokio::spawn(on_own_thread(move || {
                job.send_to_returners(&minion, &Source::new(&minion, remote), &result)
            }));
        }
        let delivery = link.deliver(result, master);
        match job.origin {
            Origin::Master => delivery.await,
            Origin::Own(_) => {
                if timeout(LONGEST_WAIT_FOR_MASTER, delivery).await.is_err() {
                    warn!(
                        "gave up the return of job {}: no master has taken it",
                        job.jid
                    );
                }
            }
            Origin::Unreported => {}
        }
    }

    async fn save(self: &Arc<Self>, job: &Arc<Job>, master: &str, result: Packed) -> bool {
        if job.origin == Origin::Unreported {
            return true;
        }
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

    async fn on_own_thread(
        self: &Arc<Self>,
        job: &Arc<Job>,
        run: impl FnOnce(&Self, &Job) -> Packed + Send + 'static,
    ) -> Packed {
        let this = self.clone();
        let its_job = job.clone();
        let result = on_own_thread(move || run(&this, &its_job)).await;
        result.unwrap_or_else(|error| job.failure(&format!("The job has failed: {error}."), 1))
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
            let control = Arc::<Control>::default();
            let running = self.minion.running.add(&jid, summary, control.clone());
            tokio::spawn(async move {
                let result = this
                    .clone()
                    .final_result(&jid, &master, result, control)
                    .await;
                link.deliver(&result, &master).await;
                blocking(move || this.journal.finish_delivered(jid)).await;
                drop(running);
            });
        }
    }

    /// The return of a Python job that has outlived the last daemon, or else the `saved` one.
    async fn final_result(
        self: Arc<Self>,
        jid: &Jid,
        master: &str,
        saved: Packed,
        control: Arc<Control>,
    ) -> Packed {
        let Some(orphan) = Orphan::find(&self.minion, jid) else {
            return saved;
        };
        let outline = Fields::copy(saved.view(), &["return", "retcode", "success", "out"]);
        let jid = jid.clone();
        let master = master.to_owned();
        let waiting = on_own_thread(move || {
            let reply = orphan.wait(&control)?;
            let result = (outline
                .with("return", reply.value)
                .with("retcode", reply.retcode))
            .with("success", reply.retcode == 0)
            .with_some("out", reply.outputter);
            let result = result.packed().ok()?;
            if let Err(error) = self.journal.save(&jid, &master, &result) {
                error!("the return of job {jid} would not outlive a restart: {error}");
            }
            Some(result)
        });
        waiting.await.ok().flatten().unwrap_or(saved)
    }

    /// Takes no more jobs, and waits a while for the others. Their commands are left running,
    /// because one may be the upgrade that is restarting the minion.
    pub(crate) async fn shut_down(&self, time_limit: Duration) {
        self.is_stopping.store(true, Ordering::Relaxed);
        let running = &self.minion.running;
        let controls = || {
            running
                .jids()
                .into_iter()
                .filter_map(|jid| running.control(&jid))
        };
        controls().for_each(|control| control.spare_if_busy());
        let deadline = Instant::now() + time_limit;
        while !running.jids().is_empty() && Instant::now() < deadline {
            sleep(Duration::from_millis(20)).await;
        }
        controls().for_each(|control| control.abandon());
    }
}

fn read(fields: Packed) -> Option<Job> {
    Job::read(fields)
        .inspect_err(|problem| warn!("dropped a job: {problem}"))
        .ok()
}
