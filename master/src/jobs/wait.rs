//! How long to wait for each minion, and why one stayed silent. It is told the time, and does no I/O.

use std::collections::BTreeMap;
use std::time::Duration;

use salt_rs_model::MinionId;
use tokio::time::Instant;

use super::NoReturnReason;
use crate::presence::Contact;

/// A minion that says it is not running the job is asked once more after this long: the job's process
/// may not have started yet, or its return may be on the way.
const SECOND_LOOK: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub(super) struct Timeouts {
    /// The pause before the first question, and between questions while the job runs.
    pub(super) timeout: Duration,
    /// The wait for the answer to a question.
    pub(super) gather: Duration,
    /// The wait for a minion that answers heartbeats and no questions.
    pub(super) busy: Duration,
}

/// What is known of the way to one minion.
#[derive(Clone, Copy)]
pub(super) struct Reach {
    pub(super) contact: Contact,
    /// When the minion was last sent the job, if ever.
    pub(super) sent_at: Option<Instant>,
    pub(super) subscribed: Subscribed,
}

/// Whether a minion can be sent a job or a question.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Subscribed {
    Yes,
    /// Some subscription has no name yet. A Python minion answers its probe only once it has started.
    Perhaps,
    No,
}

/// A minion's answer to the question whether it is running the job.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Status {
    Running,
    NotRunning,
    /// It is not running the job, though it must have read it.
    Declined,
}

struct Awaited {
    look_at: Instant,
    unanswered_since: Option<Instant>,
    /// When it was last known to be connected, if it has said that it runs the job.
    running_at: Option<Instant>,
    has_denied: bool,
    is_busy: bool,
}

pub(super) struct Wait {
    timeouts: Timeouts,
    awaited: BTreeMap<MinionId, Awaited>,
    silent: BTreeMap<MinionId, NoReturnReason>,
}

/// What to do after a look at the minions.
#[derive(Debug, Default)]
pub(super) struct Round {
    /// Whom to ask whether the job is running.
    pub(super) ask: Vec<MinionId>,
    /// Who has just turned out to be alive and not answering.
    pub(super) busy: Vec<MinionId>,
    /// Who is no longer waited for.
    pub(super) given_up: Vec<MinionId>,
}

impl Wait {
    pub(super) fn new(ids: &[MinionId], timeouts: Timeouts, now: Instant) -> Self {
        let awaited = |id: &MinionId| (id.clone(), Awaited::until(now + timeouts.timeout));
        Self {
            timeouts,
            awaited: ids.iter().map(awaited).collect(),
            silent: BTreeMap::new(),
        }
    }

    /// A return counts even after its minion was given up on.
    pub(super) fn returned(&mut self, id: &MinionId) {
        self.awaited.remove(id);
        self.silent.remove(id);
    }

    pub(super) fn give_up(&mut self, id: &MinionId, why: NoReturnReason) {
        self.awaited.remove(id);
        self.silent.insert(id.clone(), why);
    }

    /// Waits afresh for a minion that was given up on.
    pub(super) fn resume(&mut self, id: &MinionId, now: Instant) {
        self.silent.remove(id);
        self.awaited
            .insert(id.clone(), Awaited::until(now + self.timeouts.timeout));
    }

    pub(super) fn answered(&mut self, id: &MinionId, status: Status, now: Instant) {
        // A busy minion answers all its questions at once, and that is one answer.
        let Some(minion) = self
            .awaited
            .get_mut(id)
            .filter(|minion| minion.unanswered_since.is_some())
        else {
            return;
        };
        minion.unanswered_since = None;
        if status == Status::Running {
            minion.running_at = Some(now);
            minion.has_denied = false;
            minion.look_at = now + self.timeouts.timeout.max(SECOND_LOOK);
        } else if !std::mem::replace(&mut minion.has_denied, true) {
            minion.look_at = now + SECOND_LOOK;
        } else {
            let why = if minion.running_at.is_some() {
                NoReturnReason::Ended
            } else if status == Status::Declined {
                NoReturnReason::Stale
            } else {
                NoReturnReason::NotRun
            };
            self.give_up(id, why);
        }
    }

    pub(super) fn look(&mut self, now: Instant, reach: impl Fn(&MinionId) -> Reach) -> Round {
        let mut round = Round::default();
        let timeouts = self.timeouts;
        self.awaited.retain(|id, minion| {
            if minion.look_at > now && minion.unanswered_since.is_none() {
                return true;
            }
            let Some(why) = minion.look(id, reach(id), timeouts, now, &mut round) else {
                return true;
            };
            self.silent.insert(id.clone(), why);
            round.given_up.push(id.clone());
            false
        });
        round
    }

    pub(super) fn spares_busy(&self) -> bool {
        !self.timeouts.busy.is_zero()
    }

    pub(super) fn awaits(&self, id: &MinionId) -> bool {
        self.awaited.contains_key(id)
    }

    pub(super) fn is_over(&self) -> bool {
        self.awaited.is_empty()
    }

    pub(super) fn into_silent(self) -> BTreeMap<MinionId, NoReturnReason> {
        self.silent
    }
}

impl Awaited {
    fn until(look_at: Instant) -> Self {
        Self {
            look_at,
            unanswered_since: None,
            running_at: None,
            has_denied: false,
            is_busy: false,
        }
    }

    fn look(
        &mut self,
        id: &MinionId,
        reach: Reach,
        timeouts: Timeouts,
        now: Instant,
        round: &mut Round,
    ) -> Option<NoReturnReason> {
        // A minion that was sent the job late gets as long as the others did.
        if let Some(due) = reach.sent_at.map(|at| at + timeouts.timeout)
            && now < due
            && self.running_at.is_none()
        {
            *self = Self::until(due);
            return None;
        }
        let contact = reach.contact;
        if matches!(contact, Contact::Absent | Contact::Reconnecting) {
            // A question that it missed must be put again. A running job may outlive its connection.
            self.unanswered_since = None;
            self.look_at = now;
            let may_come_back = contact == Contact::Reconnecting
                || self
                    .running_at
                    .is_some_and(|at| now < at + timeouts.timeout + timeouts.gather);
            return (!may_come_back).then_some(NoReturnReason::NotConnected);
        }
        self.running_at = self.running_at.and(Some(now));
        match self.unanswered_since.map(|since| now - since) {
            Some(waited) if waited < timeouts.gather => {}
            Some(_) if reach.sent_at.is_none() && reach.subscribed == Subscribed::No => {
                return Some(NoReturnReason::NotSubscribed);
            }
            Some(waited) if contact == Contact::Quiet || waited >= timeouts.busy => {
                return Some(match reach.sent_at {
                    Some(_) => NoReturnReason::NoResponse,
                    None => NoReturnReason::NotSubscribed,
                });
            }
            Some(_) if self.is_busy => {}
            Some(_) => {
                self.is_busy = true;
                round.busy.push(id.clone());
            }
            None => self.unanswered_since = Some(now),
        }
        if reach.subscribed != Subscribed::Yes || reach.sent_at.is_none() {
            // It is asked as soon as it can be.
            self.look_at = now;
        } else if self.look_at <= now {
            self.look_at = now + timeouts.gather.max(SECOND_LOOK);
            round.ask.push(id.clone());
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// When the wait for one minion ends, and how. `says` is its answer to a question at that second.
    fn outcome(
        contact: impl Fn(u64) -> Contact,
        says: impl Fn(u64) -> Option<bool>,
    ) -> Option<(u64, NoReturnReason)> {
        let id = MinionId::new("web1").unwrap();
        let start = Instant::now();
        let [timeout, gather, busy] = [5, 10, 300].map(Duration::from_secs);
        let mut wait = Wait::new(
            std::slice::from_ref(&id),
            Timeouts {
                timeout,
                gather,
                busy,
            },
            start,
        );
        let end = (0..1000).find(|second| {
            let now = start + Duration::from_secs(*second);
            let reach = Reach {
                contact: contact(*second),
                sent_at: Some(start),
                subscribed: Subscribed::Yes,
            };
            if !wait.look(now, |_| reach).ask.is_empty()
                && let Some(is_running) = says(*second)
            {
                let status = if is_running {
                    Status::Running
                } else {
                    Status::NotRunning
                };
                wait.answered(&id, status, now);
            }
            wait.is_over()
        })?;
        Some((end, wait.into_silent()[&id]))
    }

    fn until(end: u64, before: Contact, after: Contact) -> impl Fn(u64) -> Contact {
        move |second| if second < end { before } else { after }
    }

    use Contact::{Absent, Beating, Quiet, Reconnecting};

    #[test]
    fn a_minion_that_will_catch_up_is_waited_for_while_it_reconnects() {
        let gives_up = outcome(until(9, Reconnecting, Absent), |_| None);
        assert_eq!(gives_up, Some((9, NoReturnReason::NotConnected)));
        assert_eq!(
            outcome(until(9, Reconnecting, Beating), |_| Some(true)),
            None
        );
    }

    #[test]
    fn an_absent_minion_costs_the_timeout() {
        assert_eq!(
            outcome(|_| Absent, |_| None),
            Some((5, NoReturnReason::NotConnected))
        );
        assert_eq!(
            outcome(until(8, Beating, Absent), |_| None),
            Some((8, NoReturnReason::NotConnected))
        );
    }

    #[test]
    fn a_running_job_is_waited_for_through_short_cuts() {
        let contact = |second| if second % 100 > 90 { Absent } else { Quiet };
        assert_eq!(outcome(contact, |_| Some(true)), None);
        assert_eq!(
            outcome(until(52, Beating, Absent), |_| Some(true)),
            Some((65, NoReturnReason::NotConnected))
        );
    }

    #[test]
    fn a_minion_must_deny_the_job_twice() {
        assert_eq!(
            outcome(|_| Beating, |_| Some(false)),
            Some((6, NoReturnReason::NotRun))
        );
        assert_eq!(outcome(|_| Beating, |second| Some(second != 5)), None);
        assert_eq!(
            outcome(|_| Beating, |second| Some(second < 20)),
            Some((21, NoReturnReason::Ended))
        );
    }

    #[test]
    fn a_busy_minion_gets_longer_than_a_frozen_one() {
        assert_eq!(
            outcome(|_| Quiet, |_| None),
            Some((15, NoReturnReason::NoResponse))
        );
        assert_eq!(
            outcome(until(40, Beating, Quiet), |_| None),
            Some((40, NoReturnReason::NoResponse))
        );
        assert_eq!(
            outcome(|_| Beating, |_| None),
            Some((305, NoReturnReason::NoResponse))
        );
        assert_eq!(
            outcome(|_| Beating, |second| (second > 200).then_some(true)),
            None
        );
    }
}
