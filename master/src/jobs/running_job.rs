//! Sending a job and following it: a [`Wait`] decides, and this does the talking.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use salt_rs_fleet::first_few;
use salt_rs_model::{Fields, Jid, MinionId};
use salt_rs_targeting::Published;
use tokio::time::Instant;

use super::active_jobs::{Recipients, Watch};
use super::submit::Updates;
use super::wait::{Timeouts, Wait};
use super::{Answer, JobError, JobSettings, JobUpdate, Jobs, NoReturnReason, Standing, Waiting};
use crate::delivery::FIND_JOB;
use crate::presence::Contact;
use crate::tasks::every;

const LOOK_PERIOD: Duration = Duration::from_millis(100);

pub(super) struct RunningJob<'a> {
    pub(super) jobs: &'a Jobs,
    pub(super) jid: Jid,
    /// The function, its arguments and who asks.
    pub(super) call: Fields,
    pub(super) recipients: &'a Arc<Recipients>,
    /// Whether each minion checks its own data against the target.
    pub(super) can_be_declined: bool,
    /// Whether the job only shows that a minion is up, and so does no harm if it runs twice.
    pub(super) is_probe: bool,
}

impl RunningJob<'_> {
    pub(super) fn job(&self, target: &Published) -> Fields {
        self.jobs
            .uses
            .publisher
            .job(&self.jid, self.call.clone(), target)
    }

    fn job_for(&self, ids: &[MinionId]) -> Fields {
        self.job(&self.recipients.limited_to(ids))
    }

    pub(super) async fn send(
        &self,
        job: Fields,
        audience: &[MinionId],
        lists_them: bool,
    ) -> Result<(), JobError> {
        let part = |ids: &[MinionId]| lists_them.then(|| self.job_for(ids));
        let publishing = self.jobs.uses.publisher.publish(job, audience, part);
        publishing.await.map_err(JobError::Unsealed)
    }

    /// Passes on the returns, and tells who stayed silent. One that declined is [`NoReturnReason::Stale`].
    pub(super) async fn follow(
        &self,
        sent_at: Instant,
        waiting: Waiting,
        watch: &mut Watch<'_>,
        updates: &Updates,
    ) -> Result<BTreeMap<MinionId, NoReturnReason>, JobError> {
        let timeouts = timeouts(&self.jobs.settings, waiting);
        let mut wait = Wait::new(&self.recipients.expected, timeouts, Instant::now());
        self.give_up_on_those_elsewhere(&mut wait);
        self.gather(&mut wait, sent_at, watch, updates).await?;
        let mut missed = Vec::new();
        if self.is_probe {
            missed = wait.renew(Instant::now());
        }
        if !missed.is_empty() {
            self.send(self.job_for(&missed), &missed, true).await?;
            self.gather(&mut wait, sent_at, watch, updates).await?;
        }
        let mut silent = wait.into_silent();
        // Only a return changes the first verdict: they have shown that they are alive, and a minion
        // that did have the job ignores the copy.
        for id in missed {
            silent
                .entry(id)
                .and_modify(|why| *why = NoReturnReason::NotRun);
        }
        Ok(silent)
    }

    fn give_up_on_those_elsewhere(&self, wait: &mut Wait) {
        let presence = &self.jobs.uses.presence;
        // A subscriber that has not said who it is may be a minion that serves both masters.
        if self.jobs.uses.publisher.subscribers().count() > presence.count() {
            return;
        }
        for id in &self.recipients.expected {
            if presence.is_elsewhere(id) {
                self.jobs.offers.withdraw(&self.jid, id);
                wait.give_up(id, NoReturnReason::NotConnected);
            }
        }
    }

    async fn gather(
        &self,
        wait: &mut Wait,
        sent_at: Instant,
        watch: &mut Watch<'_>,
        updates: &Updates,
    ) -> Result<(), JobError> {
        let mut timer = every(LOOK_PERIOD);
        // Those that have denied the job since the last look. Judging takes a pass over the subscribers.
        let mut deniers = Vec::new();
        while !wait.is_over() {
            let answer = tokio::select! {
                // All that has arrived is read before anyone is given up on.
                biased;
                answer = watch.next() => Some(answer.ok_or_else(|| JobError::Behind(self.jid.clone()))?),
                _ = timer.tick() => None,
            };
            match answer {
                Some(answer) if answer.jid == self.jid => {
                    if answer.standing == Standing::Expected {
                        wait.returned(&answer.id);
                    }
                    updates.emit(JobUpdate::Returned(answer)).await;
                }
                Some(answer) => self.take_status(wait, answer, &mut deniers),
                None => {
                    self.judge(wait, &mut deniers, sent_at);
                    self.look(wait, watch, updates).await;
                }
            }
        }
        self.judge(wait, &mut deniers, sent_at);
        Ok(())
    }

    /// Takes in a minion's answer to the question whether it is running the job.
    fn take_status(&self, wait: &mut Wait, answer: Answer, deniers: &mut Vec<MinionId>) {
        let Answer { id, value, .. } = answer;
        // Anything but an empty map, an error included, is no denial.
        let is_denial = value.view().as_map().is_some_and(|job| job.len() == 0);
        if is_denial && self.can_be_declined && wait.awaits(&id) {
            deniers.push(id.clone());
        }
        if is_denial || value.view().get("jid").is_some() {
            wait.answered(&id, !is_denial, Instant::now());
        }
        if !wait.awaits(&id) {
            self.jobs.offers.withdraw(&self.jid, &id);
        }
    }

    /// A denier that has had both its connections since the job was sent cannot have missed it.
    ///
    /// They come back one by one after a cut, and only its address says whose a subscription may be.
    fn judge(&self, wait: &mut Wait, deniers: &mut Vec<MinionId>, sent_at: Instant) {
        if deniers.is_empty() {
            return;
        }
        let uses = &self.jobs.uses;
        let newcomers = uses
            .publisher
            .subscribers()
            .addresses_of_those_since(sent_at);
        for id in deniers.drain(..) {
            let address = uses.presence.address_since(&id, sent_at);
            if address.is_some_and(|address| !newcomers.contains(&address)) {
                wait.take_as_declined(&id);
            }
        }
    }

    /// Gives up on whom it is time to, and asks the minions that are due whether they run the job.
    async fn look(&self, wait: &mut Wait, watch: &mut Watch<'_>, updates: &Updates) {
        let spares_busy = wait.spares_busy();
        let round = wait.look(Instant::now(), |id| self.contact(id, spares_busy));
        for id in &round.given_up {
            self.jobs.offers.withdraw(&self.jid, id);
        }
        if !round.ask.is_empty() {
            let publisher = &self.jobs.uses.publisher;
            publisher
                .publish_own(&watch.own_job(), FIND_JOB, &[self.jid.as_str()], &round.ask)
                .await;
        }
        if !round.busy.is_empty() {
            let ids = first_few(&round.busy);
            let note = format!("waiting for minions that are alive but too busy to answer: {ids}");
            updates.emit(JobUpdate::Note(note)).await;
        }
    }

    fn contact(&self, id: &MinionId, spares_busy: bool) -> Contact {
        let presence = &self.jobs.uses.presence;
        // A live minion is heard from once in each heartbeat, give or take.
        let period = self.jobs.settings.timing.heartbeat().mul_f32(1.2);
        match presence.contact(id, period) {
            Contact::Absent | Contact::Quiet if spares_busy && presence.may_catch_up(id) => {
                Contact::Reconnecting
            }
            contact => contact,
        }
    }
}

fn timeouts(settings: &JobSettings, waiting: Waiting) -> Timeouts {
    // Past this, adding to an instant could overflow.
    let bounded = |time: Duration| time.min(Duration::from_hours(24 * 3650));
    Timeouts {
        timeout: waiting.timeout.map_or(settings.timing.timeout, bounded),
        gather: waiting
            .gather_timeout
            .map_or(settings.gather_job_timeout, bounded),
        busy: if waiting.spares_busy {
            settings.busy_minion_timeout
        } else {
            Duration::ZERO
        },
    }
}
