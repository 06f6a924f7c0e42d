//! The daemon's end of the control socket.

use std::io;
use std::sync::Arc;

use futures_util::StreamExt;
use salt_rs_fleet::keys::KeyStore;
use salt_rs_fleet::{FleetError, FleetErrorKind, Notes};
use salt_rs_model::Config;
use tracing::warn;

use super::local_socket::LocalSocket;
use crate::access::{Access, Action, Guarded, Permit, Principal};
use crate::auth::Revocation;
use crate::control::{self, Channel, Item, Message, Question, Reply, Request, VERSION};
use crate::events::{self, Events};
use crate::jobs::{self, JobRequest, JobUpdate, Jobs};
use crate::liveness::Liveness;
use crate::minion_data::MinionData;
use crate::tasks::Tasks;

pub(crate) struct ControlSocket(LocalSocket);

/// The services that commands reach.
pub(crate) struct Commands {
    /// See [`control::settings_digest`].
    pub(crate) settings_digest: String,
    pub(crate) access: Access,
    pub(crate) keys: Arc<dyn KeyStore>,
    pub(crate) jobs: Arc<Jobs>,
    pub(crate) data: Arc<MinionData>,
    pub(crate) revocation: Arc<Revocation>,
    pub(crate) liveness: Arc<Liveness>,
    pub(crate) events: Arc<Events>,
}

/// Why the exchange with a command ends early.
#[derive(Debug, thiserror::Error)]
enum ExchangeError {
    #[error("the master cannot read the request: {0}")]
    Unreadable(#[source] io::Error),
    #[error(transparent)]
    Unwritable(io::Error),
    #[error("a command sends one request")]
    Left,
    #[error("this command is {} MiB behind the returns of its job", jobs::BACKLOG_BYTES >> 20)]
    BehindReturns,
    #[error("this command is {} MiB of events behind", events::BACKLOG_BYTES >> 20)]
    BehindEvents,
}

impl From<ExchangeError> for FleetError {
    fn from(error: ExchangeError) -> Self {
        let kind = match error {
            ExchangeError::Unreadable(_) | ExchangeError::Left => FleetErrorKind::Call,
            ExchangeError::Unwritable(_) => FleetErrorKind::Outage,
            ExchangeError::BehindReturns | ExchangeError::BehindEvents => FleetErrorKind::Operation,
        };
        kind.because(error)
    }
}

impl ControlSocket {
    pub(crate) fn bind(config: &Config) -> Result<Self, FleetError> {
        LocalSocket::bind(control::socket_path(config)?).map(Self)
    }

    pub(crate) async fn serve(self, commands: Commands, tasks: Tasks) {
        let commands = Arc::new(commands);
        loop {
            let (stream, uid) = self.0.accept().await;
            let commands = commands.clone();
            tasks.until_stopped(async move {
                let mut client = ClientConnection(Channel::new(stream));
                let last = match commands.handle(uid, &mut client).await {
                    Ok(()) => Reply::Done,
                    Err(error) => Reply::Failed(error.kind(), error.to_string()),
                };
                // If the command has gone, there is nobody to tell.
                let _ = client.0.send(&last).await;
            });
        }
    }
}

impl Commands {
    async fn handle(&self, uid: u32, client: &mut ClientConnection) -> Result<(), FleetError> {
        client
            .0
            .send(&VERSION)
            .await
            .map_err(ExchangeError::Unwritable)?;
        // Nothing is read from a user who may ask for nothing.
        let sudo_user = None;
        self.authorize(&Principal::LocalUser { uid, sudo_user }, Action::Administer)?;
        let Message { sudo_user, request } = client
            .0
            .receive()
            .await
            .map_err(ExchangeError::Unreadable)?;
        let principal = Principal::LocalUser { uid, sudo_user };
        let notes = Notes::default();
        let answer = match request {
            Request::Job(job) => {
                return self
                    .follow_job(self.authorize(&principal, *job)?, client)
                    .await;
            }
            Request::Events => return self.relay_events(client).await,
            Request::Select { selector, timeout } => tokio::select! {
                biased;
                choice = self.jobs.choose(&selector, timeout, &notes) => {
                    choice.map(|choice| Some(Item::Selected(choice.selection.selected)))
                }
                left = client.leaves() => Err(left.into()),
            },
            Request::Presence => Ok(Some(Item::Present(self.liveness.confirmed().await))),
            Request::KeysChanged {
                action,
                changed,
                to_purge,
            } => {
                self.revocation.keys_changed(action, &changed).await;
                self.data.purge(&to_purge, &notes).await.map(|()| None)
            }
            Request::Clearing(what, ids) => {
                self.data.expect_clearing(what, &ids);
                Ok(None)
            }
            Request::Shortcut {
                settings_digest,
                question,
            } => {
                self.answer_shortcut(&settings_digest, question, &notes)
                    .await
            }
        };
        for note in notes.into_lines() {
            client.send(Item::Note(note)).await?;
        }
        if let Some(item) = answer? {
            client.send(item).await?;
        }
        Ok(())
    }

    fn authorize<T: Guarded>(
        &self,
        principal: &Principal,
        request: T,
    ) -> Result<Permit<T>, FleetError> {
        self.access
            .authorize(principal, request)
            .map_err(|forbidden| {
                warn!("refused a command: {forbidden}");
                forbidden.into()
            })
    }

    /// `None` if the command would give another answer by itself.
    async fn answer_shortcut(
        &self,
        settings_digest: &str,
        question: Question,
        notes: &Notes,
    ) -> Result<Option<Item>, FleetError> {
        // Without any keys, a command takes the ids in the cache.
        if settings_digest != self.settings_digest || self.keys.accepted().await?.ids.is_none() {
            return Ok(None);
        }
        let answer = match question {
            Question::Preview(selector) => Item::Selected(
                self.jobs
                    .choose_now(&selector, notes)
                    .await?
                    .selection
                    .selected,
            ),
            Question::Mine(question) => {
                Item::Mine(self.data.read_mine(question.query(), notes).await?)
            }
        };
        Ok(Some(answer))
    }

    async fn follow_job(
        &self,
        permit: Permit<JobRequest>,
        client: &mut ClientConnection,
    ) -> Result<(), FleetError> {
        let mut updates = self.jobs.submit(permit);
        loop {
            let update = tokio::select! {
                biased;
                update = updates.next() => update.transpose()?,
                left = client.leaves() => return Err(left.into()),
            };
            match update {
                None => return Ok(()),
                // The job goes out only once the command has been told.
                Some(sent @ JobUpdate::Sent { .. }) => client.send(Item::Job(sent)).await?,
                Some(update) => client.queue(Item::Job(update))?,
            }
        }
    }

    async fn relay_events(&self, client: &mut ClientConnection) -> Result<(), FleetError> {
        let mut events = self.events.listen();
        loop {
            let event = tokio::select! {
                event = events.next() => event.ok_or(ExchangeError::BehindEvents)?,
                left = client.leaves() => return Err(left.into()),
            };
            client.send(Item::Event(event)).await?;
        }
    }
}

/// The command at the other end.
struct ClientConnection(Channel);

impl ClientConnection {
    /// Waits until the command has room for `item`.
    async fn send(&mut self, item: Item) -> Result<(), ExchangeError> {
        self.0
            .send(&Reply::Item(item))
            .await
            .map_err(ExchangeError::Unwritable)
    }

    /// Does not wait for a command that is not reading, so that its job's timeouts still run.
    fn queue(&mut self, item: Item) -> Result<(), ExchangeError> {
        if self.0.queued_bytes() > jobs::BACKLOG_BYTES {
            return Err(ExchangeError::BehindReturns);
        }
        self.0
            .queue(&Reply::Item(item))
            .map_err(ExchangeError::Unwritable)
    }

    /// Resolves when the command hangs up.
    async fn leaves(&mut self) -> ExchangeError {
        let _ = self.0.receive::<()>().await;
        ExchangeError::Left
    }
}
