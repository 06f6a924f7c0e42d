//! The settings of the file server.

use salt_rs_model::{Config, ConfigError, Fields, HashType, Value, yaml};

/// The master's settings that shape a state run, with their defaults.
const STATE_SETTINGS: &str = "
{renderer: jinja|yaml, failhard: false, state_top: top.sls, state_top_saltenv: null, nodegroups: {},
 top_file_merging_strategy: merge, env_order: [], default_top: base, state_auto_order: true,
 state_events: false, state_aggregate: false, jinja_env: {}, jinja_sls_env: {},
 jinja_lstrip_blocks: false, jinja_trim_blocks: false}";

pub(crate) struct FileSettings {
    pub(super) hash_type: HashType,
    pub(super) chunk_bytes: u64,
    /// The value of each of [`STATE_SETTINGS`].
    pub(super) for_states: Fields,
}

impl FileSettings {
    pub(crate) fn from_config(config: &Config) -> Result<Self, ConfigError> {
        Ok(Self {
            hash_type: HashType::from_config(config)?,
            chunk_bytes: config
                .number("file_buffer_size", 1..=32 << 20)?
                .unwrap_or(1 << 20),
            for_states: state_settings(config),
        })
    }
}

fn state_settings(config: &Config) -> Fields {
    let Ok(Value::Map(defaults)) = yaml::load(STATE_SETTINGS) else {
        unreachable!("the defaults are a map");
    };
    Fields::from_iter(defaults.iter().map(|(name, default)| {
        let given = name.as_str().and_then(|name| config.value(name));
        (name, given.unwrap_or(default))
    }))
}
