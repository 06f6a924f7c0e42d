//! Calling a runner.

use salt_rs_fleet::{FleetError, Outcome, Shape, Status};
use salt_rs_master::access::{Access, Principal};
use salt_rs_master::events::Event;
use salt_rs_master::{CommandPython, runners};

use super::{Context, NO_MATCH};
use crate::exit::{Exit, Failure};
use crate::flags::RunFlags;
use crate::output;
use crate::runners::{Runner, read_call};

pub(super) async fn run(
    context: &Context<'_>,
    runner: Runner,
    flags: &RunFlags,
) -> Result<Exit, Failure> {
    let console = context.console;
    let (_, signature) = runner;
    let name = signature.name;
    if !flags.comparisons.is_empty() && !signature.has_target() {
        return Err(Exit::Usage.because(format!("{name} has no target for --where to narrow")));
    }
    if name == "cache.export"
        && flags
            .arguments
            .iter()
            .all(|word| word == "-" || word.ends_with("=-"))
        && context.printer.has_file()
    {
        return Err(Exit::Usage
            .because("--out-file is for a report; name the export's file after cache.export"));
    }
    super::preview::check_comparisons(&flags.comparisons)?;
    let outcome = call(context, runner, flags).await?;
    console.clear_progress();
    match &outcome.shape {
        _ if flags.quiet => {}
        Shape::Written => {}
        Shape::Counts {
            footnote,
            is_partial,
        } => {
            let is_chart = context.printer.draws_counts();
            context
                .printer
                .print_named(&outcome.document, ["value", "minions"], is_chart)?;
            if is_chart {
                context.printer.print_lines([footnote.clone()])?;
            } else if *is_partial {
                console.note(footnote);
            }
        }
        Shape::Data => context.printer.print(&outcome.document)?,
    }
    match outcome.status {
        Status::Success => Ok(Exit::Success),
        Status::NothingMatched => {
            console.line(NO_MATCH);
            Ok(Exit::NothingMatched)
        }
        Status::Unhealthy => Ok(Exit::Failed),
        Status::NoTarget => {
            Err(Exit::Usage.because(format!("{name} needs a target; '*' is every minion")))
        }
        Status::Incomplete => Err(Exit::Failed.because(format!("{name} did not complete"))),
    }
}

async fn call(
    context: &Context<'_>,
    runner: Runner,
    flags: &RunFlags,
) -> Result<Outcome, FleetError> {
    let call = read_call(runner, &flags.arguments)?;
    let permit = Access::default().authorize(&Principal::this_process(), call)?;
    let show_event = |event: &Event, is_pretty| output::print_event(event, is_pretty).is_ok();
    let mut own = runners::Context::new(context.config, context.drivers, context.console);
    own.show_event = &show_event;
    own.timeout = context.timeout;
    own.comparisons = &flags.comparisons;
    let compiles_pillar = runner.1.name.starts_with("pillar.show");
    let python = compiles_pillar.then(|| CommandPython::new(context.config, context.drivers));
    let python = python.transpose()?.flatten();
    own.python = python.as_ref().map(|python| python.host.clone());
    runners::run(permit, &own).await
}
