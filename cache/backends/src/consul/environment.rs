//! Consul's own environment variables.

use std::env::{self, VarError};

use salt_rs_model::{Config, ConfigError};

/// The variable `name`, unless it is empty.
///
/// As in Salt, it outranks the `settings` in the files. It does not outrank one that was given for a
/// single command, such as one side of a migration.
pub(super) fn text(
    config: &Config,
    name: &str,
    settings: &[&str],
) -> Result<Option<String>, ConfigError> {
    if settings.iter().any(|setting| config.is_override(setting)) {
        return Ok(None);
    }
    match env::var(name) {
        Ok(value) => Ok(Some(value).filter(|value| !value.is_empty())),
        Err(VarError::NotPresent) => Ok(None),
        Err(VarError::NotUnicode(_)) => Err(config.error(name, "is not valid UTF-8")),
    }
}

/// A flag from the environment, in the spellings that Consul takes.
pub(super) fn flag(
    config: &Config,
    name: &str,
    settings: &[&str],
) -> Result<Option<bool>, ConfigError> {
    match text(config, name, settings)?.as_deref() {
        None => Ok(None),
        Some("1" | "t" | "T" | "true" | "True" | "TRUE") => Ok(Some(true)),
        Some("0" | "f" | "F" | "false" | "False" | "FALSE") => Ok(Some(false)),
        Some(_) => Err(config.error(name, "expected true, false, 1 or 0")),
    }
}
