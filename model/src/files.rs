//! Creating private files that a daemon's own user can still read.
//!
//! Salt's packages run the master as `salt`, while operators run commands as root. A file of mode
//! 0600 that root kept for itself would lock the master out of its own cache and keys.
//!
//! Each error from a function that is given a file's path starts with that path.

use std::fs::{DirBuilder, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

/// Creates `dir` and any missing parents, with mode 0700.
pub fn create_dirs(dir: &Path) -> io::Result<()> {
    at_path(dir, || create_missing_dirs(dir))
}

fn create_missing_dirs(dir: &Path) -> io::Result<()> {
    let Some(parent) = dir.parent().filter(|_| !dir.is_dir()) else {
        return Ok(());
    };
    create_missing_dirs(parent)?;
    let builder = &mut DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(builder, 0o700);
    match builder.create(dir) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists && dir.is_dir() => Ok(()),
        Err(error) => Err(error),
        Ok(()) => platform::give_dir(parent, dir),
    }
}

/// Gives a new `file` to the owner of `dir`, if root made it.
pub fn give_to_owner_of(dir: &Path, file: &File) -> io::Result<()> {
    platform::give_file(dir, file)
}

/// Puts `contents` at `path` in one step, so that a reader finds the old file or all of the new.
pub fn replace(path: &Path, contents: &[u8], mode: u32) -> io::Result<()> {
    at_path(path, || {
        stage(path, contents, mode)?.persist(path)?;
        Ok(())
    })
}

/// Like [`replace`], but fails with [`ErrorKind::AlreadyExists`] if there is a file.
pub fn create(path: &Path, contents: &[u8], mode: u32) -> io::Result<()> {
    at_path(path, || {
        stage(path, contents, mode)?.persist_noclobber(path)?;
        Ok(())
    })
}

/// Like [`replace`], and the file outlives a power cut.
pub fn replace_durably(path: &Path, contents: &[u8], mode: u32) -> io::Result<()> {
    at_path(path, || {
        synced(stage(path, contents, mode)?)?.persist(path)?;
        platform::sync_name(path)
    })
}

/// Like [`create`], and the file outlives a power cut.
pub fn create_durably(path: &Path, contents: &[u8], mode: u32) -> io::Result<()> {
    at_path(path, || {
        synced(stage(path, contents, mode)?)?.persist_noclobber(path)?;
        platform::sync_name(path)
    })
}

/// Replaces an operator's file in one step with what `fill` writes. The file keeps its owner and
/// mode, and a new file gets the usual mode.
pub fn replace_contents(path: &Path, fill: impl FnOnce(&File) -> io::Result<()>) -> io::Result<()> {
    at_path(path, || {
        let path = std::path::absolute(path)?;
        let staged = platform::temporary_like(&path, path.parent().unwrap_or(&path))?;
        fill(staged.as_file())?;
        synced(staged)?.persist(&path)?;
        Ok(())
    })
}

fn synced(staged: NamedTempFile) -> io::Result<NamedTempFile> {
    staged.as_file().sync_all()?;
    Ok(staged)
}

/// The result of `reading`, or `None` if there is no such file.
pub fn if_present<T>(reading: io::Result<T>) -> io::Result<Option<T>> {
    match reading {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

/// An error with the file that it is about. Unlike those of `fs-err`, it gives its cause back.
#[derive(Debug, thiserror::Error)]
#[error("{}: {source}", path.display())]
struct FileError {
    path: PathBuf,
    source: io::Error,
}

/// Puts `path` before the message of `source`, and keeps its kind. This is for errors that do not
/// come from `fs-err`, such as contents that cannot be parsed.
pub fn error_at(path: &Path, source: io::Error) -> io::Error {
    let path = path.into();
    io::Error::new(source.kind(), FileError { path, source })
}

/// `error` as it was before [`error_at`] added a path, with any error number. This is for a
/// message that names the file in its own words, or must not name it.
pub fn without_path(error: &io::Error) -> &io::Error {
    match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(FileError { source, .. }) => source,
        None => error,
    }
}

/// Runs `work`, and puts `path` before its error.
pub(crate) fn at_path<T>(path: &Path, work: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    work().map_err(|error| error_at(path, error))
}

/// A hidden file beside `path`, which Salt's listings pass over.
fn stage(path: &Path, contents: &[u8], mode: u32) -> io::Result<NamedTempFile> {
    let path = std::path::absolute(path)?;
    let dir = path.parent().unwrap_or(&path);
    create_missing_dirs(dir)?;
    let mut staged = NamedTempFile::new_in(dir)?;
    staged.write_all(contents)?;
    platform::set_mode(staged.as_file(), mode)?;
    give_to_owner_of(dir, staged.as_file())?;
    Ok(staged)
}

#[cfg(unix)]
mod platform {
    use std::fs::{self, File, Permissions};
    use std::io;
    use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown, lchown};
    use std::path::Path;

    use tempfile::NamedTempFile;

    pub(super) fn give_dir(parent: &Path, dir: &Path) -> io::Result<()> {
        match owner_to_give(parent)? {
            Some((user, group)) => lchown(dir, Some(user), Some(group)),
            None => Ok(()),
        }
    }

    pub(super) fn give_file(dir: &Path, file: &File) -> io::Result<()> {
        match owner_to_give(dir)? {
            Some((user, group)) => fchown(file, Some(user), Some(group)),
            None => Ok(()),
        }
    }

    pub(super) fn set_mode(file: &File, mode: u32) -> io::Result<()> {
        file.set_permissions(Permissions::from_mode(mode))
    }

    pub(super) fn temporary_like(path: &Path, dir: &Path) -> io::Result<NamedTempFile> {
        let Some(old) = super::if_present(path.metadata())? else {
            return tempfile::Builder::new()
                .permissions(Permissions::from_mode(0o666))
                .tempfile_in(dir);
        };
        let staged = NamedTempFile::new_in(dir)?;
        // Only root may give a file away.
        let _ = fchown(staged.as_file(), Some(old.uid()), Some(old.gid()));
        staged.as_file().set_permissions(old.permissions())?;
        Ok(staged)
    }

    pub(super) fn sync_name(path: &Path) -> io::Result<()> {
        File::open(Path::new(".").join(path.parent().unwrap_or(path)))?.sync_all()
    }

    fn owner_to_give(dir: &Path) -> io::Result<Option<(u32, u32)>> {
        if !rustix::process::geteuid().is_root() {
            return Ok(None);
        }
        let dir = fs::metadata(Path::new(".").join(dir))?;
        Ok((dir.uid() != 0).then(|| (dir.uid(), dir.gid())))
    }
}

/// Elsewhere a new file takes the permissions of its folder.
#[cfg(not(unix))]
mod platform {
    use std::fs::File;
    use std::io;
    use std::path::Path;

    use tempfile::NamedTempFile;

    pub(super) fn give_dir(_: &Path, _: &Path) -> io::Result<()> {
        Ok(())
    }

    pub(super) fn give_file(_: &Path, _: &File) -> io::Result<()> {
        Ok(())
    }

    pub(super) fn temporary_like(_: &Path, dir: &Path) -> io::Result<NamedTempFile> {
        NamedTempFile::new_in(dir)
    }

    pub(super) fn sync_name(_: &Path) -> io::Result<()> {
        Ok(())
    }

    pub(super) fn set_mode(_: &File, _: u32) -> io::Result<()> {
        Ok(())
    }
}

/// Lets the user `uid` read a private file, through its access control list. Unlike giving the file
/// away, that needs no root and lets them change nothing.
#[cfg(target_os = "linux")]
pub fn let_read(path: &Path, uid: u32) -> io::Result<()> {
    const VERSION: u32 = 2;
    const NOBODY: u32 = u32::MAX;
    // The owner, the one user, the group, the mask and all others, each with its permissions.
    let entries: [(u16, u16, u32); 5] = [
        (0x01, 6, NOBODY),
        (0x02, 4, uid),
        (0x04, 0, NOBODY),
        (0x10, 4, NOBODY),
        (0x20, 0, NOBODY),
    ];
    let mut list = VERSION.to_le_bytes().to_vec();
    for (tag, permissions, id) in entries {
        list.extend([tag, permissions].map(u16::to_le_bytes).as_flattened());
        list.extend(id.to_le_bytes());
    }
    let flags = rustix::fs::XattrFlags::empty();
    at_path(path, || {
        Ok(rustix::fs::lsetxattr(
            path,
            "system.posix_acl_access",
            &list,
            flags,
        )?)
    })
}

/// Access control lists are only written on Linux.
#[cfg(not(target_os = "linux"))]
pub fn let_read(path: &Path, _: u32) -> io::Result<()> {
    Err(error_at(path, ErrorKind::Unsupported.into()))
}

/// Lets every user reach what is in the folder `dir` by name, though not list it.
#[cfg(unix)]
pub fn let_pass(dir: &Path) -> io::Result<()> {
    use std::os::unix::fs::PermissionsExt;
    at_path(dir, || {
        let mode = dir.metadata()?.permissions().mode();
        if mode & 0o011 == 0o011 {
            return Ok(());
        }
        std::fs::set_permissions(dir, PermissionsExt::from_mode(mode | 0o011))
    })
}

/// Whether every change to `path` raises an inotify event here. On NFS and the like, another host's do not.
#[cfg(target_os = "linux")]
pub fn is_local(path: &Path) -> io::Result<bool> {
    /// ext, XFS, Btrfs, tmpfs, overlayfs, ZFS, F2FS and bcachefs.
    const LOCAL_FILE_SYSTEMS: [u32; 8] = [
        0xef53,
        0x5846_5342,
        0x9123_683e,
        0x0102_1994,
        0x794c_7630,
        0x2fc1_2fc1,
        0xf2f5_2010,
        0xca45_1a4e,
    ];
    Ok(LOCAL_FILE_SYSTEMS.contains(&(rustix::fs::statfs(path)?.f_type as u32)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_names_the_file_once_and_keeps_its_cause() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("new/file");
        create(&path, b"", 0o600).unwrap();
        let error = create(&path, b"", 0o600).unwrap_err();
        let cause = without_path(&error);
        assert_eq!(error.kind(), ErrorKind::AlreadyExists);
        assert_eq!(error.to_string(), format!("{}: {cause}", path.display()));
        assert!(cause.raw_os_error().is_some());
    }
}
