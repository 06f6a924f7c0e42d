//! gitfs and git_pillar, through the `git` program.
//!
//! Each remote has a bare repository under `cachedir`. A fetch ends by replacing one file, which says
//! what commit each branch and tag is at. Readers go by that file and read by object id, so none sees
//! half an update. No name from a minion reaches a command line or a path.

mod gitfs;
mod objects;
mod options;
mod pillar;
mod program;
mod refs;
mod remote;
mod repository;
#[cfg(test)]
#[cfg(unix)]
mod tests;
mod tree;
mod url;

use std::io;

pub(crate) use gitfs::Gitfs;
pub use pillar::{PillarRemote, PillarTree};
pub use remote::{Fetch, FetchError, Remote};

/// No ref starts with `-`, so whoever asks for one is told, and not given an empty environment.
fn refuse_option(environment: &str) -> io::Result<()> {
    if !environment.starts_with('-') {
        return Ok(());
    }
    Err(io::Error::other(format!(
        "the environment '{environment:.100}' is refused: it starts with '-', as an option of git does"
    )))
}
