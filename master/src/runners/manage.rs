//! The `manage.*` runners.

use std::cmp::Ordering;
use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use salt_rs_fleet::keys::KeyState;
use salt_rs_fleet::{Arguments, FleetError, FleetErrorKind, Outcome, Status, first_few};
use salt_rs_model::{Fields, MinionId, SALT_VERSION};
use salt_rs_targeting::TargetKind;

use super::Context;
use super::poll::{Poll, has_gap};
use crate::control::announce_key_changes;
use crate::delivery::PING;
use crate::group::partial;
use crate::jobs::{Call, NoReturnReason, Selector, TargetText, VERSION, Waiting};
use crate::keys::{KeyAction, Keys};
use crate::liveness::Present;

/// Which minions a runner that pings them lists.
#[derive(Clone, Copy, Debug)]
pub(super) enum Report {
    Up,
    Down,
    Both,
}

/// The accepted minions, or those of them in `subset`.
async fn candidates(
    context: &Context<'_>,
    arguments: &Arguments,
) -> Result<Vec<MinionId>, FleetError> {
    let accepted = context.keys()?.accepted_ids(context.reporter).await?;
    let mut ids = accepted.unwrap_or_default().to_vec();
    // As in Salt, an empty subset is none.
    if arguments.value("subset").is_truthy() {
        let subset = HashSet::<_>::from_iter(arguments.list("subset")?.unwrap_or_default());
        ids.retain(|id| subset.contains(id.as_str()));
    }
    Ok(ids)
}

pub(super) async fn present(
    context: &Context<'_>,
    arguments: &Arguments,
) -> Result<Outcome, FleetError> {
    let shows_address = arguments.flag("show_ip")?;
    let Present {
        minions: connected,
        gap,
    } = context.present().await?;
    let candidates = candidates(context, arguments).await?;
    let has_absent = candidates.iter().any(|id| !connected.contains_key(id));
    let status = status_of_presence(gap.filter(|_| has_absent), context)?;
    let present = candidates
        .iter()
        .filter_map(|id| connected.get_key_value(id));
    if shows_address {
        let addresses = present.map(|(id, address)| (id, address.to_string()));
        return Outcome::of_entries(addresses, status);
    }
    Outcome::of(Vec::from_iter(present.map(|(id, _)| id)), status)
}

pub(super) async fn absent(
    context: &Context<'_>,
    arguments: &Arguments,
) -> Result<Outcome, FleetError> {
    let Present { minions, gap } = context.present().await?;
    let mut ids = candidates(context, arguments).await?;
    ids.retain(|id| !minions.contains_key(id));
    let status = status_of_presence(gap.filter(|_| !ids.is_empty()), context)?;
    Outcome::of(ids, status)
}

/// The wheel function `minions.connected`.
pub(super) async fn connected(context: &Context<'_>) -> Result<Outcome, FleetError> {
    let Present { minions, mut gap } = context.present().await?;
    if gap.is_some() {
        let accepted = context.keys()?.accepted().await?.ids.unwrap_or_default();
        gap = gap.filter(|_| accepted.iter().any(|id| !minions.contains_key(id)));
    }
    Outcome::of(
        Vec::from_iter(minions.keys()),
        status_of_presence(gap, context)?,
    )
}

/// A template sees neither a note nor a status, so for one a partial answer is an error.
fn status_of_presence(gap: Option<String>, context: &Context<'_>) -> Result<Status, FleetError> {
    match gap {
        Some(gap) if context.template.is_some() => {
            Err(FleetErrorKind::Outage.because(partial(&gap)))
        }
        gap => Ok(status_given(gap, context)),
    }
}

/// Says so if a `gap` in the view of the group makes the answer partial.
pub(super) fn status_given(gap: Option<String>, context: &Context<'_>) -> Status {
    let Some(gap) = gap else {
        return Status::Success;
    };
    context.reporter.note(&partial(&gap));
    Status::Incomplete
}

pub(super) async fn ping(
    context: &Context<'_>,
    arguments: &Arguments,
    report: Report,
) -> Result<Outcome, FleetError> {
    let seconds = |name| {
        let parse = |text: String| Duration::try_from_secs_f64(text.parse().ok()?).ok();
        let bad = || arguments.error(format!("{name} must be a number of seconds"));
        arguments
            .text(name)?
            .map(|text| parse(text).ok_or_else(bad))
            .transpose()
    };
    let waiting = Waiting {
        timeout: seconds("timeout")?,
        gather_timeout: seconds("gather_job_timeout")?,
        ..Waiting::default()
    };
    let removes_keys = arguments.flag("removekeys")?;
    let target = arguments.target()?;
    let mut text = match &target {
        Some((kind, text)) => TargetText::new(*kind, text),
        None => TargetText::new(TargetKind::Glob, "*"),
    };
    text.comparisons = context.comparisons.to_vec();
    let selector = Selector::Target(text);
    let Poll {
        answers,
        mut silent,
        undecided,
    } = loop {
        let poll = context
            .poll(selector.clone(), Call::of(PING), waiting)
            .await?;
        let is_early = poll
            .silent
            .iter()
            .any(|(_, why)| *why == NoReturnReason::NotBackYet);
        if !(is_early && removes_keys) {
            break poll;
        }
        context
            .reporter
            .note("trying again before any key is removed");
        tokio::time::sleep(Duration::from_secs(2)).await;
    };
    let is_empty = answers.is_empty() && silent.is_empty();
    let status = if !undecided.is_empty() {
        context.reporter.note(&format!(
            "left out, as they are connected and still unknown: {}",
            first_few(&undecided)
        ));
        Status::Incomplete
    } else if has_gap(&silent) {
        Status::Incomplete
    } else if is_empty && target.is_some() {
        Status::NothingMatched
    } else {
        Status::Success
    };

    let mut set_apart = |reason, words| {
        let ids = Vec::from_iter(
            silent
                .extract_if(.., |(_, why)| *why == reason)
                .map(|(id, _)| id),
        );
        if !ids.is_empty() {
            context
                .reporter
                .note(&format!("left out, as {words}: {}", first_few(&ids)));
        }
    };
    set_apart(NoReturnReason::NoKey, "they have no accepted key");
    set_apart(
        NoReturnReason::OutOfReach,
        "they may be connected to a master that is out of reach",
    );
    set_apart(NoReturnReason::Stale, "they no longer match the target");
    let (absent, mute): (Vec<_>, Vec<_>) = silent.iter().partition(|(_, why)| why.is_absence());
    if !mute.is_empty() {
        let ids = first_few(&Vec::from_iter(mute.iter().map(|(id, _)| id)));
        context
            .reporter
            .note(&format!("connected, but did not answer: {ids}"));
    }
    if removes_keys && !absent.is_empty() {
        remove_keys(context, &absent).await?;
    }
    let up = Vec::from_iter(answers.iter().map(|answer| &answer.id));
    let down = Vec::from_iter(silent.iter().map(|(id, _)| id));
    match report {
        Report::Up => Outcome::of(up, status),
        Report::Down => Outcome::of(down, status),
        Report::Both => Outcome::of(Fields::new().with("up", up).with("down", down), status),
    }
}

/// Deletes the keys of those of the `absent` that are connected nowhere.
async fn remove_keys(
    context: &Context<'_>,
    absent: &[&(MinionId, NoReturnReason)],
) -> Result<(), FleetError> {
    if let Some(doubt) = context
        .overview()
        .await?
        .and_then(|it| it.doubt_about_the_absent())
    {
        return Err(FleetErrorKind::Outage.because(format!("no key was removed, because {doubt}")));
    }
    let minions = context.minions()?;
    let ids = Vec::from_iter(absent.iter().map(|(id, _)| id.clone()));
    let elsewhere = minions.masters().may_be_elsewhere(&ids).await;
    let elsewhere =
        elsewhere.map_err(|error| error.kind().in_context("no key was removed", error))?;
    // The wait for the others may have been long.
    let connected = context.present().await?.minions;
    let (spared, to_delete): (Vec<_>, Vec<_>) = absent.iter().copied().partition(|(id, why)| {
        *why == NoReturnReason::Elsewhere || elsewhere.contains(id) || connected.contains_key(id)
    });
    if !spared.is_empty() {
        let ids = first_few(&Vec::from_iter(spared.iter().map(|(id, _)| id)));
        context.reporter.note(&format!(
            "kept the keys of those that may be connected, here or to another master: {ids}"
        ));
    }
    let keys = Keys::new(context.config, context.keys()?)?;
    let to_delete = Vec::from_iter(
        to_delete
            .iter()
            .map(|(id, _)| (KeyState::Accepted, id.clone())),
    );
    let seen = keys.look_at(&to_delete).await?;
    let (changes, outcome) = keys.change(KeyAction::Delete, &seen, |_| {}).await;
    let announcing =
        announce_key_changes(changes, context.config, context.drivers, context.reporter);
    outcome.and(announcing.await)
}

pub(super) async fn versions(context: &Context<'_>) -> Result<Outcome, FleetError> {
    let poll = context
        .poll(Selector::everyone(), Call::of(VERSION), Waiting::default())
        .await?;
    let mut offline = Vec::from_iter(poll.silent.iter().map(|(id, _)| (id, false)));
    let mut groups = BTreeMap::<_, Fields>::new();
    for answer in &poll.answers {
        let Some(version) = answer.value.view().as_str().filter(|_| answer.retcode == 0) else {
            offline.push((&answer.id, false));
            continue;
        };
        let label = match release(version).cmp(&release(SALT_VERSION)) {
            Ordering::Less => "Minion requires update",
            Ordering::Equal => "Up to date",
            Ordering::Greater => "Minion newer than master",
        };
        groups
            .entry(label)
            .or_default()
            .extend([(&answer.id, version)]);
    }
    if !offline.is_empty() {
        groups.insert("Minion offline", Fields::from_iter(offline));
    }
    let status = if has_gap(&poll.silent) {
        Status::Incomplete
    } else {
        Status::Success
    };
    Outcome::of(
        Fields::from_iter(groups).with("Master", SALT_VERSION),
        status,
    )
}

/// The series and the point release of `version`.
fn release(version: &str) -> Vec<u64> {
    version
        .split(|c: char| !c.is_ascii_digit())
        .take(2)
        .map(|part| part.parse().unwrap_or(0))
        .collect()
}
