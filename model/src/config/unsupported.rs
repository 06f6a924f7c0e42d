//! Settings that would change who gets in, or what a minion receives or runs, and that salt-rs does
//! not carry out. Ignoring one quietly would be worse than not starting.

use std::fmt::Display;

use super::{Config, ConfigError};
use crate::Value;

const IGNORE: &str = "ignore_unsupported";

/// The unsupported settings that a config uses, less those that it lists under `ignore_unsupported`.
#[derive(Debug)]
pub struct Unsupported<'a> {
    config: &'a Config,
    ignored: Vec<String>,
    found: Vec<(&'static str, ConfigError)>,
}

impl<'a> Unsupported<'a> {
    /// None so far.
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

    /// Adds one, with the reason.
    pub fn add(&mut self, setting: &'static str, problem: impl Display) {
        if !self.is_ignored(setting) {
            (self.found).push((setting, self.config.error(setting, problem)));
        }
    }

    /// Adds each setting, given with its feature, that is true or not empty.
    pub fn when_on(&mut self, features: &[(&'static str, &str)]) {
        for (setting, feature) in features {
            if self.is_on(setting) {
                self.add(setting, format!("salt-rs does not support {feature}"));
            }
        }
    }

    /// Adds each setting that names any word but the given ones.
    pub fn unless_among(
        &mut self,
        choices: &[(&'static str, &[&str], &str)],
    ) -> Result<(), ConfigError> {
        for (setting, known, feature) in choices {
            if !(self.config.texts(setting)?.iter()).all(|word| known.contains(&word.as_str())) {
                self.add(setting, format!("salt-rs does not support {feature}"));
            }
        }
        Ok(())
    }

    /// Each, with its place.
    pub fn problems(&self) -> impl Iterator<Item = &ConfigError> {
        self.found.iter().map(|(_, error)| error)
    }

    /// If there are any, an error with a line for each and the way out.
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

    fn is_on(&self, name: &str) -> bool {
        match self.config.value(name) {
            Some(Value::Str(text)) if text == "None" => false,
            value => {
                value.is_some_and(Value::is_truthy)
                    && !matches!(self.config.flag(name), Ok(Some(false)))
            }
        }
    }
}
