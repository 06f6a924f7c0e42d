//! Following a job that has been sent: a [`Wait`] decides, and this does the talking.

use std::collections::BTreeMap;
use std::time::Duration;

use salt_rs_fleet::first_few;
use salt_rs_model::MinionId;
use tokio::time::Instant;

use super::active_jobs::Watch;
use super::delivery::Delivery;
use super::outgoing::Outgoing;
use super::submit::Updates;
use super::wait::{Reach, Status, Subscribed, Timeouts, Wait};
use super::{Answer, JobError, JobSettings, JobUpdate, Jobs, NoReturnReason, Standing, Waiting};
use crate::delivery::FIND_JOB;
use crate::presence::Contact;
use crate::tasks::every;

const LOOK_PERIOD: Duration = Duration::from_millis(100);

pub(super) struct RunningJob<'a> {
    jobs: &'a Jobs,
    job: &'a Outgoing,
    can_be_declined: bool,
    started: Instant,
}

impl<'a> RunningJob<'a> {
    pub(super) fn new(jobs: &'a Jobs, job: &'a Outgoing) -> Self {
        Self {
            jobs,
            job,
            can_be_declined: job.can_be_declined(),
            started: Instant::now(),
        }
    }

    /// Passes on the returns, and tells who stayed silent. One that declined is [`NoReturnReason::Stale`].
    pub(super) async fn follow(
        &self,
        waiting: Waiting,
        watch: &mut Watch<'_>,
        updates: &Updates,
    ) -> Result<BTreeMap<MinionId, NoReturnReason>, JobError> {
        let jid = &self.job.jid;
        let timeouts = timeouts(&self.jobs.settings, waiting);
        let mut wait = Wait::new(&self.job.recipients.expected, timeouts, self.started);
        self.give_up_on_those_elsewhere(&mut wait);
        let mut timer = every(LOOK_PERIOD);
        while !wait.is_over() {
            let answer = tokio::select! {
                // All that has arrived is read before anyone is given up on.
                biased;
                answer = watch.next() => Some(answer.ok_or_else(|| JobError::Behind(jid.clone()))?),
                _ = timer.tick() => None,
            };
            match answer {
                Some(answer) if answer.jid == *jid => {
                    if answer.standing == Standing::Expected {
                        wait.returned(&answer.id);
                    }
                    updates.emit(JobUpdate::Returned(answer)).await;
                }
                Some(answer) => self.take_status(&mut wait, answer).await?,
                None => self.look(&mut wait, watch, updates).await,
            }
        }
        Ok(wait.into_silent())
    }

    fn give_up_on_those_elsewhere(&self, wait: &mut Wait) {
        let uses = &self.jobs.uses;
        // A subscriber that has no name yet may be a minion that serves both masters.
        if uses.publisher.subscribers().count_unnamed() > 0 {
            return;
        }
        for id in &self.job.recipients.expected {
            if uses.presence.is_elsewhere(id) && !self.jobs.is_connected_elsewhere(id) {
                self.jobs.offers.withdraw(&self.job.jid, id);
                wait.give_up(id, NoReturnReason::NotConnected);
            }
        }
    }

    /// Takes in a minion's answer to the question whether it is running the job.
    async fn take_status(&self, wait: &mut Wait, answer: Answer) -> Result<(), JobError> {
        let Answer { id, value, .. } = answer;
        let jid = &self.job.jid;
        let offers = &self.jobs.offers;
        let publisher = &self.jobs.uses.publisher;
        let routes = publisher.subscribers().routes(&id);
        let remote = self.jobs.remote_route(&id);
        let receipt = offers
            .delivery(jid, &id)
            .receipt(&routes, publisher.key_number(), remote);
        // Anything but an empty map, an error included, is no denial.
        let is_denial = value.view().as_map().is_some_and(|job| job.len() == 0);
        let status = if value.view().get("jid").is_some() {
            Status::Running
        } else if !is_denial {
            return Ok(());
        } else if self.can_be_declined && receipt.is_certain {
            Status::Declined
        } else {
            Status::NotRunning
        };
        wait.answered(&id, status, Instant::now());
        if !wait.awaits(&id) {
            offers.withdraw(jid, &id);
        } else if is_denial && !receipt.has_same_key {
            offers.note_lost(jid, &id);
            self.jobs.send(self.job, &[id]).await?;
        }
        Ok(())
    }

    /// Gives up on whom it is time to, and asks the minions that are due whether they run the job.
    async fn look(&self, wait: &mut Wait, watch: &mut Watch<'_>, updates: &Updates) {
        let jid = &self.job.jid;
        let spares_busy = wait.spares_busy();
        let now = Instant::now();
        let round = wait.look(now, |id| self.reach(id, spares_busy));
        for id in &round.given_up {
            // It may have subscribed, and been sent the job, while the others were looked at.
            if !self.jobs.offers.withdraw_unless_sent_since(jid, id, now) {
                wait.resume(id, now);
            }
        }
        if !round.ask.is_empty() {
            self.jobs
                .publish_own(&watch.own_job(), FIND_JOB, &[jid.as_str()], &round.ask)
                .await;
        }
        if !round.busy.is_empty() {
            let ids = first_few(&round.busy);
            let note = format!("waiting for minions that are alive but too busy to answer: {ids}");
            updates.emit(JobUpdate::Note(note)).await;
        }
    }

    fn reach(&self, id: &MinionId, spares_busy: bool) -> Reach {
        let uses = &self.jobs.uses;
        let period = self.jobs.settings.timing.longest_quiet();
        let elsewhere = uses.group.as_ref().and_then(|group| group.link(id));
        let contact = match (uses.presence.contact(id, period), elsewhere) {
            (_, Some(link)) if !link.is_quiet => Contact::Beating,
            (Contact::Absent | Contact::Quiet, _)
                if spares_busy && uses.presence.may_catch_up(id) =>
            {
                Contact::Reconnecting
            }
            (Contact::Absent, Some(_)) => Contact::Quiet,
            (contact, _) => contact,
        };
        let sent_at = match self.jobs.offers.delivery(&self.job.jid, id) {
            Delivery::Unsent => None,
            Delivery::Sent { at, .. } | Delivery::Relayed { at, .. } => Some(at),
            Delivery::Lost | Delivery::Over => Some(self.started),
        };
        let subscribers = uses.publisher.subscribers();
        let subscribed = if subscribers.includes(id) || self.jobs.remote_route(id).is_some() {
            Subscribed::Yes
        } else if subscribers.count_unnamed() > 0 || elsewhere.is_some() {
            Subscribed::Perhaps
        } else {
            Subscribed::No
        };
        Reach {
            contact,
            sent_at,
            subscribed,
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
