//! Thousands of minions in one process, for loading a master: salt-rs's or Python Salt's.
//!
//! Nothing in this crate is stable: all of it is internal to salt-rs, and may change in any release.
//!
//! Each has its own id, grains, session and two connections, checks the master's signatures, and
//! matches each job itself. None runs anything.

mod connection;
mod grains;
mod minion;

use std::io;
use std::net::SocketAddr;
use std::num::NonZero;
use std::path::PathBuf;
use std::sync::Arc;

use clap::Parser;
use parking_lot::Mutex;
use rustix::process::{Resource, getrlimit, setrlimit};
use salt_rs_model::{files, text};
use salt_rs_wire::{PrivateKey, Transport};
use serde::Serialize;
use tokio::runtime::Runtime;
use tokio::sync::{Semaphore, mpsc};

use connection::RequestConnection;
use minion::{Instruction, Minion, Shared};

/// Speak to a Salt master as many minions
#[derive(Clone, Debug, Parser)]
#[command(name = "salt-rs-swarm", version, after_help = COMMANDS)]
pub struct Options {
    /// The master's request port, such as 127.0.0.1:4506
    master: SocketAddr,
    /// How many minions
    #[arg(short = 'n', long, default_value = "1000")]
    minions: NonZero<usize>,
    /// What their ids start with
    #[arg(long, default_value = "swarm")]
    prefix: String,
    /// Use Salt's TCP transport, and not ZeroMQ
    #[arg(long)]
    tcp: bool,
    /// Subscribe as with Salt's `zmq_filtering`
    #[arg(long, conflicts_with = "tcp")]
    zmq_filtering: bool,
    /// Write their keys to this folder of accepted keys. Otherwise they wait to be accepted
    #[arg(long, value_name = "DIR")]
    accept_in: Option<PathBuf>,
    /// How many may be starting at once. All reconnect at once regardless [default: all]
    #[arg(long, value_name = "N")]
    at_once: Option<NonZero<usize>>,
    /// Share so many request connections, where open files are too few for one each
    #[arg(long, value_name = "N")]
    request_connections: Option<NonZero<usize>>,
    /// The longest wait before reconnecting, which for Salt's minions is about 10
    #[arg(long, value_name = "SECONDS", default_value = "10")]
    reconnect_within: NonZero<u16>,
    /// After reconnecting, say nothing until a job comes, as Salt 3006's minions do
    #[arg(long, conflicts_with = "tcp")]
    silent: bool,
    /// Write the job and the minion of each return that the master acknowledges to this file
    #[arg(long, value_name = "FILE")]
    receipts: Option<PathBuf>,
    /// Write the text and the minion of each `test.echo` that is run to this file
    #[arg(long, value_name = "FILE")]
    echoes: Option<PathBuf>,
    /// Their private key, so that two swarms can be the same minions [default: a new one]
    #[arg(long, value_name = "FILE")]
    key: Option<PathBuf>,
}

const COMMANDS: &str = "\
Each line on stdin is answered with the counts so far, as JSON. These lines also do something:
  sign-in        every minion signs in again
  reconnect N    N minions, at random, drop their subscriptions and come back";

/// What has happened so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Counts {
    /// The minions that are now subscribed, and have their pillar.
    pub ready: usize,
    /// Sign-ins that were accepted.
    pub sign_ins: usize,
    /// Sign-ins that were told to wait.
    pub pending: usize,
    /// Sign-ins that were rejected or denied. A stock minion would have exited.
    pub refused: usize,
    /// Returns that were acknowledged.
    pub returns: usize,
    /// Times that a minion lost the master, or gave up waiting for it.
    pub failures: usize,
}

/// The minions, until this is dropped.
pub struct Swarm {
    shared: Arc<Shared>,
    instructions: Vec<mpsc::UnboundedSender<Instruction>>,
    _runtime: Runtime,
}

impl Swarm {
    /// Starts the minions on threads of their own.
    pub fn start(options: Options) -> io::Result<Self> {
        let mut limit = getrlimit(Resource::Nofile);
        limit.current = limit.maximum;
        let _ = setrlimit(Resource::Nofile, limit);

        // Making 10,000 would take an hour. A master does the same work for each id either way.
        let key = match &options.key {
            Some(path) => PrivateKey::from_pem(&text::read(path)?),
            None => PrivateKey::generate(2048),
        };
        let key = key.map_err(io::Error::other)?;
        let runtime = Runtime::new()?;
        let count = options.minions.get();
        let transport = if options.tcp {
            Transport::Tcp
        } else {
            Transport::ZeroMq
        };
        let receipts = options.receipts.as_ref().map(fs_err::File::create);
        let echoes = options.echoes.as_ref().map(fs_err::File::create);
        let shared = Arc::new(Shared {
            starting: Semaphore::new(options.at_once.map_or(count, NonZero::get).min(count)),
            receipts: receipts.transpose()?,
            echoes: echoes.transpose()?,
            counts: Mutex::default(),
            transport,
            key,
            options,
        });
        let Shared { options, key, .. } = &*shared;
        let _entered = runtime.enter();
        let connections = 0..options
            .request_connections
            .map_or(count, NonZero::get)
            .min(count);
        let connections =
            Vec::from_iter(connections.map(|_| RequestConnection::new(options.master, transport)));
        let minions = (0..count).map(|number| {
            Minion::new(
                number,
                connections[number % connections.len()].clone(),
                shared.clone(),
            )
        });
        let minions = minions.collect::<io::Result<Vec<_>>>()?;
        if let Some(dir) = &options.accept_in {
            let pem = key.public().to_pem();
            for path in minions.iter().map(|minion| dir.join(minion.id().as_str())) {
                files::replace(&path, pem.as_bytes(), 0o644)?;
            }
        }
        let start = |minion: Minion| {
            let (sender, receiver) = mpsc::unbounded_channel();
            runtime.spawn(minion.run_forever(receiver));
            sender
        };
        Ok(Self {
            instructions: minions.into_iter().map(start).collect(),
            shared,
            _runtime: runtime,
        })
    }

    /// What has happened so far.
    pub fn counts(&self) -> Counts {
        *self.shared.counts.lock()
    }

    /// Has every minion sign in again, as after a rotation of keys.
    pub fn sign_in(&self) {
        for minion in &self.instructions {
            let _ = minion.send(Instruction::SignIn);
        }
    }

    /// Has `count` minions, at random, drop their subscriptions and come back.
    pub fn reconnect(&self, count: usize) {
        let chosen = rand::seq::index::sample(
            &mut rand::rng(),
            self.instructions.len(),
            count.min(self.instructions.len()),
        );
        for number in chosen {
            let _ = self.instructions[number].send(Instruction::Reconnect);
        }
    }
}
