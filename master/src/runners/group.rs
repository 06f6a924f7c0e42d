//! The `group.*` runners.

use std::sync::Arc;

use salt_rs_fleet::group::{self, Group};
use salt_rs_fleet::keys::GroupKeys;
use salt_rs_fleet::{Arguments, FleetError, FleetErrorKind, Outcome, Status, first_few};
use salt_rs_model::Fields;

use super::Context;
use crate::group::{MemberState, Roll, RollFile, Standing, own_name};
use crate::jobs::store::{self, GroupJobs};

fn no_group(context: &Context<'_>) -> FleetError {
    context
        .config
        .error(group::SETTING, "it must name this master's group")
        .into()
}

fn open(context: &Context<'_>) -> Result<Arc<Group>, FleetError> {
    context
        .drivers
        .group(context.config)?
        .ok_or_else(|| no_group(context))
}

fn jobs(context: &Context<'_>, group: Arc<Group>) -> Result<Arc<GroupJobs>, FleetError> {
    Ok(GroupJobs::new(group, store::open(context.config, None)?))
}

pub(super) async fn status(context: &Context<'_>) -> Result<Outcome, FleetError> {
    let name = group::name(context.config)?.ok_or_else(|| no_group(context))?;
    let overview = context.overview().await?.ok_or_else(|| {
        FleetErrorKind::Outage.because(format!("no master of the group {name} is running here"))
    })?;
    let describe = |state| match state {
        MemberState::Up {
            minions,
            has_backlog,
        } => Fields::new()
            .with("state", if has_backlog { "catching up" } else { "up" })
            .with("minions", minions as u64),
        MemberState::Silent => Fields::new().with("state", "silent"),
        MemberState::Stopped { .. } => Fields::new().with("state", "stopped"),
    };
    let masters = overview
        .members
        .iter()
        .map(|(name, state)| (name, describe(*state)));
    let (summary, status) = match overview.gap_in_jobs() {
        Some(gap) => (format!("WARNING: {gap}"), Status::Unhealthy),
        None => ("OK".into(), Status::Success),
    };
    let report = Fields::new()
        .with("status", summary)
        .with("group", name)
        .with("this master", &overview.own_name)
        .with("masters", Fields::from_iter(masters));
    Outcome::of(report, status)
}

pub(super) async fn join(context: &Context<'_>) -> Result<Outcome, FleetError> {
    let group = open(context)?;
    // It would go on with its own keys, and miss every change to the group's.
    let daemon = context.client()?.status().await?;
    if daemon.is_some_and(|daemon| daemon.group.is_none()) {
        return Err(FleetErrorKind::Call.because("stop this master first"));
    }
    let joined = GroupKeys::new(context.config, group.clone())?
        .join()
        .await?;
    let jobs = jobs(context, group)?.copy_all_in(context.reporter).await?;
    let mut status = Status::Success;
    if !joined.left_out.is_empty() {
        context.reporter.note(&format!(
            "the group has other keys for some ids, or has deleted theirs. This master's are now in {}: {}",
            context.config.pki_dir()?.display(),
            first_few(&joined.left_out)
        ));
        status = Status::Incomplete;
    }
    let report = Fields::new()
        .with("keys_added", joined.added as u64)
        .with("keys_known", joined.known as u64)
        .with("keys_gained", joined.gained as u64)
        .with("keys_left_out", joined.left_out)
        .with("jobs", jobs as u64);
    Outcome::of(report, status)
}

pub(super) async fn leave(context: &Context<'_>) -> Result<Outcome, FleetError> {
    let group = open(context)?;
    if context.client()?.status().await?.is_some() {
        return Err(FleetErrorKind::Call.because("stop this master first"));
    }
    let jobs = jobs(context, group.clone())?;
    jobs.copy_all_in(context.reporter).await?;
    let count = jobs.copy_all_out(context.reporter).await?;
    Roll::write(&group, &own_name(context.config)?, Standing::Left).await?;
    RollFile::of(context.config, &group)?
        .remove()
        .map_err(|error| FleetErrorKind::Outage.because(error))?;
    let accepted = GroupKeys::new(context.config, group)?.leave().await?;
    context
        .reporter
        .note(&format!("now remove {} from the config", group::SETTING));
    let report = Fields::new()
        .with("accepted_keys", accepted as u64)
        .with("jobs", count as u64);
    Outcome::of(report, Status::Success)
}

pub(super) async fn forget(
    context: &Context<'_>,
    arguments: &Arguments,
) -> Result<Outcome, FleetError> {
    let name = arguments.required_text("master")?;
    let group = open(context)?;
    let roll = Roll::read(&group).await?;
    let names = Vec::from_iter(roll.members().map(|(name, _)| name));
    if !names.contains(&name.as_str()) {
        return Err(arguments.error(format!(
            "the group has no such master; it has {}",
            first_few(&names)
        )));
    }
    let state = context
        .overview()
        .await?
        .and_then(|it| it.members.get(&name).copied());
    if let Some(MemberState::Up { .. }) = state {
        return Err(arguments.error(format!("{name} is running")));
    }
    Roll::write(&group, &name, Standing::Left).await?;
    Outcome::of(true, Status::Success)
}
