//! Settings, each remembering the file and line that it came from.

mod files;
mod unsupported;

use std::collections::HashMap;
use std::fmt;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

pub use unsupported::Unsupported;

use crate::{Value, platform};

/// A config file or setting that cannot be used. It names both, and never quotes a secret.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct ConfigError {
    message: String,
    is_about_override: bool,
}

impl ConfigError {
    fn in_file(message: String) -> Self {
        Self {
            message,
            is_about_override: false,
        }
    }

    /// Whether the fault is in a value given to [`Config::set`], and so not in any file.
    pub fn is_about_override(&self) -> bool {
        self.is_about_override
    }
}

/// The settings of a master or a minion, under any names: sites keep their own there too.
///
/// Every typed getter reads a null as unset, and takes a quoted number or boolean for a plain one.
#[derive(Clone, Default)]
pub struct Config {
    main_file: PathBuf,
    settings: HashMap<String, Setting>,
    warnings: Vec<String>,
}

#[derive(Clone)]
struct Setting {
    value: Value,
    origin: Origin,
}

#[derive(Clone)]
enum Origin {
    File { path: Arc<Path>, line: usize },
    Override,
}

impl Config {
    /// Loads `file`, then `master.d/*.conf` beside it, then whatever it names under `include`.
    /// A file that does not exist is an empty one, as in Salt.
    pub fn load_master(file: &Path) -> Result<Self, ConfigError> {
        files::load(file, "master.d/*.conf")
    }

    /// Reads a minion's config, with `minion.d/*.conf`.
    pub fn load_minion(file: &Path) -> Result<Self, ConfigError> {
        files::load(file, "minion.d/*.conf")
    }

    /// Loads one file, and none that it includes. A file that does not exist is an empty one.
    pub fn load_file(file: &Path) -> Result<Self, ConfigError> {
        let mut config = files::read_if_present(file)?;
        config.main_file = file.into();
        Ok(config)
    }

    /// Takes each setting of `other`, in place of any of the same name.
    pub fn extend(&mut self, other: Self) {
        self.settings.extend(other.settings);
    }

    /// The name of each setting, sorted.
    pub fn names(&self) -> Vec<&str> {
        let mut names = Vec::from_iter(self.settings.keys().map(String::as_str));
        names.sort_unstable();
        names
    }

    /// The file that was loaded first.
    pub fn main_file(&self) -> &Path {
        &self.main_file
    }

    /// Sets `name`, whatever the files say.
    pub fn set(&mut self, name: &str, value: impl Into<Value>) {
        let value = value.into();
        let origin = Origin::Override;
        self.settings.insert(name.into(), Setting { value, origin });
    }

    /// Whether `name` was given to [`set`](Self::set), and so should outrank the environment too.
    pub fn is_override(&self, name: &str) -> bool {
        let setting = self.settings.get(name);
        setting.is_some_and(|setting| matches!(setting.origin, Origin::Override))
    }

    /// A digest of the settings' names and values, wherever they were written. Treat it as a
    /// secret.
    pub fn digest(&self) -> String {
        let settings = self.settings.iter().map(|(name, setting)| {
            (
                name,
                setting.value.pack().ok().map(crate::Packed::into_bytes),
            )
        });
        crate::HashType::SHA256.hex(format!(
            "{:?}",
            std::collections::BTreeMap::from_iter(settings)
        ))
    }

    /// What was odd, but not wrong, about the files.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// An error about the setting `name`, which says where it was set.
    pub fn error(&self, name: &str, problem: impl fmt::Display) -> ConfigError {
        let place = match self.settings.get(name).map(|setting| &setting.origin) {
            Some(Origin::File { path, line }) => format!("{}, line {line}: ", path.display()),
            Some(Origin::Override) => String::new(),
            None if self.main_file.as_os_str().is_empty() => String::new(),
            None => format!("{}: ", self.main_file.display()),
        };
        ConfigError {
            message: format!("{place}{name}: {problem}"),
            is_about_override: self.is_override(name),
        }
    }

    /// The setting as it was loaded, a null included.
    pub fn value(&self, name: &str) -> Option<&Value> {
        self.settings.get(name).map(|setting| &setting.value)
    }

    /// A scalar setting, as text.
    pub fn text(&self, name: &str) -> Result<Option<String>, ConfigError> {
        match self.value(name) {
            None | Some(Value::Null) => Ok(None),
            Some(Value::Str(text)) if text.starts_with("sdb://") => {
                Err(self.error(name, "sdb:// lookups are not supported; write the value"))
            }
            Some(value) => match value.scalar_text() {
                None => Err(self.error(name, "expected a single value, not a list or a map")),
                text => Ok(text),
            },
        }
    }

    /// A scalar setting as text, unless that is empty. Salt's own config file shows an unset option
    /// as `None`, which YAML reads as text.
    pub fn nonempty_text(&self, name: &str) -> Result<Option<String>, ConfigError> {
        Ok((self.text(name)?).filter(|text| !text.is_empty() && text != "None"))
    }

    /// A setting that is `True` or `False`.
    pub fn flag(&self, name: &str) -> Result<Option<bool>, ConfigError> {
        self.parsed(name, "True or False", |text| {
            match text.to_lowercase().as_str() {
                "true" | "yes" | "on" | "1" => Some(true),
                "false" | "no" | "off" | "0" => Some(false),
                _ => None,
            }
        })
    }

    /// A numeric setting within `range`.
    pub fn number<N>(&self, name: &str, range: RangeInclusive<N>) -> Result<Option<N>, ConfigError>
    where
        N: std::str::FromStr + PartialOrd + fmt::Display,
    {
        let expected = format!("a number from {} to {}", range.start(), range.end());
        self.parsed(name, &expected, |text| {
            text.parse().ok().filter(|number| range.contains(number))
        })
    }

    /// A length of time in seconds, up to ten years.
    pub fn seconds(&self, name: &str) -> Result<Option<Duration>, ConfigError> {
        Ok(self
            .number(name, 0.0..=315_360_000.0)?
            .map(Duration::from_secs_f64))
    }

    /// A list of scalars, as text. One scalar is a list of one.
    pub fn texts(&self, name: &str) -> Result<Vec<String>, ConfigError> {
        let items = self.value(name).map_or(&[][..], Value::members);
        items
            .iter()
            .map(Value::scalar_text)
            .collect::<Option<_>>()
            .ok_or_else(|| self.error(name, "expected a flat list"))
    }

    /// A setting that is one of a few words.
    pub fn choice<T: Copy>(
        &self,
        name: &str,
        choices: &[(&str, T)],
    ) -> Result<Option<T>, ConfigError> {
        let words: Vec<_> = choices.iter().map(|(word, _)| *word).collect();
        self.parsed(name, &format!("one of {}", words.join(", ")), |text| {
            let (_, choice) = choices.iter().find(|(word, _)| *word == text)?;
            Some(*choice)
        })
    }

    /// Where the master keeps its cache.
    pub fn cachedir(&self) -> Result<PathBuf, ConfigError> {
        self.under_root_dir("cachedir", "/var/cache/salt/master")
    }

    /// Where the master keeps its minions' keys. The masters of a cluster share one place.
    pub fn pki_dir(&self) -> Result<PathBuf, ConfigError> {
        match (self.text("cluster_id")?, self.text("cluster_pki_dir")?) {
            (Some(_), Some(shared)) if !shared.is_empty() => Ok(shared.into()),
            _ => self.under_root_dir("pki_dir", "/etc/salt/pki/master"),
        }
    }

    fn parsed<T>(
        &self,
        name: &str,
        expected: &str,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Result<Option<T>, ConfigError> {
        let Some(text) = self.text(name)? else {
            return Ok(None);
        };
        // The value is left out: a mis-indented line can fold a password into it.
        let parsed = parse(text.trim());
        parsed
            .map(Some)
            .ok_or_else(|| self.error(name, format_args!("expected {expected}")))
    }

    /// A path setting. Salt moves even an absolute one under `root_dir`, unless it is there already.
    pub fn under_root_dir(&self, name: &str, default: &str) -> Result<PathBuf, ConfigError> {
        let path = PathBuf::from(self.text(name)?.unwrap_or_else(|| default.into()));
        let root = self.root_dir()?;
        if self.is_override(name) || path.starts_with(&root) {
            return Ok(path);
        }
        Ok(root.join(path.strip_prefix("/").unwrap_or(&path)))
    }

    /// The folder that the other paths are under.
    pub fn root_dir(&self) -> Result<PathBuf, ConfigError> {
        let mut root = self
            .text("root_dir")?
            .map_or_else(platform::root_dir, PathBuf::from);
        if self.flag("root_dir_from_config")?.unwrap_or(false) {
            root = self.main_file.with_file_name(root);
        }
        std::path::absolute(Path::new(".").join(root))
            .map_err(|error| self.error("root_dir", error))
    }
}

/// Shows names only, because the values include passwords.
impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.settings.keys()).finish()
    }
}

#[cfg(test)]
mod tests;
