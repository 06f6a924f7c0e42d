//! One job from a command, from its target to its last return.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rand::seq::SliceRandom;
use salt_rs_fleet::{Blame, FleetError, Reporter, Selection, Unknowns, counted, first_few};
use salt_rs_model::{Fields, Jid, MinionId};
use salt_rs_targeting::{Published, Source, Target, TargetKind};
use tracing::info;

use super::FIND_JOB;
use super::ledger::{Addressees, BACKLOG_BYTES, Watch};
use super::publish::{job, publish, publish_own};
use super::wait::{Contact, Patience, Wait};
use crate::auth;
use crate::control::{Commander, Notes, Order, Selector, Silence, Standing, Update, Waiting};
use crate::metrics::{self, Queue};
use crate::state::{Master, every};

const LOOK_PERIOD: Duration = Duration::from_millis(100);
/// How long a selection waits for minions' newest data to reach the cache.
const FLUSH_PATIENCE: Duration = Duration::from_secs(2);

/// The minions for a job.
pub(crate) struct Choice {
    /// `None` if they were given by id.
    target: Option<Target>,
    pub(crate) selection: Selection,
    /// Names in a list that have no accepted key.
    keyless: Vec<MinionId>,
}

pub(crate) async fn select(
    master: &Arc<Master>,
    selector: &Selector,
    commander: &mut Commander,
) -> Result<Choice, FleetError> {
    let (notes, start) = (Notes::default(), Instant::now());
    let choice = choose(master, selector, &notes).await;
    metrics::time_since(start, &master.metrics.selection_seconds);
    commander.pass_on(notes).await?;
    choice
}

async fn choose(
    master: &Arc<Master>,
    selector: &Selector,
    notes: &Notes,
) -> Result<Choice, FleetError> {
    // A key that was removed a moment ago must not be able to open the next job.
    let accepted = auth::review_all(master).await?;
    let is_accepted = |id: &MinionId| accepted.binary_search(id).is_ok();
    let mut choice = Choice {
        target: None,
        selection: Selection::default(),
        keyless: Vec::new(),
    };
    match selector {
        Selector::Ids(ids) => {
            (choice.selection.selected, choice.keyless) =
                in_order(ids.iter().cloned()).partition(is_accepted)
        }
        Selector::Target {
            kind,
            text,
            delimiter,
            includes_unknown,
            comparisons,
        } => {
            let kind = TargetKind::from_name(kind)
                .ok_or_else(|| Blame::Call.because("unknown kind of target"))?;
            let target = master
                .roster
                .parser()
                .parse_with_delimiter(kind, text, delimiter)?
                .narrowed(comparisons, delimiter)?;
            if (target.needs(Source::Grains) || target.needs(Source::Pillar) || target.needs_age())
                && let unwritten @ 1.. = master.writes.flush(FLUSH_PATIENCE).await
            {
                notes.note(&format!(
                    "the newest data of {} has not reached the cache",
                    counted(unwritten, "minion")
                ));
            }
            let unknowns = if *includes_unknown {
                Unknowns::Include
            } else {
                Unknowns::Exclude
            };
            choice.selection = master.roster.select(&target, unknowns, notes).await?;
            if kind == TargetKind::List && target.is_self_evident() {
                let listed = text.split(',').filter_map(|id| MinionId::new(id).ok());
                choice.keyless = in_order(listed).filter(|id| !is_accepted(id)).collect();
            }
            choice.target = Some(target);
        }
    }
    master
        .healer
        .suspect(choice.selection.unknown.iter().cloned());
    Ok(choice)
}

/// Sorted, and each once.
fn in_order(ids: impl Iterator<Item = MinionId>) -> impl Iterator<Item = MinionId> {
    std::collections::BTreeSet::from_iter(ids).into_iter()
}

pub(crate) async fn run(
    master: &Arc<Master>,
    order: Order,
    commander: &mut Commander,
) -> Result<(), FleetError> {
    let Choice {
        target,
        selection,
        mut keyless,
    } = select(master, &order.selector, commander).await?;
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
    let is_limited = target
        .as_ref()
        .is_none_or(|target| order.subset.is_some() || !target.is_self_evident());
    let limited = |target: &Option<Target>, ids: &[MinionId]| {
        (target.as_ref()).map_or_else(|| Published::ids(ids), |target| target.limited_to(ids))
    };
    let published = if is_limited {
        limited(&target, &expected)
    } else {
        typed.clone()
    };
    let can_be_declined = published.kind == TargetKind::Compound && published != typed;
    let addressees = Arc::new(Addressees { expected, target });
    let mut watch = master.ledger.watch();
    let jid = watch.job(addressees.clone());
    let call = Fields::copy(order.call.view(), &["jid", "tgt", "tgt_type", "serial"]);
    record(master, &jid, call.clone(), typed, &addressees, &keyless).await?;

    let expected = &addressees.expected;
    // If the command is gone by now, nobody would know that the job ran.
    commander
        .tell(Update::Sent {
            jid: jid.clone(),
            minions: expected.clone(),
        })
        .await?;
    let part = |ids: &[MinionId]| {
        is_limited.then(|| {
            job(
                master,
                &jid,
                call.clone(),
                &limited(&addressees.target, ids),
            )
        })
    };
    let (job, sent_at) = (job(master, &jid, call.clone(), &published), Instant::now());
    let offer = master.offers.open(&jid, job.clone(), addressees.clone());
    (publish(master, job, expected, part).await)
        .map_err(|error| Blame::Operation.because(error))?;
    let Some(waiting) = order.waiting else {
        offer.keep_for(master.settings.missed_job_timeout);
        return Ok(());
    };
    let _place = master.metrics.join(Queue::Jobs);
    let mut wait = Wait::new(expected, patience(master, waiting), Instant::now());
    // A subscriber that has not said who it is may be a minion that serves both masters.
    if master.subscribers.count() <= master.presence.count() {
        for id in expected
            .iter()
            .filter(|id| master.presence.is_elsewhere(id))
        {
            master.offers.withdraw(&jid, id);
            wait.give_up(id, Silence::NotConnected);
        }
    }
    let mut silent = gather(master, &jid, wait, &mut watch, commander)
        .await?
        .into_silent();
    drop(offer);
    metrics::time_since(sent_at, &master.metrics.job_seconds);
    master.metrics.unanswered.inc_by(silent.len() as u64);
    let moved = (silent.iter_mut())
        .filter(|(id, why)| **why == Silence::NotConnected && master.presence.is_elsewhere(id));
    let moved = Vec::from_iter(moved.map(|(id, why)| {
        *why = Silence::Elsewhere;
        id
    }));
    if !moved.is_empty() {
        commander
            .tell(Update::Note(format!(
                "connected to another master: {}",
                first_few(&moved)
            )))
            .await?;
    }
    silent.extend(keyless.into_iter().map(|id| (id, Silence::NoKey)));
    let mut is_early = false;
    for (id, mut why) in silent {
        if why == Silence::NotConnected && master.presence.was_not_back_yet(&id, sent_at) {
            why = Silence::NotBackYet;
            if !std::mem::replace(&mut is_early, true) {
                let note =
                    "the master has only just started, and minions may still be reconnecting";
                commander.tell(Update::Note(note.into())).await?;
            }
        }
        // One that connected after the job was sent has only missed it.
        if why == Silence::NotRun
            && can_be_declined
            && master.presence.has_stayed_since(&id, sent_at)
        {
            let was_unknown = selection.unknown.binary_search(&id).is_ok();
            why = if was_unknown {
                Silence::NoMatch
            } else {
                Silence::Stale
            };
            master.healer.suspect([id.clone()]);
        }
        commander
            .tell(Update::Silent {
                jid: Some(jid.clone()),
                id,
                why,
            })
            .await?;
    }
    Ok(())
}

fn patience(master: &Master, waiting: Waiting) -> Patience {
    let settings = &master.settings;
    // Past this, adding to an instant could overflow.
    let bounded = |time: Duration| time.min(Duration::from_hours(24 * 3650));
    Patience {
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

/// A job that cannot be stored is not sent, because its returns would have nowhere to go.
async fn record(
    master: &Arc<Master>,
    jid: &Jid,
    call: Fields,
    typed: Published,
    addressees: &Arc<Addressees>,
    keyless: &[MinionId],
) -> Result<(), FleetError> {
    let load =
        (call.with("jid", jid).with("tgt", &typed.target)).with("tgt_type", typed.kind.name());
    let save = {
        let (jid, load, addressees) = (jid.clone(), load.clone(), addressees.clone());
        move |master: &Master| master.job_cache.save_job(&jid, &load, &addressees.expected)
    };
    (master.blocking(save).await).map_err(|error| {
        Blame::Outage.because(format!(
            "the job was not sent, because it cannot be stored: {error}"
        ))
    })?;
    let minions = &addressees.expected;
    info!("sending job {jid} to {}", counted(minions.len(), "minion"));
    master
        .events
        .fire(jid.as_str(), Fields::new().with("minions", minions));
    let event = load.with("minions", minions).with("missing", keyless);
    master.events.fire(&format!("salt/job/{jid}/new"), event);
    Ok(())
}

async fn gather(
    master: &Arc<Master>,
    jid: &Jid,
    mut wait: Wait,
    watch: &mut Watch<'_>,
    commander: &mut Commander,
) -> Result<Wait, FleetError> {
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
    while !wait.is_over() {
        tokio::select! {
            // All that has arrived is read before anyone is given up on.
            biased;
            answer = watch.next() => {
                let limit = BACKLOG_BYTES >> 20;
                let behind = || format!("this command is {limit} MiB behind the returns of job {jid}");
                let answer = answer.ok_or_else(|| Blame::Operation.because(behind()))?;
                if answer.jid != *jid {
                    // Anything but an empty map, an error included, is no denial.
                    let is_denial = answer.value.view().as_map().is_some_and(|job| job.len() == 0);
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
                commander.tell(Update::Returned(answer)).await?;
            }
            _ = timer.tick() => {
                let round = wait.look(Instant::now(), contact);
                round.given_up.iter().for_each(|id| master.offers.withdraw(jid, id));
                if !round.ask.is_empty() {
                    publish_own(master, &watch.own_job(), FIND_JOB, &[jid.as_str()], &round.ask).await;
                }
                if !round.busy.is_empty() {
                    let note = format!("waiting for minions that are alive but too busy to answer: {}", first_few(&round.busy));
                    commander.tell(Update::Note(note)).await?;
                }
            }
            left = commander.leaves() => return Err(left),
        }
    }
    Ok(wait)
}
