//! The keys of a pillar that restrict what a minion runs. They are kept when the rest is lost.

const KEYS: [&str; 4] = [
    "minion_blackout",
    "minion_blackout_whitelist",
    "cmd_blacklist_glob",
    "cmd_whitelist_glob",
];

pub(crate) fn is_guard(key: &salt_rs_model::Value) -> bool {
    key.as_str().is_some_and(|key| KEYS.contains(&key))
}
