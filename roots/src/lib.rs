//! Finding a file under `file_roots` or `pillar_roots`, and never outside them.
//!
//! ```no_run
//! use salt_rs_model::Config;
//! use salt_rs_roots::Roots;
//!
//! let roots = Roots::files(&Config::load_master("/etc/salt/master".as_ref())?)?;
//! assert!(roots.find("base", "../../etc/shadow")?.is_none());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod listing;

use std::fs::Metadata;
use std::io::{self, ErrorKind};
use std::path::{Component, Path, PathBuf};

use indexmap::IndexMap;
use salt_rs_model::{Config, ConfigError, Value, files, platform};

pub use listing::Listing;

/// The environment that stands for any other, and the placeholder for that one's name in its folders.
const ANY_ENVIRONMENT: &str = "__env__";

/// The folders of each environment.
#[derive(Clone, Debug)]
pub struct Roots {
    /// In the order of the config, which decides how pillar is merged.
    environments: IndexMap<String, Vec<PathBuf>>,
    links: Links,
    lists_links: bool,
    /// Whether a link that leads nowhere is an error, as when its disk is not mounted.
    refuses_dead_links: bool,
}

/// How far a symbolic link is followed.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Links {
    /// To files in the roots. Listings do not enter linked folders.
    ToFiles,
    /// To anything in the roots, of any environment.
    WithinRoots,
    /// Links are followed within the roots. A file outside is listed, and finding it is an error.
    WithinRootsOrFail,
    Anywhere,
}

/// A regular file.
#[derive(Debug)]
#[non_exhaustive]
pub struct Found {
    /// Where it is, with links resolved.
    pub path: PathBuf,
    /// Its name under the root, with no `.` or doubled `/`.
    pub name: String,
    /// Its size, mode and times.
    pub metadata: Metadata,
}

impl Roots {
    /// `file_roots`. Links lead out of them only if `fileserver_followsymlinks: True` is written out.
    pub fn files(config: &Config) -> Result<Self, ConfigError> {
        Ok(Self {
            environments: environments(config, "file_roots", "salt")?,
            links: match config.flag("fileserver_followsymlinks")? {
                Some(false) => Links::ToFiles,
                None => Links::WithinRoots,
                Some(true) => Links::Anywhere,
            },
            lists_links: !config.flag("fileserver_ignoresymlinks")?.unwrap_or(false),
            refuses_dead_links: false,
        })
    }

    /// `pillar_roots`. The same setting lets links out. Without it they fail, because passing over
    /// one would give part of a pillar.
    pub fn pillar(config: &Config) -> Result<Self, ConfigError> {
        let environments = environments(config, "pillar_roots", "pillar")?;
        Ok(Self {
            environments,
            links: match config.flag("fileserver_followsymlinks")? {
                Some(true) => Links::Anywhere,
                _ => Links::WithinRootsOrFail,
            },
            lists_links: true,
            refuses_dead_links: true,
        })
    }

    /// The names of the environments, in the order of the config.
    pub fn environments(&self) -> impl Iterator<Item = &str> {
        self.environments.keys().map(String::as_str)
    }

    /// The file `name` in the first folder of `environment` that has it. A name that is absolute or
    /// holds `..` finds nothing. Whatever cannot be read on the way is an error.
    pub fn find(&self, environment: &str, name: &str) -> io::Result<Option<Found>> {
        let Some(name) = normalised(name) else {
            return Ok(None);
        };
        for folder in self.folders(environment) {
            let Some(path) = self.resolve(&folder.join(&name))? else {
                continue;
            };
            let metadata = path.metadata().map_err(files::naming(&path))?;
            if self.links == Links::WithinRootsOrFail && !self.holds(environment, &path) {
                return Err(io::Error::other(format!(
                    "{}: a link leads out of the roots; to allow that, set 'fileserver_followsymlinks: True'",
                    folder.join(&name).display()
                )));
            }
            if metadata.is_file() && self.may_reach(environment, &path) {
                return Ok(Some(Found {
                    path,
                    name,
                    metadata,
                }));
            }
        }
        Ok(None)
    }

    /// The folders of `environment`, in the order that they are searched.
    pub fn folders(&self, environment: &str) -> Vec<PathBuf> {
        if let Some(folders) = self.environments.get(environment) {
            return folders.clone();
        }
        let is_plain = normalised(environment).is_some_and(|name| name == environment);
        let patterns = self.environments.get(ANY_ENVIRONMENT).filter(|_| is_plain);
        let named = |folder: &PathBuf| {
            folder
                .to_string_lossy()
                .replace(ANY_ENVIRONMENT, environment)
        };
        (patterns
            .into_iter()
            .flatten()
            .map(|folder| named(folder).into()))
        .collect()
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
            return Err(files::naming(last)(io::Error::other(
                "the link leads nowhere",
            )));
        }
        Ok(resolved)
    }

    fn may_reach(&self, environment: &str, resolved: &Path) -> bool {
        matches!(self.links, Links::Anywhere | Links::WithinRootsOrFail)
            || self.holds(environment, resolved)
    }

    fn holds(&self, environment: &str, resolved: &Path) -> bool {
        let holds = |folder: &PathBuf| folder.canonicalize().is_ok_and(|f| resolved.starts_with(f));
        self.folders(environment).iter().any(holds)
            || self.environments.values().flatten().any(holds)
    }
}

/// `path` with its links followed. `None` if it leads nowhere.
fn resolve(path: &Path) -> io::Result<Option<PathBuf>> {
    match path.canonicalize() {
        Ok(resolved) => Ok(Some(resolved)),
        Err(error) if is_absence(&error) => Ok(None),
        Err(error) => Err(files::naming(path)(error)),
    }
}

/// Whether `error` says that there is no such file. Any other leaves that unknown.
pub fn is_absence(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::NotFound
            | ErrorKind::NotADirectory
            | ErrorKind::InvalidFilename
            | ErrorKind::InvalidInput
    )
}

fn normalised(name: &str) -> Option<String> {
    let parts = Path::new(name)
        .components()
        .filter(|part| *part != Component::CurDir);
    let parts = parts.map(|part| match part {
        Component::Normal(part) => part.to_str().filter(|part| !part.contains('\0')),
        _ => None,
    });
    Some(parts.collect::<Option<Vec<_>>>()?.join("/")).filter(|name| !name.is_empty())
}

fn environments(
    config: &Config,
    setting: &str,
    default_folder: &str,
) -> Result<IndexMap<String, Vec<PathBuf>>, ConfigError> {
    let bad = || {
        config.error(
            setting,
            "expected a map from environments to lists of folders",
        )
    };
    let map = match config.value(setting) {
        Some(Value::Map(map)) => map,
        None | Some(Value::Null) => {
            let defaults =
                ["srv", "srv/spm"].map(|base| platform::root_dir().join(base).join(default_folder));
            return Ok([("base".into(), defaults.into())].into());
        }
        Some(_) => return Err(bad()),
    };
    let mut environments = IndexMap::new();
    for (name, folders) in map.iter() {
        let folders: Option<Vec<_>> = folders.members().iter().map(Value::as_str).collect();
        let mut expanded = Vec::new();
        for folder in folders.ok_or_else(bad)? {
            expanded.extend(expand(folder).map_err(|error| config.error(setting, error))?);
        }
        environments.insert(name.scalar_text().ok_or_else(bad)?, expanded);
    }
    Ok(environments)
}

/// As in Salt, a folder with a wildcard stands for those that match when the config is loaded.
fn expand(folder: &str) -> io::Result<Vec<PathBuf>> {
    let has_wildcard = |path: &Path| path.to_string_lossy().contains(['*', '?', '[']);
    let options = glob::MatchOptions {
        require_literal_leading_dot: true,
        ..glob::MatchOptions::new()
    };
    let matches = match glob::glob_with(folder, options) {
        Ok(matches) if has_wildcard(folder.as_ref()) => matches,
        _ => return Ok(vec![folder.into()]),
    };
    // The glob crate takes a folder that it cannot reach for one that is not there.
    if let Some(start) = Path::new(folder)
        .ancestors()
        .find(|part| !has_wildcard(part))
    {
        resolve(start)?;
    }
    let named = |error: glob::GlobError| {
        let path = error.path().to_owned();
        files::naming(&path)(error.into())
    };
    matches.map(|found| found.map_err(named)).collect()
}
