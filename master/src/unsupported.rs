//! Settings that would change who gets in, or what a minion receives or runs, and that salt-rs does
//! not carry out. Ignoring one quietly would be worse than not starting.

use salt_rs_model::{Config, ConfigError, Value};

const IGNORE: &str = "ignore_unsupported";

/// Each of these is unsupported whenever it is true or not empty.
const FEATURES: [(&str, &str); 24] = [
    ("client_acl", "access for other users"),
    ("client_acl_blacklist", "access for other users"),
    ("cluster_id", "a master cluster"),
    ("engines", "running engines"),
    ("event_return", "sending events to a returner"),
    ("ext_job_cache", "an external job cache"),
    ("ext_pillar", "external pillar"),
    ("external_auth", "external authentication"),
    ("file_recv", "receiving files from minions"),
    ("fips_mode", "restricting algorithms to FIPS"),
    ("master_tops", "external top data"),
    ("open_mode", "letting in any key"),
    ("order_masters", "a syndic"),
    ("peer", "peer publishing"),
    ("peer_run", "peer publishing"),
    ("pillar_opts", "putting the master's config in pillar"),
    ("publisher_acl", "access for other users"),
    ("publisher_acl_blacklist", "access for other users"),
    ("reactor", "the reactor"),
    (
        "require_minion_sign_messages",
        "checking a second signature on returns",
    ),
    ("schedule", "the master's scheduler"),
    ("ssl", "TLS on the transport"),
    ("syndic_master", "a syndic"),
    ("transport_opts", "a second transport"),
];

/// Each of these is unsupported unless it names only the given words.
const CHOICES: [(&str, &[&str], &str); 3] = [
    ("auth_mode", &["1"], "another mode than 1"),
    (
        "fileserver_backend",
        &["roots"],
        "another backend than roots",
    ),
    (
        "master_job_cache",
        &["local_cache"],
        "another job cache than local_cache",
    ),
];

/// Whether the operator has said to carry on without the feature behind `setting`.
pub(crate) fn is_ignored(config: &Config, setting: &str) -> Result<bool, ConfigError> {
    Ok(config.texts(IGNORE)?.iter().any(|name| name == setting))
}

/// The last line of any message about `settings`.
pub(crate) fn way_out(settings: &[&str]) -> String {
    format!(
        "To start all the same, add '{IGNORE}: [{}]' to the config",
        settings.join(", ")
    )
}

/// Every unsupported setting that is in use, each with an error that gives its place.
pub(crate) fn in_use(config: &Config) -> Result<Vec<(&'static str, ConfigError)>, ConfigError> {
    let mut found = Vec::from_iter(FEATURES.into_iter().filter(|(name, _)| is_on(config, name)));
    for (name, known, feature) in CHOICES {
        if config
            .texts(name)?
            .iter()
            .any(|word| !known.contains(&word.as_str()))
        {
            found.push((name, feature));
        }
    }
    let mut errors = Vec::new();
    for (name, feature) in found {
        if !is_ignored(config, name)? {
            errors.push((
                name,
                config.error(name, format!("salt-rs does not support {feature}")),
            ));
        }
    }
    Ok(errors)
}

fn is_on(config: &Config, name: &str) -> bool {
    match config.value(name) {
        None | Some(Value::Null) => false,
        Some(Value::List(items)) => !items.is_empty(),
        Some(Value::Map(map)) => map.iter().next().is_some(),
        Some(Value::Str(text)) if text.is_empty() || text == "None" => false,
        Some(_) => !matches!(config.flag(name), Ok(Some(false))),
    }
}
