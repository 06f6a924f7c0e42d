//! `--explain` and `--why`: a tree for people, or a list of its branches for programs.

use salt_rs_fleet::{Fleet, Unknowns};
use salt_rs_fleet::{Outcome, Status};
use salt_rs_model::{Fields, MinionId};
use salt_rs_targeting::{Branch, Target, Verdict};

use super::Context;
use crate::exit::{Exit, Failure};

pub(super) async fn explain(
    context: &Context<'_>,
    fleet: &Fleet<'_>,
    target: &Target,
    unknowns: Unknowns,
) -> Result<Exit, Failure> {
    let counts = fleet.explain(target, unknowns).await?;
    if context.printer.is_for_programs() {
        let rows = counts.iter().map(|count| {
            fields(&count.branch)
                .with("yes", count.yes as u64)
                .with("no", count.no as u64)
                .with("unknown", count.unknown as u64)
        });
        context
            .printer
            .print(&Outcome::of(Vec::from_iter(rows), Status::Success)?.document)?;
    } else {
        let tree = tree(&Vec::from_iter(counts.iter().map(|count| &count.branch)));
        let rows = counts.iter().zip(tree).map(|(count, branch)| {
            format!(
                "{:>7}{:>8}{:>9}  {branch}",
                count.yes, count.no, count.unknown
            )
        });
        context.printer.print_lines(
            [format!("{:>7}{:>8}{:>9}", "yes", "no", "unknown")]
                .into_iter()
                .chain(rows),
        )?;
    }
    let selects = counts
        .first()
        .is_some_and(|all| all.yes > 0 || unknowns == Unknowns::Include && all.unknown > 0);
    Ok(if selects {
        Exit::Success
    } else {
        Exit::NothingMatched
    })
}

pub(super) async fn why(
    context: &Context<'_>,
    fleet: &Fleet<'_>,
    target: &Target,
    unknowns: Unknowns,
    id: &str,
) -> Result<Exit, Failure> {
    let id = MinionId::new(id).map_err(|error| Exit::Usage.because(error))?;
    let reasons = fleet.reasons(target, &id).await?;
    let (is_selected, why) = match (&reasons.obstacle, reasons.steps.first().map(|step| step.1)) {
        (Some(obstacle), _) => (false, &**obstacle),
        (_, Some(Verdict::Yes)) => (true, "the target matches it"),
        (_, Some(Verdict::No)) => (false, "the target rules it out"),
        _ => (
            unknowns == Unknowns::Include,
            "its cached data cannot decide the target",
        ),
    };
    if context.printer.is_for_programs() {
        let steps = reasons.steps.iter().map(|(branch, verdict, seen)| {
            fields(branch)
                .with("verdict", name(*verdict))
                .with("looked_at", seen.as_deref())
        });
        let report = Fields::new()
            .with("minion", &id)
            .with("selected", is_selected)
            .with("because", why);
        let report = report
            .with("records", Fields::from_iter(reasons.records))
            .with("branches", Vec::from_iter(steps));
        context
            .printer
            .print(&Outcome::of(report, Status::Success)?.document)?;
    } else {
        let tree = tree(&Vec::from_iter(reasons.steps.iter().map(|step| &step.0)));
        let width = tree
            .iter()
            .map(|branch| branch.chars().count())
            .max()
            .unwrap_or(0)
            .min(60);
        let steps = reasons
            .steps
            .iter()
            .zip(tree)
            .map(|((_, verdict, seen), branch)| {
                format!(
                    "  {:<7}  {branch:<width$}  {}",
                    name(*verdict),
                    seen.as_deref().unwrap_or_default()
                )
            });
        let headline = format!(
            "{id} is {}selected: {why}",
            if is_selected { "" } else { "not " }
        );
        let records = reasons
            .records
            .iter()
            .map(|(kind, state)| format!("{kind}: {state}"));
        context
            .printer
            .print_lines([headline].into_iter().chain(steps).chain(records))?;
    }
    Ok(if is_selected {
        Exit::Success
    } else {
        Exit::NothingMatched
    })
}

fn name(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Yes => "yes",
        Verdict::No => "no",
        Verdict::Unknown => "unknown",
    }
}

fn fields(branch: &Branch) -> Fields {
    Fields::new()
        .with("depth", branch.depth as u64)
        .with("term", &branch.label)
        .with("from", branch.origin.as_deref())
}

/// Drawn from the bottom up, so that each branch knows whether a sibling follows.
fn tree(branches: &[&Branch]) -> Vec<String> {
    let mut lines = Vec::new();
    let mut is_open = Vec::new();
    for Branch {
        depth,
        label,
        origin,
        ..
    } in branches.iter().rev()
    {
        is_open.resize(*depth, false);
        let stroke = |(level, is_open): (usize, &bool)| match (level + 1 == *depth, is_open) {
            (true, true) => "├─ ",
            (true, false) => "└─ ",
            (false, true) => "│  ",
            (false, false) => "   ",
        };
        let origin = origin
            .as_ref()
            .map(|origin| format!(" (from {origin})"))
            .unwrap_or_default();
        lines.push(String::from_iter(is_open.iter().enumerate().map(stroke)) + label + &origin);
        if let Some(own) = is_open.last_mut() {
            *own = true;
        }
    }
    lines.reverse();
    lines
}
