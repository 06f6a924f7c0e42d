//! From the program's name and its arguments to one command.

#[cfg(feature = "master-core")]
mod full;

use std::ffi::OsString;
use std::path::Path;

use clap::{Parser, Subcommand};
#[cfg(feature = "master-core")]
pub(crate) use full::{MasterCommand, completions, write_man_pages};

use crate::flags::{CallFlags, CommonFlags, DaemonFlags};

const CALL_EXAMPLES: &str = "\
Examples:
  salt-rs call --local grains.items            with no master
  salt-rs call --local key.finger              to compare with 'salt-rs key -f' on the master
  salt-rs call event.send site/deployed        through the master
  salt-rs call --local --doc cmd               what the cmd.* functions take";

pub(crate) struct Invocation {
    pub(crate) common: CommonFlags,
    pub(crate) command: Command,
}

pub(crate) enum Command {
    Minion(MinionCommand),
    #[cfg(feature = "master-core")]
    Master(MasterCommand),
}

// What works on a minion's config.
#[derive(Subcommand)]
pub(crate) enum MinionCommand {
    /// Run a minion
    Minion(DaemonFlags),
    /// Run one function on this machine
    #[command(after_help = CALL_EXAMPLES, args_override_self = true)]
    Call(Box<CallFlags>),
}

impl MinionCommand {
    fn with(self, common: CommonFlags) -> Invocation {
        let command = Command::Minion(self);
        Invocation { common, command }
    }
}

/// Run a minion
#[derive(Parser)]
#[command(name = "salt-minion", version, args_override_self = true)]
struct SaltMinion {
    #[command(flatten)]
    daemon: DaemonFlags,
    #[command(flatten)]
    common: CommonFlags,
}

/// Run one function on this machine
#[derive(Parser)]
#[command(name = "salt-call", version, args_override_self = true, after_help = CALL_EXAMPLES)]
struct SaltCall {
    #[command(flatten)]
    call: Box<CallFlags>,
    #[command(flatten)]
    common: CommonFlags,
}

/// A Salt minion. This build has no master
#[cfg(not(feature = "master-core"))]
#[derive(Parser)]
#[command(
    name = "salt-rs",
    version,
    args_override_self = true,
    disable_help_subcommand = true
)]
struct SaltRs {
    #[command(flatten)]
    common: CommonFlags,
    #[command(subcommand)]
    command: MinionCommand,
}

pub(crate) fn parse(arguments: &[OsString]) -> Result<Invocation, clap::Error> {
    let program = arguments
        .first()
        .and_then(|path| Path::new(path).file_name()?.to_str());
    match program
        .unwrap_or_default()
        .trim_end_matches(std::env::consts::EXE_SUFFIX)
    {
        "salt-minion" => {
            let SaltMinion { daemon, common } = SaltMinion::try_parse_from(arguments)?;
            Ok(MinionCommand::Minion(daemon).with(common))
        }
        "salt-call" => {
            let SaltCall { call, common } = SaltCall::try_parse_from(arguments)?;
            Ok(MinionCommand::Call(call).with(common))
        }
        #[cfg(feature = "master-core")]
        program => full::parse(program, arguments),
        #[cfg(not(feature = "master-core"))]
        _ => {
            SaltRs::try_parse_from(arguments).map(|SaltRs { common, command }| command.with(common))
        }
    }
}
