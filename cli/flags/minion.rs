//! The flags of `salt-call`.

use std::path::PathBuf;

use clap::{Args, ValueHint};

use super::LogFlags;

#[derive(Args, Debug)]
#[command(mut_arg("log_level", |arg| arg.hide(false)))]
pub(crate) struct CallFlags {
    /// The function, such as grains.items
    #[arg(required_unless_present_any = ["doc", "grains"])]
    pub(crate) function: Option<String>,

    /// Values and NAME=VALUE pairs, read as YAML
    #[arg(allow_negative_numbers = true)]
    pub(crate) arguments: Vec<String>,

    /// Use no master, as with `file_client: local`
    #[arg(long)]
    pub(crate) local: bool,

    /// Use this master
    #[arg(long, value_name = "HOST[:PORT]")]
    pub(crate) master: Option<String>,

    /// Use this id
    #[arg(long)]
    pub(crate) id: Option<String>,

    /// Use this folder as the base file root
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    pub(crate) file_root: Vec<PathBuf>,

    /// Use this folder as the base pillar root
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    pub(crate) pillar_root: Vec<PathBuf>,

    /// Use this cache folder
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    pub(crate) cachedir: Option<PathBuf>,

    /// Describe the functions of a module, or all of them
    #[arg(short, long, alias = "documentation")]
    pub(crate) doc: bool,

    /// Print the grains
    #[arg(short, long)]
    pub(crate) grains: bool,

    /// Exit with the function's own code, and not with 1
    #[arg(long)]
    pub(crate) retcode_passthrough: bool,

    /// Print the function, its arguments and its code beside the result
    #[arg(long)]
    pub(crate) metadata: bool,

    /// Do not send the result to the master's job cache
    #[arg(long)]
    pub(crate) no_return_event: bool,

    /// Keywords whose values stay text
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    pub(crate) no_parse: Vec<String>,

    // Grains are collected only when they are needed, and never cached, so these two are already so.
    #[arg(long, hide = true)]
    skip_grains: bool,
    #[arg(long, hide = true)]
    refresh_grains_cache: bool,

    #[command(flatten)]
    pub(crate) log: LogFlags,
}
