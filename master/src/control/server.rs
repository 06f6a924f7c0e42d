//! The daemon's end of the control socket.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use salt_rs_fleet::{FleetError, FleetErrorKind, KeyState, Reporter};
use salt_rs_model::{Fields, MinionId};

use super::channel::{Channel, VERSION};
use super::messages::{Question, Reply, Request, Update};
use crate::daemon::Tasks;
use crate::keys::Action;
use crate::local_socket::LocalSocket;
use crate::state::Master;
use crate::{auth, events, jobs, presence, records};

/// How long data that an operator cleared stays so, unless its minion sends it unasked.
const CLEARED_FOR: Duration = Duration::from_mins(10);
const PURGE_TIMEOUT: Duration = Duration::from_secs(10);

/// The command at the other end.
pub(crate) struct ClientConnection(Channel);

/// Notes that are gathered while the client cannot be told.
#[derive(Default)]
pub(crate) struct Notes(Mutex<Vec<String>>);

impl Reporter for Notes {
    fn note(&self, line: &str) {
        self.0.lock().push(line.into());
    }
}

impl Notes {
    pub(crate) fn pass_to(self, reporter: &dyn Reporter) {
        for note in self.0.into_inner() {
            reporter.note(&note);
        }
    }
}

impl ClientConnection {
    /// Does not wait for a command that is not reading, so that its job's timeouts still run.
    pub(crate) fn queue(&mut self, update: Update) -> Result<(), FleetError> {
        if self.0.queued_bytes() > jobs::BACKLOG_BYTES {
            return Err(FleetErrorKind::Operation.because(format!(
                "this command is {} MiB behind the returns of its job",
                jobs::BACKLOG_BYTES >> 20
            )));
        }
        (self.0.queue(&Reply::Update(update)))
            .map_err(|error| FleetErrorKind::Outage.because(error))
    }

    pub(crate) async fn pass_on(&mut self, notes: Notes) -> Result<(), FleetError> {
        for note in notes.0.into_inner() {
            self.tell(Update::Note(note)).await?;
        }
        Ok(())
    }

    pub(crate) async fn tell(&mut self, update: Update) -> Result<(), FleetError> {
        self.0
            .send(&Reply::Update(update))
            .await
            .map_err(|error| FleetErrorKind::Outage.because(error))
    }

    /// Resolves when it hangs up.
    pub(crate) async fn leaves(&mut self) -> FleetError {
        let _ = self.0.receive::<()>().await;
        FleetErrorKind::Call.because("a command sends one request")
    }
}

pub(crate) async fn serve(socket: LocalSocket, master: Arc<Master>, tasks: Tasks) {
    loop {
        let mut client = ClientConnection(Channel::new(socket.accept().await));
        let master = master.clone();
        tasks.until_stopped(async move {
            let last = match handle_request(&master, &mut client).await {
                Ok(()) => Reply::Done,
                Err(error) => Reply::Failed(error.kind(), error.to_string()),
            };
            // If it has gone, there is nobody to tell.
            let _ = client.0.send(&last).await;
        });
    }
}

async fn handle_request(
    master: &Arc<Master>,
    client: &mut ClientConnection,
) -> Result<(), FleetError> {
    let unreadable = |error| {
        FleetErrorKind::Call.because(format!("the master cannot read the request: {error}"))
    };
    client.0.send(&VERSION).await.map_err(unreadable)?;
    match client.0.receive().await.map_err(unreadable)? {
        Request::Job(job_request) => jobs::run(master, job_request, client).await,
        // Without the key folder, a command takes the ids in the cache.
        Request::Shortcut {
            settings_digest, ..
        } if settings_digest != master.settings_digest
            || !master.minions.keys().folder(KeyState::Accepted).exists() =>
        {
            Ok(())
        }
        Request::Shortcut {
            question: Question::Mine(question),
            ..
        } => {
            let notes = Notes::default();
            let found = records::read_mine(master, question.query(), &notes).await?;
            client.pass_on(notes).await?;
            client.tell(Update::Mine(found)).await
        }
        Request::Select { selector, timeout } => {
            let choice = jobs::select_for_job(master, &selector, timeout, client).await?;
            client
                .tell(Update::Selected(choice.selection.selected))
                .await
        }
        Request::Shortcut {
            question: Question::Preview(selector),
            ..
        } => {
            let choice = jobs::select(master, &selector, client).await?;
            client
                .tell(Update::Selected(choice.selection.selected))
                .await
        }
        Request::Presence => {
            client
                .tell(Update::Present(presence::confirmed(master).await))
                .await
        }
        Request::Events => relay_events(master, client).await,
        Request::KeysChanged {
            action,
            changed,
            purged,
        } => {
            keys_changed(master, action, changed).await;
            purge(master, &purged, client).await
        }
        Request::Clearing(ids) => {
            master.healer.leave_alone(&ids, CLEARED_FOR);
            master.writes.cancel(&ids);
            master.minions.expect_clearing(&ids);
            Ok(())
        }
        Request::ClearingMines(ids) => {
            master.healer.leave_mines_alone(&ids, CLEARED_FOR);
            Ok(())
        }
    }
}

async fn purge(
    master: &Master,
    ids: &[MinionId],
    client: &mut ClientConnection,
) -> Result<(), FleetError> {
    if ids.is_empty() {
        return Ok(());
    }
    master.writes.purge(ids);
    let notes = match master.writes.flush(PURGE_TIMEOUT).await {
        0 => master.minions.unclaimed(ids).await?.1,
        _ => vec!["the cache cannot be written; the master will purge it when it can, unless it is restarted first".into()],
    };
    client.pass_on(Notes(notes.into())).await
}

async fn relay_events(master: &Master, client: &mut ClientConnection) -> Result<(), FleetError> {
    let mut events = master.events.listen();
    loop {
        let event = tokio::select! {
            event = events.next() => event,
            left = client.leaves() => return Err(left),
        };
        let behind = || {
            format!(
                "this command is {} MiB of events behind",
                events::BACKLOG_BYTES >> 20
            )
        };
        client
            .tell(Update::Event(
                event.ok_or_else(|| FleetErrorKind::Operation.because(behind()))?,
            ))
            .await?;
    }
}

async fn keys_changed(master: &Arc<Master>, action: Action, ids: Vec<MinionId>) {
    for id in &ids {
        let data = Fields::new()
            .with("result", true)
            .with("act", action.verb())
            .with("id", id);
        master.events.fire("salt/key", data);
    }
    master
        .blocking(move |master| auth::review(master, &ids))
        .await;
}
