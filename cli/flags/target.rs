//! The flags that choose minions.

use clap::Args;
use salt_rs_targeting::TargetKind;

use super::{JobFlags, LogFlags};

/// The arguments of `salt`.
#[derive(Args, Debug)]
pub(crate) struct TargetFlags {
    /// Which minions: a glob on their ids, unless a flag says otherwise
    pub(crate) target: Option<String>,

    /// The function to run, such as test.ping. Without one, the minions are only listed
    pub(crate) function: Option<String>,

    /// Values and NAME=VALUE pairs, read as YAML
    #[arg(allow_negative_numbers = true)]
    pub(crate) arguments: Vec<String>,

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

    /// Keep only the minions that pass: num_cpus>=16, osrelease<8.9, 'gpus absent', I@tier!=db, age>2d
    #[arg(long = "where", value_name = "COMPARISON", help_heading = "Targeting")]
    pub(crate) comparisons: Vec<String>,

    /// Show the target as a tree, with how many minions each part selects, and run nothing
    #[arg(long, help_heading = "Targeting")]
    pub(crate) explain: bool,

    /// Show what each term makes of one minion, and run nothing
    #[arg(
        long,
        value_name = "ID",
        conflicts_with = "explain",
        help_heading = "Targeting"
    )]
    pub(crate) why: Option<String>,

    #[command(flatten)]
    pub(crate) job: JobFlags,

    #[command(flatten)]
    pub(crate) log: LogFlags,

    /// The flags that were typed, as against those that hold their defaults.
    #[arg(skip)]
    pub(crate) typed: Vec<clap::Id>,
}

impl TargetFlags {
    pub(crate) fn runs_nothing(&self) -> bool {
        self.preview_target || self.explain || self.why.is_some()
    }

    /// Whether any flag that shapes a selection was given.
    pub(crate) fn any_given(&self) -> bool {
        let has_target = self.target.is_some() || self.kind.chosen().is_some();
        has_target || self.runs_nothing() || self.include_unknown || self.delimiter != ":"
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
    /// The kind of target, and `text` as that kind reads it.
    pub(crate) fn read(&self, text: &str) -> (TargetKind, String) {
        match self.chosen().unwrap_or(TargetKind::Glob) {
            TargetKind::List if text.contains(',') => (TargetKind::List, text.replace(' ', "")),
            TargetKind::List => (
                TargetKind::List,
                Vec::from_iter(text.split_whitespace()).join(","),
            ),
            kind => (kind, text.into()),
        }
    }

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
