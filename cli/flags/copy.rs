//! The arguments of `salt-cp`.

use std::path::PathBuf;

use clap::Args;

use super::LogFlags;
use super::target::KindFlags;

#[derive(Args, Debug)]
// Here Salt gives -C to --chunked.
#[command(mut_arg("compound", |flag| flag.short(None)))]
pub(crate) struct CopyFlags {
    /// Which minions: a glob on their ids, unless a flag says otherwise
    pub(crate) target: String,

    /// The files to copy
    #[arg(required = true)]
    pub(crate) sources: Vec<PathBuf>,

    /// Where they go on each minion
    pub(crate) destination: String,

    /// Send in parts. This takes folders, binary and large files, keeps modes, and makes missing folders
    #[arg(long, short = 'C')]
    pub(crate) chunked: bool,

    /// Nothing is ever compressed, so this changes nothing
    #[arg(long, short, hide = true)]
    no_compression: bool,

    #[command(flatten)]
    pub(crate) kind: KindFlags,

    #[command(flatten)]
    log: LogFlags,
}
