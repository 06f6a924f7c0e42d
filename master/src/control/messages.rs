//! What passes between a command and the daemon.

use std::time::Duration;

use salt_rs_fleet::{Cleared, FleetErrorKind, MineQuery};
use salt_rs_model::{MinionId, Packed};
use serde::{Deserialize, Serialize};

use crate::events::Event;
use crate::git::{FetchReport, FetchRequest};
use crate::group::Overview;
use crate::jobs::{JobRequest, JobUpdate, Selector};
use crate::keys::KeyAction;
use crate::liveness::Present;

/// A connection carries one of these, and then replies until [`Reply::Done`] or [`Reply::Failed`].
#[derive(Serialize, Deserialize)]
pub(crate) struct Message {
    /// Who ran the command through `sudo`. The daemon learns the user itself from the socket.
    pub(crate) sudo_user: Option<String>,
    /// The caller that a runner inside the daemon acts for. Only the daemon's own user is believed.
    pub(crate) acting_for: Option<String>,
    pub(crate) request: Request,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Request {
    Job(Box<JobRequest>),
    /// Asks whom a job with this timeout would go to.
    Select {
        selector: Selector,
        timeout: Option<Duration>,
    },
    Presence,
    Status,
    Events,
    /// Puts an event on the bus.
    Fire {
        tag: String,
        data: Packed,
    },
    Fetch(FetchRequest),
    /// Tells of keys that have been changed in the store already.
    KeysChanged {
        action: KeyAction,
        changed: Vec<MinionId>,
        to_purge: Vec<MinionId>,
    },
    /// Tells of cached data that is about to be cleared on purpose.
    Clearing(Cleared, Vec<MinionId>),
    /// A daemon with other [settings](super::settings_digest) gives no answer to this.
    Shortcut {
        settings_digest: String,
        question: Question,
    },
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Question {
    Preview(Selector),
    Mine(MineQuestion),
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct MineQuestion {
    pub(crate) asker: String,
    pub(crate) target: Packed,
    pub(crate) kind: String,
    pub(crate) functions: Packed,
}

impl MineQuestion {
    pub(crate) fn query(&self) -> MineQuery<'_> {
        MineQuery {
            asker: &self.asker,
            target: self.target.view(),
            kind: &self.kind,
            functions: self.functions.view(),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Reply {
    Item(Item),
    Done,
    Failed(FleetErrorKind, String),
}

/// One piece of the daemon's answer.
#[derive(Serialize, Deserialize)]
pub(crate) enum Item {
    Note(String),
    Job(JobUpdate),
    /// Whom a target selects, sorted.
    Selected(Vec<MinionId>),
    Present(Present),
    Status(DaemonStatus),
    Event(Event),
    Fetched(Vec<FetchReport>),
    /// What `mine.get` found.
    Mine(Packed),
}

/// What a running daemon was started with, and what it sees.
#[derive(Serialize, Deserialize)]
pub(crate) struct DaemonStatus {
    pub(crate) seals_cache: bool,
    pub(crate) group: Option<Overview>,
}
