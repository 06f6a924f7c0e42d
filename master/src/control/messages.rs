//! What passes between a command and the daemon.

use std::net::IpAddr;
use std::num::NonZero;
use std::time::Duration;

use salt_rs_fleet::{FleetErrorKind, MineQuery};
use salt_rs_model::{Fields, Jid, MinionId, Pack, Packed, Value};
use salt_rs_targeting::TargetKind;
use serde::{Deserialize, Serialize};

use super::definitions::Definitions;
use crate::keys::Action;

/// A connection carries one of these, and then replies until [`Reply::Done`] or [`Reply::Failed`].
#[derive(Serialize, Deserialize)]
pub(crate) enum Request {
    Job(JobRequest),
    /// Whom a job with this timeout would go to.
    Select {
        selector: Selector,
        timeout: Option<Duration>,
    },
    Presence,
    Events,
    /// The files have been changed already.
    KeysChanged {
        action: Action,
        changed: Vec<MinionId>,
        purged: Vec<MinionId>,
    },
    /// The cached data of these minions is about to be cleared on purpose.
    Clearing(Vec<MinionId>),
    /// The mines of these minions are about to be cleared on purpose.
    ClearingMines(Vec<MinionId>),
    /// A daemon with other [settings](super::settings_digest) gives no answer.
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
pub(super) enum Reply {
    Update(Update),
    Done,
    Failed(FleetErrorKind, String),
}

/// Which minions.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Selector {
    /// Those that a target selects. The daemon reads it.
    #[non_exhaustive]
    Target {
        /// Salt's `tgt_type`.
        kind: String,
        /// The target.
        text: String,
        /// What separates the parts of a grain or pillar path.
        delimiter: String,
        /// Whether minions whose cached data cannot decide it are sent the job, and decide for themselves.
        includes_unknown: bool,
        /// What narrows it.
        comparisons: Vec<String>,
        /// The nodegroups and aliases to read it with. A [`Client`](super::Client) fills them in.
        definitions: Definitions,
    },
    /// The minions with these ids.
    Ids(Vec<MinionId>),
}

impl Selector {
    /// A target with the usual delimiter, which leaves unknown minions out.
    pub fn new(kind: TargetKind, text: &str) -> Self {
        Self::with_options(kind, text, ":", false)
    }

    /// Any target.
    pub fn with_options(
        kind: TargetKind,
        text: &str,
        delimiter: &str,
        includes_unknown: bool,
    ) -> Self {
        Self::Target {
            kind: kind.name().into(),
            text: text.into(),
            delimiter: delimiter.into(),
            includes_unknown,
            comparisons: Vec::new(),
            definitions: Definitions::default(),
        }
    }

    pub(super) fn define(&mut self, new: &Definitions) {
        if let Self::Target { definitions, .. } = self {
            definitions.clone_from(new);
        }
    }

    /// Has a target [narrowed](salt_rs_targeting::Target::narrowed). Ids stay as they are.
    #[must_use]
    pub fn narrowed(mut self, more: &[String]) -> Self {
        if let Self::Target { comparisons, .. } = &mut self {
            comparisons.extend_from_slice(more);
        }
        self
    }
}

/// A job to send.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct JobRequest {
    /// Where it runs.
    pub selector: Selector,
    /// Only so many of those, drawn at random from the connected ones first.
    pub subset: Option<NonZero<usize>>,
    /// A map of Salt's `fun`, `arg`, `ret` and `user`, and any optional fields of a job.
    pub call: Packed,
    /// Whether it is only sent. Its timeout then bounds the wait for unknown minions' data.
    pub is_async: bool,
    /// How long to wait.
    pub waiting: Waiting,
}

impl JobRequest {
    /// A job that is waited for as the master's settings say.
    pub fn new(selector: Selector, call: Packed) -> Self {
        Self {
            selector,
            subset: None,
            call,
            is_async: false,
            waiting: Waiting::default(),
        }
    }

    /// A job for a function with no arguments, which is waited for as usual.
    pub fn simple(selector: Selector, function: &str) -> Self {
        let call = (Fields::new()
            .with("fun", function)
            .with("arg", Value::List(Vec::new())))
        .with("ret", "")
        .with("user", super::user_name());
        Self::new(selector, call.packed().unwrap_or(Packed::empty_map()))
    }
}

/// How long to wait for returns.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Waiting {
    /// In place of the `timeout` setting.
    pub timeout: Option<Duration>,
    /// In place of `gather_job_timeout`.
    pub gather_timeout: Option<Duration>,
    /// Whether a minion that is alive but does not answer gets `busy_minion_timeout`.
    pub spares_busy: bool,
}

impl Default for Waiting {
    fn default() -> Self {
        Self {
            timeout: None,
            gather_timeout: None,
            spares_busy: true,
        }
    }
}

/// One piece of the daemon's answer.
#[derive(Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Update {
    /// Something that the operator should know.
    Note(String),
    /// The job is on its way. Without this, its target selected nobody.
    Sent {
        /// Its id.
        jid: Jid,
        /// Who is expected to return, sorted.
        minions: Vec<MinionId>,
    },
    /// These minions are connected, and are not sent the job: they were asked for the data that
    /// the target looks at, and it is still not in the cache. Sorted.
    Undecided(Vec<MinionId>),
    /// A minion returned.
    Returned(Answer),
    /// A minion did not. These come last.
    Silent {
        /// The job, unless there was nobody to send it to.
        jid: Option<Jid>,
        /// Which.
        id: MinionId,
        /// Why not.
        why: NoReturnReason,
    },
    /// Whom a target selects, sorted.
    Selected(Vec<MinionId>),
    /// Who is present, sorted, and where each connects from.
    Present(Vec<(MinionId, IpAddr)>),
    /// Something happened.
    Event(Event),
    /// What `mine.get` found.
    Mine(Packed),
}

/// A minion's return.
#[derive(Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Answer {
    /// Whose it is. This has been authenticated.
    pub id: MinionId,
    /// Of which job.
    pub jid: Jid,
    /// What the function returned.
    pub value: Packed,
    /// Zero for success.
    pub retcode: i64,
    /// The outputter that the function asks for.
    pub outputter: Option<String>,
    /// Whether it was waited for.
    pub standing: Standing,
}

/// How a return fits its job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Standing {
    /// The minion was selected.
    Expected,
    /// It was not, but the target could match it. The return is stored, and completes nothing.
    Unexpected,
    /// Its id rules it out. The return is thrown away, and its value left out here.
    Refused,
}

/// Why a minion did not return.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum NoReturnReason {
    /// It has no connection.
    NotConnected,
    /// It has had none since the master started, which was only a moment ago.
    NotBackYet,
    /// It has one, but does not say whether it is running the job.
    NoResponse,
    /// It says that it is not running the job, and never said that it was.
    NotRun,
    /// It was running the job, and no longer is.
    Ended,
    /// It found that it does not match, so its cached data is stale.
    Stale,
    /// It was unknown, and found that it does not match. That is no failure.
    NoMatch,
    /// It was named in a list, and has no accepted key.
    NoKey,
    /// It has no connection to this master, but has one to another on the same cache.
    Elsewhere,
}

impl NoReturnReason {
    /// Whether the minion has no connection.
    pub fn is_absence(self) -> bool {
        matches!(
            self,
            Self::NotConnected | Self::NotBackYet | Self::Elsewhere
        )
    }
}

/// An event.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Event {
    /// Such as `salt/job/<jid>/ret/<id>`.
    pub tag: String,
    /// A map.
    pub data: Packed,
}
