//! `minionfs`: the files that minions have pushed, each under its minion's id.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use salt_rs_model::{Config, ConfigError, MinionId, files};
use salt_rs_targeting::NameFilter;

use crate::layers::Layers;
use crate::mounted::mounted;
use crate::name::{self, normalised};
use crate::{FileInfo, FileSource, Listing, PartialListing, Snapshot, disk};

/// Where `cp.push` leaves the files of the minion `id`.
pub fn pushed_files_folder(cachedir: &Path, id: &MinionId) -> PathBuf {
    cachedir.join("minions").join(id.as_str()).join("files")
}

pub(crate) struct Minionfs {
    environment: String,
    files: Arc<dyn Snapshot>,
}

impl Minionfs {
    pub(crate) fn from_config(config: &Config) -> Result<Self, ConfigError> {
        let mountpoint = config.text("minionfs_mountpoint")?.unwrap_or_default();
        let mountpoint = name::folder(&mountpoint)
            .ok_or_else(|| config.error("minionfs_mountpoint", "it must not hold '..'"))?;
        let pushed = PushedFiles {
            cachedir: config.cachedir()?,
            minions: NameFilter::new(
                &config.texts("minionfs_whitelist")?,
                &config.texts("minionfs_blacklist")?,
            ),
        };
        let environment = config.nonempty_text("minionfs_env")?;
        Ok(Self {
            environment: environment.unwrap_or_else(|| "base".into()),
            files: mounted(Arc::new(pushed), &mountpoint),
        })
    }
}

impl FileSource for Minionfs {
    fn environments(&self) -> io::Result<Vec<String>> {
        Ok(vec![self.environment.clone()])
    }

    fn snapshot(&self, environment: &str) -> io::Result<Option<Arc<dyn Snapshot>>> {
        Ok((environment == self.environment).then(|| self.files.clone()))
    }
}

struct PushedFiles {
    cachedir: PathBuf,
    minions: NameFilter,
}

impl PushedFiles {
    /// What the minion called `name` has pushed, if that is served and there is any.
    fn of(&self, name: &str) -> io::Result<Option<Arc<dyn Snapshot>>> {
        let Some(id) = MinionId::new(name)
            .ok()
            .filter(|_| self.minions.admits(name))
        else {
            return Ok(None);
        };
        let folder = pushed_files_folder(&self.cachedir, &id);
        match fs_err::metadata(&folder) {
            Ok(_) => Ok(Some(mounted(disk::folder(folder), name))),
            Err(error) if disk::is_absence(&error) => Ok(None),
            Err(error) => Err(error),
        }
    }

    fn with_prefix(&self, prefix: &str) -> io::Result<Layers> {
        let mut layers = Layers::default();
        if let Some((minion, _)) = prefix.split_once('/') {
            layers.snapshots.extend(self.of(minion)?);
            return Ok(layers);
        }
        let entries = files::if_present(fs_err::read_dir(self.cachedir.join("minions")))?;
        for entry in entries.into_iter().flatten() {
            let name = entry?.file_name();
            if let Some(minion) = name.to_str().filter(|name| name.starts_with(prefix)) {
                layers.snapshots.extend(self.of(minion)?);
            }
        }
        Ok(layers)
    }
}

impl Snapshot for PushedFiles {
    fn stat(&self, name: &str) -> io::Result<Option<FileInfo>> {
        // A minion must not decide which states others get.
        let name = normalised(name).filter(|name| !name.ends_with("/top.sls"));
        let Some(name) = name else {
            return Ok(None);
        };
        match self.of(name.split('/').next().unwrap_or_default())? {
            Some(files) => files.stat(&name),
            None => Ok(None),
        }
    }

    fn list(&self, prefix: &str) -> Result<Listing, PartialListing> {
        let layers = self.with_prefix(prefix.trim_matches('/'))?;
        let (mut listing, errors) = Listing::with_errors(layers.list(prefix));
        // Salt lists the folders inside a minion's, and not that one.
        listing.folders.retain(|name| name.contains('/'));
        listing.unless(errors)
    }

    fn origins(&self) -> Vec<String> {
        vec![self.cachedir.join("minions").display().to_string()]
    }
}
