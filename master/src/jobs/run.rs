//! One job from a command, from its target to its last return.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use rand::seq::SliceRandom;
use salt_rs_fleet::{Blame, FleetError, counted, first_few};
use salt_rs_model::{Fields, Jid, MinionId};
use salt_rs_targeting::{Published, Target, TargetKind};
use tracing::{error, info};

use super::choice::{Choice, select_for_job};
use super::errand::Errand;
use super::ledger::Addressees;
use super::{PING, VERSION};
use crate::auth;
use crate::control::{Commander, Order, Silence, Update};
use crate::metrics::{self, Queue};
use crate::state::Master;

pub(crate) async fn run(
    master: &Arc<Master>,
    order: Order,
    commander: &mut Commander,
) -> Result<(), FleetError> {
    let timeout = order.waiting.timeout;
    let Choice {
        target,
        selection,
        mut keyless,
    } = select_for_job(master, &order.selector, timeout, commander).await?;
    let mut expected = selection.selected;
    if let Some(size) = order.subset {
        expected.shuffle(&mut rand::rng());
        expected.sort_by_cached_key(|id| !master.presence.contains(id));
        expected.truncate(size.get());
        expected.sort_unstable();
        keyless.clear();
    }
    if expected.is_empty() {
        // A target that selects nobody is its own answer, but each id that was given is owed one.
        for id in keyless.into_iter().filter(|_| target.is_none()) {
            commander
                .tell(Update::Silent {
                    jid: None,
                    id,
                    why: Silence::NoKey,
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
        .filter(|_| order.subset.is_none() && keyless.is_empty())
        .and_then(Target::without_list);
    let is_limited = unlisted.is_none();
    let addressees = Arc::new(Addressees { expected, target });
    let expected = &addressees.expected;
    let published = unlisted.unwrap_or_else(|| addressees.limited_to(expected));
    // A key that was overwritten a moment ago must not be able to open the job.
    auth::review_files(master, expected.clone()).await;
    let mut watch = master.ledger.watch();
    let errand = Errand {
        master,
        jid: watch.job(addressees.clone()),
        call: Fields::copy(order.call.view(), &["jid", "tgt", "tgt_type", "serial"]),
        addressees: &addressees,
        can_be_declined: is_limited && published.kind == TargetKind::Compound,
        is_probe: matches!(order.call.view().text("fun"), Some(PING | VERSION)),
    };
    let jid = &errand.jid;
    record(&errand, typed, &keyless).await?;

    // If the command is gone by now, nobody would know that the job ran.
    commander
        .tell(Update::Sent {
            jid: jid.clone(),
            minions: expected.clone(),
        })
        .await?;
    let job = errand.job(&published);
    let sent_at = Instant::now();
    let offer = master.offers.open(jid, job.clone(), addressees.clone());
    errand.send(job, expected, is_limited).await?;
    if order.is_async {
        offer.keep_for(master.settings.missed_job_timeout);
        return Ok(());
    }
    let place = master.metrics.join(Queue::Jobs);
    let mut silent = errand
        .follow(sent_at, order.waiting, &mut watch, commander)
        .await?;
    drop(offer);
    drop(place);
    metrics::time_since(sent_at, &master.metrics.job_seconds);
    master.metrics.unanswered.inc_by(silent.len() as u64);
    for (id, why) in silent.iter_mut().filter(|(_, why)| **why == Silence::Stale) {
        master.healer.suspect([id.clone()]);
        if selection.unknown.binary_search(id).is_ok() {
            *why = Silence::NoMatch;
        }
    }
    silent.extend(keyless.into_iter().map(|id| (id, Silence::NoKey)));
    report(master, jid, sent_at, silent, commander).await
}

/// Tells the command who stayed silent, and what is known of the absent among them.
async fn report(
    master: &Master,
    jid: &Jid,
    sent_at: Instant,
    mut silent: BTreeMap<MinionId, Silence>,
    commander: &mut Commander,
) -> Result<(), FleetError> {
    let mut moved = Vec::new();
    let mut is_early = false;
    for (id, why) in (silent.iter_mut()).filter(|(_, why)| **why == Silence::NotConnected) {
        if master.presence.is_elsewhere(id) {
            *why = Silence::Elsewhere;
            moved.push(id);
        } else if master.presence.was_not_back_yet(id, sent_at) {
            *why = Silence::NotBackYet;
            is_early = true;
        }
    }
    if !moved.is_empty() {
        let note = format!("connected to another master: {}", first_few(&moved));
        commander.tell(Update::Note(note)).await?;
    }
    if is_early {
        let note = "the master has only just started, and minions may still be reconnecting";
        commander.tell(Update::Note(note.into())).await?;
    }
    for (id, why) in silent {
        let jid = Some(jid.clone());
        commander.tell(Update::Silent { jid, id, why }).await?;
    }
    Ok(())
}

/// A job that cannot be stored is not sent, because its returns would have nowhere to go.
async fn record(
    errand: &Errand<'_>,
    typed: Published,
    keyless: &[MinionId],
) -> Result<(), FleetError> {
    let master = errand.master;
    let jid = &errand.jid;
    let addressees = errand.addressees;
    let load = (errand
        .call
        .clone()
        .with("jid", jid)
        .with("tgt", &typed.target))
    .with("tgt_type", typed.kind.name());
    let save = {
        let jid = jid.clone();
        let load = load.clone();
        let addressees = addressees.clone();
        move |master: &Master| master.job_cache.save_job(&jid, &load, &addressees.expected)
    };
    let unsynced = (master.blocking(save).await).map_err(|error| {
        Blame::Outage.because(format!(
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
    let minions = &addressees.expected;
    info!("sending job {jid} to {}", counted(minions.len(), "minion"));
    master
        .events
        .fire(jid.as_str(), Fields::new().with("minions", minions));
    let event = load.with("minions", minions).with("missing", keyless);
    master.events.fire(&format!("salt/job/{jid}/new"), event);
    Ok(())
}
