//! Telling a path that is not there from one behind a link that leads nowhere.

use std::io;
use std::path::Path;

/// Fails if the last part of `path` that exists is a link that cannot be followed, such as one to a disk
/// that is not mounted. What is behind it is then out of reach, and not absent.
pub(crate) fn check(path: &Path) -> io::Result<()> {
    // A final slash would have the link followed.
    let path = path.components().as_path();
    let mut parts = path.ancestors();
    let Some(last) = parts.find(|part| part.symlink_metadata().is_ok()) else {
        return Ok(());
    };
    last.metadata().map(drop).map_err(|error| {
        let link = last.display();
        io::Error::other(format!("cannot follow the link {link}: {error}"))
    })
}
