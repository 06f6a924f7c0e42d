//! The flags, under Salt's names.

use std::path::PathBuf;

use clap::{Args, ValueHint};
use salt_rs_targeting::TargetKind;

/// What every command takes.
#[derive(Args, Debug)]
pub(crate) struct CommonFlags {
    /// The directory that holds `master` and `master.d` [default: $SALT_CONFIG_DIR, or /etc/salt]
    #[arg(short, long, global = true, value_name = "DIR", value_hint = ValueHint::DirPath)]
    pub(crate) config_dir: Option<PathBuf>,

    #[command(flatten)]
    pub(crate) output: OutputFlags,

    // These only concern a job or a daemon's log. They are accepted so that scripts keep working.
    #[arg(short, long, global = true, hide = true)]
    timeout: Option<f64>,
    #[arg(short, long, global = true, hide = true)]
    log_level: Option<String>,
    #[arg(long, global = true, hide = true)]
    log_file: Option<PathBuf>,
    #[arg(long, global = true, hide = true)]
    log_file_level: Option<String>,
    #[arg(long, alias = "state_output", global = true, hide = true)]
    state_output: Option<String>,
    #[arg(long, alias = "state_verbose", global = true, hide = true)]
    state_verbose: Option<String>,
}

#[derive(Args, Debug)]
#[command(next_help_heading = "Output")]
pub(crate) struct OutputFlags {
    /// nested (the default), json, yaml, txt, raw or quiet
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

    /// Never use colour
    #[arg(long, alias = "no-colour", global = true)]
    pub(crate) no_color: bool,

    /// Use colour even when the output is not a terminal
    #[arg(long, alias = "force-colour", global = true)]
    pub(crate) force_color: bool,
}

/// The arguments of `salt`.
#[derive(Args, Debug)]
pub(crate) struct TargetFlags {
    /// Which minions: a glob on their ids, unless a flag says otherwise
    pub(crate) target: Option<String>,

    #[arg(hide = true)]
    pub(crate) function: Option<String>,
    #[arg(hide = true, allow_negative_numbers = true)]
    arguments: Vec<String>,

    /// List the minions that the target selects, and run nothing
    #[arg(long, alias = "preview", help_heading = "Targeting")]
    pub(crate) preview_target: bool,

    #[command(flatten)]
    pub(crate) kind: KindFlags,

    /// What separates the parts of a grain or pillar path
    #[arg(
        long,
        value_name = "TEXT",
        default_value = ":",
        help_heading = "Targeting"
    )]
    pub(crate) delimiter: String,

    /// Also select the minions whose cached data cannot decide the target
    #[arg(long, help_heading = "Targeting")]
    pub(crate) include_unknown: bool,

    #[command(flatten)]
    job: JobFlags,
}

impl TargetFlags {
    /// Whether any flag that shapes a selection was given.
    pub(crate) fn any_given(&self) -> bool {
        let has_target = self.target.is_some() || self.kind.chosen().is_some();
        has_target || self.preview_target || self.include_unknown || self.delimiter != ":"
    }
}

#[derive(Args, Debug)]
#[group(multiple = false)]
#[command(next_help_heading = "Targeting")]
pub(crate) struct KindFlags {
    /// Ids, separated by commas or spaces
    #[arg(short = 'L', long)]
    list: bool,
    /// A regex, matched from the start of the id
    #[arg(short = 'E', long)]
    pcre: bool,
    /// GRAIN:GLOB, such as os:Ubuntu or ip4_interfaces:eth0:10.*
    #[arg(short = 'G', long)]
    grain: bool,
    /// GRAIN:REGEX
    #[arg(short = 'P', long)]
    grain_pcre: bool,
    /// PILLAR:GLOB
    #[arg(short = 'I', long)]
    pillar: bool,
    /// PILLAR:REGEX
    #[arg(short = 'J', long)]
    pillar_pcre: bool,
    /// PILLAR:TEXT, with no wildcards
    #[arg(long)]
    pillar_exact: bool,
    /// An IP address or network, such as 10.0.0.0/8
    #[arg(short = 'S', long)]
    ipcidr: bool,
    /// A nodegroup from the master config
    #[arg(short = 'N', long)]
    nodegroup: bool,
    /// Terms joined by and, or, not: 'G@roles:web and not E@canary'
    #[arg(short = 'C', long)]
    compound: bool,
}

impl KindFlags {
    pub(crate) fn chosen(&self) -> Option<TargetKind> {
        let kinds = [
            (self.list, TargetKind::List),
            (self.pcre, TargetKind::Regex),
            (self.grain, TargetKind::Grain),
            (self.grain_pcre, TargetKind::GrainRegex),
            (self.pillar, TargetKind::Pillar),
            (self.pillar_pcre, TargetKind::PillarRegex),
            (self.pillar_exact, TargetKind::PillarExact),
            (self.ipcidr, TargetKind::Subnet),
            (self.nodegroup, TargetKind::Nodegroup),
            (self.compound, TargetKind::Compound),
        ];
        kinds
            .into_iter()
            .find_map(|(is_set, kind)| is_set.then_some(kind))
    }
}

/// Salt's flags for running a job. A preview takes them and runs nothing, so that adding
/// `--preview-target` to a command is always safe.
#[derive(Args, Debug)]
struct JobFlags {
    #[arg(short, long = "static", hide = true)]
    static_: bool,
    #[arg(long = "async", hide = true)]
    async_: bool,
    #[arg(short, long, alias = "batch-size", hide = true)]
    batch: Option<String>,
    #[arg(long, hide = true)]
    batch_wait: Option<f64>,
    #[arg(long, hide = true)]
    batch_safe_limit: Option<u32>,
    #[arg(long, hide = true)]
    batch_safe_size: Option<String>,
    #[arg(long, hide = true)]
    subset: Option<u32>,
    #[arg(long, hide = true)]
    failhard: bool,
    #[arg(short, long, hide = true)]
    progress: bool,
    #[arg(short, long, hide = true)]
    verbose: bool,
    #[arg(long, hide = true)]
    summary: bool,
    #[arg(long, hide = true)]
    show_jid: bool,
    #[arg(long, hide = true)]
    hide_timeout: bool,
    #[arg(long, hide = true)]
    output_diff: bool,
    #[arg(long = "return", hide = true)]
    returner: Option<String>,
    #[arg(long, hide = true)]
    metadata: Option<String>,
    #[arg(long = "return_config", hide = true)]
    return_config: Option<String>,
    #[arg(long = "return_kwargs", hide = true)]
    return_kwargs: Option<String>,
    #[arg(long, hide = true)]
    module_executors: Option<String>,
    #[arg(long, hide = true)]
    executor_opts: Option<String>,
    #[arg(long, hide = true)]
    args_separator: Option<String>,
    #[arg(long, hide = true)]
    no_parse: Option<String>,
    #[arg(long, hide = true)]
    start_event: bool,
}

/// The arguments of `salt-run`.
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

    /// Print no result
    #[arg(long)]
    pub(crate) quiet: bool,
}
