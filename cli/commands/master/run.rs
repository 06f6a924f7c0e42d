//! Calling a runner.

use futures_util::FutureExt;
use salt_rs_fleet::runners::{Outcome, Shape, Status};
use salt_rs_fleet::{Fleet, FleetError};
use salt_rs_master::control::{Client, Event};
use salt_rs_master::runners;

use super::{Context, NO_MATCH};
use crate::exit::{Exit, Failure};
use crate::flags::RunFlags;
use crate::output;
use crate::runners::Runner;

pub(super) async fn run(
    context: &Context<'_>,
    runner: Runner,
    flags: &RunFlags,
) -> Result<Exit, Failure> {
    let console = context.console;
    let name = runner.signature().name;
    if !flags.comparisons.is_empty() && !runner.signature().has_target() {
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
            ..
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
        _ => context.printer.print(&outcome.document)?,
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
        _ => Err(Exit::Failed.because(format!("{name} did not complete"))),
    }
}

async fn call(
    context: &Context<'_>,
    runner: Runner,
    flags: &RunFlags,
) -> Result<Outcome, FleetError> {
    let words = &flags.arguments;
    let comparisons = &flags.comparisons;
    let Context {
        config,
        open_cache,
        console,
        timeout,
        ..
    } = *context;
    match runner {
        Runner::Cache(runner) => {
            let client = &Client::new(config)?;
            let complain = |outcome: Result<(), FleetError>| {
                outcome.unwrap_or_else(|error| {
                    console.note(&format!(
                        "{error}; it may ask the minions for this data again"
                    ))
                })
            };
            let warn_daemon = |ids| client.warn_of_clearing(ids).map(complain).boxed();
            let warn_of_mines = |ids| client.warn_of_clearing_mines(ids).map(complain).boxed();
            runner
                .run(
                    &Fleet::new(config, open_cache, console)?
                        .before_clearing(&warn_daemon)
                        .before_clearing_mine(&warn_of_mines)
                        .narrowed(comparisons),
                    words,
                )
                .await
        }
        Runner::Master(runner) => {
            let show_event =
                |event: &Event, is_pretty| output::print_event(event, is_pretty).is_ok();
            let context = runners::Context::new(config, open_cache, console, &show_event, timeout);
            runner.run(&context.narrowed(comparisons), words).await
        }
    }
}
