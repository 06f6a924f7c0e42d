//! The nodegroups and aliases of a command's config. They go with its target, so that a job means
//! what its preview did, even if they have been edited since the daemon started.

use salt_rs_model::{Config, ConfigError, Fields, Pack, Packed, Value};
use salt_rs_targeting::Parser;
use serde::{Deserialize, Serialize};

const SETTINGS: [&str; 2] = ["nodegroups", "target_aliases"];

/// A map of the settings that give names in a target their meaning.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Definitions(Packed);

impl Definitions {
    /// The definitions are checked here, where an error can name the file and the line.
    pub(crate) fn from_config(config: &Config) -> Result<Self, ConfigError> {
        Parser::from_config(config)?.with_aliases(config)?;
        let settings = Fields::from_iter(SETTINGS.map(|name| (name, config.value(name))));
        let packed = (settings.packed()).map_err(|error| config.error(SETTINGS[0], error))?;
        Ok(Self(packed))
    }

    pub(super) fn parser(&self) -> Result<Parser, ConfigError> {
        let mut config = Config::default();
        for name in SETTINGS {
            if let Some(value) = self.0.view().get(name) {
                config.set(name, Value::from(value));
            }
        }
        Parser::from_config(&config)?.with_aliases(&config)
    }
}
