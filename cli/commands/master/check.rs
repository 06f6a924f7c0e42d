//! `salt-rs check`.

use salt_rs_fleet::counted;
use salt_rs_fleet::{Outcome, Status};
use salt_rs_master::{CommandPython, runners};
use salt_rs_model::{Config, Fields};
use salt_rs_python::Interpreter;
use salt_rs_settings::{Program, Review};

use super::Context;
use crate::commands::{process, user_files};
use crate::exit::{Exit, Failure};
use crate::flags;
use crate::logging::Log;

pub(super) async fn master(context: &Context<'_>, target: &str) -> Result<Exit, Failure> {
    let Context {
        config,
        drivers,
        console,
        ..
    } = *context;
    let mut own = runners::Context::new(config, drivers, console);
    let python = CommandPython::new(config, drivers);
    own.python = python
        .iter()
        .flatten()
        .next()
        .map(|python| python.host.clone());
    let saltrc = user_files::saltrc()?;
    let of_saltrc = Review::of(&saltrc, Program::Master)?;
    for name in &of_saltrc.unknown {
        console.note(&name.to_string());
    }
    let mut problems = Vec::from_iter(of_saltrc.unsupported().map(ToString::to_string));
    let programs = ["salt-master", "salt", "salt-key", "salt-run"];
    problems.extend(of_the_process(config, &programs));
    let mut of_commands = config.clone();
    of_commands.extend(saltrc.clone());
    problems.extend(flags::problems_for_master(&of_commands).map(|error| error.to_string()));
    problems.extend(
        Interpreter::from_config(config)
            .err()
            .map(|error| error.to_string()),
    );
    let outcome = salt_rs_master::check(&own, target, problems).await?;
    console.clear_progress();
    print(context, &outcome)
}

pub(super) fn minion(context: &Context<'_>) -> Result<Exit, Failure> {
    let config = context.config;
    let review = Review::of(config, Program::Minion)?;
    let mut unsupported = Vec::from_iter(review.unsupported().map(ToString::to_string));
    unsupported.extend(salt_rs_minion::problems_in(config));
    unsupported.extend(of_the_process(config, &["salt-minion", "salt-call"]));
    unsupported.extend(flags::problems_for_minion(config).map(|error| error.to_string()));
    if !config.main_file().exists() {
        let file = config.main_file().display();
        context.console.note(&format!("there is no {file}"));
    }
    let status = if unsupported.is_empty() {
        Status::Success
    } else {
        Status::Incomplete
    };
    let unknown = Vec::from_iter(review.unknown.iter().map(ToString::to_string));
    let section = |lines: Vec<String>| Some(lines).filter(|lines| !lines.is_empty());
    let report = Fields::new()
        .with("summary", counted(unsupported.len(), "unsupported setting"))
        .with_some("unsupported settings", section(unsupported))
        .with_some(
            "runs in Python",
            section(
                review
                    .in_python
                    .problems()
                    .map(ToString::to_string)
                    .collect(),
            ),
        )
        .with_some("unknown settings", section(unknown));
    print(context, &Outcome::of(report, status)?)
}

/// What would stop any of Salt's `programs` before its own work begins.
fn of_the_process(config: &Config, programs: &[&str]) -> Vec<String> {
    let saltfile = |program: &&str| user_files::refuse_saltfile(program, config).err();
    let failures = (programs.iter().filter_map(saltfile)).chain(process::check_user(config).err());
    let mut problems = Vec::from_iter(failures.map(|failure| failure.message));
    problems.extend(Log::problem_in(config));
    problems.dedup();
    problems
}

fn print(context: &Context<'_>, outcome: &Outcome) -> Result<Exit, Failure> {
    context.printer.print(&outcome.document)?;
    Ok(match outcome.status {
        Status::Success => Exit::Success,
        _ => Exit::Failed,
    })
}
