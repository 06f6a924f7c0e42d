//! Listing the folders of an environment. Only those that can hold a wanted name are read.

use std::collections::BTreeSet;
use std::fs::FileType;
use std::io;
use std::path::{Path, PathBuf};

use super::basis::DiskBasis;
use super::{Environment, Links, describe, error_at, resolve};
use crate::{Listing, PartialListing};

/// Linked folders can multiply a small tree without end.
const MAX_ENTRIES: usize = 1_000_000;

pub(super) fn list(environment: &Environment, prefix: &str) -> Result<Listing, PartialListing> {
    let mut walk = Walk {
        environment,
        prefix: prefix.trim_matches('/'),
        open_folders: Vec::new(),
        entries_seen: 0,
        listing: Listing::default(),
        errors: Vec::new(),
        basis: DiskBasis::default(),
    };
    // Where any root leads decides which links stay within the roots.
    let of_any_environment = environment.roots.environments.values().flatten();
    for folder in BTreeSet::from_iter(environment.folders.iter().chain(of_any_environment)) {
        walk.basis.note_destination(folder);
    }
    for folder in &environment.folders {
        if let Err(error) = walk.visit_root(folder) {
            walk.errors.push(error);
        }
    }
    walk.listing.basis = Some(Box::new(walk.basis));
    walk.listing.unless(walk.errors)
}

struct Walk<'a> {
    environment: &'a Environment,
    prefix: &'a str,
    /// The folders being read, resolved, from the root inwards.
    open_folders: Vec<PathBuf>,
    entries_seen: usize,
    listing: Listing,
    errors: Vec<io::Error>,
    basis: DiskBasis,
}

impl Walk<'_> {
    fn visit_root(&mut self, folder: &Path) -> io::Result<()> {
        if let Some(folder) = self.environment.roots.resolve(folder)?
            && is_folder(&folder)?
        {
            self.visit_folder(folder, "")?;
        }
        Ok(())
    }

    /// Returns whether the folder is empty. `lead` goes before the name of each entry.
    fn visit_folder(&mut self, path: PathBuf, lead: &str) -> io::Result<bool> {
        self.basis.note_folder(&path);
        let entries = fs_err::read_dir(&path)?.collect::<io::Result<Vec<_>>>()?;
        self.entries_seen += entries.len();
        if self.entries_seen > MAX_ENTRIES {
            let problem = format!("past the limit of {MAX_ENTRIES} files in one listing");
            return Err(error_at(&path, &problem));
        }
        self.open_folders.push(path);
        for entry in &entries {
            if self.entries_seen > MAX_ENTRIES {
                break;
            }
            // A minion could not ask for a name that is not text.
            let Some(name) = entry.file_name().to_str().map(|name| [lead, name].concat()) else {
                continue;
            };
            if name.starts_with(self.prefix) || self.prefix.starts_with(&format!("{name}/")) {
                let visited = entry
                    .file_type()
                    .and_then(|kind| self.visit_entry(entry.path(), name, kind));
                if let Err(error) = visited {
                    self.errors.push(error);
                }
            }
        }
        self.open_folders.pop();
        Ok(entries.is_empty())
    }

    fn visit_entry(&mut self, path: PathBuf, name: String, kind: FileType) -> io::Result<()> {
        if kind.is_symlink() {
            return self.visit_link(&path, name);
        }
        let is_listed = name.starts_with(self.prefix);
        if kind.is_dir() {
            return self.enter(path, name, is_listed);
        }
        if is_listed {
            self.listing.files.insert(name);
        }
        Ok(())
    }

    fn visit_link(&mut self, path: &Path, name: String) -> io::Result<()> {
        self.basis.note_destination(path);
        let roots = &self.environment.roots;
        let is_listed = name.starts_with(self.prefix) && roots.lists_links;
        let is_followed = roots.links != Links::ToFiles;
        let destination = match resolve(path) {
            // A minion can make a looping link again, and is told why if it asks for the contents.
            Err(error) if !roots.refuses_dead_links && is_loop(&error) => None,
            resolved => resolved?,
        };
        if is_followed
            && let Some(destination) = &destination
            && !self.environment.admits(destination)
        {
            self.listing.escaping_links.push(describe(path));
            return Ok(());
        }
        let stays_in_root = destination
            .as_ref()
            .is_none_or(|destination| destination.starts_with(&self.open_folders[0]));
        if is_listed && (stays_in_root || !is_followed) {
            let target = describe(&fs_err::read_link(path)?);
            self.listing.links.insert(name.clone(), target);
        }
        let names = match destination {
            Some(folder) if is_folder(&folder)? => {
                if is_followed && !self.open_folders.contains(&folder) {
                    return self.enter(folder, name, is_listed);
                }
                &mut self.listing.folders
            }
            _ => &mut self.listing.files,
        };
        if is_listed {
            names.insert(name);
        }
        Ok(())
    }

    /// Lists what a folder holds, and the folder itself if `is_listed`.
    fn enter(&mut self, folder: PathBuf, name: String, is_listed: bool) -> io::Result<()> {
        let is_empty = self.visit_folder(folder, &format!("{name}/"))?;
        if is_listed {
            if is_empty {
                self.listing.empty_folders.insert(name.clone());
            }
            self.listing.folders.insert(name);
        }
        Ok(())
    }
}

/// `ErrorKind::FilesystemLoop` cannot be named in stable Rust.
fn is_loop(error: &io::Error) -> bool {
    format!("{:?}", error.kind()) == "FilesystemLoop"
}

fn is_folder(path: &Path) -> io::Result<bool> {
    Ok(fs_err::metadata(path)?.is_dir())
}
