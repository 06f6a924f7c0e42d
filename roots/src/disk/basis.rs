//! What a listing was made from, which is far cheaper to check than to list again.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use super::{metadata, resolve};
use crate::Version;
use crate::source::Basis;

#[derive(Debug, Default)]
pub(super) struct DiskBasis {
    /// A folder's version changes when a name in it comes or goes. `None` if it changed just now.
    folders: Vec<(PathBuf, Option<Version>)>,
    /// Where each root and link led.
    destinations: Vec<(PathBuf, Destination)>,
}

/// The resolved path, and whether it is a folder. `Err` stands for any failure to find out.
type Destination = Result<Option<(PathBuf, bool)>, io::ErrorKind>;

impl DiskBasis {
    /// This must come before the folder is read, so that a change between the two shows later.
    pub(super) fn note_folder(&mut self, path: &Path) {
        self.folders.push((path.into(), version_of(path)));
    }

    /// This must come before `path` is followed.
    pub(super) fn note_destination(&mut self, path: &Path) {
        self.destinations.push((path.into(), destination_of(path)));
    }
}

impl Basis for DiskBasis {
    fn still_holds(&self) -> bool {
        let leads_there = |(path, seen): &(PathBuf, Destination)| destination_of(path) == *seen;
        let is_unchanged =
            |(path, seen): &(PathBuf, Option<Version>)| seen.is_some() && version_of(path) == *seen;
        self.destinations.iter().all(leads_there) && self.folders.iter().all(is_unchanged)
    }
}

fn version_of(folder: &Path) -> Option<Version> {
    metadata::version(&fs::metadata(folder).ok()?)
}

fn destination_of(path: &Path) -> Destination {
    let resolved = resolve(path).map_err(|error| error.kind())?;
    Ok(resolved.map(|resolved| {
        let is_folder = resolved.is_dir();
        (resolved, is_folder)
    }))
}
