//! `fileserver_backend`: the sources of what minions fetch as `salt://NAME`.

use std::sync::Arc;

use salt_rs_model::{Config, ConfigError, Value};

use crate::FileSource;
use crate::disk::Roots;
use crate::git::{Gitfs, Remote};
use crate::ignoring::Ignoring;
use crate::layers::Layered;
use crate::minionfs::Minionfs;

const SETTING: &str = "fileserver_backend";

/// A kind of source of files.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Backend {
    /// The folders of `file_roots`.
    Roots,
    /// The repositories of `gitfs_remotes`.
    Gitfs,
    /// The files that minions have pushed.
    Minionfs,
}

impl Backend {
    /// The backend that Salt calls `name`.
    pub fn named(name: &str) -> Option<Self> {
        Some(match name {
            "roots" => Self::Roots,
            "gitfs" | "git" => Self::Gitfs,
            "minionfs" | "minion" => Self::Minionfs,
            _ => return None,
        })
    }

    /// The backend's name in Salt.
    pub fn name(self) -> &'static str {
        match self {
            Self::Roots => "roots",
            Self::Gitfs => "gitfs",
            Self::Minionfs => "minionfs",
        }
    }

    /// The backends of `config`, in order. Those that salt-rs lacks are refused with the other settings.
    pub fn configured(config: &Config) -> Vec<Self> {
        let names = config.value(SETTING).map_or(&[][..], Value::members);
        if names.is_empty() {
            return vec![Self::Roots];
        }
        names
            .iter()
            .filter_map(|name| Self::named(name.as_str()?))
            .collect()
    }
}

/// Backends, in the order that they are searched.
#[derive(Default)]
pub struct Backends {
    sources: Vec<Arc<dyn FileSource>>,
    remotes: Vec<Remote>,
}

impl Backends {
    /// Those that `fileserver_backend` lists. Nothing is read or fetched yet.
    pub fn from_config(config: &Config) -> Result<Self, ConfigError> {
        Self::of(&Backend::configured(config), config)
    }

    /// These `backends`, with their settings from `config`.
    pub fn of(backends: &[Backend], config: &Config) -> Result<Self, ConfigError> {
        let mut all = Self::default();
        for backend in backends {
            let source = match backend {
                Backend::Roots => Ignoring::around(Arc::new(Roots::files(config)?), config)?,
                Backend::Gitfs => {
                    let gitfs = Gitfs::from_config(config)?;
                    all.remotes.extend(gitfs.remotes().cloned());
                    Arc::new(gitfs)
                }
                // As in Salt, what was once pushed is no longer served after `file_recv` is turned off.
                Backend::Minionfs if config.flag("file_recv")? != Some(true) => continue,
                Backend::Minionfs => {
                    Ignoring::around(Arc::new(Minionfs::from_config(config)?), config)?
                }
            };
            all.sources.push(source);
        }
        Ok(all)
    }

    /// All of them as one source. The first that has a file wins, and listings are joined.
    pub fn source(&self) -> Arc<dyn FileSource> {
        match &self.sources[..] {
            [only] => only.clone(),
            several => Arc::new(Layered(several.into())),
        }
    }

    /// The git remotes, which somebody must fetch.
    pub fn remotes(&self) -> &[Remote] {
        &self.remotes
    }
}
