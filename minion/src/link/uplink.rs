//! Staying connected to one master of a group, for as long as the daemon runs.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use salt_rs_model::{Fields, Packed, View};
use salt_rs_wire::Transport;
use salt_rs_wire::publish::Serials;
use salt_rs_wire::request::{MISSED_JOBS, SENT_BY};
use tokio::sync::{Notify, mpsc, oneshot, watch};
use tokio::time::{Instant, sleep, timeout};
use tracing::{debug, error, info, warn};

use super::Fault;
use super::backoff::Backoff;
use super::channel::{Channel, acknowledged};
use super::enrolment::{Enrolment, Remote};
use super::lane::{self, QueuedRequest};
use super::settings::{LinkSettings, Master};
use super::subscription::Subscription;
use crate::MinionError;
use crate::jobs::Dispatcher;
use crate::source::Source;
use crate::state::blocking;

/// A larger return gets a connection of its own.
const MAX_LANE_BYTES: usize = 64 << 10;
/// A Python master does real work for each request, so on TCP only one heartbeat in this many is one.
const BEATS_PER_PYTHON_REQUEST: u32 = 3;

pub(crate) struct Uplink {
    enrolment: Arc<Enrolment>,
    masters: Vec<Arc<Master>>,
    dispatcher: Arc<Dispatcher>,
    /// It stays while the subscription is being mended, and the lane carries on meanwhile.
    pub(super) current: watch::Sender<Option<Arc<Remote>>>,
    queue: mpsc::UnboundedSender<QueuedRequest>,
    /// Asks for a heartbeat ahead of time.
    pub(super) check_in: Notify,
    /// Why the subscription is presumed dead.
    doubt: watch::Sender<String>,
    has_heard_a_job: AtomicBool,
    /// When a master that keeps missed jobs last said which there are.
    checked_in: Mutex<Option<Instant>>,
    /// The last problem with each master, so that each is logged once.
    complaints: Mutex<HashMap<String, String>>,
}

impl Uplink {
    /// The future keeps it connected, and ends only if every master refuses the minion.
    pub(crate) fn new(
        enrolment: Arc<Enrolment>,
        masters: Vec<Arc<Master>>,
        dispatcher: Arc<Dispatcher>,
    ) -> (Arc<Self>, impl Future<Output = MinionError>) {
        let (queue, inbox) = mpsc::unbounded_channel();
        let uplink = Arc::new(Self {
            enrolment,
            masters,
            dispatcher,
            current: watch::Sender::default(),
            queue,
            check_in: Notify::new(),
            doubt: watch::Sender::default(),
            has_heard_a_job: AtomicBool::new(false),
            checked_in: Mutex::default(),
            complaints: Mutex::default(),
        });
        (uplink.clone(), async move {
            tokio::select! {
                refusal = uplink.stay_subscribed() => refusal,
                never = lane::run(&uplink, inbox) => match never {},
                never = uplink.beat() => match never {},
            }
        })
    }

    fn settings(&self) -> &LinkSettings {
        &self.enrolment.settings
    }

    pub(crate) fn remote(&self) -> Option<Arc<Remote>> {
        self.current.borrow().clone()
    }

    /// Makes the next job or chore fetch the pillar anew.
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
            let mut faults = Vec::new();
            for (master, serials) in self.masters.iter().zip(&mut serials) {
                match self.subscribe(master).await {
                    Ok(subscription) => {
                        let since = Instant::now();
                        let why = self.listen(subscription, master, serials).await;
                        warn!("lost the master at {master}: {why}. Reconnecting");
                        if since.elapsed() > settings.reconnect_waits[0] {
                            retry.reset();
                        }
                        faults.clear();
                        break;
                    }
                    Err(fault) => {
                        // Otherwise it will be the last words.
                        if self.masters.len() > 1 || !self.is_final(&fault) {
                            self.complain(master, &fault);
                        }
                        faults.push(fault);
                    }
                }
            }
            if faults.iter().all(|fault| self.is_final(fault))
                && let Some(Fault::SignIn(refusal)) = faults.pop()
            {
                return refusal;
            }
            let needs_operator =
                !faults.is_empty() && faults.iter().all(|fault| matches!(fault, Fault::SignIn(_)));
            sleep(if needs_operator {
                acceptance.next()
            } else {
                retry.next()
            })
            .await;
        }
    }

    fn is_final(&self, fault: &Fault) -> bool {
        matches!(fault, Fault::SignIn(MinionError::Refused(_)))
            && self.enrolment.believes_refusals()
    }

    fn complain(&self, master: &Master, fault: &Fault) {
        let message = match fault {
            Fault::SignIn(problem) => problem.to_string(),
            _ => format!(
                "cannot reach the master at {master}: {fault}. Trying again until it answers"
            ),
        };
        let problem = match fault {
            Fault::SignIn(_) => message.clone(),
            // One outage shows itself as many errors.
            _ => String::new(),
        };
        let earlier = self
            .complaints
            .lock()
            .insert(master.to_string(), problem.clone());
        if earlier == Some(problem) {
            debug!("{message}");
        } else {
            error!("{message}");
        }
    }

    async fn subscribe(&self, master: &Arc<Master>) -> Result<(Arc<Remote>, Subscription), Fault> {
        let remote = self.enrolment.reach(master).await?;
        // A job may be targeted by pillar, or forbidden by it.
        if master.pillar.last().is_none() {
            let minion = self.enrolment.minion.clone();
            let remote = remote.clone();
            let fetched =
                blocking(move || Source::new(&minion, Some(remote)).refresh_pillar()).await;
            fetched.map_err(Fault::NoPillar)?;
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
        let mut doubt = self.doubt.subscribe();
        let before = self.current.send_replace(Some(remote));
        let had_problem = self.complaints.lock().remove(&master.to_string()).is_some();
        if had_problem || before.is_some() {
            warn!("connected to the master at {master}")
        } else {
            info!("connected to the master at {master}")
        }
        if before.is_none_or(|before| !Arc::ptr_eq(&before.master, master)) {
            self.announce_start();
        }
        self.check_in.notify_one();
        let take_jobs = async {
            loop {
                match subscription.next(serials).await {
                    Ok(job) => self.dispatcher.take(job, self.has_been_away(), self),
                    Err(fault) => break fault.to_string(),
                }
                self.has_heard_a_job.store(true, Ordering::Relaxed);
            }
        };
        tokio::select! {
            why = take_jobs => why,
            _ = doubt.changed() => doubt.borrow().clone(),
            first = self.first_choice_is_back(master) => format!("{first} is back, and master_failback is on"),
        }
    }

    /// After a pause, as of a frozen machine, a job that waited in the socket may have been given up on.
    fn has_been_away(&self) -> bool {
        let is_late = self
            .checked_in
            .lock()
            .is_some_and(|at| at.elapsed() > self.settings().heartbeat * 2);
        if is_late {
            self.check_in.notify_one();
        }
        is_late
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
            if self.enrolment.reach(first).await.is_ok() {
                return first;
            }
        }
    }

    pub(super) fn give_up_subscription(&self, why: impl ToString) {
        self.doubt.send_replace(why.to_string());
    }

    fn announce_start(&self) {
        let minion = &self.enrolment.minion;
        let settings = self.settings();
        let id = minion.id();
        let time = jiff::Timestamp::now().strftime("%a %b %e %H:%M:%S %Y");
        let grains = minion.grains();
        let names = &settings.start_event_grains;
        let shown = Fields::from_iter(
            names
                .iter()
                .filter_map(|name| Some((name, grains.view().get(name)?))),
        );
        let event = Fields::new()
            .with("data", format!("Minion {id} started at {time}"))
            .with_some("grains", (!names.is_empty()).then_some(shown));
        if settings.fires_legacy_start_event {
            self.fire("minion_start", event.clone());
        }
        self.fire(&format!("salt/minion/{id}/start"), event);
    }

    /// Queues an event. `fields` has its `data`.
    pub(crate) fn fire(&self, tag: &str, fields: Fields) {
        let event = fields.with("tag", tag).with("pretag", ());
        drop(self.ask("_minion_event", move |_| event.clone()));
    }

    /// Queues a request on the lane, whether or not the answer is awaited.
    fn ask<L>(
        &self,
        command: &'static str,
        load: L,
    ) -> impl Future<Output = Result<Packed, Fault>> + use<L>
    where
        L: Fn(&Remote) -> Fields + Send + Sync + 'static,
    {
        let (done, answer) = oneshot::channel();
        let load = Box::new(load);
        let _ = self.queue.send(QueuedRequest {
            command,
            load,
            done,
        });
        async { answer.await.unwrap_or(Err(Fault::Closed)) }
    }

    /// Shows that the master still answers. With salt-rs, that is also how missed jobs are found.
    async fn beat(self: &Arc<Self>) -> Infallible {
        let mut current = self.current.subscribe();
        let mut asked = std::sync::Weak::new();
        let mut beats = 0;
        let period = self.settings().heartbeat;
        let is_tcp = self.settings().transport == Transport::Tcp;
        loop {
            let is_due = timeout(period, self.check_in.notified()).await.is_err();
            let remote = lane::reached(&mut current).await;
            let is_new = !asked.ptr_eq(&Arc::downgrade(&remote));
            asked = Arc::downgrade(&remote);
            beats += 1;
            if is_new || remote.offers_jobs.load(Ordering::Relaxed) {
                let has_heard = self.has_heard_a_job.swap(false, Ordering::Relaxed);
                let has_missed = self.ask_for_jobs().await;
                if is_tcp
                    && is_due
                    && has_missed
                    && !has_heard
                    && !self.has_heard_a_job.load(Ordering::Relaxed)
                {
                    self.give_up_subscription("its jobs no longer arrive");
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
            let running = self.enrolment.minion.running.clone();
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
            *self.checked_in.lock() = jobs.is_some().then(Instant::now);
            if !self
                .dispatcher
                .take_missed(jobs.into_iter().flatten().map(Packed::from), self)
            {
                return has_missed;
            }
            has_missed = true;
        }
    }

    /// Resolves once a master has the return, or at once with `pub_ret: False`. `sender` is the
    /// master that sent the job.
    pub(crate) async fn deliver(&self, result: &Packed, sender: &str) {
        if !self.enrolment.minion.settings.sends_returns {
            return;
        }
        let load = {
            let result = result.clone();
            let sender = sender.to_owned();
            move |remote: &Remote| {
                let has_moved = remote.master.to_string() != sender;
                Fields::copy(result.view(), &[]).with_some(SENT_BY, has_moved.then_some(&sender))
            }
        };
        let mut backoff =
            Backoff::new([self.settings().reconnect_waits[0], Duration::from_mins(1)]);
        let mut current = self.current.subscribe();
        loop {
            let remote = lane::reached(&mut current).await;
            let outcome = if result.as_bytes().len() <= MAX_LANE_BYTES {
                self.ask("_return", load.clone()).await
            } else {
                let load = load.clone();
                let runtime = tokio::runtime::Handle::current();
                blocking(move || {
                    runtime.block_on(Channel::new(remote.clone()).ask("_return", &load(&remote)))
                })
                .await
            };
            let Err(fault) = outcome.and_then(acknowledged) else {
                return;
            };
            let jid = result.view().text("jid").unwrap_or_default();
            warn!(
                "the master has not taken the return of job {jid}, which will be sent again: {fault}"
            );
            let _ = timeout(backoff.next(), current.changed()).await;
        }
    }
}
