//! The flags for running a job. A preview takes them and runs nothing, so that adding
//! `--preview-target` to a command is always safe.

use std::num::NonZero;
use std::time::Duration;

use clap::Args;
use salt_rs_master::jobs::BatchSize;

use super::seconds;

#[derive(Args, Debug)]
#[command(next_help_heading = "Jobs")]
pub(crate) struct JobFlags {
    /// Print all returns at the end, as one document
    #[arg(short = 's', long = "static")]
    pub(crate) is_static: bool,
    /// Print the job's id, and do not wait
    #[arg(long = "async")]
    pub(crate) is_async: bool,
    /// Run on N minions at a time, or on N% of those that answer a ping
    #[arg(short, long, alias = "batch-size", value_name = "N")]
    pub(crate) batch: Option<BatchSize>,
    /// Leave a minion's place in the batch empty for this long after it returns
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    pub(crate) batch_wait: Option<Duration>,
    /// Run in batches if the target selects at least N minions
    #[arg(long, value_name = "N")]
    pub(crate) batch_safe_limit: Option<usize>,
    /// The size of those batches
    #[arg(long, value_name = "N", default_value = "8")]
    pub(crate) batch_safe_size: BatchSize,
    /// Start no more of a batch after the first failure
    #[arg(long)]
    pub(crate) failhard: bool,
    /// Run on N of the minions, drawn at random
    #[arg(long, value_name = "N")]
    pub(crate) subset: Option<NonZero<usize>>,
    /// Show on stderr how many have returned
    #[arg(short, long)]
    pub(crate) progress: bool,
    /// Print the job's id first, and name the minions in a summary
    #[arg(short, long)]
    pub(crate) verbose: bool,
    /// Print the job's id first
    #[arg(long)]
    pub(crate) show_jid: bool,
    /// End with counts of returns and failures
    #[arg(long)]
    pub(crate) summary: bool,
    /// Leave out the minions that do not return, also from the exit status
    #[arg(long)]
    pub(crate) hide_timeout: bool,

    /// Have the minions also send their returns to these returners
    #[arg(long = "return", value_name = "NAMES")]
    pub(crate) returner: Option<String>,
    /// YAML that is kept with the job
    #[arg(long, value_name = "VALUE")]
    pub(crate) metadata: Option<String>,
    /// Keywords whose values stay text
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    pub(crate) no_parse: Vec<String>,
    /// What separates the arguments of several functions, as in: test.ping,test.echo , hello
    #[arg(long, value_name = "TEXT", default_value = ",")]
    pub(crate) args_separator: String,
    #[arg(long = "return_config", hide = true)]
    pub(crate) return_config: Option<String>,
    #[arg(long = "return_kwargs", hide = true)]
    pub(crate) return_kwargs: Option<String>,
    #[arg(long, hide = true)]
    pub(crate) module_executors: Option<String>,
    #[arg(long, hide = true)]
    pub(crate) executor_opts: Option<String>,
    #[arg(long, hide = true)]
    pub(crate) start_event: bool,
    #[arg(long, hide = true)]
    pub(crate) output_diff: bool,
}
