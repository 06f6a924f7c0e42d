//! What a listing was made from, which is far cheaper to check than to list again.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use super::watch::FolderWatch;
use super::{metadata, resolve};
use crate::Version;
use crate::source::Basis;

/// Fewer folders than this are quick to check one by one.
const WATCHED_FROM: usize = 200;

#[derive(Debug, Default)]
pub(super) struct DiskBasis {
    /// A folder's version changes when a name in it comes or goes. `None` if it changed just now.
    folders: Vec<(PathBuf, Option<Version>)>,
    /// Where each root and link led.
    destinations: Vec<(PathBuf, Destination)>,
    /// Set by the first check that holds, because most listings are never checked.
    watch: OnceLock<Option<FolderWatch>>,
}

/// `Err` stands for any failure to find out.
type Destination = Result<Option<(PathBuf, Kind)>, io::ErrorKind>;

#[derive(Debug, PartialEq)]
enum Kind {
    File,
    /// No event tells that a folder above this one was replaced, but its version does.
    Folder(Option<Version>),
}

impl DiskBasis {
    /// This must come before the folder is read, so that a change between the two shows later.
    pub(super) fn note_folder(&mut self, path: &Path) {
        self.folders.push((path.into(), version_of(path)));
    }

    /// This must come before `path` is followed.
    pub(super) fn note_destination(&mut self, path: &Path) {
        self.destinations.push((path.into(), destination_of(path)));
    }

    fn has_same_folders(&self) -> bool {
        let is_unchanged =
            |(path, seen): &(PathBuf, Option<Version>)| seen.is_some() && version_of(path) == *seen;
        let check_each = || self.folders.iter().all(is_unchanged);
        let is_settled = || self.folders.iter().all(|(_, seen)| seen.is_some());
        match self.watch.get() {
            Some(Some(watch)) => watch.is_quiet() || check_each(),
            None if self.folders.len() >= WATCHED_FROM && is_settled() => {
                // The watch comes first, so that no change falls between it and the check.
                let watch = FolderWatch::on(self.folders.iter().map(|(path, _)| path.as_path()));
                let holds = check_each();
                if holds {
                    _ = self.watch.set(watch);
                }
                holds
            }
            _ => check_each(),
        }
    }
}

impl Basis for DiskBasis {
    fn still_holds(&self) -> bool {
        let leads_there = |(path, seen): &(PathBuf, Destination)| destination_of(path) == *seen;
        self.destinations.iter().all(leads_there) && self.has_same_folders()
    }
}

fn version_of(folder: &Path) -> Option<Version> {
    metadata::version(&fs::metadata(folder).ok()?)
}

fn destination_of(path: &Path) -> Destination {
    let resolved = resolve(path).map_err(|error| error.kind())?;
    Ok(resolved.map(|resolved| {
        let kind = match fs::metadata(&resolved) {
            Ok(folder) if folder.is_dir() => Kind::Folder(metadata::version(&folder)),
            _ => Kind::File,
        };
        (resolved, kind)
    }))
}
