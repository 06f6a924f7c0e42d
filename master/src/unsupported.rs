//! The settings of a master that salt-rs does not carry out.

use salt_rs_model::{Config, ConfigError, Unsupported};

/// Each of these is unsupported whenever it is true or not empty.
const FEATURES: [(&str, &str); 22] = [
    ("client_acl", "access for other users"),
    ("client_acl_blacklist", "access for other users"),
    ("cluster_id", "a master cluster"),
    ("engines", "running engines"),
    ("event_return", "sending events to a returner"),
    ("ext_job_cache", "an external job cache"),
    ("external_auth", "external authentication"),
    ("file_recv", "receiving files from minions"),
    ("fips_mode", "restricting algorithms to FIPS"),
    ("master_tops", "external top data"),
    ("open_mode", "letting in any key"),
    ("order_masters", "a syndic"),
    ("peer", "peer publishing"),
    ("peer_run", "peer publishing"),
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

/// Every unsupported setting that is in use.
pub(crate) fn in_use(config: &Config) -> Result<Unsupported<'_>, ConfigError> {
    let mut found = Unsupported::new(config)?;
    found.when_on(&FEATURES);
    found.unless_among(&CHOICES)?;
    salt_rs_pillar::Compiler::check_support(config, &mut found)?;
    Ok(found)
}
