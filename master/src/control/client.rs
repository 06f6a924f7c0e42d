//! The command's end of the control socket.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use salt_rs_fleet::{FleetError, FleetErrorKind};
use salt_rs_model::{Config, ConfigError, MinionId};
use tokio::net::UnixStream;
use tokio::time::timeout;

use super::channel::{Channel, VERSION};
use super::definitions::Definitions;
use super::messages::{JobRequest, Reply, Request, Selector, Update};

/// How long a daemon may take to greet. A request is sent only after that, so one that was given up
/// on never runs when a frozen daemon wakes.
const GREETING_TIMEOUT: Duration = Duration::from_secs(5);

/// The way to a daemon. Each call makes a connection of its own.
#[derive(Clone, Debug)]
pub struct Client {
    socket: PathBuf,
    /// An error here stops only what has a target.
    definitions: Result<Definitions, ConfigError>,
}

/// The daemon's answer to one call. Dropping it stops the waiting, but not a job.
pub struct Updates(Channel);

/// Who a job is recorded as coming from. As in Salt, that is `sudo_alice` under sudo.
pub fn user_name() -> String {
    let uid = nix::unistd::geteuid();
    match (std::env::var("SUDO_USER"), nix::unistd::User::from_uid(uid)) {
        (Ok(name), _) => format!("sudo_{name}"),
        (_, Ok(Some(user))) => user.name,
        _ => uid.to_string(),
    }
}

impl Client {
    /// Who is present, each with the address that it connects from.
    pub(crate) async fn connected(&self) -> Result<BTreeMap<MinionId, IpAddr>, FleetError> {
        self.ask(Request::Presence).await?.present().await
    }

    /// With no daemon, nobody is.
    pub(crate) async fn connected_if_running(
        &self,
    ) -> Result<BTreeMap<MinionId, IpAddr>, FleetError> {
        match self.ask_if_running(Request::Presence).await? {
            Some(updates) => updates.present().await,
            None => Ok(BTreeMap::new()),
        }
    }

    /// Nothing is contacted yet.
    pub fn new(config: &Config) -> Result<Self, ConfigError> {
        Ok(Self {
            socket: super::socket_path(config)?,
            definitions: Definitions::from_config(config),
        })
    }

    /// Sends a job.
    pub async fn send(&self, mut job_request: JobRequest) -> Result<Updates, FleetError> {
        job_request.selector = self.defined(job_request.selector)?;
        self.ask(Request::Job(job_request)).await
    }

    /// Asks whom a job would go to, after waiting as it would for the data of unknown minions.
    pub async fn select(&self, job_request: &JobRequest) -> Result<Updates, FleetError> {
        let selector = self.defined(job_request.selector.clone())?;
        let timeout = job_request.waiting.timeout;
        self.ask(Request::Select { selector, timeout }).await
    }

    pub(super) fn defined(&self, mut selector: Selector) -> Result<Selector, ConfigError> {
        selector.define(self.definitions.as_ref().map_err(Clone::clone)?);
        Ok(selector)
    }

    /// Tells a daemon, if there is one, not to ask `ids` for the data that is about to be cleared.
    pub async fn warn_of_clearing(&self, ids: Vec<MinionId>) -> Result<(), FleetError> {
        self.tell_if_running(Request::Clearing(ids)).await
    }

    /// Tells a running daemon not to ask these minions for the mines that are about to be cleared.
    pub async fn warn_of_clearing_mines(&self, ids: Vec<MinionId>) -> Result<(), FleetError> {
        self.tell_if_running(Request::ClearingMines(ids)).await
    }

    async fn tell_if_running(&self, request: Request) -> Result<(), FleetError> {
        if let Some(mut updates) = self.ask_if_running(request).await? {
            while updates.next().await?.is_some() {}
        }
        Ok(())
    }

    pub(crate) async fn ask(&self, request: Request) -> Result<Updates, FleetError> {
        self.ask_if_running(request).await?.ok_or_else(|| {
            let socket = self.socket.display();
            FleetErrorKind::Outage.because(format!(
                "the master is not running, or is not salt-rs: nothing listens at {socket}"
            ))
        })
    }

    pub(crate) async fn ask_if_running(
        &self,
        request: Request,
    ) -> Result<Option<Updates>, FleetError> {
        let connect = async {
            let mut channel = Channel::new(UnixStream::connect(&self.socket).await?);
            if channel.receive::<u32>().await? != VERSION {
                return Err(io::Error::other(
                    "it is another release of salt-rs; restart it",
                ));
            }
            channel.send(&request).await.map(|()| Updates(channel))
        };
        let silent = |_| io::Error::other(format!("it did not answer in {GREETING_TIMEOUT:?}"));
        match timeout(GREETING_TIMEOUT, connect)
            .await
            .map_err(silent)
            .flatten()
        {
            Ok(updates) => Ok(Some(updates)),
            // The last is a path too long for a socket, where no daemon can be.
            Err(error)
                if matches!(
                    error.kind(),
                    ErrorKind::NotFound | ErrorKind::ConnectionRefused | ErrorKind::InvalidInput
                ) =>
            {
                Ok(None)
            }
            Err(error) => {
                let socket = self.socket.display();
                Err(FleetErrorKind::Outage
                    .because(format!("cannot reach the master at {socket}: {error}")))
            }
        }
    }
}

impl Updates {
    async fn present(mut self) -> Result<BTreeMap<MinionId, IpAddr>, FleetError> {
        let mut connected = BTreeMap::new();
        while let Some(Update::Present(present)) = self.next().await? {
            connected.extend(present);
        }
        Ok(connected)
    }

    /// `None` once the answer is complete. Nothing is lost if this is dropped before it is done.
    pub async fn next(&mut self) -> Result<Option<Update>, FleetError> {
        self.next_or_hangup().await.unwrap_or_else(|error| {
            Err(FleetErrorKind::Outage.because(match error.kind() {
                ErrorKind::InvalidData => format!("cannot read the master's answer: {error}"),
                _ => "the master stopped before it had finished".into(),
            }))
        })
    }

    /// The outer error is the connection's, and the inner one the daemon's.
    pub(super) async fn next_or_hangup(
        &mut self,
    ) -> io::Result<Result<Option<Update>, FleetError>> {
        Ok(match self.0.receive().await? {
            Reply::Update(update) => Ok(Some(update)),
            Reply::Done => Ok(None),
            Reply::Failed(kind, message) => Err(kind.because(message)),
        })
    }
}
