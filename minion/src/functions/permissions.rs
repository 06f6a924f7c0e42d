//! Salt's ways of keeping a minion from running something.

use salt_rs_model::{Config, ConfigError, Value};
use salt_rs_targeting::NamePattern;

use super::{Context, Failure};
use crate::state::Minion;

pub(crate) struct Permissions {
    disabled: Vec<String>,
    enabled: Vec<String>,
}

impl Permissions {
    pub(crate) fn from_config(config: &Config) -> Result<Self, ConfigError> {
        Ok(Self {
            disabled: config.texts("disable_modules")?,
            enabled: config.texts("whitelist_modules")?,
        })
    }

    pub(super) fn allows(&self, function: &str) -> bool {
        let module = function.split('.').next().unwrap_or_default();
        // Salt also goes by the names of its files.
        let is_named = |name: &String| {
            name == function || name == module || name.strip_suffix("mod") == Some(module)
        };
        !self.disabled.iter().any(is_named)
            && (self.enabled.is_empty() || self.enabled.iter().any(is_named))
    }

    pub(crate) fn outside_blackout(&self, minion: &Minion, function: &str) -> Result<(), Failure> {
        let forbids = |data: salt_rs_model::Packed| {
            let mut spared = data
                .view()
                .get("minion_blackout_whitelist")
                .and_then(|list| list.as_list())
                .into_iter()
                .flatten();
            data.view()
                .get("minion_blackout")
                .is_some_and(|flag| flag.is_truthy())
                && !spared.any(|name| name.is_text(function))
        };
        match function != "saltutil.refresh_pillar" && minion.pillar().into_iter().chain([minion.grains()]).any(forbids) {
            true => Err(Failure::Invalid(
                "Minion in blackout mode. To end it, set 'minion_blackout' to False in pillar or grains, and run saltutil.refresh_pillar.".into(),
            )),
            false => Ok(()),
        }
    }
}

/// `cmd_blacklist_glob` and `cmd_whitelist_glob`, from the first of the config, grains and pillar that has them.
pub(super) fn allows_command(Context { minion, .. }: &Context<'_>, line: &str) -> bool {
    let verdict = |name| {
        let mut data = minion
            .grains
            .if_collected()
            .into_iter()
            .chain(minion.pillar());
        let globs = (minion.config.value(name).cloned())
            .or_else(|| data.find_map(|data| data.view().get(name).map(Value::from)));
        let globs = globs.filter(Value::is_truthy)?;
        Some(
            (globs.members().iter().filter_map(Value::scalar_text))
                .any(|glob| NamePattern::glob(&glob).matches(line)),
        )
    };
    verdict("cmd_blacklist_glob") != Some(true) && verdict("cmd_whitelist_glob") != Some(false)
}
