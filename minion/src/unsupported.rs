//! The settings of a minion that salt-rs does not carry out.

use salt_rs_model::{Config, ConfigError, Unsupported, Value};

/// Each of these changes how any function runs, or whom the minion trusts.
const FEATURES: [(&str, &str); 11] = [
    ("discovery", "finding a master by broadcast"),
    ("fips_mode", "restricting algorithms to FIPS"),
    ("lock_saltenv", "locking the environment"),
    ("minion_sign_messages", "a second signature on returns"),
    ("open_mode", "trusting any master"),
    ("return", "returners"),
    ("source_address", "choosing the source address"),
    ("source_interface_name", "choosing the source address"),
    ("ssl", "TLS on the transport"),
    ("sudo_user", "running jobs through sudo"),
    ("id_function", "taking the id from a function"),
];

/// What a daemon would do of its own accord.
const DAEMON_FEATURES: [(&str, &str); 4] = [
    ("beacons", "beacons"),
    ("engines", "running engines"),
    ("reactor", "the reactor"),
    ("startup_states", "states on its own minion"),
];

const CHOICES: [(&str, &[&str], &str); 3] = [
    (
        "fileserver_backend",
        &["roots"],
        "another backend than roots",
    ),
    (
        "master_type",
        &["str", "failover", "disable"],
        "another type than str, failover or disable",
    ),
    ("module_executors", &["direct_call"], "executors"),
];

pub(crate) fn for_calls(config: &Config) -> Result<Unsupported<'_>, ConfigError> {
    let mut found = Unsupported::new(config)?;
    found.when_on(&FEATURES);
    found.unless_among(&CHOICES)?;
    Ok(found)
}

pub(crate) fn for_daemons(config: &Config) -> Result<Unsupported<'_>, ConfigError> {
    let mut found = for_calls(config)?;
    found.when_on(&DAEMON_FEATURES);
    // Every Python minion leaves entries of its own in `minion.d/_schedule.conf`.
    let is_operators = |name: &Value| {
        !(name.as_str()).is_some_and(|name| name.starts_with("__") || name == "enabled")
    };
    let schedule = config.value("schedule").and_then(Value::as_map);
    if schedule.is_some_and(|schedule| schedule.iter().any(|(name, _)| is_operators(name))) {
        found.add("schedule", "salt-rs does not support the scheduler");
    }
    Ok(found)
}
