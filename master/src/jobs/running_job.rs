//! Sending a command's job and following it: a [`Wait`] decides, and this does the talking.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use salt_rs_fleet::{FleetError, FleetErrorKind, first_few};
use salt_rs_model::{Fields, Jid, MinionId};
use salt_rs_targeting::Published;

use super::FIND_JOB;
use super::active_jobs::{BACKLOG_BYTES, Recipients, Watch};
use super::publish::{job, publish, publish_own};
use super::wait::{Contact, Timeouts, Wait};
use crate::control::{ClientConnection, NoReturnReason, Standing, Update, Waiting};
use crate::state::{Master, every};

const LOOK_PERIOD: Duration = Duration::from_millis(100);

pub(super) struct RunningJob<'a> {
    pub(super) master: &'a Arc<Master>,
    pub(super) jid: Jid,
    /// The function, its arguments and who asks.
    pub(super) call: Fields,
    pub(super) recipients: &'a Arc<Recipients>,
    /// Whether each minion checks its own data against the target.
    pub(super) can_be_declined: bool,
    /// Whether it only shows that a minion is up, and so does no harm if it runs twice.
    pub(super) is_probe: bool,
}

impl RunningJob<'_> {
    pub(super) fn job(&self, target: &Published) -> Fields {
        job(self.master, &self.jid, self.call.clone(), target)
    }

    fn job_for(&self, ids: &[MinionId]) -> Fields {
        self.job(&self.recipients.limited_to(ids))
    }

    pub(super) async fn send(
        &self,
        job: Fields,
        audience: &[MinionId],
        lists_them: bool,
    ) -> Result<(), FleetError> {
        let part = |ids: &[MinionId]| lists_them.then(|| self.job_for(ids));
        let sent = publish(self.master, job, audience, part).await;
        sent.map_err(|error| FleetErrorKind::Operation.because(error))
    }

    /// Passes on the returns, and tells who stayed silent. One that declined is [`NoReturnReason::Stale`].
    pub(super) async fn follow(
        &self,
        sent_at: Instant,
        waiting: Waiting,
        watch: &mut Watch<'_>,
        client: &mut ClientConnection,
    ) -> Result<BTreeMap<MinionId, NoReturnReason>, FleetError> {
        let master = self.master;
        let expected = &self.recipients.expected;
        let mut wait = Wait::new(expected, timeouts(master, waiting), Instant::now());
        // A subscriber that has not said who it is may be a minion that serves both masters.
        if master.subscribers.count() <= master.presence.count() {
            for id in expected
                .iter()
                .filter(|id| master.presence.is_elsewhere(id))
            {
                master.offers.withdraw(&self.jid, id);
                wait.give_up(id, NoReturnReason::NotConnected);
            }
        }
        self.gather(&mut wait, sent_at, watch, client).await?;
        let missed = match self.is_probe {
            true => wait.renew(Instant::now()),
            false => Vec::new(),
        };
        if !missed.is_empty() {
            self.send(self.job_for(&missed), &missed, true).await?;
            self.gather(&mut wait, sent_at, watch, client).await?;
        }
        let mut silent = wait.into_silent();
        // Only a return changes the first verdict: they have shown that they are alive, and a minion
        // that did have the job ignores the copy.
        for id in &missed {
            silent
                .entry(id.clone())
                .and_modify(|why| *why = NoReturnReason::NotRun);
        }
        Ok(silent)
    }

    async fn gather(
        &self,
        wait: &mut Wait,
        sent_at: Instant,
        watch: &mut Watch<'_>,
        client: &mut ClientConnection,
    ) -> Result<(), FleetError> {
        let master = self.master;
        let jid = &self.jid;
        let mut timer = every(LOOK_PERIOD);
        // A live peer is heard from once in each heartbeat, give or take.
        let pulse = master.settings.heartbeat().mul_f32(1.2);
        let spares_busy = wait.spares_busy();
        let contact = |id: &MinionId| match master.presence.contact(id, pulse) {
            Contact::Absent | Contact::Quiet
                if spares_busy && master.presence.may_catch_up(id, &master.settings) =>
            {
                Contact::Reconnecting
            }
            contact => contact,
        };
        // Those that have denied the job since the last look. Judging takes a pass over the subscribers.
        let mut deniers = Vec::new();
        let judge = |wait: &mut Wait, deniers: &mut Vec<MinionId>| {
            if !deniers.is_empty() {
                let stayed = stayed_since(master, sent_at);
                (deniers.drain(..).filter(stayed)).for_each(|id| wait.take_as_declined(&id));
            }
        };
        while !wait.is_over() {
            tokio::select! {
                // All that has arrived is read before anyone is given up on.
                biased;
                answer = watch.next() => {
                    let limit = BACKLOG_BYTES >> 20;
                    let behind = || format!("this command is {limit} MiB behind the returns of job {jid}");
                    let answer = answer.ok_or_else(|| FleetErrorKind::Operation.because(behind()))?;
                    if answer.jid != *jid {
                        // Anything but an empty map, an error included, is no denial.
                        let is_denial = answer.value.view().as_map().is_some_and(|job| job.len() == 0);
                        if is_denial && self.can_be_declined && wait.awaits(&answer.id) {
                            deniers.push(answer.id.clone());
                        }
                        if is_denial || answer.value.view().get("jid").is_some() {
                            wait.answered(&answer.id, !is_denial, Instant::now());
                        }
                        if !wait.awaits(&answer.id) {
                            master.offers.withdraw(jid, &answer.id);
                        }
                        continue;
                    }
                    if answer.standing == Standing::Expected {
                        wait.returned(&answer.id);
                    }
                    client.queue(Update::Returned(answer))?;
                }
                _ = timer.tick() => {
                    judge(wait, &mut deniers);
                    let round = wait.look(Instant::now(), contact);
                    round.given_up.iter().for_each(|id| master.offers.withdraw(jid, id));
                    if !round.ask.is_empty() {
                        publish_own(master, &watch.own_job(), FIND_JOB, &[jid.as_str()], &round.ask).await;
                    }
                    if !round.busy.is_empty() {
                        let note = format!("waiting for minions that are alive but too busy to answer: {}", first_few(&round.busy));
                        client.queue(Update::Note(note))?;
                    }
                }
                left = client.leaves() => return Err(left),
            }
        }
        judge(wait, &mut deniers);
        Ok(())
    }
}

/// Tells whether a minion has had both its connections since `time`, and so has missed no job.
///
/// They come back one by one after a cut, and only its address says whose a subscription may be.
fn stayed_since(master: &Master, time: Instant) -> impl Fn(&MinionId) -> bool {
    let newcomers = master.subscribers.addresses_of_those_since(time);
    move |id| (master.presence.address_since(id, time)).is_some_and(|at| !newcomers.contains(&at))
}

fn timeouts(master: &Master, waiting: Waiting) -> Timeouts {
    let settings = &master.settings;
    // Past this, adding to an instant could overflow.
    let bounded = |time: Duration| time.min(Duration::from_hours(24 * 3650));
    Timeouts {
        timeout: waiting.timeout.map_or(settings.timeout, bounded),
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
