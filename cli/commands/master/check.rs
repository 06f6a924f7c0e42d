//! `salt-rs check`.

use salt_rs_fleet::counted;
use salt_rs_fleet::runners::{Outcome, Status};
use salt_rs_master::runners;
use salt_rs_minion::{CallOptions, Caller};
use salt_rs_model::Fields;
use salt_rs_settings::{Program, Review};

use super::Context;
use crate::exit::{Exit, Failure};
use crate::logging::Log;

pub(super) async fn master(context: &Context<'_>, target: &str) -> Result<Exit, Failure> {
    let Context {
        config,
        open_cache,
        console,
        ..
    } = *context;
    let own = runners::Context::new(config, open_cache, console, &|_, _| false, None);
    let outcome = runners::check(&own, target, Log::problem_in(config)).await?;
    console.clear_progress();
    print(context, &outcome)
}

pub(super) fn minion(context: &Context<'_>) -> Result<Exit, Failure> {
    let config = context.config;
    let review = Review::of(config, Program::Minion)?;
    let mut unsupported = Vec::from_iter(review.unsupported().map(ToString::to_string));
    if config.text("file_client")?.as_deref() == Some("local") {
        let of_pillar = Review::of(config, Program::Pillar)?;
        unsupported.extend(of_pillar.unsupported().map(ToString::to_string));
    }
    unsupported.extend(Log::problem_in(config));
    // A minion looks at its other values only once no setting stops it.
    if review.stopping.problems().next().is_none()
        && let Err(error) = Caller::new(config.clone(), CallOptions::default())
    {
        unsupported.push(error.to_string());
    }
    let status = match unsupported.is_empty() {
        true => Status::Success,
        false => Status::Incomplete,
    };
    let unknown = Vec::from_iter(review.unknown.iter().map(ToString::to_string));
    let section = |lines: Vec<String>| Some(lines).filter(|lines| !lines.is_empty());
    let report = Fields::new()
        .with("summary", counted(unsupported.len(), "unsupported setting"))
        .with_some("unsupported settings", section(unsupported))
        .with_some("unknown settings", section(unknown));
    print(context, &Outcome::of(report, status)?)
}

fn print(context: &Context<'_>, outcome: &Outcome) -> Result<Exit, Failure> {
    context.printer.print(&outcome.document)?;
    Ok(match outcome.status {
        Status::Success => Exit::Success,
        _ => Exit::Failed,
    })
}
