//! Removing a bank's folder, and none of the files that minions have uploaded into it.

use std::fs;
use std::io;
use std::ops::ControlFlow;
use std::path::Path;

use salt_rs_cache::{Bank, CacheError};
use salt_rs_model::files;

use super::tree::Tree;

/// Whether a path below the root is `minions/<id>/files` or is inside it. Salt keeps what `cp.push`
/// sends there, whatever the cache's driver and layout.
fn is_upload(path: &Path) -> bool {
    path.starts_with("minions") && path.iter().nth(2).is_some_and(|part| part == "files")
}

impl Tree {
    pub(super) fn remove_bank(&self, bank: &Bank) -> Result<bool, CacheError> {
        let mut entries = Vec::new();
        let _ = self.visit(bank, &mut |found| {
            entries.extend(found.filter(|entry| !is_upload(entry.bank().as_str().as_ref())));
            ControlFlow::Continue(())
        })?;
        // The cache directory is shared with folders that are not banks.
        if entries.is_empty() {
            return Ok(false);
        }
        // A bank may be a link to another disk. The link stays, and only entries go from behind it.
        if self.root.join(bank.as_str()).is_symlink() {
            for entry in &entries {
                self.remove(entry)?;
            }
            return Ok(true);
        }
        let removed = self.remove_folder(bank.as_str().as_ref());
        self.unless_absent(removed, "remove", bank.as_str())
            .map(|_| true)
    }

    /// `folder` is below the root. It stays if it leads to uploads.
    fn remove_folder(&self, folder: &Path) -> io::Result<()> {
        let path = self.root.join(folder);
        if !folder.starts_with("minions") || folder.iter().count() > 2 {
            return fs::remove_dir_all(path);
        }
        let mut keeps_uploads = false;
        for entry in fs::read_dir(&path)? {
            let entry = entry?;
            let child = folder.join(entry.file_name());
            if is_upload(&child) {
                keeps_uploads = true;
            } else if entry.file_type()?.is_dir() {
                files::if_present(self.remove_folder(&child))?;
                keeps_uploads |= entry.path().join("files").exists();
            } else {
                files::if_present(fs::remove_file(entry.path()))?;
            }
        }
        if keeps_uploads {
            Ok(())
        } else {
            fs::remove_dir(path)
        }
    }
}
