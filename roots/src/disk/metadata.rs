//! A file's version and Python's `os.stat`, from what the operating system knows of it.

use std::fs::Metadata;
#[cfg(unix)]
use std::os::unix::fs::MetadataExt;

use crate::{Stat, Version};

/// This rests on `ctime`, which changes with the contents even if `mtime` is put back.
#[cfg(unix)]
pub(super) fn version(file: &Metadata) -> Option<Version> {
    // A second write within one tick of the file system's clock would go unnoticed.
    const LONGEST_TICK_SECONDS: i64 = 2;

    let now = std::time::UNIX_EPOCH.elapsed().ok()?.as_secs();
    if now.cast_signed().saturating_sub(file.ctime()) <= LONGEST_TICK_SECONDS {
        return None;
    }
    let numbers = [
        // A Btrfs snapshot keeps all the others.
        file.dev().to_le_bytes(),
        file.ino().to_le_bytes(),
        file.len().to_le_bytes(),
        file.ctime().to_le_bytes(),
        file.ctime_nsec().to_le_bytes(),
    ];
    Some(Version(numbers.concat()))
}

#[cfg(unix)]
pub(super) fn stat(file: &Metadata) -> Stat {
    Stat {
        mode: file.mode(),
        ino: file.ino(),
        dev: file.dev(),
        nlink: file.nlink(),
        uid: file.uid(),
        gid: file.gid(),
        atime: file.atime(),
        mtime: file.mtime(),
        ctime: file.ctime(),
    }
}

/// Without `ctime`, a change can be missed.
#[cfg(not(unix))]
pub(super) fn version(_: &Metadata) -> Option<Version> {
    None
}

/// Only a master reports these numbers, and it runs on Unix.
#[cfg(not(unix))]
pub(super) fn stat(_: &Metadata) -> Stat {
    Stat::regular_file()
}
