//! The command's end of the control socket.

use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::time::Duration;

use async_fn_stream::try_fn_stream;
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use salt_rs_fleet::{FleetError, FleetErrorKind, Reporter};
use salt_rs_model::{Config, ConfigError, MinionId};
use tokio::net::UnixStream;
use tokio::time::timeout;

use super::channel::{Channel, VERSION};
use super::messages::{DaemonStatus, Item, Message, Reply, Request};
use crate::access;
use crate::jobs::{Definitions, JobRequest, JobUpdate, Selector};
use crate::liveness::Present;

/// How long a daemon may take to greet. A request is sent only after that, so one that was given up
/// on never runs when a frozen daemon wakes.
const GREETING_TIMEOUT: Duration = Duration::from_secs(5);

/// The way to a daemon. Each call makes a connection of its own.
#[derive(Clone, Debug)]
pub struct Client {
    socket: PathBuf,
    /// An error here stops only what has a target.
    definitions: Result<Definitions, ConfigError>,
    acting_for: Option<String>,
}

/// The daemon's answer to one request. Dropping it stops the waiting, but not a job.
pub(crate) struct Replies(Channel);

/// Why a daemon gave no answer, or only a part of one.
#[derive(Debug, thiserror::Error)]
pub(super) enum ConnectionError {
    #[error("the master is not running, or is not salt-rs: nothing listens at {0}")]
    NotRunning(PathBuf),
    #[error("cannot reach the master at {0}: it did not answer in {GREETING_TIMEOUT:?}")]
    Silent(PathBuf),
    #[error("cannot reach the master at {0}: it is another release of salt-rs; restart it")]
    OtherRelease(PathBuf),
    #[error("cannot reach the master at {0}: {1}")]
    Unreachable(PathBuf, #[source] io::Error),
    #[error("cannot read the master's answer: {0}")]
    Unreadable(#[source] io::Error),
    #[error("the master stopped before it had finished")]
    Interrupted(#[source] io::Error),
}

impl From<ConnectionError> for FleetError {
    fn from(error: ConnectionError) -> Self {
        FleetErrorKind::Outage.because(error)
    }
}

impl Client {
    /// A client for the daemon of `config`. Nothing is contacted yet.
    pub fn new(config: &Config) -> Result<Self, ConfigError> {
        Ok(Self {
            socket: super::socket_path(config)?,
            definitions: Definitions::from_config(config),
            acting_for: None,
        })
    }

    /// For a runner inside the daemon, whose jobs are recorded under the name of its `caller`.
    pub(crate) fn acting_for(mut self, caller: &str) -> Self {
        self.acting_for = Some(caller.into());
        self
    }

    /// Has the daemon send a job and follow it, once the stream is read.
    pub fn submit(&self, mut request: JobRequest) -> BoxStream<'_, Result<JobUpdate, FleetError>> {
        let updates = try_fn_stream(|updates| async move {
            request.selector = self.with_definitions(request.selector)?;
            let mut replies = self.ask(Request::Job(request.into())).await?;
            while let Some(Item::Job(update)) = replies.next().await? {
                updates.emit(update).await;
            }
            Ok(())
        });
        updates.boxed()
    }

    /// Whom a job would go to, after waiting as it would for the data of unknown minions.
    pub async fn select(&self, request: &JobRequest) -> Result<Vec<MinionId>, FleetError> {
        let select = Request::Select {
            selector: self.with_definitions(request.selector.clone())?,
            timeout: request.waiting.timeout,
        };
        match self.ask(select).await?.finish(&()).await? {
            Some(Item::Selected(ids)) => Ok(ids),
            _ => Err(unexpected()),
        }
    }

    pub(crate) async fn present(&self) -> Result<Present, FleetError> {
        self.ask(Request::Presence).await?.present().await
    }

    /// Like [`present`](Self::present), but with no daemon nobody is.
    pub(crate) async fn present_if_running(&self) -> Result<Present, FleetError> {
        match self.ask_if_running(Request::Presence).await? {
            Some(replies) => replies.present().await,
            None => Ok(Present::default()),
        }
    }

    /// `None` if there is no daemon.
    pub(crate) async fn status(&self) -> Result<Option<DaemonStatus>, FleetError> {
        let Some(replies) = self.ask_if_running(Request::Status).await? else {
            return Ok(None);
        };
        match replies.finish(&()).await? {
            Some(Item::Status(status)) => Ok(Some(status)),
            _ => Err(unexpected()),
        }
    }

    /// Gives a target the nodegroups and aliases of this client's config.
    pub(super) fn with_definitions(&self, mut selector: Selector) -> Result<Selector, ConfigError> {
        let definitions = self.definitions.clone()?;
        if let Selector::Target(target) = &mut selector {
            target.definitions = Some(definitions);
        }
        Ok(selector)
    }

    pub(crate) async fn ask(&self, request: Request) -> Result<Replies, FleetError> {
        Ok(self.connect(request).await?)
    }

    /// Like [`ask`](Self::ask), but it is no error if there is no daemon.
    pub(crate) async fn ask_if_running(
        &self,
        request: Request,
    ) -> Result<Option<Replies>, FleetError> {
        match self.connect(request).await {
            Ok(replies) => Ok(Some(replies)),
            Err(ConnectionError::NotRunning(_)) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    async fn connect(&self, request: Request) -> Result<Replies, ConnectionError> {
        let socket = || self.socket.clone();
        let failed = |error: io::Error| match error.kind() {
            // The last is a path too long for a socket, where no daemon can be.
            ErrorKind::NotFound | ErrorKind::ConnectionRefused | ErrorKind::InvalidInput => {
                ConnectionError::NotRunning(socket())
            }
            _ => ConnectionError::Unreachable(socket(), error),
        };
        let exchange = async {
            let mut channel =
                Channel::new(UnixStream::connect(&self.socket).await.map_err(failed)?);
            if channel.receive::<u32>().await.map_err(failed)? != VERSION {
                return Err(ConnectionError::OtherRelease(socket()));
            }
            let message = Message {
                sudo_user: access::sudo_user(),
                acting_for: self.acting_for.clone(),
                request,
            };
            channel.send(&message).await.map_err(failed)?;
            Ok(Replies(channel))
        };
        let outcome = timeout(GREETING_TIMEOUT, exchange).await;
        outcome.map_err(|_| ConnectionError::Silent(socket()))?
    }
}

impl Replies {
    /// `None` once the answer is complete. Nothing is lost if this is dropped before it is done.
    pub(crate) async fn next(&mut self) -> Result<Option<Item>, FleetError> {
        self.next_or_hangup().await?
    }

    /// The outer error is the connection's, and the inner one the daemon's.
    pub(super) async fn next_or_hangup(
        &mut self,
    ) -> Result<Result<Option<Item>, FleetError>, ConnectionError> {
        match self.0.receive().await {
            Ok(Reply::Item(item)) => Ok(Ok(Some(item))),
            Ok(Reply::Done) => Ok(Ok(None)),
            Ok(Reply::Failed(kind, message)) => Ok(Err(kind.because(message))),
            Err(error) if error.kind() == ErrorKind::InvalidData => {
                Err(ConnectionError::Unreadable(error))
            }
            Err(error) => Err(ConnectionError::Interrupted(error)),
        }
    }

    /// Reads to the end, passes the notes on, and returns the last other item.
    pub(crate) async fn finish(
        mut self,
        reporter: &dyn Reporter,
    ) -> Result<Option<Item>, FleetError> {
        let mut answer = None;
        while let Some(item) = self.next().await? {
            match item {
                Item::Note(note) => reporter.note(&note),
                item => answer = Some(item),
            }
        }
        Ok(answer)
    }

    async fn present(self) -> Result<Present, FleetError> {
        match self.finish(&()).await? {
            Some(Item::Present(present)) => Ok(present),
            _ => Err(unexpected()),
        }
    }
}

fn unexpected() -> FleetError {
    let error = io::Error::new(ErrorKind::InvalidData, "it does not fit the question");
    ConnectionError::Unreadable(error).into()
}
