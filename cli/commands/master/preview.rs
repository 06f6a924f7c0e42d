//! Listing the minions that a target selects, with no daemon.

use salt_rs_fleet::runners::{Outcome, Status};
use salt_rs_fleet::{Fleet, FleetError, Unknowns};
use salt_rs_targeting::TargetKind;

use super::{Context, NO_MATCH, NO_RETURN};
use crate::exit::{Exit, Failure};
use crate::flags::TargetFlags;

pub(super) async fn run(
    context: &Context<'_>,
    text: &str,
    flags: &TargetFlags,
) -> Result<Exit, Failure> {
    let fleet = Fleet::new(context.config, context.open_cache, context.console)?;
    let (kind, text) = read_target(context, text, flags);
    let target = fleet
        .parser()
        .parse_with_delimiter(kind, &text, &flags.delimiter);
    let unknowns = if flags.include_unknown {
        Unknowns::Include
    } else {
        Unknowns::Exclude
    };
    let selected = fleet
        .select(&target.map_err(FleetError::from)?, unknowns)
        .await?
        .selected;

    context
        .printer
        .print(&Outcome::of(&selected, Status::Success)?.document)?;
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
    let (kind, text) = flags.read(text);
    if flags.delimiter != ":" && matches!(kind, TargetKind::Compound | TargetKind::Nodegroup) {
        (context.console)
            .note("--delimiter does not reach into a compound target; write G|@url|http://x");
    }
    (kind, text)
}
