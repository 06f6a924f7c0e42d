//! The lock that keeps other writes from coming between the two steps of a conditional one.

use std::fs::File;
use std::io;
use std::path::Path;
use std::time::Duration;

use salt_rs_model::files;

use crate::file_lock::acquire;

/// The name of the lock file. It is in the root, because Salt would list it in a bank. NFS does not
/// lock folders.
pub(super) const FILE: &str = ".salt-rs.lock";
const TIMEOUT: Duration = Duration::from_secs(1);

/// Takes the lock for a conditional write. The lock is held until the file is dropped.
pub(super) fn exclusive(root: &Path) -> io::Result<File> {
    let path = root.join(FILE);
    if !path.exists()
        && let Err(error) = files::create(&path, b"", 0o600)
        && !path.exists()
    {
        return Err(error);
    }
    acquire(
        File::options().write(true).open(path)?,
        File::try_lock,
        TIMEOUT,
    )
}

/// Takes the lock for a plain write. If no conditional write was ever made, there is no file to
/// lock.
pub(super) fn shared(root: &Path) -> io::Result<Option<File>> {
    let file = files::if_present(File::open(root.join(FILE)))?;
    file.map(|file| acquire(file, File::try_lock_shared, TIMEOUT))
        .transpose()
}
