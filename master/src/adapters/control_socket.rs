//! The daemon's end of the control socket.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::OptionFuture;
use salt_rs_fleet::keys::KeyStore;
use salt_rs_fleet::{FleetError, FleetErrorKind, Notes, blocking};
use salt_rs_model::{Config, Fields};
use tokio::sync::Semaphore;

use super::local_socket::{LocalSocket, OpenTo};
use crate::access::{Access, Action, LocalUser, Permit, Principal};
use crate::auth::Revocation;
use crate::control::{
    self, Channel, DaemonStatus, Item, Message, Question, Reply, Request, VERSION,
};
use crate::events::{self, Events, Origin};
use crate::git::GitUpdater;
use crate::group::{self, Membership};
use crate::jobs::{self, JobRequest, JobUpdate, Jobs};
use crate::liveness::Liveness;
use crate::minion_data::MinionData;
use crate::tasks::Tasks;

/// A user whom no rule names is heard out for the log's sake, but only so far.
const STRANGERS_BYTES: usize = 1 << 20;
const STRANGERS_TIME: Duration = Duration::from_secs(2);
const STRANGERS_AT_ONCE: usize = 16;

pub(crate) struct ControlSocket(LocalSocket);

/// The services that commands reach.
pub(crate) struct Commands {
    /// See [`control::settings_digest`].
    pub(crate) settings_digest: String,
    pub(crate) access: Arc<Access>,
    pub(crate) keys: Arc<dyn KeyStore>,
    pub(crate) jobs: Arc<Jobs>,
    pub(crate) data: Arc<MinionData>,
    pub(crate) revocation: Arc<Revocation>,
    pub(crate) liveness: Arc<Liveness>,
    pub(crate) events: Arc<Events>,
    pub(crate) git: Arc<GitUpdater>,
    pub(crate) group: Option<Arc<Membership>>,
    pub(crate) seals_cache: bool,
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
    pub(crate) fn bind(config: &Config, access: &Access) -> Result<Self, FleetError> {
        LocalSocket::bind(control::socket_path(config)?, OpenTo::for_rules(access)).map(Self)
    }

    pub(crate) async fn serve(self, commands: Commands, tasks: Tasks) {
        let commands = Arc::new(commands);
        let strangers = Arc::new(Semaphore::new(STRANGERS_AT_ONCE));
        loop {
            let (stream, peer) = self.0.accept().await;
            let user = blocking(move || LocalUser::look_up(peer.uid())).await;
            let is_known = user.is_root_or_own() || commands.access.is_publisher(user.account());
            let Ok(place) = (!is_known)
                .then(|| strangers.clone().try_acquire_owned())
                .transpose()
            else {
                continue;
            };
            let commands = commands.clone();
            tasks.until_stopped(async move {
                let _place = place;
                let mut client = ClientConnection(Channel::new(stream));
                let handling = async {
                    let message = client.greet(is_known).await?;
                    commands.handle(user, message, &mut client).await
                };
                let last = match handling.await {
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
    async fn handle(
        &self,
        user: LocalUser,
        message: Message,
        client: &mut ClientConnection,
    ) -> Result<(), FleetError> {
        let uid = user.uid();
        let principal = match message.acting_for.filter(|_| user.is_root_or_own()) {
            Some(caller) => Principal::RunnerFor(caller),
            None => Principal::LocalUser(user.through_sudo(message.sudo_user)),
        };
        let access = &self.access;
        let require = |what| access.authorize(&principal, Action::Administer(what));
        let notes = Notes::default();
        let answer = match message.request {
            Request::Job(job) => {
                return self
                    .follow_job(access.authorize(&principal, *job)?, client)
                    .await;
            }
            Request::Events => {
                require("listen to all events")?;
                return self.relay_events(client).await;
            }
            Request::Fire { tag, data } => {
                require("fire an event")?;
                let data = Fields::copy(data.view(), &["_stamp"]);
                self.events.fire(Origin::LocalUser(uid), &tag, data);
                Ok(None)
            }
            Request::Fetch(request) => {
                require("fetch git remotes")?;
                Ok(Some(Item::Fetched(self.git.fetch(&request).await)))
            }
            Request::Select { selector, timeout } => {
                let permit = access.authorize(&principal, selector)?;
                tokio::select! {
                    biased;
                    ids = self.jobs.select(permit, timeout, &notes) => ids.map(Item::Selected).map(Some),
                    left = client.leaves() => Err(left.into()),
                }
            }
            Request::Presence => {
                require("ask who is present")?;
                Ok(Some(Item::Present(self.liveness.present().await)))
            }
            Request::Status => {
                require("ask for the master's status")?;
                Ok(Some(Item::Status(DaemonStatus {
                    seals_cache: self.seals_cache,
                    group: OptionFuture::from(
                        self.group.as_ref().map(|it| it.confirmed_overview()),
                    )
                    .await,
                })))
            }
            Request::KeysChanged {
                action,
                changed,
                to_purge,
            } => {
                require("change keys")?;
                self.revocation.keys_changed(action, &changed).await;
                self.data.purge(&to_purge, &notes).await.map(|()| None)
            }
            Request::Clearing(what, ids) => {
                require("clear the cache")?;
                self.data.expect_clearing(what, &ids);
                if let Some(group) = &self.group {
                    group.post(group::Message::Clearing(what, ids));
                }
                Ok(None)
            }
            Request::Shortcut {
                settings_digest,
                question,
            } => {
                self.answer_shortcut(&principal, &settings_digest, question, &notes)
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

    /// `None` if the command would give another answer by itself.
    async fn answer_shortcut(
        &self,
        principal: &Principal,
        settings_digest: &str,
        question: Question,
        notes: &Notes,
    ) -> Result<Option<Item>, FleetError> {
        let has_other_answer = async || {
            // Other users cannot read the keys, so they have no answer but this one.
            let can_read_keys =
                !matches!(principal, Principal::LocalUser(user) if !user.is_root_or_own());
            // Without any keys, a command takes the ids in the cache.
            let differs = settings_digest != self.settings_digest
                || self.keys.accepted().await?.ids.is_none();
            Ok::<_, FleetError>(can_read_keys && differs)
        };
        let answer = match question {
            Question::Preview(selector) => {
                let permit = self.access.authorize(principal, selector)?;
                if has_other_answer().await? {
                    return Ok(None);
                }
                Item::Selected(self.jobs.preview(permit, notes).await?)
            }
            Question::Mine(question) => {
                (self.access).authorize(principal, Action::Administer("read the mine"))?;
                if has_other_answer().await? {
                    return Ok(None);
                }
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
    /// Sends the version, and reads the request.
    async fn greet(&mut self, is_known: bool) -> Result<Message, ExchangeError> {
        (self.0.send(&VERSION).await).map_err(ExchangeError::Unwritable)?;
        if is_known {
            return self.0.receive().await.map_err(ExchangeError::Unreadable);
        }
        self.0.limit_to(STRANGERS_BYTES);
        let message = tokio::time::timeout(STRANGERS_TIME, self.0.receive()).await;
        (message.unwrap_or_else(|late| Err(late.into()))).map_err(ExchangeError::Unreadable)
    }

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
