//! How far a job has got on its way to one minion, and which subscription may still be sent it.
//!
//! Salt's minions forget their jobs when they restart, and some have subscriptions on several masters. So
//! only the master that made a job decides where it goes, and it picks one master for each minion.

use tokio::time::Instant;

use crate::delivery::{Moment, Route};
use crate::group::RemoteRoute;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Delivery {
    Unsent,
    Sent {
        at: Instant,
        /// When the last subscription that was sent the job got its name.
        last_named: Moment,
        key_number: u64,
        /// Whether this is a second copy, after a first that the minion may have run.
        is_repeat: bool,
    },
    /// Another master was asked to send it. Unless that one says otherwise, it may have.
    Relayed {
        at: Instant,
        route: RemoteRoute,
        is_repeat: bool,
    },
    /// The minion may have been unable to open the first copy, and is owed a second.
    Lost,
    /// The minion has started the job, or is no longer waited for.
    Over,
}

/// What a job is on offer under.
#[derive(Clone, Copy)]
pub(super) struct Terms {
    pub(super) published: Moment,
    /// Whether a command waits for it.
    pub(super) is_awaited: bool,
    /// Whether a minion that has missed it may still get it.
    pub(super) is_on_request: bool,
    /// Whether it does no harm if it runs twice.
    pub(super) is_repeatable: bool,
}

/// What a minion's answer to a question shows of the copy that went before.
pub(super) struct Receipt {
    /// A minion keeps only the newest key, and drops a job that an earlier one sealed.
    pub(super) has_same_key: bool,
    /// Whether it must have read the job first, and only once.
    pub(super) is_certain: bool,
}

impl Delivery {
    pub(super) fn sent_at(self) -> Option<Instant> {
        match self {
            Self::Sent { at, .. } | Self::Relayed { at, .. } => Some(at),
            _ => None,
        }
    }

    pub(super) fn is_first_copy(self) -> bool {
        matches!(
            self,
            Self::Sent {
                is_repeat: false,
                ..
            } | Self::Relayed {
                is_repeat: false,
                ..
            }
        )
    }

    /// For a minion that has `routes` here, under the key `key_now`, and `remote` elsewhere.
    pub(super) fn receipt(
        self,
        routes: &[Route],
        key_now: u64,
        remote: Option<RemoteRoute>,
    ) -> Receipt {
        let (has_same_key, is_same_way) = match self {
            Self::Sent {
                last_named,
                key_number,
                ..
            } => (
                key_number == key_now,
                routes.last().is_some_and(|route| route.named <= last_named),
            ),
            Self::Relayed { route, .. } => (
                remote.is_none_or(|now| {
                    now.member != route.member || now.key_number == route.key_number
                }),
                routes.is_empty() && remote.is_some_and(|now| now.is_same_subscription(route)),
            ),
            _ => (true, false),
        };
        Receipt {
            has_same_key,
            is_certain: has_same_key && is_same_way && self.is_first_copy(),
        }
    }

    fn owes_one_more_ping(self, terms: Terms) -> bool {
        terms.is_awaited && terms.is_repeatable && self.is_first_copy()
    }

    /// A subscription that was open when the job was published is owed it. A later one may follow a
    /// connection on which the job arrived. So that one is owed only a job that was never sent, or one
    /// more ping, and only while a command waits.
    pub(super) fn owes(self, route: &Route, terms: Terms) -> bool {
        let was_open = route.opened <= terms.published;
        match self {
            Self::Unsent => was_open || terms.is_awaited,
            Self::Sent { last_named, .. } if route.named <= last_named => false,
            Self::Sent { .. } => was_open || self.owes_one_more_ping(terms),
            Self::Relayed { .. } => !was_open && self.owes_one_more_ping(terms),
            Self::Lost => true,
            Self::Over => false,
        }
    }

    /// The same for a minion whose only subscriptions are on other masters. It cannot ask those for a job
    /// that it has missed, so it is sent that again if it would pass over a repeat.
    pub(super) fn owes_remote(self, route: RemoteRoute, terms: Terms) -> bool {
        terms.is_on_request
            && match self {
                Self::Unsent | Self::Lost => true,
                Self::Relayed { route: used, .. } if used.is_same_subscription(route) => false,
                Self::Sent { .. } | Self::Relayed { .. } => {
                    route.skips_repeats || self.owes_one_more_ping(terms)
                }
                Self::Over => false,
            }
    }
}
