//! Telling a path that is not there from one behind a link that leads nowhere.

use std::io;
use std::path::{Path, PathBuf};

#[derive(Debug, thiserror::Error)]
#[error("cannot follow the link {}: {source}", link.display())]
struct BrokenLink {
    link: PathBuf,
    source: io::Error,
}

/// Fails if the last part of `path` that exists is a link that cannot be followed, such as one to a disk
/// that is not mounted. What is behind it is then out of reach, and not absent.
pub(crate) fn check(path: &Path) -> io::Result<()> {
    // A final slash would have the link followed.
    let path = path.components().as_path();
    let mut parts = path.ancestors();
    let Some(last) = parts.find(|part| part.symlink_metadata().is_ok()) else {
        return Ok(());
    };
    match last.metadata() {
        Ok(_) => Ok(()),
        Err(source) => {
            let link = last.into();
            Err(io::Error::other(BrokenLink { link, source }))
        }
    }
}
