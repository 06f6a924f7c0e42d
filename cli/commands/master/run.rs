//! Calling a runner.

use futures_util::FutureExt;
use salt_rs_fleet::runners::{Outcome, Status};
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
    let (console, name) = (context.console, runner.signature().name);
    let outcome = call(context, runner, &flags.arguments).await?;
    console.clear_progress();
    if !flags.quiet {
        context.printer.print(&outcome.document)?;
    }
    match outcome.status {
        Status::Success => Ok(Exit::Success),
        Status::NothingMatched => {
            console.line(NO_MATCH);
            Ok(Exit::NothingMatched)
        }
        Status::NoTarget => {
            Err(Exit::Usage.because(format!("{name} needs a target; '*' is every minion")))
        }
        _ => Err(Exit::Failed.because(format!("{name} did not complete"))),
    }
}

pub(super) async fn check(context: &Context<'_>, target: &str) -> Result<Exit, Failure> {
    let Context {
        config,
        open_cache,
        console,
        ..
    } = *context;
    let own = runners::Context::new(config, open_cache, console, &|_, _| false, None);
    let outcome = runners::check(&own, target).await?;
    console.clear_progress();
    context.printer.print(&outcome.document)?;
    Ok(if outcome.status == Status::Success {
        Exit::Success
    } else {
        Exit::Failed
    })
}

async fn call(
    context: &Context<'_>,
    runner: Runner,
    words: &[String],
) -> Result<Outcome, FleetError> {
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
            let warn_daemon = |ids| {
                let warning = client.warn_of_clearing(ids);
                let complain = |error| {
                    console.note(&format!(
                        "{error}; it may ask the minions for this data again"
                    ))
                };
                warning
                    .map(move |outcome| outcome.unwrap_or_else(complain))
                    .boxed()
            };
            runner
                .run(
                    &Fleet::new(config, open_cache, console)?.before_clearing(&warn_daemon),
                    words,
                )
                .await
        }
        Runner::Master(runner) => {
            let show_event =
                |event: &Event, is_pretty| output::print_event(event, is_pretty).is_ok();
            let context = runners::Context::new(config, open_cache, console, &show_event, timeout);
            runner.run(&context, words).await
        }
    }
}
