//! What the masters of a group tell each other, through one log in their store.

use std::net::IpAddr;

use salt_rs_fleet::Cleared;
use salt_rs_model::{Jid, MinionId, Packed};
use serde::{Deserialize, Serialize};

use crate::delivery::Moment;
use crate::events::Event;

pub(super) const LOG: &str = "messages";

/// A random number for one run of one master. So nothing that was said before a start is meant for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct MemberId(pub(super) u64);

/// One entry of the log.
#[derive(Serialize, Deserialize)]
pub(super) struct Envelope {
    pub(super) from: MemberId,
    /// It counts up, so a reader can tell a repeat and a loss.
    pub(super) number: u64,
    /// The milliseconds since the sender started. No two masters need the same time of day.
    pub(super) clock: u64,
    pub(super) status: Status,
    pub(super) minions: MinionList,
    pub(super) messages: Vec<Message>,
}

/// What each envelope says of its sender.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Status {
    pub(super) name: String,
    /// It counts up to have every other master answer at once.
    pub(super) call: u64,
    /// The masters that it has heard, each with its last call. To each, that proves the envelope newer
    /// than its own start, and than that call.
    pub(super) hears: Vec<(MemberId, u64)>,
    /// Those whose whole list of minions it needs.
    pub(super) wants_lists_of: Vec<MemberId>,
    pub(super) keys_digest: u64,
    /// The number of the key that seals its jobs.
    pub(super) key_number: u64,
    /// Whether its minions may still be on their way back after a start.
    pub(super) is_starting: bool,
    /// Whether it has jobs or returns that the store may lack.
    pub(super) has_backlog: bool,
    pub(super) is_stopping: bool,
}

impl Status {
    /// The last call of `member` that the sender has heard.
    pub(super) fn answer_to(&self, member: MemberId) -> Option<u64> {
        let found = self.hears.iter().find(|(heard, _)| *heard == member);
        found.map(|(_, call)| *call)
    }
}

/// Who is connected to the sender.
#[derive(Serialize, Deserialize)]
pub(super) enum MinionList {
    Whole(Vec<(MinionId, Link)>),
    /// Since its last envelope. `None` is a minion that has left.
    Changes(Vec<(MinionId, Option<Link>)>),
}

/// How a minion is connected to a master.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Link {
    pub(crate) address: IpAddr,
    /// When its newest subscription was named, if it has one.
    pub(crate) subscription: Option<Moment>,
    /// Whether nothing has come from it lately.
    pub(crate) is_quiet: bool,
    /// Whether it passes over a job that it has had, even after a restart.
    pub(crate) skips_repeats: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Message {
    Event(Event),
    Relay(Relay),
    /// The answer to a relay: these minions were not sent that job, and will not be.
    NotSent {
        to: MemberId,
        jid: Jid,
        ids: Vec<MinionId>,
    },
    /// A return for a job of another master.
    Return(RelayedReturn),
    /// Cached data is about to be cleared on purpose.
    Clearing(Cleared, Vec<MinionId>),
}

/// Asks one master to send a job to some of its minions, now or not at all.
#[derive(Serialize, Deserialize)]
pub(crate) struct Relay {
    pub(crate) to: MemberId,
    /// The last moment for it, by that master's clock.
    pub(crate) deadline: u64,
    pub(crate) jid: Jid,
    /// The function, its arguments and who asks.
    pub(crate) call: Packed,
    /// False for a job of the master's own.
    pub(crate) is_stored: bool,
    pub(crate) parts: Vec<RelayPart>,
}

/// The minions that get one copy of a job, and the target in that copy.
#[derive(Serialize, Deserialize)]
pub(crate) struct RelayPart {
    pub(crate) ids: Vec<MinionId>,
    pub(crate) kind: String,
    pub(crate) target: Packed,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct RelayedReturn {
    pub(crate) jid: Jid,
    pub(crate) id: MinionId,
    pub(crate) value: Packed,
    pub(crate) retcode: i64,
    pub(crate) outputter: Option<String>,
}

impl Message {
    /// About how much memory it takes.
    pub(crate) fn bytes(&self) -> usize {
        const PER_ID: usize = 64;
        PER_ID
            + match self {
                Self::Event(event) => event.bytes(),
                Self::Relay(relay) => {
                    let ids = relay.parts.iter().map(|part| part.ids.len()).sum::<usize>();
                    relay.call.as_bytes().len() + 2 * PER_ID * ids
                }
                Self::NotSent { ids, .. } | Self::Clearing(_, ids) => PER_ID * ids.len(),
                Self::Return(relayed) => relayed.value.as_bytes().len(),
            }
    }
}
