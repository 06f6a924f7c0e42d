//! The commands that work on a master's config.

mod complete;
mod daemon;
mod explain;
#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod heap;
mod job;
mod key;
mod preview;
mod run;

use std::io::Write;
use std::time::Duration;

use salt_rs_backends::Registry;
use salt_rs_fleet::OpenCache;
use salt_rs_model::Config;

use super::{Role, block_on, load_config};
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
    open_cache: &'a OpenCache<'a>,
    console: &'a Console,
    printer: &'a Printer,
    timeout: Option<Duration>,
}

pub(crate) fn execute(
    command: Command,
    common: CommonFlags,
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
        Command::Daemon(flags) => daemon::run(
            load_config(Role::Master, &common, console)?,
            &flags,
            backends,
        ),
        Command::Preview { target, flags } => {
            in_context(&common, backends, console, async |context| {
                preview::run(context, &target, &flags).await
            })
        }
        Command::Job {
            target,
            function,
            flags,
        } => in_context(&common, backends, console, async |context| {
            job::run(context, &target, &function, &flags).await
        }),
        Command::Check(target) => in_context(&common, backends, console, async |context| {
            run::check(context, &target).await
        }),
        Command::Key(flags) => in_context(&common, backends, console, async |context| {
            key::run(context, &flags).await
        }),
        Command::Run(RunFlags {
            function,
            doc: true,
            ..
        }) => {
            let prefix = function.unwrap_or_default();
            let text = help::describe_runners(&prefix);
            if text.is_empty() {
                runners::find(&prefix)?;
            }
            print(&text)
        }
        Command::Run(flags) => {
            let runner = runners::find(flags.function.as_deref().unwrap_or_default())?;
            in_context(&common, backends, console, async |context| {
                run::run(context, runner, &flags).await
            })
        }
    }
}

fn in_context(
    flags: &CommonFlags,
    backends: &Registry,
    console: &Console,
    command: impl AsyncFnOnce(&Context<'_>) -> Result<Exit, Failure>,
) -> Result<Exit, Failure> {
    let config = &load_config(Role::Master, flags, console)?;
    let printer = &Printer::new(&flags.output, config, console)?;
    let open_cache = &|config: &Config| backends.open(config);
    let context = Context {
        config,
        open_cache,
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
