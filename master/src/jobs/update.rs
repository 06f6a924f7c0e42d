//! What whoever submitted a job hears of it.

use salt_rs_model::{Jid, MinionId, Packed};
use serde::{Deserialize, Serialize};

/// One step in the life of a job.
#[derive(Debug, Serialize, Deserialize)]
pub enum JobUpdate {
    /// Something that the operator should know.
    Note(String),
    /// These minions are connected, and are not sent the job: they were asked for the data that
    /// the target looks at, and it is still not in the cache. They are sorted.
    Undecided(Vec<MinionId>),
    /// The job is stored, and goes out once this has been read. Without this, it selected nobody.
    Sent {
        /// The job's id.
        jid: Jid,
        /// Who is expected to return, sorted.
        minions: Vec<MinionId>,
        /// Who is not sent it: those that were named and have no key, and the undecided.
        missing: Vec<MinionId>,
    },
    /// A minion returned.
    Returned(Answer),
    /// A minion did not return. These updates come last.
    Silent {
        /// The job's id, unless there was nobody to send it to.
        jid: Option<Jid>,
        /// The minion.
        id: MinionId,
        /// What is known of the cause.
        why: NoReturnReason,
    },
}

/// A minion's return.
#[derive(Debug, Serialize, Deserialize)]
pub struct Answer {
    /// The minion that returned. This has been authenticated.
    pub id: MinionId,
    /// The job that it answers.
    pub jid: Jid,
    /// What the function returned.
    pub value: Packed,
    /// The function's exit status, which is zero for success.
    pub retcode: i64,
    /// The outputter that the function asks for.
    pub outputter: Option<String>,
    /// Whether the return was waited for.
    pub standing: Standing,
}

/// How a return fits its job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Standing {
    /// The minion was selected.
    Expected,
    /// The minion was not selected, but could match the target. The return is stored, and completes nothing.
    Unexpected,
    /// The target rules the minion's id out. The return is thrown away, and its value left out here.
    Refused,
}

/// Why a minion did not return.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum NoReturnReason {
    /// The minion has no connection.
    NotConnected,
    /// The minion has had no connection since the master started, which was only a moment ago.
    NotBackYet,
    /// The minion is connected, but no subscription is known to be its own. It was not sent the job.
    NotSubscribed,
    /// The minion is connected, but does not say whether it is running the job.
    NoResponse,
    /// The minion says that it is not running the job, and never said that it was.
    NotRun,
    /// The minion was running the job, and no longer is.
    Ended,
    /// The minion found that it does not match, so its cached data is stale.
    Stale,
    /// The minion was unknown, and found that it does not match. That is no failure.
    NoMatch,
    /// The minion was named in a list, and has no accepted key.
    NoKey,
    /// The minion has no connection to this master, but has one to another on the same cache.
    Elsewhere,
    /// The minion has no connection to any master that this one reaches, and it does not reach them all.
    OutOfReach,
}

impl NoReturnReason {
    /// Whether the minion has no connection.
    pub fn is_absence(self) -> bool {
        matches!(
            self,
            Self::NotConnected | Self::NotBackYet | Self::Elsewhere | Self::OutOfReach
        )
    }
}
