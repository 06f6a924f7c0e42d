//! Running a quick job to its end, for the runners that ask minions something.

use futures_util::TryStreamExt;
use salt_rs_fleet::FleetError;
use salt_rs_model::MinionId;

use super::Context;
use crate::jobs::{
    Answer, Call, JobRequest, JobUpdate, NoReturnReason, Selector, Standing, Waiting,
};

/// How a job went. Each list is sorted by minion.
#[derive(Default)]
pub(super) struct Poll {
    pub(super) answers: Vec<Answer>,
    pub(super) silent: Vec<(MinionId, NoReturnReason)>,
    /// Connected minions that the target may or may not select.
    pub(super) undecided: Vec<MinionId>,
}

/// Whether any of the `silent` may be connected to a master that is out of reach.
pub(super) fn has_gap(silent: &[(MinionId, NoReturnReason)]) -> bool {
    silent
        .iter()
        .any(|(_, why)| *why == NoReturnReason::OutOfReach)
}

impl Context<'_> {
    /// Has the minions run `call`. None is given the time that a busy one would get.
    pub(super) async fn poll(
        &self,
        selector: Selector,
        call: Call,
        waiting: Waiting,
    ) -> Result<Poll, FleetError> {
        let mut request = JobRequest::new(selector, call);
        request.waiting = Waiting {
            timeout: waiting.timeout.or(self.timeout),
            spares_busy: false,
            ..waiting
        };
        let client = self.client()?;
        let mut updates = client.submit(request);
        let mut poll = Poll::default();
        while let Some(update) = updates.try_next().await? {
            match update {
                JobUpdate::Note(note) => self.reporter.note(&note),
                JobUpdate::Undecided(ids) => poll.undecided = ids,
                JobUpdate::Returned(answer) if answer.standing == Standing::Expected => {
                    poll.answers.push(answer)
                }
                JobUpdate::Silent { id, why, .. } if why != NoReturnReason::NoMatch => {
                    poll.silent.push((id, why))
                }
                _ => {}
            }
        }
        poll.answers.sort_by(|a, b| a.id.cmp(&b.id));
        poll.answers.dedup_by(|a, b| a.id == b.id);
        Ok(poll)
    }
}
