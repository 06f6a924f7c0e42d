//! Events, under Salt's tags. Only a configured reactor makes one cause a job.

use std::sync::Arc;

use parking_lot::Mutex;
use salt_rs_model::{Fields, MinionId, Pack, Packed};
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;
use tracing::{error, warn};

use crate::outbox::{Inbox, Outbox, outbox};

/// How far a listener may fall behind.
pub(crate) const BACKLOG_BYTES: usize = 128 << 20;

/// Something that happened.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Event {
    /// The kind of event, such as `salt/job/<jid>/ret/<id>`.
    pub tag: String,
    /// The details, as a map.
    pub data: Packed,
    /// Who chose the tag and the data. Unlike those, it has been authenticated.
    pub origin: Origin,
}

/// Who an event comes from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Origin {
    /// The master itself.
    Master,
    /// The minion with this id.
    Minion(MinionId),
    /// A program on the event bus, which runs as the user with this id.
    LocalUser(u32),
}

/// Passes each event to all who listen.
#[derive(Default)]
pub(crate) struct Events {
    listeners: Mutex<Vec<(Scope, Outbox<Event>)>>,
    share: Option<Box<Share>>,
}

/// Passes one of this master's events on to the others of its group.
type Share = dyn Fn(&Event) + Send + Sync;

/// Whose events a listener hears.
#[derive(Clone, Copy, PartialEq)]
enum Scope {
    ThisMaster,
    Group,
}

impl Event {
    /// About how much memory it takes.
    pub(crate) fn bytes(&self) -> usize {
        self.tag.len() + self.data.as_bytes().len()
    }
}

impl Events {
    pub(crate) fn shared_through(share: Box<Share>) -> Self {
        Self {
            listeners: Mutex::default(),
            share: Some(share),
        }
    }

    /// Listens for as long as the master runs. If `listener` falls too far behind, that is logged.
    ///
    /// It hears only this master's events, so that a group acts on each one once.
    pub(crate) fn follow(self: &Arc<Self>, listener: &'static str) -> Following {
        Following {
            inbox: self.listen_to(Scope::ThisMaster),
            events: self.clone(),
            listener,
        }
    }

    pub(crate) fn has_listeners(&self) -> bool {
        self.share.is_some() || !self.listeners.lock().is_empty()
    }

    /// Adds the time to `data`, which must have no `_stamp`.
    pub(crate) fn fire(&self, origin: Origin, tag: &str, data: Fields) {
        if !self.has_listeners() {
            return;
        }
        let stamp = jiff::Timestamp::now()
            .strftime("%Y-%m-%dT%H:%M:%S%.6f")
            .to_string();
        match data.with("_stamp", stamp).packed() {
            Ok(data) => self.relay(origin, tag, data),
            Err(error) => warn!("dropped the event {tag}: {error}"),
        }
    }

    /// Passes on `data` as it is.
    pub(crate) fn relay(&self, origin: Origin, tag: &str, data: Packed) {
        let event = Event {
            // On the bus, a blank line ends the tag.
            tag: tag.replace('\n', "?"),
            data,
            origin,
        };
        if let Some(share) = &self.share {
            share(&event);
        }
        let mut listeners = self.listeners.lock();
        listeners.retain(|(_, listener)| listener.send(event.clone(), event.bytes()));
    }

    /// Passes on an event from another master of the group.
    pub(crate) fn take_in(&self, event: &Event) {
        self.listeners.lock().retain(|(scope, listener)| {
            *scope == Scope::ThisMaster || listener.send(event.clone(), event.bytes())
        });
    }

    /// Listens to the events of the whole group.
    pub(crate) fn listen(&self) -> Inbox<Event> {
        self.listen_to(Scope::Group)
    }

    fn listen_to(&self, scope: Scope) -> Inbox<Event> {
        let (outbox, inbox) = outbox(BACKLOG_BYTES, CancellationToken::new());
        self.listeners.lock().push((scope, outbox));
        inbox
    }
}

/// A part of the master that listens to events.
pub(crate) struct Following {
    inbox: Inbox<Event>,
    events: Arc<Events>,
    listener: &'static str,
}

impl Following {
    /// Nothing is lost if this is dropped before it is done.
    pub(crate) async fn next(&mut self) -> Event {
        loop {
            if let Some(event) = self.inbox.next().await {
                return event;
            }
            error!(
                "{} has missed events: it fell {} MiB behind",
                self.listener,
                BACKLOG_BYTES >> 20
            );
            self.inbox = self.events.listen_to(Scope::ThisMaster);
        }
    }
}
