//! The command line of the whole program.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use clap::builder::PossibleValuesParser;
use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::parser::ValueSource;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use clap_complete::Shell;

use super::{Command, Invocation, MinionCommand};
use crate::flags::{
    CommonFlags, CopyFlags, DaemonFlags, KeyFlags, LogFlags, RunFlags, TargetFlags,
};
use crate::help;

/// What works on a master's config.
pub(crate) enum MasterCommand {
    Preview {
        target: String,
        flags: Box<TargetFlags>,
    },
    Job {
        target: String,
        function: String,
        flags: Box<TargetFlags>,
    },
    Run(RunFlags),
    Key(Box<KeyFlags>),
    Copy(Box<CopyFlags>),
    Daemon(DaemonFlags),
    Check(String),
    /// `check --minion`, which reads a minion's config.
    CheckMinion,
    Completions(Shell),
    /// The line up to the cursor.
    Complete(String),
    LastWord(String),
    /// The folder to write them to.
    ManPages(PathBuf),
}

impl MasterCommand {
    fn with(self, common: CommonFlags) -> Invocation {
        let command = Command::Master(self);
        Invocation { common, command }
    }
}

/// A Salt master, minion and commands, with minion data on localfs, SQLite, Redis, Consul, PostgreSQL or MySQL
#[derive(Parser)]
#[command(name = "salt-rs", version, args_override_self = true, after_help = help::TARGETS)]
#[command(disable_help_subcommand = true, arg_required_else_help = true)]
#[command(
    override_usage = "salt-rs [OPTIONS] <TARGET> [FUNCTION] [ARGUMENTS]...\n       salt-rs [OPTIONS] <COMMAND>"
)]
struct SaltRs {
    #[command(flatten)]
    target: TargetFlags,
    #[command(flatten, next_help_heading = None)]
    common: CommonFlags,
    /// Write the man pages to a folder
    #[arg(long, hide = true, exclusive = true, value_name = "DIR")]
    man_pages: Option<PathBuf>,
    #[command(subcommand)]
    subcommand: Option<Subcommands>,
}

#[derive(Subcommand)]
enum Subcommands {
    /// Call a runner, such as cache.grains
    #[command(after_help = help::runners())]
    Run(RunFlags),
    /// List, accept, reject and delete the minions' keys
    #[command(after_help = help::KEYS, args_override_self = true)]
    Key(Box<KeyFlags>),
    /// Copy files to minions
    #[command(after_help = help::COPIES, args_override_self = true)]
    Cp(Box<CopyFlags>),
    /// Run the master
    Master(DaemonFlags),
    /// Say what would change if salt-rs replaced this master: its settings, and each minion's pillar
    Check {
        /// A compound target
        #[arg(default_value = "*", id = "minions", value_name = "TARGET")]
        target: String,
        /// Look at the settings of this machine's minion instead
        #[arg(long, conflicts_with = "minions")]
        minion: bool,
    },
    #[command(flatten)]
    OfMinion(MinionCommand),
    /// Print a completion script for a shell
    #[command(after_help = help::COMPLETIONS)]
    Completions {
        shell: Shell,
        #[arg(long, hide = true, allow_hyphen_values = true)]
        line: Option<String>,
        #[arg(long, hide = true, allow_hyphen_values = true)]
        last_word: Option<String>,
    },
}

/// Target the minions of a Salt master
#[derive(Parser)]
#[command(name = "salt", version, args_override_self = true, after_help = help::TARGETS)]
struct Salt {
    #[command(flatten)]
    target: TargetFlags,
    #[command(flatten, next_help_heading = None)]
    common: CommonFlags,
}

impl Salt {
    fn read(program: &'static str, arguments: &[OsString]) -> Result<Self, clap::Error> {
        let matches = (Self::command().name(program)).try_get_matches_from(arguments)?;
        let mut salt = Self::from_arg_matches(&matches)?;
        let is_typed =
            |id: &&clap::Id| matches.value_source(id.as_str()) == Some(ValueSource::CommandLine);
        salt.target.typed = matches.ids().filter(is_typed).cloned().collect();
        Ok(salt)
    }
}

/// Call a runner, such as cache.grains
#[derive(Parser)]
#[command(name = "salt-run", version, args_override_self = true, after_help = help::runners())]
struct SaltRun {
    #[command(flatten)]
    run: RunFlags,
    #[command(flatten)]
    common: CommonFlags,
}

/// List, accept, reject and delete the minions' keys
#[derive(Parser)]
#[command(name = "salt-key", version, args_override_self = true, after_help = help::KEYS)]
struct SaltKey {
    #[command(flatten)]
    key: Box<KeyFlags>,
    #[command(flatten)]
    common: CommonFlags,
}

/// Copy files to minions
#[derive(Parser)]
#[command(name = "salt-cp", version, args_override_self = true, after_help = help::COPIES)]
struct SaltCp {
    #[command(flatten)]
    copy: Box<CopyFlags>,
    #[command(flatten)]
    common: CommonFlags,
}

/// Run the master
#[derive(Parser)]
#[command(name = "salt-master", version, args_override_self = true)]
struct SaltMaster {
    #[command(flatten)]
    master: DaemonFlags,
    #[command(flatten)]
    common: CommonFlags,
}

pub(super) fn parse(program: &str, arguments: &[OsString]) -> Result<Invocation, clap::Error> {
    match program {
        "salt" => parse_salt(arguments),
        "salt-run" => {
            let SaltRun { run, common } = SaltRun::try_parse_from(arguments)?;
            Ok(MasterCommand::Run(run).with(common))
        }
        "salt-key" => {
            let SaltKey { mut key, common } = SaltKey::try_parse_from(arguments)?;
            key.is_salt_key = true;
            Ok(MasterCommand::Key(key).with(common))
        }
        "salt-cp" => {
            let SaltCp { copy, common } = SaltCp::try_parse_from(arguments)?;
            Ok(MasterCommand::Copy(copy).with(common))
        }
        "salt-master" => {
            let SaltMaster { master, common } = SaltMaster::try_parse_from(arguments)?;
            Ok(MasterCommand::Daemon(master).with(common))
        }
        _ => parse_salt_rs(arguments),
    }
}

fn parse_salt(arguments: &[OsString]) -> Result<Invocation, clap::Error> {
    let Salt { target, common } = Salt::read("salt", arguments)?;
    if target.target.is_some() && target.function.is_none() && !target.runs_nothing() {
        let message = "a function is missing; to list the minions, add --preview-target";
        return Err(usage_error::<Salt>(message));
    }
    targeted::<Salt>(target, common)
}

fn parse_salt_rs(arguments: &[OsString]) -> Result<Invocation, clap::Error> {
    let name_clash = |word: &str| format!("to target a minion named '{word}', use -L {word}");
    let as_salt = Salt::read("salt-rs", arguments);
    let first_word = first_word(arguments);
    // Clap would find a subcommand anywhere, as in `'*' test.echo master`.
    if (first_word.as_deref()).is_some_and(|word| !Subcommands::has_subcommand(word)) {
        let Salt { target, common } = as_salt?;
        return targeted::<SaltRs>(target, common);
    }
    let could_be_target = as_salt.is_ok();
    let parsed = match (SaltRs::try_parse_from(arguments), as_salt.ok()) {
        // `key -L` lists keys, and `key -P` prints them.
        (Ok(parsed), _) if parsed.subcommand.is_some() && !parsed.target.any_given() => parsed,
        // After a target flag, a word such as `run` is a minion's name and not a subcommand.
        (_, Some(Salt { target, common })) if target.kind.chosen().is_some() => {
            return targeted::<SaltRs>(target, common);
        }
        (
            Ok(SaltRs {
                subcommand: None, ..
            }),
            Some(Salt { target, common }),
        ) => {
            return targeted::<SaltRs>(target, common);
        }
        (Ok(parsed), _) => parsed,
        (Err(mut error), _) => {
            if let Some(word) = first_word.as_ref().filter(|_| could_be_target) {
                let tips = vec![name_clash(word).into()];
                error.insert(ContextKind::Suggested, ContextValue::StyledStrs(tips));
            }
            return Err(error);
        }
    };
    let SaltRs {
        target,
        common,
        subcommand,
        man_pages,
    } = parsed;
    if let Some(dir) = man_pages {
        return Ok(MasterCommand::ManPages(dir).with(common));
    }
    let command = match subcommand {
        None => return targeted::<SaltRs>(target, common),
        // A preview must never turn into a runner that changes the cache.
        Some(ref command)
            if target.any_given()
                || !target.comparisons.is_empty() && !matches!(command, Subcommands::Run(_)) =>
        {
            let word = first_word.unwrap_or_else(|| "run".into());
            let message = format!("a command takes no target flags; {}", name_clash(&word));
            return Err(usage_error::<SaltRs>(&message));
        }
        Some(Subcommands::Run(mut run)) => {
            run.comparisons.extend(target.comparisons);
            MasterCommand::Run(run)
        }
        Some(Subcommands::Check { minion: true, .. }) => MasterCommand::CheckMinion,
        Some(Subcommands::Check { target, .. }) => MasterCommand::Check(target),
        Some(Subcommands::Key(key)) => MasterCommand::Key(key),
        Some(Subcommands::Cp(copy)) => MasterCommand::Copy(copy),
        Some(Subcommands::Master(mut master)) => {
            inherit(&mut master.log, target.log);
            MasterCommand::Daemon(master)
        }
        Some(Subcommands::OfMinion(mut command)) => {
            match &mut command {
                MinionCommand::Minion(flags) => inherit(&mut flags.log, target.log),
                MinionCommand::Call(flags) => inherit(&mut flags.log, target.log),
            }
            return Ok(command.with(common));
        }
        Some(Subcommands::Completions {
            line: Some(line), ..
        }) => MasterCommand::Complete(line),
        Some(Subcommands::Completions {
            last_word: Some(line),
            ..
        }) => MasterCommand::LastWord(line),
        Some(Subcommands::Completions { shell, .. }) => MasterCommand::Completions(shell),
    };
    Ok(command.with(common))
}

/// The first argument that is neither a flag nor a flag's value. Only that can be a subcommand.
fn first_word(arguments: &[OsString]) -> Option<String> {
    let salt = Salt::command();
    let flags = salt.get_arguments().filter(|arg| !arg.is_positional());
    let finder = clap::Command::new("salt-rs")
        .args(flags)
        .args_override_self(true)
        .allow_external_subcommands(true);
    let matches = finder.try_get_matches_from(arguments).ok()?;
    matches.subcommand_name().map(String::from)
}

/// Log flags may come before the subcommand too.
fn inherit(log: &mut LogFlags, earlier: LogFlags) {
    log.log_level = log.log_level.take().or(earlier.log_level);
    log.log_file = log.log_file.take().or(earlier.log_file);
    log.log_file_level = log.log_file_level.take().or(earlier.log_file_level);
}

fn targeted<C: CommandFactory>(
    mut flags: TargetFlags,
    common: CommonFlags,
) -> Result<Invocation, clap::Error> {
    let target = flags
        .target
        .take()
        .or((!flags.comparisons.is_empty() && flags.kind.chosen().is_none()).then(|| "*".into()))
        .ok_or_else(|| usage_error::<C>("a target is missing"))?;
    let function = flags.function.take();
    let flags = Box::new(flags);
    let command = match function.filter(|_| !flags.runs_nothing()) {
        None => MasterCommand::Preview { target, flags },
        Some(function) => MasterCommand::Job {
            target,
            function,
            flags,
        },
    };
    Ok(command.with(common))
}

fn usage_error<C: CommandFactory>(message: &str) -> clap::Error {
    C::command().error(ErrorKind::InvalidValue, message)
}

/// One page for the program and one for each command, with the flags that `--help` shows.
pub(crate) fn write_man_pages(dir: &Path) -> std::io::Result<()> {
    // Unindented lines would be run together.
    let examples = |command: clap::Command| {
        let text = command
            .get_after_help()
            .map(|text| text.to_string().replace(":\n", ":\n\n"));
        command.after_help(text.unwrap_or_default())
    };
    clap_mangen::generate_to(examples(SaltRs::command()).mut_subcommands(examples), dir)
}

/// The script also offers names that the parser leaves open, in order to give its own errors.
pub(crate) fn completions(shell: Shell) -> String {
    let runners = PossibleValuesParser::new(
        salt_rs_master::runners::signatures().map(|(_, runner)| runner.name),
    );
    let outputters = PossibleValuesParser::new(crate::output::NAMES.iter().map(|(name, _)| *name));
    let mut command = SaltRs::command()
        .mut_arg("out", |arg| arg.value_parser(outputters))
        .mut_subcommand("run", |run| {
            run.mut_args(|arg| {
                if arg.get_id() == "function" {
                    arg.value_parser(runners.clone())
                } else {
                    arg
                }
            })
        });
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "salt-rs", &mut script);
    // For bash, clap_complete 4.6 takes the hyphen in our name for a subcommand in half of its labels.
    let script = String::from_utf8_lossy(&script).replace("salt__subcmd__rs", "salt__rs");
    match shell {
        Shell::Bash => script + include_str!("completions.bash"),
        Shell::Fish => script + include_str!("completions.fish"),
        Shell::Zsh => [
            include_str!("completions.zsh"),
            &script.replace("_salt-rs() {", "_salt-rs-flags() {"),
        ]
        .concat(),
        _ => script,
    }
}
