//! Listing the minions that a target selects. It needs no daemon.

use salt_rs_fleet::{Fleet, FleetError, Unknowns};
use salt_rs_fleet::{Outcome, Status};
use salt_rs_master::control;
use salt_rs_master::jobs::{Selector, TargetText};
use salt_rs_targeting::{Parser, TargetKind};

use super::{Context, NO_MATCH, NO_RETURN, explain};
use crate::exit::{Exit, Failure};
use crate::flags::TargetFlags;

pub(super) async fn run(
    context: &Context<'_>,
    text: &str,
    flags: &TargetFlags,
) -> Result<Exit, Failure> {
    let fleet = Fleet::new(context.config, context.drivers, context.console)?;
    let (kind, text) = read_target(context, text, flags);
    let target = fleet
        .parser()
        .parse_with_delimiter(kind, &text, &flags.delimiter)
        .and_then(|target| target.narrowed(&flags.comparisons, &flags.delimiter))
        .map_err(FleetError::from)?;
    let unknowns = if flags.include_unknown {
        Unknowns::Include
    } else {
        Unknowns::Exclude
    };
    match &flags.why {
        Some(id) => return explain::why(context, &fleet, &target, unknowns, id).await,
        None if flags.explain => return explain::explain(context, &fleet, &target, unknowns).await,
        None => {}
    }
    let selector = selector(kind, &text, flags);
    let selected = match control::preview(
        context.config,
        fleet.location(),
        selector,
        context.console,
    )
    .await?
    {
        Some(selected) => selected,
        None => fleet.select(&target, unknowns).await?.selected,
    };

    context.printer.print_named(
        &Outcome::of(&selected, Status::Success)?.document,
        ["", "minion"],
        false,
    )?;
    if selected.is_empty() {
        context.console.line(NO_MATCH);
        context.console.line(NO_RETURN);
        return Ok(Exit::NothingMatched);
    }
    Ok(Exit::Success)
}

pub(super) fn read_target(
    context: &Context<'_>,
    text: &str,
    flags: &TargetFlags,
) -> (TargetKind, String) {
    let (kind, text) = flags.kind.read(text);
    if flags.delimiter != ":" && matches!(kind, TargetKind::Compound | TargetKind::Nodegroup) {
        (context.console)
            .note("--delimiter does not reach into a compound target; write G|@url|http://x");
    }
    (kind, text)
}

pub(super) fn selector(kind: TargetKind, text: &str, flags: &TargetFlags) -> Selector {
    let mut target = TargetText::new(kind, text);
    target.delimiter.clone_from(&flags.delimiter);
    target.includes_unknown = flags.include_unknown;
    target.comparisons.clone_from(&flags.comparisons);
    Selector::Target(target)
}

/// A malformed comparison is the operator's to mend, whether or not the master is up.
pub(super) fn check_comparisons(comparisons: &[String]) -> Result<(), FleetError> {
    Parser::default()
        .parse(TargetKind::Glob, "*")?
        .narrowed(comparisons, ":")?;
    Ok(())
}
