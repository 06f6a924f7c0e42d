//! `disable_modules` and `whitelist_modules`, which only the config can set.

use salt_rs_model::{Config, ConfigError};

pub(crate) struct AllowedModules {
    disabled: Vec<String>,
    enabled: Vec<String>,
}

impl AllowedModules {
    pub(crate) fn from_config(config: &Config) -> Result<Self, ConfigError> {
        Ok(Self {
            disabled: config.texts("disable_modules")?,
            enabled: config.texts("whitelist_modules")?,
        })
    }

    pub(crate) fn allows(&self, function: &str) -> bool {
        let module = function.split('.').next().unwrap_or_default();
        // Salt also goes by the names of its files.
        let is_named = |name: &String| {
            name == function || name == module || name.strip_suffix("mod") == Some(module)
        };
        !self.disabled.iter().any(is_named)
            && (self.enabled.is_empty() || self.enabled.iter().any(is_named))
    }
}
