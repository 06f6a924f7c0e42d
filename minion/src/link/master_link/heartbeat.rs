//! Checking that the master still answers, and asking it for the jobs that the minion has missed.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use salt_rs_model::{Fields, Packed, View};
use salt_rs_wire::Transport;
use salt_rs_wire::request::MISSED_JOBS;
use tokio::time::{Instant, sleep, timeout};

use super::{MasterLink, request_queue};

/// A Python master does real work for each request, so on TCP it is asked once in this many heartbeats.
const BEATS_PER_PYTHON_REQUEST: u32 = 3;

impl MasterLink {
    /// Whether the last heartbeat is long past, as after the machine was frozen. A job that waited
    /// in the socket may then have been given up on, so this also asks for a heartbeat.
    pub(super) fn is_heartbeat_overdue(&self) -> bool {
        let is_late = self
            .missed_jobs_listed_at
            .lock()
            .is_some_and(|at| at.elapsed() > self.settings().heartbeat * 2);
        if is_late {
            self.heartbeat_now.notify_one();
        }
        is_late
    }

    /// Shows that the master still answers. With salt-rs, that is also how missed jobs are found.
    pub(super) async fn send_heartbeats(self: &Arc<Self>) -> Infallible {
        let mut current = self.current.subscribe();
        let mut asked = std::sync::Weak::new();
        let mut beats = 0;
        let period = self.settings().heartbeat;
        let is_tcp = self.settings().transport == Transport::Tcp;
        loop {
            let is_due = timeout(period, self.heartbeat_now.notified())
                .await
                .is_err();
            let remote = request_queue::wait_for_master(&mut current).await;
            let is_new = !asked.ptr_eq(&Arc::downgrade(&remote));
            asked = Arc::downgrade(&remote);
            beats += 1;
            if is_new || remote.offers_jobs.load(Ordering::Relaxed) {
                let had_received_a_job = self.has_received_a_job.swap(false, Ordering::Relaxed);
                let has_missed = self.ask_for_jobs().await;
                if is_tcp
                    && is_due
                    && has_missed
                    && !had_received_a_job
                    && !self.has_received_a_job.load(Ordering::Relaxed)
                {
                    self.drop_subscription("its jobs no longer arrive");
                }
            } else if is_tcp && beats % BEATS_PER_PYTHON_REQUEST == 0 {
                let _ = self.ask("_file_envs", |_| Fields::new()).await;
            }
            // A master that hangs up after each answer must not make this spin.
            sleep(Duration::from_millis(50)).await;
        }
    }

    /// If the master keeps missed jobs, takes those, and tells it which have started.
    pub(crate) async fn catch_up(self: &Arc<Self>) {
        if self
            .remote()
            .is_some_and(|remote| remote.offers_jobs.load(Ordering::Relaxed))
        {
            self.ask_for_jobs().await;
        }
    }

    /// Returns whether any job was new.
    async fn ask_for_jobs(self: &Arc<Self>) -> bool {
        let mut has_missed = false;
        loop {
            let running = self.authenticator.minion.running.clone();
            let answer = self
                .ask(MISSED_JOBS, move |_| {
                    Fields::new().with("started", running.jids())
                })
                .await;
            let (Ok(answer), Some(remote)) = (answer, self.remote()) else {
                return has_missed;
            };
            let jobs = answer
                .view()
                .get("jobs")
                .and_then(View::as_list)
                .filter(|_| remote.session().is_private());
            remote.offers_jobs.store(jobs.is_some(), Ordering::Relaxed);
            *self.missed_jobs_listed_at.lock() = jobs.is_some().then(Instant::now);
            if !self
                .dispatcher
                .take_missed(jobs.into_iter().flatten().map(Packed::from), self)
            {
                return has_missed;
            }
            has_missed = true;
        }
    }
}
