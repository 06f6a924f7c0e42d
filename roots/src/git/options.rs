//! One entry of a list of remotes: `URL`, or `URL: [{option: value}, …]`.

use std::fmt::Display;

use salt_rs_model::{Config, ConfigError, Map, Value};

use crate::name;

/// Whose remotes these are.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Role {
    Gitfs,
    Pillar,
}

/// The options that either role has, for one remote or as `<role>_<option>` for all.
const COMMON: &str = "base depth disable_saltenv_mapping fallback insecure_auth passphrase password
    privkey proxy pubkey ref_types refspecs root ssl_verify user";

impl Role {
    /// What the role's settings start with.
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Gitfs => "gitfs",
            Self::Pillar => "git_pillar",
        }
    }

    /// The setting that lists the remotes.
    fn list(self) -> &'static str {
        match self {
            Self::Gitfs => "gitfs_remotes",
            Self::Pillar => "ext_pillar",
        }
    }

    fn options(self) -> impl Iterator<Item = &'static str> {
        let own = match self {
            Self::Gitfs => {
                "all_saltenvs mountpoint name saltenv saltenv_blacklist saltenv_whitelist update_interval"
            }
            Self::Pillar => "all_saltenvs env mountpoint name",
        };
        COMMON.split_whitespace().chain(own.split_whitespace())
    }

    /// Whether `option` can be set for all remotes at once.
    fn has_global(self, option: &str) -> bool {
        !matches!(
            (self, option),
            (_, "all_saltenvs" | "name" | "saltenv") | (Self::Pillar, "mountpoint")
        )
    }
}

/// A remote's own options, over the role's settings.
pub(super) struct Options<'a> {
    pub(super) config: &'a Config,
    pub(super) role: Role,
    /// The remote as it is written. It may hold a password.
    pub(super) id: String,
    /// Counts from 1.
    position: usize,
    own: Config,
}

impl<'a> Options<'a> {
    /// The options of each remote in `list`.
    pub(super) fn of_each(
        config: &'a Config,
        role: Role,
        list: &Value,
    ) -> Result<Vec<Self>, ConfigError> {
        let entries = list.members().iter().enumerate();
        let read = |(index, entry)| Self::new(config, role, index + 1, entry);
        entries.map(read).collect()
    }

    fn new(
        config: &'a Config,
        role: Role,
        position: usize,
        entry: &Value,
    ) -> Result<Self, ConfigError> {
        let mut options = Self {
            config,
            role,
            id: String::new(),
            position,
            own: Config::default(),
        };
        let (id, given) = match entry {
            Value::Map(map) if map.len() == 1 => map.iter().next().unzip(),
            other => (Some(other), None),
        };
        let id = id.and_then(Value::as_str).map(str::trim);
        let (Some(id), Some(given)) = (id, given.map_or(Some(Map::default()), joined)) else {
            return Err(options.error(
                "expected a URL, or one with a colon and an indented list of '- option: value'",
            ));
        };
        options.id = id.into();
        for (name, value) in given {
            let name = name.scalar_text().unwrap_or_default();
            if !role.options().any(|known| known == name) {
                // The name is left out: with a slip in the indentation it can be a URL with a password.
                let known = Vec::from_iter(role.options()).join(", ");
                return Err(options.error(format!("it has an option that is none of {known}")));
            }
            options.own.set(&name, value);
        }
        Ok(options)
    }

    pub(super) fn error(&self, problem: impl Display) -> ConfigError {
        let problem = format!("git remote {}: {problem}", self.position);
        self.config.error(self.role.list(), problem)
    }

    /// The value that this remote itself gives to `option`.
    pub(super) fn own(&self, option: &str) -> Option<&Value> {
        self.own.value(option)
    }

    /// Reads `option` with one of the getters of [`Config`].
    pub(super) fn get<T>(
        &self,
        option: &str,
        getter: impl Fn(&Config, &str) -> Result<T, ConfigError>,
    ) -> Result<T, ConfigError> {
        if self.own(option).is_some() || !self.role.has_global(option) {
            return getter(&self.own, option).map_err(|error| self.error(error));
        }
        getter(self.config, &format!("{}_{option}", self.role.name()))
    }

    pub(super) fn text(&self, option: &str) -> Result<Option<String>, ConfigError> {
        self.get(option, Config::nonempty_text)
    }

    /// A list, or text with commas.
    pub(super) fn texts(&self, option: &str) -> Result<Vec<String>, ConfigError> {
        self.get(option, |config, name| match config.value(name) {
            Some(Value::Str(text)) => {
                let parts = text.split(',').map(str::trim);
                Ok(Vec::from_iter(
                    parts.filter(|part| !part.is_empty()).map(String::from),
                ))
            }
            _ => config.texts(name),
        })
    }

    /// A `root` or a `mountpoint`.
    pub(super) fn folder(&self, option: &str) -> Result<String, ConfigError> {
        name::folder(&self.text(option)?.unwrap_or_default())
            .ok_or_else(|| self.error(format!("its {option} must not hold '..'")))
    }

    /// The ref that is the environment `base`.
    pub(super) fn base(&self) -> Result<String, ConfigError> {
        Ok(self.text("base")?.unwrap_or_else(|| "master".into()))
    }
}

/// The one map that a list of maps stands for. `None` if a member is something else.
pub(super) fn joined(list: &Value) -> Option<Map> {
    let mut all = Map::default();
    for member in list.members() {
        all.extend(member.as_map()?.iter());
    }
    Some(all)
}
