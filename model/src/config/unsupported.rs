//! Settings that would change who gets in, or what a minion receives or runs, and that salt-rs does
//! not carry out. Ignoring one quietly would be worse than not starting.

use std::fmt::Display;

use super::{Config, ConfigError};

const IGNORE: &str = "ignore_unsupported";

/// The unsupported settings that a config uses, less those that it lists under `ignore_unsupported`.
#[derive(Debug)]
pub struct Unsupported<'a> {
    config: &'a Config,
    ignored: Vec<String>,
    found: Vec<(&'static str, ConfigError)>,
}

impl<'a> Unsupported<'a> {
    /// Starts an empty list for `config`.
    pub fn new(config: &'a Config) -> Result<Self, ConfigError> {
        Ok(Self {
            config,
            ignored: config.texts(IGNORE)?,
            found: Vec::new(),
        })
    }

    /// Whether the operator has said to carry on without the feature behind `setting`.
    pub fn is_ignored(&self, setting: &str) -> bool {
        self.ignored.iter().any(|name| name == setting)
    }

    /// Records that `setting` is unsupported, unless it is recorded already or is ignored.
    pub fn add(&mut self, setting: &'static str, problem: impl Display) {
        let is_new = self.found.iter().all(|(name, _)| *name != setting);
        if is_new && !self.is_ignored(setting) {
            self.found
                .push((setting, self.config.error(setting, problem)));
        }
    }

    /// An error for each unsupported setting, which says where it was set.
    pub fn problems(&self) -> impl Iterator<Item = &ConfigError> {
        self.found.iter().map(|(_, error)| error)
    }

    /// Fails if any setting is unsupported. The error has a line for each, and says how to start
    /// all the same.
    pub fn refuse(self) -> Result<(), ConfigError> {
        if self.found.is_empty() {
            return Ok(());
        }
        let (names, errors): (Vec<_>, Vec<_>) = self.found.into_iter().unzip();
        let lines = String::from_iter(errors.iter().map(|error| format!("{error}\n")));
        let names = names.join(", ");
        Err(ConfigError::in_file(format!(
            "{lines}To start all the same, add '{IGNORE}: [{names}]' to the config"
        )))
    }
}
