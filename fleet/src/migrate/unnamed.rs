//! A file that gets a name only once it is whole, so that a killed writer leaves nothing behind.

use std::fs::{self, File, Permissions};
use std::io::{self, Seek};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, linkat};
use salt_rs_model::files;

const PRIVATE: u32 = 0o600;

pub(super) struct UnnamedFile {
    file: File,
    dir: PathBuf,
}

impl UnnamedFile {
    /// An empty file of mode 0600, in the folder of `path`.
    pub(super) fn beside(path: &Path) -> io::Result<Self> {
        let dir = Path::new(".").join(path.parent().unwrap_or(path));
        let file = tempfile::tempfile_in(&dir)?;
        file.set_permissions(Permissions::from_mode(PRIVATE))?;
        Ok(Self { file, dir })
    }

    pub(super) fn as_file(&self) -> &File {
        &self.file
    }

    /// Puts it at `path` in one step. A file can be renamed over another but not linked over it, so it
    /// first takes the name `interim`, from any file that has that.
    pub(super) fn put_at(mut self, path: &Path, interim: &Path) -> io::Result<()> {
        self.file.sync_all()?;
        if self.link(path).is_err() {
            files::if_present(fs::remove_file(interim))?;
            self.link(interim).or_else(|_| self.copy_to(interim))?;
            fs::rename(interim, path)?;
        }
        File::open(&self.dir)?.sync_all()
    }

    fn link(&self, path: &Path) -> io::Result<()> {
        let own = format!("/proc/self/fd/{}", self.file.as_raw_fd());
        Ok(linkat(CWD, own, CWD, path, AtFlags::SYMLINK_FOLLOW)?)
    }

    /// For a file system, such as NFS, that cannot name a file that has no name.
    fn copy_to(&mut self, path: &Path) -> io::Result<()> {
        let mut copy = File::options()
            .write(true)
            .create_new(true)
            .mode(PRIVATE)
            .open(path)?;
        self.file.rewind()?;
        io::copy(&mut self.file, &mut copy)?;
        copy.sync_all()
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn a_file_that_cannot_be_linked_is_copied() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("backup");
        // The kernel refuses to link a file whose name has been removed.
        let mut file = File::create_new(&path).unwrap();
        fs::remove_file(&path).unwrap();
        file.write_all(b"whole").unwrap();
        let unnamed = UnnamedFile {
            file,
            dir: dir.path().into(),
        };
        unnamed.put_at(&path, &dir.path().join("interim")).unwrap();
        assert_eq!(fs::read(&path).unwrap(), b"whole");
        assert_eq!(
            path.metadata().unwrap().permissions().mode() & 0o777,
            PRIVATE
        );
        assert_eq!(fs::read_dir(&dir).unwrap().count(), 1);
    }
}
