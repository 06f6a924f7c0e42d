//! The lock that keeps other writes from coming between the two steps of a conditional one.

use std::fs::File;
use std::io;
use std::path::Path;
use std::time::Duration;

use salt_rs_model::files;

use crate::file_lock::acquire;

/// It is in the root, because Salt would list it in a bank. It is a file, because NFS does not lock folders.
pub(super) const FILE: &str = ".salt-rs.lock";
const TIMEOUT: Duration = Duration::from_secs(1);

/// For a conditional write. The lock is held until the file is dropped.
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

/// For any other write. Where nobody has made a conditional one, there is nothing to lock.
pub(super) fn shared(root: &Path) -> io::Result<Option<File>> {
    let file = files::if_present(File::open(root.join(FILE)))?;
    file.map(|file| acquire(file, File::try_lock_shared, TIMEOUT))
        .transpose()
}
