//! Carrying out a command.

mod job;
mod key;
mod master;
mod preview;
mod process;
mod run;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use salt_rs_backends::Registry;
use salt_rs_fleet::{OpenCache, Reporter};
use salt_rs_model::Config;

use crate::console::Console;
use crate::exit::{Exit, Failure};
use crate::flags::{CommonFlags, RunFlags};
use crate::invocation::{self, Command, Invocation};
use crate::output::{self, Printer};
use crate::{help, runners};

const DEFAULT_CONFIG_DIR: &str = "/etc/salt";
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
    invocation: Invocation,
    backends: &Registry,
    console: &Console,
) -> Result<Exit, Failure> {
    let Invocation { common, command } = invocation;
    match command {
        Command::Completions(shell) => print(&invocation::completions(shell)),
        Command::Master(flags) => master::run(load_config(&common, console)?, &flags, backends),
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
    let config = &load_config(flags, console)?;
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

fn block_on<T>(
    mut runtime: tokio::runtime::Builder,
    work: impl Future<Output = Result<T, Failure>>,
) -> Result<T, Failure> {
    let runtime = (runtime.enable_all().build())
        .map_err(|error| Exit::Failed.because(format!("cannot start: {error}")))?;
    let outcome = runtime.block_on(work);
    // A thread that is stuck on a frozen disk must not keep the process from ending.
    runtime.shutdown_background();
    outcome
}

fn load_config(flags: &CommonFlags, console: &Console) -> Result<Config, Failure> {
    let from_env = |name| {
        std::env::var_os(name)
            .filter(|path| !path.is_empty())
            .map(PathBuf::from)
    };
    let dir = (flags.config_dir.clone()).or_else(|| from_env("SALT_CONFIG_DIR"));
    let file = match (dir, from_env("SALT_MASTER_CONFIG")) {
        // Salt would fall back to its defaults, and answer about some other cache.
        (Some(dir), _) if !dir.is_dir() => {
            let problem = format!(
                "the config directory {} is missing or is not a directory",
                dir.display()
            );
            return Err(Exit::BadConfig.because(problem));
        }
        (Some(dir), _) => dir.join("master"),
        (None, Some(file)) if file.is_file() => file,
        (None, _) => Path::new(DEFAULT_CONFIG_DIR).join("master"),
    };
    let config = Config::load_master(&file)?;
    config
        .warnings()
        .iter()
        .for_each(|warning| console.note(warning));
    Ok(config)
}

fn print(text: &str) -> Result<Exit, Failure> {
    output::written(std::io::stdout().write_all(text.as_bytes()), "the output")?;
    Ok(Exit::Success)
}
