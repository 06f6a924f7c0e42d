//! One minion's life: it starts as Salt 3008's does, answers jobs, and comes back after any fault.

use std::convert::Infallible;
use std::io::{self, Write};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use fs_err::File;
use parking_lot::Mutex;
use salt_rs_model::{Fields, MinionId, Pack, Packed, SALT_VERSION, View, python};
use salt_rs_targeting::{Parser, TargetKind, Verdict};
use salt_rs_wire::request::Session;
use salt_rs_wire::sign_in::{Attempt, MinionIdentity, Outcome, Refusal};
use salt_rs_wire::{Algorithms, Nonce, PrivateKey, PublicKey, Role, Transport, WireError, publish};
use tokio::sync::{Semaphore, mpsc};
use tokio::time::sleep;

use crate::connection::{Connection, RequestConnection};
use crate::{Counts, Options, grains};

/// Salt's `auth_timeout` and `request_channel_timeout`.
const SIGN_IN_TIMEOUT: Duration = Duration::from_secs(5);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);

pub(crate) struct Shared {
    pub(crate) options: Options,
    pub(crate) transport: Transport,
    pub(crate) key: PrivateKey,
    pub(crate) starting: Semaphore,
    pub(crate) counts: Mutex<Counts>,
    pub(crate) receipts: Option<File>,
    pub(crate) echoes: Option<File>,
}

pub(crate) enum Instruction {
    SignIn,
    Reconnect,
}

pub(crate) struct Minion {
    id: MinionId,
    shared: Arc<Shared>,
    requests: RequestConnection,
    identity: Option<MinionIdentity>,
    pinned: Option<PublicKey>,
    grains: Packed,
    /// With `--silent`, the session that the minion reconnects under, whether or not the master
    /// still knows it.
    kept: Option<Session>,
    /// The minion's pillar, or `None` until the minion has started.
    pillar: Option<Packed>,
    /// The job and the load of a return that has not been acknowledged.
    unacknowledged_return: Option<(String, Fields)>,
}

/// Counts a minion as ready, until it is dropped.
struct Ready(Arc<Shared>);

impl Drop for Ready {
    fn drop(&mut self) {
        self.0.counts.lock().ready -= 1;
    }
}

impl Minion {
    pub(crate) fn new(
        number: usize,
        requests: RequestConnection,
        shared: Arc<Shared>,
    ) -> io::Result<Self> {
        let (id, grains) = grains::of(&shared.options.prefix, number)?;
        Ok(Self {
            id,
            shared,
            requests,
            identity: None,
            pinned: None,
            kept: None,
            grains,
            pillar: None,
            unacknowledged_return: None,
        })
    }

    pub(crate) fn id(&self) -> &MinionId {
        &self.id
    }

    pub(crate) async fn run_forever(
        mut self,
        mut instructions: mpsc::UnboundedReceiver<Instruction>,
    ) {
        loop {
            if self.serve(&mut instructions).await.is_err() {
                self.shared.counts.lock().failures += 1;
            }
            let longest = self.shared.options.reconnect_within.get().into();
            sleep(Duration::from_secs(longest).mul_f64(rand::random_range(0.1..1.0))).await;
        }
    }

    async fn serve(
        &mut self,
        instructions: &mut mpsc::UnboundedReceiver<Instruction>,
    ) -> io::Result<()> {
        let shared = self.shared.clone();
        let permit = match self.pillar {
            None => shared.starting.acquire().await.ok(),
            Some(_) => None,
        };
        let kept = self.kept.clone().filter(|_| self.pillar.is_some());
        let is_silent = kept.is_some();
        let session = if is_silent {
            kept
        } else {
            self.sign_in().await?
        };
        let Some(mut session) = session else {
            return Ok(());
        };
        let publisher = SocketAddr::new(shared.options.master.ip(), session.publish_port());
        let own = publish::topic(&self.id);
        let topics: &[&str] = if shared.options.zmq_filtering {
            &[publish::BROADCAST, &own]
        } else {
            &[""]
        };
        let mut subscription =
            Connection::open(publisher, shared.transport, Role::Subscriber).await?;
        subscription
            .send(subscription.link.subscription(topics, &session.hello()))
            .await?;
        let (job_sender, mut jobs) = mpsc::unbounded_channel();
        let listen = async {
            loop {
                let _ = job_sender.send(subscription.message().await?);
            }
        };
        let work = async {
            if !is_silent {
                self.start(&mut session).await?;
            }
            drop(permit);
            shared.counts.lock().ready += 1;
            let _ready = Ready(shared.clone());
            loop {
                self.send_return(&mut session).await?;
                tokio::select! {
                    Some(job) = jobs.recv() => self.take(job, &mut session).await?,
                    instruction = instructions.recv() => match instruction {
                        Some(Instruction::SignIn) => {
                            let _permit = shared.starting.acquire().await;
                            self.renew(&mut session).await?;
                        }
                        Some(Instruction::Reconnect) | None => return Ok(()),
                    },
                }
            }
        };
        tokio::select! {
            ended = work => ended,
            lost = listen => Result::<Infallible, _>::map(lost, drop),
        }
    }

    async fn sign_in(&mut self) -> io::Result<Option<Session>> {
        // Once it has begun, even a silent minion keeps trying.
        self.kept = None;
        let identity = match self.identity.take() {
            Some(identity) => identity,
            None => MinionIdentity::new(
                self.id.clone(),
                self.shared.key.clone(),
                Algorithms::default(),
            )
            .map_err(io::Error::other)?,
        };
        let attempt = Attempt::new(self.identity.insert(identity), self.pinned.as_ref());
        let answer = self
            .requests
            .exchange(
                attempt.request(None).map_err(io::Error::other)?,
                SIGN_IN_TIMEOUT,
            )
            .await?;
        let outcome = attempt.read(&answer).map_err(io::Error::other)?;
        let mut counts = self.shared.counts.lock();
        match outcome {
            Outcome::Accepted(session) => {
                counts.sign_ins += 1;
                self.pinned = Some(session.master().key.clone());
                self.kept = self.shared.options.silent.then(|| (*session).clone());
                return Ok(Some(*session));
            }
            Outcome::Refused(Refusal::Pending | Refusal::Full) => counts.pending += 1,
            _ => counts.refused += 1,
        }
        Ok(None)
    }

    async fn renew(&mut self, session: &mut Session) -> io::Result<()> {
        *session = self
            .sign_in()
            .await?
            .ok_or(io::ErrorKind::PermissionDenied)?;
        Ok(())
    }

    async fn start(&mut self, session: &mut Session) -> io::Result<()> {
        if self.pillar.is_none() {
            let pillar = self.fetch_pillar(session).await?;
            self.send_mine(session).await?;
            self.pillar = Some(pillar);
        }
        let event = Fields::new()
            .with("tag", format!("salt/minion/{}/start", self.id))
            .with("data", "started")
            .with("pretag", ());
        self.request(session, "_minion_event", event)
            .await
            .map(drop)
    }

    async fn fetch_pillar(&mut self, session: &mut Session) -> io::Result<Packed> {
        let load = Fields::new()
            .with("grains", &self.grains)
            .with("ver", "2")
            .with("saltenv", ())
            .with("pillarenv", ())
            .with("pillar_override", Fields::new())
            .with("extra_minion_data", Fields::new());
        self.request(session, "_pillar", load).await
    }

    async fn send_mine(&mut self, session: &mut Session) -> io::Result<Packed> {
        let data = Fields::new().with("network.ip_addrs", self.grains.view().get("fqdn_ip4"));
        self.request(
            session,
            "_mine",
            Fields::new().with("data", data).with("clear", false),
        )
        .await
    }

    /// Sends a request. As a stock minion does, this signs in again if the master cannot open it.
    async fn request(
        &mut self,
        session: &mut Session,
        command: &str,
        load: Fields,
    ) -> io::Result<Packed> {
        for _ in 0..2 {
            let nonce = Nonce::generate();
            let now = jiff::Timestamp::now().as_second();
            let answer = self
                .requests
                .exchange(
                    session.request(command, load.clone(), nonce, now),
                    REQUEST_TIMEOUT,
                )
                .await?;
            let read = if command == "_pillar" {
                Session::read_pillar
            } else {
                Session::read_answer
            };
            match read(session, nonce, &answer) {
                Err(WireError::WrongKey) => self.renew(session).await?,
                opened => return opened.map_err(io::Error::other),
            }
        }
        Err(io::Error::other("the master answers 'bad load'"))
    }

    async fn take(&mut self, sealed: Bytes, session: &mut Session) -> io::Result<()> {
        let mut opened = session.read_job(sealed.clone());
        if let Err(WireError::WrongKey) = opened {
            self.renew(session).await?;
            opened = session.read_job(sealed.clone());
        }
        let job = opened.map_err(io::Error::other)?.job;
        let job = job.view();
        let Some(jid) = job.text("jid").filter(|_| self.matches(job)) else {
            return Ok(());
        };
        // A salt-rs master may send a list of functions to learn whose subscription this is.
        let Some(function) = job.text("fun") else {
            let load = Fields::new()
                .with("jid", jid)
                .with_some("fun", job.get("fun"));
            let load = load.with("return", Fields::new());
            return self.request(session, "_return", load).await.map(drop);
        };
        let arguments =
            Vec::from_iter(job.get("arg").and_then(View::as_list).into_iter().flatten());
        let result = self.run(function, &arguments, session).await?;
        let retcode = if result.is_some() { 0 } else { 254 };
        let value = match result {
            Some(value) => Packed::new(value),
            None => format!("'{function}' is not available.").packed(),
        };
        let load = Fields::new()
            .with("jid", jid)
            .with("fun", function)
            .with("fun_args", arguments)
            .with("return", value.map_err(io::Error::other)?)
            .with("retcode", retcode)
            .with("success", retcode == 0)
            .with_some("user", job.get("user"));
        self.unacknowledged_return = Some((jid.into(), load));
        Ok(())
    }

    fn matches(&self, job: View<'_>) -> bool {
        let kind = TargetKind::from_name(job.text("tgt_type").unwrap_or("glob"));
        let delimiter = job.text("delimiter").unwrap_or(":");
        let target = kind.zip(job.get("tgt")).and_then(|(kind, target)| {
            Parser::default()
                .parse_published(kind, target, delimiter)
                .ok()
        });
        let verdict = target.and_then(|target| {
            target
                .verdict_on(
                    &self.id,
                    Some(self.grains.view()),
                    self.pillar.as_ref().map(Packed::view),
                )
                .ok()
        });
        verdict == Some(Verdict::Yes)
    }

    /// The packed result, or `None` for a function that it lacks.
    async fn run(
        &mut self,
        function: &str,
        arguments: &[View<'_>],
        session: &mut Session,
    ) -> io::Result<Option<Vec<u8>>> {
        match (function, arguments) {
            ("test.ping", []) => {}
            ("test.echo", [text]) => {
                if let Some(mut file) = self.shared.echoes.as_ref() {
                    file.write_all(format!("{} {}\n", python::str(*text), self.id).as_bytes())?;
                }
                return Ok(Some(text.to_msgpack()));
            }
            ("test.version", []) => return Ok(Some(SALT_VERSION.to_msgpack())),
            ("grains.items", []) => return Ok(Some(self.grains.to_msgpack())),
            // It returns each job before it reads the next.
            ("saltutil.find_job", _) => return Ok(Some(Fields::new().to_msgpack())),
            ("mine.update", []) => {
                self.send_mine(session).await?;
            }
            ("saltutil.refresh_pillar", []) => {
                self.pillar = Some(self.fetch_pillar(session).await?)
            }
            ("grains.setval", [name, value]) if let Some(name) = name.as_str() => {
                self.grains = Fields::copy(self.grains.view(), &[name])
                    .with(name, value)
                    .packed()
                    .map_err(io::Error::other)?;
                self.pillar = Some(self.fetch_pillar(session).await?);
            }
            _ => return Ok(None),
        }
        Ok(Some(true.to_msgpack()))
    }

    async fn send_return(&mut self, session: &mut Session) -> io::Result<()> {
        let Some((jid, load)) = self.unacknowledged_return.clone() else {
            return Ok(());
        };
        let is_masters_own = load
            .packed()
            .is_ok_and(|load| load.view().text("user") == Some("salt-rs"));
        self.request(session, "_return", load).await?;
        self.unacknowledged_return = None;
        self.shared.counts.lock().returns += 1;
        // A salt-rs master stores no return to a question of its own.
        match self.shared.receipts.as_ref().filter(|_| !is_masters_own) {
            Some(mut file) => file.write_all(format!("{jid} {}\n", self.id).as_bytes()),
            None => Ok(()),
        }
    }
}
