//! `file_roots` and `pillar_roots`: folders on this machine.

mod basis;
mod config;
mod listing;
mod metadata;
#[cfg(test)]
#[cfg(unix)]
mod tests;
#[cfg_attr(not(target_os = "linux"), path = "no_watch.rs")]
mod watch;

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use indexmap::IndexMap;
use salt_rs_model::{Config, ConfigError};

use crate::name::normalised;
use crate::source::Address;
use crate::{ANY_ENVIRONMENT, Contents, FileInfo, FileSource, Listing, PartialListing, Snapshot};

/// The folders of each environment.
#[derive(Clone)]
pub(crate) struct Roots {
    /// In the order of the config, which decides how pillar is merged.
    environments: Arc<IndexMap<String, Vec<PathBuf>>>,
    links: Links,
    lists_links: bool,
    /// Whether a link that leads nowhere is an error, as when its disk is not mounted.
    refuses_dead_links: bool,
}

/// How far a symbolic link is followed.
#[derive(Clone, Copy, PartialEq)]
enum Links {
    /// To files in the roots. Listings do not enter linked folders.
    ToFiles,
    /// To anything in the roots, of any environment.
    WithinRoots,
    /// To anything in the roots. A file outside is listed, and finding it is an error.
    WithinRootsOrFail,
    Anywhere,
}

impl Roots {
    /// `file_roots`. Links lead out of them only if `fileserver_followsymlinks: True` is written out.
    pub(crate) fn files(config: &Config) -> Result<Self, ConfigError> {
        Ok(Self {
            environments: config::environments(config, "file_roots", "salt")?.into(),
            links: match config.flag("fileserver_followsymlinks")? {
                Some(false) => Links::ToFiles,
                None => Links::WithinRoots,
                Some(true) => Links::Anywhere,
            },
            lists_links: !config.flag("fileserver_ignoresymlinks")?.unwrap_or(false),
            refuses_dead_links: false,
        })
    }

    /// `pillar_roots`. Without `fileserver_followsymlinks: True`, a link that leads out of them is an
    /// error, because passing over it would give part of a pillar.
    pub(crate) fn pillar(config: &Config) -> Result<Self, ConfigError> {
        Ok(Self {
            environments: config::environments(config, "pillar_roots", "pillar")?.into(),
            links: match config.flag("fileserver_followsymlinks")? {
                Some(true) => Links::Anywhere,
                _ => Links::WithinRootsOrFail,
            },
            lists_links: true,
            refuses_dead_links: true,
        })
    }

    /// The folders of `environment`, in the order that they are searched.
    fn folders(&self, environment: &str) -> Vec<PathBuf> {
        if let Some(folders) = self.environments.get(environment) {
            return folders.clone();
        }
        let is_plain = normalised(environment).is_some_and(|name| name == environment);
        let fill_in = |pattern: &PathBuf| {
            let pattern = pattern.to_string_lossy();
            PathBuf::from(pattern.replace(ANY_ENVIRONMENT, environment))
        };
        match self.environments.get(ANY_ENVIRONMENT) {
            Some(patterns) if is_plain => patterns.iter().map(fill_in).collect(),
            _ => Vec::new(),
        }
    }

    /// `path` with its links followed. `None` if there is no such name.
    fn resolve(&self, path: &Path) -> io::Result<Option<PathBuf>> {
        let resolved = resolve(path)?;
        if resolved.is_none()
            && self.refuses_dead_links
            && let Some(last) = path
                .ancestors()
                .find(|part| part.symlink_metadata().is_ok())
            && resolve(last)?.is_none()
        {
            return Err(error_at(last, "the link leads nowhere"));
        }
        Ok(resolved)
    }
}

impl FileSource for Roots {
    fn environments(&self) -> io::Result<Vec<String>> {
        Ok(self.environments.keys().cloned().collect())
    }

    fn snapshot(&self, environment: &str) -> io::Result<Option<Arc<dyn Snapshot>>> {
        let folders = self.folders(environment);
        if folders.is_empty() {
            return Ok(None);
        }
        let roots = self.clone();
        Ok(Some(Arc::new(Environment { roots, folders })))
    }
}

/// The folders of one environment.
struct Environment {
    roots: Roots,
    folders: Vec<PathBuf>,
}

impl Environment {
    /// Whether a link to `resolved` counts as a file or folder of this environment.
    fn admits(&self, resolved: &Path) -> bool {
        matches!(self.roots.links, Links::Anywhere | Links::WithinRootsOrFail)
            || self.is_within_roots(resolved)
    }

    fn is_within_roots(&self, resolved: &Path) -> bool {
        let of_any_environment = self.roots.environments.values().flatten();
        let mut folders = self.folders.iter().chain(of_any_environment);
        folders.any(|folder| {
            folder
                .canonicalize()
                .is_ok_and(|folder| resolved.starts_with(folder))
        })
    }
}

impl Snapshot for Environment {
    /// The first folder that has the file wins.
    fn stat(&self, name: &str) -> io::Result<Option<FileInfo>> {
        let Some(name) = normalised(name) else {
            return Ok(None);
        };
        for folder in &self.folders {
            let unresolved = folder.join(&name);
            let Some(path) = self.roots.resolve(&unresolved)? else {
                continue;
            };
            let found = fs_err::metadata(&path)?;
            if self.roots.links == Links::WithinRootsOrFail && !self.is_within_roots(&path) {
                return Err(error_at(
                    &unresolved,
                    "a link leads out of the roots; to allow that, set 'fileserver_followsymlinks: True'",
                ));
            }
            if found.is_file() && self.admits(&path) {
                return Ok(Some(FileInfo {
                    name,
                    description: describe(&path),
                    size: found.len(),
                    version: metadata::version(&found),
                    stat: metadata::stat(&found),
                    address: Arc::new(path),
                }));
            }
        }
        Ok(None)
    }

    fn list(&self, prefix: &str) -> Result<Listing, PartialListing> {
        listing::list(self, prefix)
    }

    fn origins(&self) -> Vec<String> {
        self.folders.iter().map(|folder| describe(folder)).collect()
    }
}

impl Address for PathBuf {
    fn open(&self) -> io::Result<Box<dyn Contents>> {
        Ok(Box::new(fs_err::File::open(self)?))
    }
}

/// The files under one folder. No link leads out of it.
pub(crate) fn folder(path: PathBuf) -> Arc<dyn Snapshot> {
    let roots = Roots {
        environments: Arc::default(),
        links: Links::ToFiles,
        lists_links: false,
        refuses_dead_links: false,
    };
    let folders = vec![path];
    Arc::new(Environment { roots, folders })
}

/// Whether any folder of `pillar_roots` exists, or might for an environment that is not named.
pub fn has_pillar_folders(config: &Config) -> Result<bool, ConfigError> {
    let environments = Roots::pillar(config)?.environments;
    let mut folders = environments.values().flatten();
    Ok(environments.contains_key(ANY_ENVIRONMENT) || folders.any(|folder| folder.exists()))
}

/// Whether `error` says that there is no such file. Any other error leaves that unknown.
pub fn is_absence(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::NotFound
            | ErrorKind::NotADirectory
            | ErrorKind::InvalidFilename
            | ErrorKind::InvalidInput
    )
}

/// `path` with its links followed. `None` if it leads nowhere.
fn resolve(path: &Path) -> io::Result<Option<PathBuf>> {
    match fs_err::canonicalize(path) {
        Ok(resolved) => Ok(Some(resolved)),
        Err(error) if is_absence(&error) => Ok(None),
        Err(error) => Err(error),
    }
}

fn describe(path: &Path) -> String {
    path.to_string_lossy().into_owned()
}

fn error_at(path: &Path, problem: &str) -> io::Error {
    io::Error::other(format!("{}: {problem}", path.display()))
}
