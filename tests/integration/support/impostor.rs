//! A peer that speaks the protocol by hand, to send what no stock minion would.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::OnceLock;
use std::time::Instant;
use std::time::{Duration, SystemTime};

use bytes::{Bytes, BytesMut};
use salt_rs_model::{Fields, MinionId, Packed, python};
use salt_rs_wire::request::Session;
use salt_rs_wire::sign_in::{Attempt, MinionIdentity, Outcome};
use salt_rs_wire::{Algorithms, Incoming, Link, Nonce, PrivateKey, Role, Transport, WireError};

use super::{Master, packed};

/// One of a few keys that all tests share, because making one is slow. The master's is 0.
pub(crate) fn key_pair(number: usize) -> &'static PrivateKey {
    static KEYS: [OnceLock<PrivateKey>; 5] = [const { OnceLock::new() }; 5];
    KEYS[number].get_or_init(|| PrivateKey::generate(2048).unwrap())
}

pub(crate) struct Connection {
    pub(crate) stream: TcpStream,
    pub(crate) link: Link,
    received: BytesMut,
}

impl Connection {
    pub(crate) fn open(master: &Master, role: Role) -> Self {
        let port = if role == Role::Subscriber {
            master.publish_port
        } else {
            master.request_port
        };
        let mut stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
        stream
            .set_read_timeout(Some(Duration::from_secs(90)))
            .unwrap();
        let link = Link::new(Transport::from_config(&master.config()).unwrap(), role);
        stream.write_all(&link.opening()).unwrap();
        Self {
            stream,
            link,
            received: BytesMut::new(),
        }
    }

    /// `None` if the master has hung up.
    pub(crate) fn message(&mut self) -> Option<Bytes> {
        let mut buffer = vec![0; 64 << 10];
        let deadline = Instant::now() + self.stream.read_timeout().unwrap().unwrap();
        loop {
            assert!(
                Instant::now() < deadline,
                "the master sends only heartbeats"
            );
            match self.link.decode(&mut self.received).unwrap() {
                Some(Incoming::Message { body, .. }) => return Some(body),
                Some(Incoming::Ping(answer)) => self.stream.write_all(&answer).ok()?,
                Some(_) => {}
                None => match self.stream.read(&mut buffer) {
                    Ok(length @ 1..) => self.received.extend(&buffer[..length]),
                    Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => {
                        panic!("the master is silent")
                    }
                    _ => return None,
                },
            }
        }
    }

    pub(crate) fn exchange(&mut self, request: &[u8]) -> Option<Packed> {
        self.stream.write_all(&self.link.request(request).1).ok()?;
        Some(Packed::new(self.message()?).unwrap())
    }

    /// Offers `key` for `id`.
    pub(crate) fn sign_in(
        &mut self,
        id: &str,
        key: &PrivateKey,
        grains: Option<&Packed>,
    ) -> Outcome {
        let identity = MinionIdentity::new(
            MinionId::new(id).unwrap(),
            key.clone(),
            Algorithms::default(),
        )
        .unwrap();
        let attempt = Attempt::new(&identity, None);
        attempt
            .read(&self.exchange(&attempt.request(grains).unwrap()).unwrap())
            .unwrap()
    }
}

/// A minion that has signed in, and does only what it is told.
pub(crate) struct Impostor {
    pub(crate) session: Session,
    pub(crate) connection: Connection,
}

impl Impostor {
    pub(crate) fn enrol(master: &Master, id: &str, key: usize) -> Self {
        master.write(
            &format!("pki/minions/{id}"),
            key_pair(key).public().to_pem(),
        );
        let mut connection = Connection::open(master, Role::Requester);
        match connection.sign_in(id, key_pair(key), None) {
            Outcome::Accepted(session) => Self {
                session: *session,
                connection,
            },
            other => panic!("{other:?}"),
        }
    }

    pub(crate) fn now() -> i64 {
        SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() as i64
    }

    /// `load` is a map in YAML.
    pub(crate) fn request(&self, command: &str, load: &str, nonce: Nonce) -> Vec<u8> {
        (self.session).request(
            command,
            Fields::copy(packed(load).view(), &[]),
            nonce,
            Self::now(),
        )
    }

    /// The answer as Python would print it, or `bad load`.
    pub(crate) fn ask(&mut self, command: &str, load: &str) -> String {
        let nonce = Nonce::generate();
        self.send(&self.request(command, load, nonce), nonce)
    }

    pub(crate) fn send(&mut self, request: &[u8], nonce: Nonce) -> String {
        let framed = self.connection.link.request(request).1;
        match self.connection.stream.write_all(&framed) {
            Ok(()) => self.receive(nonce),
            Err(_) => "hung up".into(),
        }
    }

    /// Sends a request, and leaves its answer to [`receive`](Self::receive).
    pub(crate) fn begin(&mut self, command: &str, load: &str, nonce: Nonce) {
        let request = self.request(command, load, nonce);
        let framed = self.connection.link.request(&request).1;
        self.connection.stream.write_all(&framed).unwrap();
    }

    pub(crate) fn receive(&mut self, nonce: Nonce) -> String {
        let Some(answer) = self.connection.message() else {
            return "hung up".into();
        };
        let answer = Packed::new(answer).unwrap();
        let opened = match answer.view().as_map() {
            Some(_) => self.session.read_pillar(nonce, &answer),
            None => self.session.read_answer(nonce, &answer),
        };
        match opened {
            Err(WireError::WrongKey) => python::str(answer.view()).into(),
            opened => python::repr(opened.unwrap().view()),
        }
    }

    pub(crate) fn report_grains(&mut self, grains: &str) {
        assert_eq!(self.ask("_pillar", &format!("grains: {grains}")), "{}");
    }

    pub(crate) fn answer(&mut self, jid: &str, value: &str) {
        assert_eq!(
            self.ask(
                "_return",
                &format!("{{jid: '{jid}', return: {value}, retcode: 0}}")
            ),
            "None"
        );
    }

    pub(crate) fn start_subscribing(&self, master: &Master) -> Connection {
        let mut jobs = Connection::open(master, Role::Subscriber);
        jobs.stream
            .write_all(&jobs.link.subscription(&[""], &self.session.hello()))
            .unwrap();
        jobs
    }

    /// A connection on the publish port, once the master is sure to send this minion's jobs down it.
    pub(crate) fn subscribe(&mut self, master: &Master) -> Connection {
        let mut jobs = self.start_subscribing(master);
        let probe = self.session.read_job(jobs.message().unwrap()).unwrap().job;
        self.answer(probe.view().text("jid").unwrap(), "true");
        jobs
    }

    /// The next job for `function`.
    pub(crate) fn job(&self, jobs: &mut Connection, function: &str) -> Packed {
        loop {
            let job = self.session.read_job(jobs.message().unwrap()).unwrap().job;
            if job.view().text("fun") == Some(function) {
                return job;
            }
        }
    }
}
