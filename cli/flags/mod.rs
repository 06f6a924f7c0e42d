//! The flags, under Salt's names.

mod configured;
#[cfg(feature = "master-core")]
mod copy;
#[cfg(feature = "master-core")]
mod job;
#[cfg(feature = "master-core")]
mod key;
mod minion;
#[cfg(feature = "master-core")]
mod target;

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, ValueHint};

pub(crate) use minion::CallFlags;
#[cfg(feature = "master-core")]
pub(crate) use {
    configured::master::{problems_for_master, problems_for_minion},
    copy::CopyFlags,
    job::JobFlags,
    key::KeyFlags,
    target::TargetFlags,
};

/// What every command takes.
#[derive(Args, Debug)]
pub(crate) struct CommonFlags {
    /// The directory that holds the `master` or `minion` file [default: $SALT_CONFIG_DIR, or /etc/salt]
    #[arg(short, long, global = true, value_name = "DIR", value_hint = ValueHint::DirPath)]
    pub(crate) config_dir: Option<PathBuf>,

    #[command(flatten)]
    pub(crate) output: OutputFlags,

    /// Seconds to wait for a minion before asking whether the job still runs [default: 5]
    #[arg(short, long, global = true, value_name = "SECONDS", value_parser = seconds, help_heading = "Jobs")]
    pub(crate) timeout: Option<Duration>,

    /// Print the versions of salt-rs and of what it uses
    // It is looked for before the other arguments are checked, and declared here for the help.
    #[arg(long, global = true, help_heading = None::<&str>)]
    versions_report: bool,
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let time = text
        .parse()
        .ok()
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    time.filter(|time| time.as_secs() <= u32::MAX.into())
        .ok_or("expected a number of seconds")
}

/// Only daemons and `call` have a log. Other commands take these and ignore them, so that scripts keep working.
#[derive(Args, Debug, Default)]
pub(crate) struct LogFlags {
    /// What goes to stderr: quiet, critical, error, warning, info, debug or trace [default: warning]
    #[arg(short, long, hide = true, value_name = "LEVEL")]
    pub(crate) log_level: Option<String>,
    /// Where the log goes [default: /var/log/salt/master, or minion]
    #[arg(long, hide = true, value_name = "FILE")]
    pub(crate) log_file: Option<PathBuf>,
    /// What goes there [default: the same as to stderr]
    #[arg(long, hide = true, value_name = "LEVEL")]
    pub(crate) log_file_level: Option<String>,
}

#[derive(Args, Debug)]
#[command(next_help_heading = "Output")]
pub(crate) struct OutputFlags {
    /// nested (the default), highstate, json, yaml, txt, raw, pprint, table, csv, chart, ansible or quiet
    #[arg(long, alias = "output", global = true, value_name = "NAME")]
    pub(crate) out: Option<String>,

    /// Indent json or yaml by N spaces; -1 puts json on one line
    #[arg(long, alias = "output-indent", global = true, value_name = "N")]
    #[arg(allow_negative_numbers = true)]
    pub(crate) out_indent: Option<i8>,

    /// Write the result to a file
    #[arg(long, alias = "output-file", global = true, value_name = "FILE")]
    pub(crate) out_file: Option<PathBuf>,

    /// Add to that file instead of replacing it
    #[arg(long, alias = "output-file-append", global = true)]
    pub(crate) out_file_append: bool,

    /// How states are shown: full (the default), terse, mixed, changes or filter, each also with _id
    #[arg(long, alias = "state_output", global = true, value_name = "MODE")]
    pub(crate) state_output: Option<String>,

    /// With False, states that changed nothing are left out
    #[arg(long, alias = "state_verbose", global = true, value_name = "BOOL")]
    pub(crate) state_verbose: Option<String>,

    /// Never use colour
    #[arg(long, alias = "no-colour", global = true)]
    pub(crate) no_color: bool,

    /// Use colour even when the output is not a terminal
    #[arg(long, alias = "force-colour", global = true)]
    pub(crate) force_color: bool,
}

/// The arguments of `salt-run`.
#[cfg(feature = "master-core")]
#[derive(Args, Debug)]
pub(crate) struct RunFlags {
    /// The runner, such as cache.grains
    #[arg(required_unless_present = "doc")]
    pub(crate) function: Option<String>,

    /// Values and NAME=VALUE pairs, read as YAML
    #[arg(allow_negative_numbers = true)]
    pub(crate) arguments: Vec<String>,

    /// Describe the runners whose names start with FUNCTION
    #[arg(short, long, alias = "documentation")]
    pub(crate) doc: bool,

    /// Narrow the runner's target by a comparison, such as num_cpus>=16
    #[arg(long = "where", value_name = "COMPARISON")]
    pub(crate) comparisons: Vec<String>,

    /// Print no result
    #[arg(long)]
    pub(crate) quiet: bool,

    #[command(flatten)]
    log: LogFlags,
}

/// The arguments of `salt-master` and `salt-minion`.
#[derive(Args, Debug)]
#[command(mut_args(|arg| if arg.get_id().as_str().starts_with("log_") { arg.hide(false) } else { arg }))]
pub(crate) struct DaemonFlags {
    /// Go into the background once it is ready
    #[arg(short, long)]
    pub(crate) daemon: bool,

    /// Run as this user, in place of the `user` setting
    #[arg(short, long, value_name = "NAME")]
    pub(crate) user: Option<String>,

    /// Where to write the process id [default: /var/run/salt-master.pid, or salt-minion.pid]
    #[arg(long, value_name = "FILE")]
    pub(crate) pid_file: Option<PathBuf>,

    #[command(flatten)]
    pub(crate) log: LogFlags,
}
