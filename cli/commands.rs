//! Carrying out a command.

use std::io::Write;
use std::path::{Path, PathBuf};

use salt_rs_backends::Registry;
use salt_rs_fleet::runners::{Document, Runner, Status};
use salt_rs_fleet::{Fleet, FleetError, Reporter, Unknowns};
use salt_rs_model::{Config, MinionId, Value};
use salt_rs_targeting::TargetKind;

use crate::console::Console;
use crate::exit::{Exit, Failure};
use crate::flags::{CommonFlags, RunFlags, TargetFlags};
use crate::invocation::{self, Command, Invocation};
use crate::output::{self, Printer};

const DEFAULT_CONFIG_DIR: &str = "/etc/salt";
const NO_MATCH: &str = "No minions matched the target.";

pub(crate) fn execute(
    invocation: Invocation,
    backends: &Registry,
    console: &Console,
) -> Result<Exit, Failure> {
    let Invocation { common, command } = invocation;
    match command {
        Command::Completions(shell) => print(&invocation::completions(shell)),
        Command::Job => Err(Exit::Unavailable.because(
            "salt-rs does not send jobs; add --preview-target to see which minions the target selects",
        )),
        Command::Preview { target, flags } => {
            let preview = async |fleet: &Fleet<'_>| preview(fleet, &target, &flags, console).await;
            ask_fleet(&common, backends, console, false, preview)
        }
        Command::Run(RunFlags { function, doc: true, .. }) => {
            let prefix = function.unwrap_or_default();
            let text = crate::help::describe_runners(&prefix);
            if text.is_empty() {
                Runner::find(&prefix)?;
            }
            print(&text)
        }
        Command::Run(flags) => {
            let runner = Runner::find(flags.function.as_deref().unwrap_or_default())?;
            let run = async |fleet: &Fleet<'_>| run(fleet, runner, &flags.arguments, console).await;
            ask_fleet(&common, backends, console, flags.quiet, run)
        }
    }
}

/// Loads the config, has `question` answered, and prints the answer.
fn ask_fleet(
    flags: &CommonFlags,
    backends: &Registry,
    console: &Console,
    is_quiet: bool,
    question: impl AsyncFnOnce(&Fleet<'_>) -> Result<(Document, Exit), Failure>,
) -> Result<Exit, Failure> {
    let config = load_config(flags.config_dir.as_deref())?;
    for warning in config.warnings() {
        console.note(warning);
    }
    let printer = Printer::new(&flags.output, &config, console)?;
    let open_cache = |config: &Config| backends.open(config);
    let fleet = Fleet::new(&config, &open_cache, console)?;

    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build();
    let runtime =
        runtime.map_err(|error| Exit::Failed.because(format!("cannot start: {error}")))?;
    let answer = runtime.block_on(question(&fleet));
    // A thread that is stuck on a frozen disk must not keep the process from ending.
    runtime.shutdown_background();

    let (document, exit) = answer?;
    console.clear_progress();
    if !is_quiet {
        printer.print(&document)?;
    }
    Ok(exit)
}

async fn preview(
    fleet: &Fleet<'_>,
    text: &str,
    flags: &TargetFlags,
    console: &Console,
) -> Result<(Document, Exit), Failure> {
    let kind = flags.kind.chosen().unwrap_or(TargetKind::Glob);
    let text = match kind {
        TargetKind::List if text.contains(',') => text.replace(' ', ""),
        TargetKind::List => Vec::from_iter(text.split_whitespace()).join(","),
        _ => text.into(),
    };
    if flags.delimiter != ":" && matches!(kind, TargetKind::Compound | TargetKind::Nodegroup) {
        console.note("--delimiter does not reach into a compound target; write G|@url|http://x");
    }
    let target = fleet
        .parser()
        .parse_with_delimiter(kind, &text, &flags.delimiter);
    let unknowns = if flags.include_unknown {
        Unknowns::Include
    } else {
        Unknowns::Exclude
    };
    let selection = fleet
        .select(&target.map_err(FleetError::from)?, unknowns)
        .await?;

    let ids = Value::from_iter(selection.selected.iter().map(MinionId::as_str));
    let document = Document::Whole(ids.pack().map_err(|error| Exit::Failed.because(error))?);
    if selection.selected.is_empty() {
        console.line(NO_MATCH);
        // Scripts written for Salt look for this line.
        console.line("ERROR: No return received");
        return Ok((document, Exit::NothingMatched));
    }
    Ok((document, Exit::Success))
}

async fn run(
    fleet: &Fleet<'_>,
    runner: &'static Runner,
    arguments: &[String],
    console: &Console,
) -> Result<(Document, Exit), Failure> {
    let outcome = runner.run(fleet, arguments).await?;
    let exit = match outcome.status {
        Status::Success => Exit::Success,
        Status::NothingMatched => {
            console.line(NO_MATCH);
            Exit::NothingMatched
        }
        Status::NoTarget => {
            console.error(&format!(
                "{} needs a target; '*' is every minion",
                runner.name()
            ));
            Exit::Usage
        }
        _ => {
            console.error(&format!("{} did not complete", runner.name()));
            Exit::Failed
        }
    };
    Ok((outcome.document, exit))
}

fn load_config(dir: Option<&Path>) -> Result<Config, Failure> {
    let from_env = |name| {
        std::env::var_os(name)
            .filter(|path| !path.is_empty())
            .map(PathBuf::from)
    };
    let dir = dir
        .map(PathBuf::from)
        .or_else(|| from_env("SALT_CONFIG_DIR"));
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
    Ok(Config::load_master(&file)?)
}

fn print(text: &str) -> Result<Exit, Failure> {
    output::written(std::io::stdout().write_all(text.as_bytes()), "the output")?;
    Ok(Exit::Success)
}
