//! Listing an environment.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use salt_rs_model::files;

use crate::{Links, Roots, resolve};

/// Linked folders can multiply a small tree without end.
const MAX_ENTRIES: usize = 1_000_000;

/// The names in an environment, relative to its folders.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Listing {
    /// Everything that is not a folder.
    pub files: BTreeSet<String>,
    /// The folders.
    pub folders: BTreeSet<String>,
    /// Those of them with nothing inside.
    pub empty_folders: BTreeSet<String>,
    /// The links that a minion can make again, with their targets.
    pub links: BTreeMap<String, String>,
    /// The links that were left out, because they lead out of the roots.
    pub escaping: Vec<PathBuf>,
}

impl Roots {
    /// The names in `environment` that start with the text `prefix`. Only the folders that can hold
    /// such names are read, and one that cannot be is an error.
    pub fn list(&self, environment: &str, prefix: &str) -> io::Result<Listing> {
        let (listing, errors) = self.list_readable(environment, prefix);
        errors.into_iter().next().map_or(Ok(listing), Err)
    }

    /// The part of a [listing](Self::list) that can be read, and an error for each part that cannot.
    pub fn list_readable(&self, environment: &str, prefix: &str) -> (Listing, Vec<io::Error>) {
        let mut walk = Walk {
            roots: self,
            environment,
            prefix: prefix.trim_matches('/'),
            open: Vec::new(),
            seen: 0,
            listing: Listing::default(),
            errors: Vec::new(),
        };
        for folder in self.folders(environment) {
            if let Err(error) = walk.root(&folder) {
                walk.errors.push(error);
            }
        }
        (walk.listing, walk.errors)
    }
}

struct Walk<'a> {
    roots: &'a Roots,
    environment: &'a str,
    prefix: &'a str,
    /// The folders being read, resolved, from the root inwards.
    open: Vec<PathBuf>,
    seen: usize,
    listing: Listing,
    errors: Vec<io::Error>,
}

/// `ErrorKind::FilesystemLoop` cannot be named in stable Rust.
fn is_loop(error: &io::Error) -> bool {
    format!("{:?}", error.kind()) == "FilesystemLoop"
}

fn is_folder(path: &Path) -> io::Result<bool> {
    Ok(path.metadata().map_err(files::naming(path))?.is_dir())
}

impl Walk<'_> {
    fn root(&mut self, folder: &Path) -> io::Result<()> {
        if let Some(folder) = self.roots.resolve(folder)?
            && is_folder(&folder)?
        {
            self.folder(folder, "")?;
        }
        Ok(())
    }

    /// Returns whether the folder is empty.
    fn folder(&mut self, path: PathBuf, lead: &str) -> io::Result<bool> {
        let entries = path
            .read_dir()
            .and_then(Iterator::collect::<io::Result<Vec<_>>>);
        let entries = entries.map_err(files::naming(&path))?;
        self.seen += entries.len();
        if self.seen > MAX_ENTRIES {
            let problem = format!("past the limit of {MAX_ENTRIES} files in one listing");
            return Err(files::naming(&path)(io::Error::other(problem)));
        }
        self.open.push(path);
        for entry in &entries {
            if self.seen > MAX_ENTRIES {
                break;
            }
            // A minion could not ask for a name that is not text.
            let Some(name) = entry.file_name().to_str().map(|name| [lead, name].concat()) else {
                continue;
            };
            if name.starts_with(self.prefix) || self.prefix.starts_with(&format!("{name}/")) {
                let kind = entry.file_type().map_err(files::naming(&entry.path()));
                if let Err(error) = kind.and_then(|kind| self.entry(entry.path(), name, kind)) {
                    self.errors.push(error);
                }
            }
        }
        self.open.pop();
        Ok(entries.is_empty())
    }

    fn entry(&mut self, path: PathBuf, name: String, kind: std::fs::FileType) -> io::Result<()> {
        let is_link = kind.is_symlink();
        let is_listed = name.starts_with(self.prefix) && (!is_link || self.roots.lists_links);
        let resolved = match is_link.then(|| resolve(&path)) {
            None => Some(path.clone()),
            // A minion can make a looping link again, and is told why if it asks for the contents.
            Some(Err(error)) if !self.roots.refuses_dead_links && is_loop(&error) => None,
            Some(resolved) => resolved?,
        };
        if is_link && !self.link(&path, &name, resolved.as_deref(), is_listed)? {
            return Ok(());
        }
        let folder = match resolved {
            Some(to) if kind.is_dir() || is_link && is_folder(&to)? => to,
            _ => {
                self.listing.files.extend(is_listed.then_some(name));
                return Ok(());
            }
        };
        let enters = !is_link || self.roots.links != Links::ToFiles && !self.open.contains(&folder);
        if enters && self.folder(folder, &format!("{name}/"))? && is_listed {
            self.listing.empty_folders.insert(name.clone());
        }
        self.listing.folders.extend(is_listed.then_some(name));
        Ok(())
    }

    /// Notes a link, and returns whether it belongs in the listing.
    fn link(
        &mut self,
        path: &Path,
        name: &str,
        resolved: Option<&Path>,
        is_listed: bool,
    ) -> io::Result<bool> {
        let is_followed = self.roots.links != Links::ToFiles;
        if is_followed && resolved.is_some_and(|to| !self.roots.may_reach(self.environment, to)) {
            self.listing.escaping.push(path.into());
            return Ok(false);
        }
        let stays_in_folder = resolved.is_none_or(|to| to.starts_with(&self.open[0]));
        if is_listed && (stays_in_folder || !is_followed) {
            let target = path.read_link().map_err(files::naming(path))?;
            (self.listing.links).insert(name.into(), target.to_string_lossy().into());
        }
        Ok(true)
    }
}
