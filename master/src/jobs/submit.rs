//! One job, from its request to its last return.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_fn_stream::{TryStreamEmitter, try_fn_stream};
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use rand::seq::SliceRandom;
use salt_rs_fleet::{FleetError, Notes, first_few};
use salt_rs_model::{Jid, MinionId};
use tokio::time::Instant;

use super::active_jobs::Recipients;
use super::choice::Choice;
use super::outgoing::{self, Outgoing};
use super::running_job::RunningJob;
use super::store::JobStoreError;
use super::{Following, JobError, JobRequest, JobUpdate, Jobs, NoReturnReason, VERSION};
use crate::access::Permit;
use crate::delivery::PING;
use crate::group::partial;
use crate::metrics::{self, Queue};

/// How long a job of Salt's own clients waits for unknown minions' data. They ask again after 5 s.
const LONGEST_CALLERS_WAIT: Duration = Duration::from_secs(2);

/// Hands an update to the job's reader, and waits until the reader asks for the next.
pub(super) type Updates = TryStreamEmitter<JobUpdate, FleetError>;

impl Jobs {
    /// Sends a job and follows it.
    ///
    /// Nothing happens while the stream is not read, so the job goes out only if its reader comes back
    /// after [`JobUpdate::Sent`], and a reader must then keep up for the timeouts to run. Dropping the
    /// stream ends the wait: a minion that has not got the job by then never will.
    pub(crate) fn submit(
        &self,
        permit: Permit<JobRequest>,
    ) -> BoxStream<'_, Result<JobUpdate, FleetError>> {
        try_fn_stream(|updates| async move { self.run(permit, &updates).await }).boxed()
    }

    async fn run(&self, permit: Permit<JobRequest>, updates: &Updates) -> Result<(), FleetError> {
        let request = permit.request();
        request.call.check_size()?;
        let Choice {
            target,
            selection,
            keyless,
            undecided,
        } = self.choose_recipients(&permit, updates).await?;
        if selection.selected.is_empty() {
            // A target that selects nobody is its own answer, but each id that was given is owed one.
            for id in keyless.into_iter().filter(|_| target.is_none()) {
                let why = NoReturnReason::NoKey;
                updates.emit(JobUpdate::Silent { jid: None, id, why }).await;
            }
            return Ok(());
        }
        // A name with no key must not be sent: it may be that of a minion's resource.
        let must_list =
            request.subset.is_some() || !keyless.is_empty() || !permit.bounds().is_empty();
        let unlisted = target
            .as_ref()
            .filter(|_| !must_list)
            .and_then(outgoing::short_form);
        let recipients = Arc::new(Recipients {
            expected: selection.selected,
            target,
        });
        let expected = &recipients.expected;
        // A key that was overwritten a moment ago must not be able to open the job.
        self.uses.revocation.review_overwritten(expected).await;
        let principal = permit.principal();
        let missing = [&keyless[..], &undecided].concat();
        let job = loop {
            let job = Outgoing {
                jid: request.jid.clone().unwrap_or_else(Jid::generate),
                call: (request.call.fields(&principal.name())).with_some("id", principal.minion()),
                recipients: recipients.clone(),
                unlisted: unlisted.clone(),
                is_repeatable: matches!(&request.call.functions[..], [one] if [PING, VERSION].contains(&&*one.name)),
                timeout: request
                    .waiting
                    .timeout
                    .unwrap_or(self.settings.timing.timeout),
            };
            match self.record(&job, &permit, &missing).await {
                Err(JobError::Unstored(JobStoreError::Taken(_))) if request.jid.is_none() => {}
                recording => break recording.map(|()| Arc::new(job))?,
            }
        };
        let jid = &job.jid;
        let first_gap = self.gap_since(Instant::now());
        let is_in_reach = |id| self.uses.presence.contains(id) || self.remote_route(id).is_some();
        let first_gap = first_gap.filter(|_| !expected.iter().all(is_in_reach));
        if let Some(gap) = &first_gap {
            updates.emit(JobUpdate::Note(partial(gap))).await;
        }
        let watch = (request.following == Following::Master).then(|| self.active.watch_job(jid));

        // If the reader is gone by now, nobody would know that the job ran.
        let sent = JobUpdate::Sent {
            jid: jid.clone(),
            minions: expected.clone(),
            missing,
        };
        updates.emit(sent).await;
        let sent_at = Instant::now();
        let subscribers = self.uses.publisher.subscribers();
        let offer = self.offers.open(job.clone(), subscribers.now());
        let awaits_names = subscribers.count_unnamed() > 0;
        if awaits_names && !expected.iter().all(|id| subscribers.includes(id)) {
            subscribers.hurry_probes();
        }
        self.send(&job, expected).await?;
        let Some(mut watch) = watch else {
            let mut kept_for = self.settings.missed_job_timeout;
            if request.following == Following::Caller {
                // The caller may give up after this, and then the job must not start.
                let timeout = self.settings.timing.timeout;
                tokio::time::sleep(
                    request
                        .waiting
                        .timeout
                        .map_or(timeout, |own| own.min(timeout)),
                )
                .await;
                kept_for = Duration::ZERO;
            }
            offer.keep_for(kept_for, awaits_names);
            return Ok(());
        };
        let metrics = &self.uses.metrics;
        let place = metrics.join(Queue::Jobs);
        let running = RunningJob::new(self, &job);
        let mut silent = running.follow(request.waiting, &mut watch, updates).await?;
        drop(offer);
        drop(place);
        self.recover_returns(jid, &mut silent, updates).await;
        metrics::time_since(sent_at, &metrics.job_seconds);
        metrics.unanswered.inc_by(silent.len() as u64);
        self.explain_refusals(&mut silent, &selection.unknown).await;
        if let Some(gap) = self.gap_since(sent_at).filter(|_| !silent.is_empty()) {
            if first_gap.is_none() {
                updates.emit(JobUpdate::Note(partial(&gap))).await;
            }
            for why in silent
                .values_mut()
                .filter(|why| **why == NoReturnReason::NotConnected)
            {
                *why = NoReturnReason::OutOfReach;
            }
        }
        silent.extend(keyless.into_iter().map(|id| (id, NoReturnReason::NoKey)));
        self.report_silence(jid, sent_at, silent, updates).await;
        Ok(())
    }

    fn gap_since(&self, start: Instant) -> Option<String> {
        self.uses.group.as_ref()?.gap_since(start)
    }

    async fn choose_recipients(
        &self,
        permit: &Permit<JobRequest>,
        updates: &Updates,
    ) -> Result<Choice, FleetError> {
        let request = permit.request();
        let timeout = match request.following {
            Following::Caller => Some(LONGEST_CALLERS_WAIT.min(self.settings.timing.timeout)),
            _ => request.waiting.timeout,
        };
        let unchecked = Notes::default();
        let choice = self.choose(&request.selector, timeout, &unchecked).await;
        let notes = Notes::default();
        let choice = self.within_bounds(permit, choice, unchecked, &notes).await;
        for note in notes.into_lines() {
            updates.emit(JobUpdate::Note(note)).await;
        }
        let mut choice = choice?;
        if !choice.undecided.is_empty() {
            updates
                .emit(JobUpdate::Undecided(choice.undecided.clone()))
                .await;
        }
        if let Some(size) = request.subset {
            let selected = &mut choice.selection.selected;
            selected.shuffle(&mut rand::rng());
            selected.sort_by_cached_key(|id| !self.is_connected(id));
            selected.truncate(size.get());
            selected.sort_unstable();
            choice.keyless.clear();
        }
        Ok(choice)
    }

    /// A minion that declined the job is asked for its data. If it was `unknown`, it has not failed.
    async fn explain_refusals(
        &self,
        silent: &mut BTreeMap<MinionId, NoReturnReason>,
        unknown: &[MinionId],
    ) {
        let mut stale = Vec::new();
        for (id, why) in silent
            .iter_mut()
            .filter(|(_, why)| **why == NoReturnReason::Stale)
        {
            stale.push(id.clone());
            if unknown.binary_search(id).is_ok() {
                *why = NoReturnReason::NoMatch;
            }
        }
        self.ask_elsewhere_for_data(&stale).await;
        self.uses.data.suspect(stale);
    }

    /// Tells the reader who stayed silent, and what is known of the absent among them.
    async fn report_silence(
        &self,
        jid: &Jid,
        sent_at: Instant,
        mut silent: BTreeMap<MinionId, NoReturnReason>,
        updates: &Updates,
    ) {
        let presence = &self.uses.presence;
        let others_await = self
            .uses
            .group
            .as_ref()
            .is_some_and(|it| it.awaits_minions());
        let mut moved = Vec::new();
        let mut is_early = false;
        for (id, why) in &mut silent {
            if *why != NoReturnReason::NotConnected {
                continue;
            }
            if presence.is_elsewhere(id) {
                *why = NoReturnReason::Elsewhere;
                moved.push(id);
            } else if others_await || presence.was_not_back_yet(id, sent_at) {
                *why = NoReturnReason::NotBackYet;
                is_early = true;
            }
        }
        if !moved.is_empty() {
            let note = format!("connected to another master: {}", first_few(&moved));
            updates.emit(JobUpdate::Note(note)).await;
        }
        if is_early {
            let note = "the master has only just started, and minions may still be reconnecting";
            updates.emit(JobUpdate::Note(note.into())).await;
        }
        for (id, why) in silent {
            let jid = Some(jid.clone());
            updates.emit(JobUpdate::Silent { jid, id, why }).await;
        }
    }
}
