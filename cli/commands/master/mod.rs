//! The commands that work on a master's config.

mod check;
mod complete;
mod copy;
mod daemon;
mod drivers;
mod explain;
#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod heap;
mod job;
mod key;
mod preview;
mod python;
mod run;

use std::io::Write;
use std::time::Duration;

use salt_rs_backends::Registry;
use salt_rs_fleet::Drivers;
use salt_rs_model::Config;

use drivers::Registered;

use super::{Role, block_on, load_config, user_files};
use crate::console::Console;
use crate::exit::{Exit, Failure};
use crate::flags::{CommonFlags, RunFlags};
use crate::invocation::{self, MasterCommand as Command};
use crate::output::{self, Printer};
use crate::{help, runners};

const NO_MATCH: &str = "No minions matched the target.";
/// Scripts written for Salt look for this line.
const NO_RETURN: &str = "ERROR: No return received";

/// What a command on a master's config works with.
struct Context<'a> {
    config: &'a Config,
    drivers: &'a dyn Drivers,
    console: &'a Console,
    printer: &'a Printer,
    timeout: Option<Duration>,
}

pub(crate) fn execute(
    command: Command,
    mut common: CommonFlags,
    backends: &Registry,
    console: &Console,
) -> Result<Exit, Failure> {
    match command {
        Command::Completions(shell) => print(&invocation::completions(shell)),
        Command::Complete(line) => complete::run(&line, backends),
        Command::LastWord(line) => print(&(complete::split(&line).1 + "\n")),
        Command::ManPages(dir) => output::written(
            invocation::write_man_pages(&dir),
            &dir.display().to_string(),
        )
        .map(|_| Exit::Success),
        Command::Daemon(mut flags) => {
            let config = load_config(Role::Master, &common, console)?;
            flags.fill_from(&config)?;
            user_files::refuse_saltfile("salt-master", &config)?;
            daemon::run(config, &flags, backends)
        }
        Command::Preview { target, mut flags } => {
            let config = client_config("salt", &common, console)?;
            flags.fill_target_from(&config)?;
            in_context(&config, common, backends, console, async |context| {
                preview::run(context, &target, &flags).await
            })
        }
        Command::Job {
            target,
            function,
            mut flags,
        } => {
            let mut config = client_config("salt", &common, console)?;
            flags.fill_from(&config)?;
            common.fill_timeout_from(&config)?;
            if flags.job.output_diff {
                config.set("state_output_diff", true);
            }
            in_context(&config, common, backends, console, async |context| {
                if flags.preview_target {
                    preview::run(context, &target, &flags).await
                } else {
                    job::run(context, &target, &function, &flags).await
                }
            })
        }
        Command::Check(target) => {
            let config = load_config(Role::Master, &common, console)?;
            in_context(&config, common, backends, console, async |context| {
                check::master(context, &target).await
            })
        }
        Command::CheckMinion => {
            let config = load_config(Role::Minion, &common, console)?;
            in_context(&config, common, backends, console, async |context| {
                check::minion(context)
            })
        }
        Command::Key(mut flags) => {
            let config = client_config("salt-key", &common, console)?;
            flags.fill_from(&config)?;
            in_context(&config, common, backends, console, async |context| {
                key::run(context, &flags).await
            })
        }
        Command::Copy(flags) => {
            let config = client_config("salt-cp", &common, console)?;
            common.fill_timeout_from(&config)?;
            in_context(&config, common, backends, console, async |context| {
                copy::run(context, &flags).await
            })
        }
        Command::Run(flags) if flags.doc && !our_runners(&flags).is_empty() => {
            print(&our_runners(&flags))
        }
        Command::Run(mut flags) => {
            let runner = runners::find(flags.function.as_deref().unwrap_or_default());
            let config = client_config("salt-run", &common, console)?;
            flags.fill_from(&config)?;
            let runner = match runner {
                Ok(runner) => runner,
                Err(unknown) => {
                    return python::run(&config, &flags, common, backends, console, unknown);
                }
            };
            in_context(&config, common, backends, console, async |context| {
                run::run(context, runner, &flags).await
            })
        }
    }
}

/// The help for those of our runners whose names start with the function of `flags`.
fn our_runners(flags: &RunFlags) -> String {
    help::describe_runners(flags.function.as_deref().unwrap_or_default())
}

/// The master's config under the user's own, for what Salt calls `program`.
fn client_config(program: &str, flags: &CommonFlags, console: &Console) -> Result<Config, Failure> {
    let mut config = load_config(Role::Master, flags, console)?;
    config.extend(user_files::saltrc()?);
    user_files::refuse_saltfile(program, &config)?;
    Ok(config)
}

fn in_context(
    config: &Config,
    mut flags: CommonFlags,
    backends: &Registry,
    console: &Console,
    command: impl AsyncFnOnce(&Context<'_>) -> Result<Exit, Failure>,
) -> Result<Exit, Failure> {
    flags.output.fill_from(config)?;
    let printer = &Printer::new(&flags.output, config, console)?;
    let context = Context {
        config,
        drivers: &Registered(backends),
        console,
        printer,
        timeout: flags.timeout,
    };
    block_on(
        tokio::runtime::Builder::new_current_thread(),
        command(&context),
    )
}

fn print(text: &str) -> Result<Exit, Failure> {
    output::written(std::io::stdout().write_all(text.as_bytes()), "the output")?;
    Ok(Exit::Success)
}
