//! The keys of a pillar that restrict what a minion runs. They are kept when the rest is lost, since
//! Salt may well render a file that salt-rs cannot.

use salt_rs_model::{Map, Value, yaml};

use crate::jinja;

/// `minion_blackout_whitelist` only loosens a blackout, so it may be lost.
const KEYS: [&str; 3] = [
    "minion_blackout",
    "cmd_blacklist_glob",
    "cmd_whitelist_glob",
];
/// Stands for the output of a tag. YAML refuses it.
const GAP: char = '\0';

pub(crate) fn is_guard(key: &Value) -> bool {
    key.as_str().is_some_and(|key| KEYS.contains(&key))
}

/// The guards and the `include` that an SLS file has outside all of its tags.
pub(crate) fn written_in(source: &str) -> Map {
    let text = jinja::fixed_text(source, GAP).unwrap_or_default();
    let mut entries = Vec::<String>::new();
    for line in text.split_inclusive('\n') {
        match entries.last_mut() {
            Some(entry) if line.starts_with([' ', '-', '#', '\n']) => *entry += line,
            _ => entries.push(line.into()),
        }
    }
    let loaded = entries
        .iter()
        .filter_map(|entry| yaml::load(entry).ok()?.as_map().cloned());
    loaded
        .flatten()
        .filter(|(key, _)| is_guard(key) || key.as_str() == Some("include"))
        .collect()
}
