//! Creating private files that the master's own user can still read.
//!
//! Salt's packages run the master as `salt`, while operators run commands as root. A file of mode
//! 0600 that root kept for itself would lock the master out of its own cache.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, fchown, lchown};
use std::path::Path;

/// Creates `dir` and any missing parents, with mode 0700.
pub(crate) fn create_dirs(dir: &Path) -> io::Result<()> {
    let Some(parent) = dir.parent().filter(|_| !dir.is_dir()) else {
        return Ok(());
    };
    create_dirs(parent)?;
    match DirBuilder::new().mode(0o700).create(dir) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists && dir.is_dir() => Ok(()),
        Err(error) => Err(error),
        Ok(()) => owner_to_give(parent)?
            .map_or(Ok(()), |(user, group)| lchown(dir, Some(user), Some(group))),
    }
}

/// Gives a new `file` to the owner of `dir`, if root made it.
pub(crate) fn give_to_owner_of(dir: &Path, file: &File) -> io::Result<()> {
    owner_to_give(dir)?.map_or(Ok(()), |(user, group)| {
        fchown(file, Some(user), Some(group))
    })
}

fn owner_to_give(dir: &Path) -> io::Result<Option<(u32, u32)>> {
    if !rustix::process::geteuid().is_root() {
        return Ok(None);
    }
    let dir = fs::metadata(Path::new(".").join(dir))?;
    Ok((dir.uid() != 0).then(|| (dir.uid(), dir.gid())))
}
