//! Staying connected to one master of a group, for as long as the daemon runs.

mod events;
mod heartbeat;
mod request_queue;
mod returns;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use salt_rs_wire::publish::Serials;
use tokio::sync::{Notify, Semaphore, mpsc, watch};
use tokio::time::{Instant, sleep};
use tracing::{debug, error, info, warn};

use request_queue::QueuedRequest;

use super::LinkError;
use super::authenticator::Authenticator;
use super::backoff::Backoff;
use super::remote::Remote;
use super::settings::{LinkSettings, Master};
use super::subscription::Subscription;
use crate::MinionError;
use crate::blocking::blocking;
use crate::jobs::Dispatcher;
use crate::source::Source;

/// A daemon's subscription and request connection to whichever master of a group answers.
pub(crate) struct MasterLink {
    authenticator: Arc<Authenticator>,
    masters: Vec<Arc<Master>>,
    dispatcher: Arc<Dispatcher>,
    /// The master that was reached last. It stays set while the subscription reconnects, so that
    /// queued requests still go out.
    current: watch::Sender<Option<Arc<Remote>>>,
    queue: mpsc::UnboundedSender<QueuedRequest>,
    room_for_events: Arc<Semaphore>,
    /// Asks for a heartbeat ahead of time.
    heartbeat_now: Notify,
    /// Why the subscription is presumed dead.
    subscription_failure: watch::Sender<String>,
    has_received_a_job: AtomicBool,
    /// When a master that keeps missed jobs last said which there are.
    missed_jobs_listed_at: Mutex<Option<Instant>>,
    /// The last problem with each master, so that each is logged once.
    logged_problems: Mutex<HashMap<String, String>>,
}

impl MasterLink {
    /// Makes a link, and the future that keeps it connected. The future ends only if every master
    /// refuses the minion.
    pub(crate) fn new(
        authenticator: Arc<Authenticator>,
        masters: Vec<Arc<Master>>,
        dispatcher: Arc<Dispatcher>,
    ) -> (Arc<Self>, impl Future<Output = MinionError>) {
        let (queue, inbox) = mpsc::unbounded_channel();
        let link = Arc::new(Self {
            authenticator,
            masters,
            dispatcher,
            current: watch::Sender::default(),
            queue,
            room_for_events: Semaphore::new(events::MOST_QUEUED_EVENTS).into(),
            heartbeat_now: Notify::new(),
            subscription_failure: watch::Sender::default(),
            has_received_a_job: AtomicBool::new(false),
            missed_jobs_listed_at: Mutex::default(),
            logged_problems: Mutex::default(),
        });
        (link.clone(), async move {
            tokio::select! {
                refusal = link.stay_subscribed() => refusal,
                never = request_queue::run(&link, inbox) => match never {},
                never = link.send_heartbeats() => match never {},
            }
        })
    }

    fn settings(&self) -> &LinkSettings {
        &self.authenticator.settings
    }

    pub(crate) fn remote(&self) -> Option<Arc<Remote>> {
        self.current.borrow().clone()
    }

    /// The master that was reached last, once there is one.
    pub(crate) async fn wait_for_remote(&self) -> Arc<Remote> {
        request_queue::wait_for_master(&mut self.current.subscribe()).await
    }

    /// Makes the next job or background task fetch the pillar anew.
    pub(crate) fn outdate_pillar(&self) {
        for master in &self.masters {
            master.pillar.outdate();
        }
    }

    pub(crate) fn serves(&self, master: &str) -> bool {
        self.masters.iter().any(|own| own.to_string() == master)
    }

    async fn stay_subscribed(self: &Arc<Self>) -> MinionError {
        let settings = self.settings();
        let mut retry = Backoff::new(settings.reconnect_waits);
        let mut acceptance = Backoff::new(settings.acceptance_waits);
        let mut serials = Vec::from_iter(self.masters.iter().map(|_| Serials::default()));
        loop {
            let mut errors = Vec::new();
            for (master, serials) in self.masters.iter().zip(&mut serials) {
                match self.subscribe(master).await {
                    Ok(subscription) => {
                        let since = Instant::now();
                        let why = self.listen(subscription, master, serials).await;
                        warn!("lost the master at {master}: {why}. Reconnecting");
                        if since.elapsed() > settings.reconnect_waits[0] {
                            retry.reset();
                        }
                        errors.clear();
                        break;
                    }
                    Err(error) => {
                        // Otherwise the daemon stops with this error, which is logged then.
                        if self.masters.len() > 1 || !self.is_final(&error) {
                            self.log_problem(master, &error);
                        }
                        errors.push(error);
                    }
                }
            }
            if errors.iter().all(|error| self.is_final(error))
                && let Some(LinkError::SignIn(refusal)) = errors.pop()
            {
                return refusal;
            }
            let needs_operator = !errors.is_empty()
                && errors
                    .iter()
                    .all(|error| matches!(error, LinkError::SignIn(_)));
            sleep(if needs_operator {
                acceptance.next()
            } else {
                retry.next()
            })
            .await;
        }
    }

    fn is_final(&self, error: &LinkError) -> bool {
        matches!(error, LinkError::SignIn(MinionError::Refused(_)))
            && self.authenticator.trusts_refusals()
    }

    fn log_problem(&self, master: &Master, error: &LinkError) {
        let message = match error {
            LinkError::SignIn(problem) => problem.to_string(),
            _ => format!(
                "cannot reach the master at {master}: {error}. Trying again until it answers"
            ),
        };
        let problem = match error {
            LinkError::SignIn(_) => message.clone(),
            // One outage shows itself as many errors.
            _ => String::new(),
        };
        let earlier = self
            .logged_problems
            .lock()
            .insert(master.to_string(), problem.clone());
        if earlier == Some(problem) {
            debug!("{message}");
        } else {
            error!("{message}");
        }
    }

    async fn subscribe(
        &self,
        master: &Arc<Master>,
    ) -> Result<(Arc<Remote>, Subscription), LinkError> {
        let remote = self.authenticator.reach(master).await?;
        // A job may be targeted by pillar, or forbidden by it.
        if master.pillar.last().is_none() {
            let minion = self.authenticator.minion.clone();
            let remote = remote.clone();
            let fetched =
                blocking(move || Source::new(&minion, Some(remote)).refresh_pillar()).await;
            fetched.map_err(LinkError::NoPillar)?;
        }
        Ok((remote.clone(), Subscription::open(remote).await?))
    }

    /// Takes jobs until the subscription ends, and returns why it did.
    async fn listen(
        self: &Arc<Self>,
        (remote, mut subscription): (Arc<Remote>, Subscription),
        master: &Arc<Master>,
        serials: &mut Serials,
    ) -> String {
        let mut subscription_failure = self.subscription_failure.subscribe();
        let before = self.current.send_replace(Some(remote));
        let had_problem = self
            .logged_problems
            .lock()
            .remove(&master.to_string())
            .is_some();
        if had_problem || before.is_some() {
            warn!("connected to the master at {master}")
        } else {
            info!("connected to the master at {master}")
        }
        if before.is_none_or(|before| !Arc::ptr_eq(&before.master, master)) {
            self.announce_start();
        }
        self.heartbeat_now.notify_one();
        let take_jobs = async {
            loop {
                match subscription.next(serials).await {
                    Ok(job) => self.dispatcher.take(job, self.is_heartbeat_overdue(), self),
                    Err(error) => break error.to_string(),
                }
                self.has_received_a_job.store(true, Ordering::Relaxed);
            }
        };
        tokio::select! {
            why = take_jobs => why,
            _ = subscription_failure.changed() => subscription_failure.borrow().clone(),
            first = self.first_choice_is_back(master) => format!("{first} is back, and master_failback is on"),
        }
    }

    async fn first_choice_is_back(&self, current: &Arc<Master>) -> &Master {
        let first = self
            .masters
            .first()
            .filter(|first| !Arc::ptr_eq(first, current));
        let Some((first, period)) = first.zip(self.settings().failback) else {
            return std::future::pending().await;
        };
        loop {
            sleep(period).await;
            if self.authenticator.reach(first).await.is_ok() {
                return first;
            }
        }
    }

    fn drop_subscription(&self, why: impl ToString) {
        self.subscription_failure.send_replace(why.to_string());
    }
}
