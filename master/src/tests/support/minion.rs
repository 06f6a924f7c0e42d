//! A minion that hands its messages straight to the master's handlers.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use parking_lot::Mutex;
use salt_rs_model::{Fields, Jid, MinionId, Pack, Packed, View};
use salt_rs_targeting::{Parser, TargetKind, Verdict};
use salt_rs_wire::request::{MISSED_JOBS, Session};
use salt_rs_wire::sign_in::{Attempt, MinionIdentity, Outcome};
use salt_rs_wire::{Algorithms, Incoming, Link, Nonce, Role, Transport};
use tokio::time::Instant;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{TestMaster, WORK, fields, id, key_pair, pass_seconds};
use crate::adapters::requests::Screened;
use crate::daemon::Services;
use crate::delivery::{FIND_JOB, MINE_UPDATE, Notice, REFRESH, Secret};
use crate::presence::ConnectionPresence;
use crate::tasks::every;

const ADDRESS: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);
const HEARTBEAT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Health {
    #[default]
    Well,
    /// It runs jobs and returns nothing, as with `pub_ret: False`.
    Mute,
    /// It answers heartbeats, and takes no job.
    Busy,
    /// Its connections stay open, and it does nothing.
    Frozen,
}

/// A job that a minion has started.
#[derive(Clone, Debug)]
pub(crate) struct Run {
    pub(crate) jid: Jid,
    pub(crate) function: String,
    /// When the master handed it over.
    pub(crate) received: Instant,
    pub(crate) is_over: bool,
    /// Whether the master has acknowledged the return.
    pub(crate) is_acknowledged: bool,
}

pub(crate) struct TestMinion {
    services: &'static Services,
    identity: MinionIdentity,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    session: Option<Session>,
    connection: Option<(ConnectionPresence<'static>, CancellationToken)>,
    subscription: Option<DropGuard>,
    grains: Fields,
    health: Health,
    /// Whether it has asked for missed jobs, and so passes over a job that comes both ways.
    keeps_journal: bool,
    runs: Vec<Run>,
    heard: Vec<(String, Instant)>,
}

impl TestMinion {
    /// A minion with the [key pair](key_pair) of that number. It has not connected yet.
    pub(crate) fn new(master: &TestMaster, name: &str, key: usize) -> Arc<Self> {
        let identity = MinionIdentity::new(id(name), key_pair(key).clone(), Algorithms::default());
        Arc::new(Self {
            services: master.services,
            identity: identity.unwrap(),
            state: Mutex::default(),
        })
    }

    pub(crate) fn id(&self) -> &MinionId {
        self.identity.id()
    }

    pub(crate) fn set_health(&self, health: Health) {
        self.state.lock().health = health;
    }

    /// Changes the grains, a map in YAML, without telling the master.
    pub(crate) fn set_grains(&self, grains: &str) {
        self.state.lock().grains = fields(grains);
    }

    pub(crate) fn runs_of(&self, function: &str) -> Vec<Run> {
        let mut runs = self.state.lock().runs.clone();
        runs.retain(|run| run.function == function);
        runs
    }

    pub(crate) fn is_connected(&self) -> bool {
        let state = self.state.lock();
        state
            .connection
            .as_ref()
            .is_some_and(|(_, close)| !close.is_cancelled())
    }

    /// `None` if the master was too busy to answer.
    pub(crate) async fn sign_in(&self) -> Option<Outcome> {
        let attempt = Attempt::new(&self.identity, None);
        let answer = self.exchange(attempt.request(None).unwrap()).await?;
        let outcome = attempt.read(&answer).unwrap();
        if let Outcome::Accepted(session) = &outcome {
            self.state.lock().session = Some(*session.clone());
        }
        Some(outcome)
    }

    async fn is_let_in(&self) -> bool {
        matches!(self.sign_in().await, Some(Outcome::Accepted(_)))
    }

    /// Signs in, subscribes, and makes a first request. Returns whether that was answered.
    pub(crate) async fn connect(self: &Arc<Self>) -> bool {
        let is_in = self.connect_without_subscribing().await;
        if self.is_connected() {
            self.subscribe();
            // The paused clock moves on only once the probe has been answered.
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        is_in
    }

    /// Does as much as `salt-call` does.
    pub(crate) async fn connect_without_subscribing(self: &Arc<Self>) -> bool {
        static CONNECTIONS: AtomicU64 = AtomicU64::new(0);
        if !self.is_let_in().await {
            return false;
        }
        self.disconnect();
        let number = CONNECTIONS.fetch_add(1, Ordering::Relaxed);
        let close = CancellationToken::new();
        let presence = self.services.presence.track(number, ADDRESS, close.clone());
        self.state.lock().connection = Some((presence, close.clone()));
        let this = self.clone();
        tokio::spawn(close.run_until_cancelled_owned(async move {
            let mut heartbeats = every(HEARTBEAT);
            loop {
                heartbeats.tick().await;
                this.answer_heartbeat();
            }
        }));
        self.request("_master_tops", Fields::new()).await.is_some()
    }

    /// Opens a subscription that lasts as long as the connection. A minion has one at a time.
    pub(crate) fn subscribe(self: &Arc<Self>) {
        let mut state = self.state.lock();
        let close = state.connection.as_ref().unwrap().1.child_token();
        state.subscription = Some(close.clone().drop_guard());
        let mut subscription = self
            .services
            .publisher
            .subscribers()
            .join(ADDRESS, close.clone());
        let this = self.clone();
        tokio::spawn(close.run_until_cancelled_owned(async move {
            while let Some(notice) = subscription.next().await {
                if let Notice::Send(frame) = notice {
                    tokio::spawn(this.clone().take_frame(frame));
                }
            }
        }));
    }

    /// The function and the time of each job that has come over a subscription, but for probes.
    pub(crate) fn heard(&self) -> Vec<(String, Instant)> {
        self.state.lock().heard.clone()
    }

    pub(crate) fn disconnect(&self) {
        if let Some((_, close)) = self.state.lock().connection.take() {
            close.cancel();
        }
    }

    /// Takes on these grains and sends them. Returns whether the master answered with a pillar.
    pub(crate) async fn report(&self, grains: &str) -> bool {
        self.set_grains(grains);
        self.send_grains().await
    }

    pub(crate) async fn send_grains(&self) -> bool {
        let load = Fields::new().with("grains", &self.state.lock().grains);
        self.request("_pillar", load).await.is_some()
    }

    /// Asks for the jobs that it has missed, and starts them.
    pub(crate) async fn catch_up(self: &Arc<Self>) {
        self.state.lock().keeps_journal = true;
        let started = Vec::from_iter(self.runs_of(WORK).into_iter().map(|run| run.jid));
        let Some(answer) = self
            .request(MISSED_JOBS, Fields::new().with("started", started))
            .await
        else {
            return;
        };
        for job in answer.view().get("jobs").and_then(View::as_list).unwrap() {
            tokio::spawn(self.clone().run(job.into(), Instant::now()));
        }
    }

    /// The opened answer, or `None` if the master refused the request.
    pub(crate) async fn request(&self, command: &str, load: Fields) -> Option<Packed> {
        let session = self.state.lock().session.clone()?;
        let nonce = Nonce::generate();
        let now = jiff::Timestamp::now().as_second();
        let answer = self
            .exchange(session.request(command, load, nonce, now))
            .await?;
        match command {
            "_pillar" => session.read_pillar(nonce, &answer).ok(),
            _ => session.read_answer(nonce, &answer).ok(),
        }
    }

    /// Does what the request port does with a message.
    async fn exchange(&self, message: Vec<u8>) -> Option<Packed> {
        let requests = &self.services.requests;
        let answer = match requests.screen(message.into(), ADDRESS).await.ok()? {
            Screened::Answered(answer) => answer,
            Screened::Clear(_) => return None,
            Screened::Passed(request) => {
                if let Some((presence, close)) = &mut self.state.lock().connection
                    && !close.is_cancelled()
                {
                    presence.heard_from(self.id());
                }
                requests.answer(request).await
            }
        };
        Some(Packed::new(answer).unwrap())
    }

    fn answer_heartbeat(&self) {
        let state = self.state.lock();
        if let Some((presence, _)) = state
            .connection
            .as_ref()
            .filter(|_| state.health != Health::Frozen)
        {
            presence.answered_heartbeat();
        }
    }

    /// Opens a job with the keys that the minion has now.
    pub(crate) fn open(&self, frame: &Bytes) -> Option<Packed> {
        let mut link = Link::new(Transport::Tcp, Role::Subscriber);
        let mut received = BytesMut::from(&frame[..]);
        let mut decoded = std::iter::from_fn(|| link.decode(&mut received).unwrap());
        let Some(Incoming::Message { body, .. }) =
            decoded.find(|one| !matches!(one, Incoming::Ready))
        else {
            panic!("the master sent no whole message");
        };
        let publication = self.state.lock().session.as_ref()?.read_job(body);
        Some(publication.ok()?.job)
    }

    async fn take_frame(self: Arc<Self>, frame: Bytes) {
        let received = Instant::now();
        if matches!(self.state.lock().health, Health::Busy | Health::Frozen) {
            return;
        }
        // As a real minion does, it signs in again when a job does not open.
        if self.open(&frame).is_none() {
            self.sign_in().await;
        }
        let Some(job) = self.open(&frame) else {
            return;
        };
        if Secret::in_jid(job.view().text("jid").unwrap()).is_some() {
            return self.answer_probe(job.view()).await;
        }
        let function = job.view().text("fun").unwrap().into();
        self.state.lock().heard.push((function, received));
        self.run(job, received).await;
    }

    async fn answer_probe(&self, job: View<'_>) {
        let health = self.state.lock().health;
        if let Some(tag) = job.get("arg").and_then(View::as_list).unwrap().nth(1) {
            self.request("_minion_event", Fields::new().with("tag", tag))
                .await;
        }
        if health != Health::Mute {
            let report = Fields::new().with_some("jid", job.get("jid"));
            self.request("_return", report.with("return", ())).await;
        }
    }

    fn matches(&self, job: View<'_>) -> bool {
        let kind = TargetKind::from_name(job.text("tgt_type").unwrap()).unwrap();
        let target = Parser::default().parse_published(kind, job.get("tgt").unwrap(), ":");
        let grains = self.state.lock().grains.packed().unwrap();
        let verdict = target
            .unwrap()
            .verdict_on(self.id(), Some(grains.view()), None);
        verdict.unwrap() == Verdict::Yes
    }

    async fn run(self: Arc<Self>, job: Packed, received: Instant) {
        let job = job.view();
        let jid = Jid::new(job.text("jid").unwrap()).unwrap();
        let function = job.text("fun").unwrap();
        let Some(position) = self
            .matches(job)
            .then(|| self.start(&jid, function, received))
            .flatten()
        else {
            return;
        };
        let argument = job.get("arg").and_then(View::as_list).unwrap().next();
        let mut value = Fields::new();
        match function {
            WORK => pass_seconds(argument.and_then(View::as_int).unwrap()).await,
            FIND_JOB => {
                let wanted = argument.and_then(View::as_str).unwrap();
                let running = self
                    .runs_of(WORK)
                    .into_iter()
                    .find(|run| run.jid.as_str() == wanted && !run.is_over);
                value = value.with_some("jid", running.map(|run| run.jid));
            }
            REFRESH => drop(self.send_grains().await),
            MINE_UPDATE => drop(
                self.request("_mine", fields("data: {test.ping: true}"))
                    .await,
            ),
            _ => {}
        }
        self.state.lock().runs[position].is_over = true;
        if self.is_connected() && self.state.lock().health != Health::Mute {
            let report = Fields::new()
                .with("jid", jid)
                .with("fun", function)
                .with("return", value);
            let is_acknowledged = self.request("_return", report).await.is_some();
            self.state.lock().runs[position].is_acknowledged = is_acknowledged;
        }
    }

    /// Notes a run, and returns its position, unless the journal has the job already.
    fn start(&self, jid: &Jid, function: &str, received: Instant) -> Option<usize> {
        let mut state = self.state.lock();
        if state.keeps_journal && state.runs.iter().any(|run| run.jid == *jid) {
            return None;
        }
        state.runs.push(Run {
            jid: jid.clone(),
            function: function.into(),
            received,
            is_over: false,
            is_acknowledged: false,
        });
        Some(state.runs.len() - 1)
    }
}
