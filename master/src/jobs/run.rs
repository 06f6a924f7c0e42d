//! One job from a command, from its target to its last return.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use rand::seq::SliceRandom;
use salt_rs_fleet::{FleetError, FleetErrorKind, counted, first_few};
use salt_rs_model::{Fields, Jid, MinionId};
use salt_rs_targeting::{Published, Target, TargetKind};
use tracing::{error, info};

use super::active_jobs::Recipients;
use super::choice::{Choice, select_for_job};
use super::running_job::RunningJob;
use super::{PING, VERSION};
use crate::auth;
use crate::control::{ClientConnection, JobRequest, NoReturnReason, Update};
use crate::metrics::{self, Queue};
use crate::state::Master;

pub(crate) async fn run(
    master: &Arc<Master>,
    job_request: JobRequest,
    client: &mut ClientConnection,
) -> Result<(), FleetError> {
    let timeout = job_request.waiting.timeout;
    let Choice {
        target,
        selection,
        mut keyless,
    } = select_for_job(master, &job_request.selector, timeout, client).await?;
    let mut expected = selection.selected;
    if let Some(size) = job_request.subset {
        expected.shuffle(&mut rand::rng());
        expected.sort_by_cached_key(|id| !master.presence.contains(id));
        expected.truncate(size.get());
        expected.sort_unstable();
        keyless.clear();
    }
    if expected.is_empty() {
        // A target that selects nobody is its own answer, but each id that was given is owed one.
        for id in keyless.into_iter().filter(|_| target.is_none()) {
            client
                .tell(Update::Silent {
                    jid: None,
                    id,
                    why: NoReturnReason::NoKey,
                })
                .await?;
        }
        return Ok(());
    }
    let typed = target
        .as_ref()
        .map_or_else(|| Published::ids(&expected), Target::as_typed);
    // A name with no key must not be sent: it may be that of a minion's resource.
    let unlisted = (target.as_ref())
        .filter(|_| job_request.subset.is_none() && keyless.is_empty())
        .and_then(Target::without_list);
    let is_limited = unlisted.is_none();
    let recipients = Arc::new(Recipients { expected, target });
    let expected = &recipients.expected;
    let published = unlisted.unwrap_or_else(|| recipients.limited_to(expected));
    // A key that was overwritten a moment ago must not be able to open the job.
    auth::review_files(master, expected.clone()).await;
    let mut watch = master.active_jobs.watch();
    let running_job = RunningJob {
        master,
        jid: watch.job(recipients.clone()),
        call: Fields::copy(
            job_request.call.view(),
            &["jid", "tgt", "tgt_type", "serial"],
        ),
        recipients: &recipients,
        can_be_declined: is_limited && published.kind == TargetKind::Compound,
        is_probe: matches!(job_request.call.view().text("fun"), Some(PING | VERSION)),
    };
    let jid = &running_job.jid;
    record(&running_job, typed, &keyless).await?;

    // If the command is gone by now, nobody would know that the job ran.
    client
        .tell(Update::Sent {
            jid: jid.clone(),
            minions: expected.clone(),
        })
        .await?;
    let job = running_job.job(&published);
    let sent_at = Instant::now();
    let offer = master.offers.open(jid, job.clone(), recipients.clone());
    running_job.send(job, expected, is_limited).await?;
    if job_request.is_async {
        offer.keep_for(master.settings.missed_job_timeout);
        return Ok(());
    }
    let place = master.metrics.join(Queue::Jobs);
    let mut silent = running_job
        .follow(sent_at, job_request.waiting, &mut watch, client)
        .await?;
    drop(offer);
    drop(place);
    metrics::time_since(sent_at, &master.metrics.job_seconds);
    master.metrics.unanswered.inc_by(silent.len() as u64);
    for (id, why) in silent
        .iter_mut()
        .filter(|(_, why)| **why == NoReturnReason::Stale)
    {
        master.healer.suspect([id.clone()]);
        if selection.unknown.binary_search(id).is_ok() {
            *why = NoReturnReason::NoMatch;
        }
    }
    silent.extend(keyless.into_iter().map(|id| (id, NoReturnReason::NoKey)));
    report(master, jid, sent_at, silent, client).await
}

/// Tells the command who stayed silent, and what is known of the absent among them.
async fn report(
    master: &Master,
    jid: &Jid,
    sent_at: Instant,
    mut silent: BTreeMap<MinionId, NoReturnReason>,
    client: &mut ClientConnection,
) -> Result<(), FleetError> {
    let mut moved = Vec::new();
    let mut is_early = false;
    for (id, why) in (silent.iter_mut()).filter(|(_, why)| **why == NoReturnReason::NotConnected) {
        if master.presence.is_elsewhere(id) {
            *why = NoReturnReason::Elsewhere;
            moved.push(id);
        } else if master.presence.was_not_back_yet(id, sent_at) {
            *why = NoReturnReason::NotBackYet;
            is_early = true;
        }
    }
    if !moved.is_empty() {
        let note = format!("connected to another master: {}", first_few(&moved));
        client.tell(Update::Note(note)).await?;
    }
    if is_early {
        let note = "the master has only just started, and minions may still be reconnecting";
        client.tell(Update::Note(note.into())).await?;
    }
    for (id, why) in silent {
        let jid = Some(jid.clone());
        client.tell(Update::Silent { jid, id, why }).await?;
    }
    Ok(())
}

/// A job that cannot be stored is not sent, because its returns would have nowhere to go.
async fn record(
    running_job: &RunningJob<'_>,
    typed: Published,
    keyless: &[MinionId],
) -> Result<(), FleetError> {
    let master = running_job.master;
    let jid = &running_job.jid;
    let recipients = running_job.recipients;
    let load = (running_job
        .call
        .clone()
        .with("jid", jid)
        .with("tgt", &typed.target))
    .with("tgt_type", typed.kind.name());
    let save = {
        let jid = jid.clone();
        let load = load.clone();
        let recipients = recipients.clone();
        move |master: &Master| master.job_cache.save_job(&jid, &load, &recipients.expected)
    };
    let unsynced = (master.blocking(save).await).map_err(|error| {
        FleetErrorKind::Outage.because(format!(
            "the job was not sent, because it cannot be stored: {error}"
        ))
    })?;
    // The job need not wait for the disk: each of its returns is synced after it.
    let synced = master.syncer.sync(unsynced);
    tokio::spawn(async {
        if let Err(error) = synced.await {
            error!("cannot sync a job to the disk: {error}");
        }
    });
    let minions = &recipients.expected;
    info!("sending job {jid} to {}", counted(minions.len(), "minion"));
    master
        .events
        .fire(jid.as_str(), Fields::new().with("minions", minions));
    let event = load.with("minions", minions).with("missing", keyless);
    master.events.fire(&format!("salt/job/{jid}/new"), event);
    Ok(())
}
