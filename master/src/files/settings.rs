//! The settings of the file server.

use salt_rs_model::{Config, ConfigError, Fields, HashType, Value, yaml};
use salt_rs_targeting::NamePattern;

/// The master's settings that shape a state run, with their defaults.
const STATE_SETTINGS: &str = "
{renderer: jinja|yaml, failhard: false, state_top: top.sls, state_top_saltenv: null, nodegroups: {},
 top_file_merging_strategy: merge, env_order: [], default_top: base, state_auto_order: true,
 state_events: false, state_aggregate: false, jinja_env: {}, jinja_sls_env: {},
 jinja_lstrip_blocks: false, jinja_trim_blocks: false}";

pub(crate) struct FileSettings {
    ignored: Vec<NamePattern>,
    pub(super) hash_type: HashType,
    pub(super) chunk_bytes: u64,
    /// The value of each of [`STATE_SETTINGS`].
    pub(super) for_states: Fields,
}

impl FileSettings {
    pub(crate) fn from_config(config: &Config) -> Result<Self, ConfigError> {
        Ok(Self {
            ignored: ignore_patterns(config)?,
            hash_type: HashType::from_config(config)?,
            chunk_bytes: config
                .number("file_buffer_size", 1..=32 << 20)?
                .unwrap_or(1 << 20),
            for_states: state_settings(config),
        })
    }

    /// Whether `file_ignore_glob` or `file_ignore_regex` matches `name`.
    pub(super) fn ignores(&self, name: &str) -> bool {
        self.ignored.iter().any(|pattern| pattern.matches(name))
    }
}

fn ignore_patterns(config: &Config) -> Result<Vec<NamePattern>, ConfigError> {
    let mut patterns = Vec::new();
    for glob in config.texts("file_ignore_glob")? {
        patterns.push(NamePattern::glob(&glob));
    }
    for regex in config.texts("file_ignore_regex")? {
        if regex.is_empty() {
            continue;
        }
        let Some(pattern) = NamePattern::search(&regex) else {
            let problem = format!("'{regex}' is not a valid regex");
            return Err(config.error("file_ignore_regex", problem));
        };
        patterns.push(pattern);
    }
    Ok(patterns)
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
