//! The settings that say whose rules are whose.

use salt_rs_model::{Config, ConfigError, Map, Value};
use salt_rs_targeting::{NameFilter, NamePattern, Parser};

use super::external::ExternalRules;
use super::rules::{Findings, Rule, RuleReader};
use super::{Invocation, Principal};

const BLACKLIST: &str = "publisher_acl_blacklist";

#[derive(Debug, Default)]
pub(super) struct Policy {
    pub(super) publishers: Vec<Entry<Rule>>,
    /// `sudo_acl`: whether root is held to the rules of the user who ran `sudo`.
    pub(super) binds_sudo: bool,
    pub(super) blacklist: Blacklist,
    peers: Vec<Entry<Rule>>,
    peer_runners: Vec<Entry<NamePattern>>,
    pub(super) external: ExternalRules,
    pub(super) findings: Findings,
}

/// What is allowed to the users or the minions that one key of a setting matches.
#[derive(Debug)]
pub(super) struct Entry<T> {
    pub(super) key: String,
    pattern: NamePattern,
    allowed: Vec<T>,
}

impl<T> Entry<T> {
    pub(super) fn is_for(&self, name: &str) -> bool {
        self.pattern.matches(name)
    }
}

fn allowed_to<'a, T>(entries: &'a [Entry<T>], name: &str) -> Vec<&'a T> {
    let fitting = entries.iter().filter(|entry| entry.is_for(name));
    fitting.flat_map(|entry| &entry.allowed).collect()
}

impl Policy {
    pub(super) fn from_config(config: &Config) -> Result<Self, ConfigError> {
        let parser = Parser::from_config(config)?;
        let mut policy = Self {
            binds_sudo: config.flag("sudo_acl")?.unwrap_or(false),
            blacklist: Blacklist::from_config(config)?,
            ..Self::default()
        };
        for setting in ["publisher_acl", "peer", "peer_run"] {
            for (key, rules) in as_map(config, setting)? {
                let key = key.scalar_text().unwrap_or_default();
                let mut reader = RuleReader {
                    config,
                    setting,
                    owner: &key,
                    parser: &parser,
                    findings: &mut policy.findings,
                };
                let pattern = match setting {
                    "publisher_acl" => Some(NamePattern::glob_or_regex(&key)),
                    _ => reader.minion_pattern(),
                };
                let Some(pattern) = pattern else { continue };
                if setting == "peer_run" {
                    let allowed = reader.runners(&rules);
                    policy.peer_runners.push(Entry {
                        key,
                        pattern,
                        allowed,
                    });
                    continue;
                }
                let allowed = reader.rules(&rules);
                let entries = match setting {
                    "peer" => &mut policy.peers,
                    _ => &mut policy.publishers,
                };
                entries.push(Entry {
                    key,
                    pattern,
                    allowed,
                });
            }
        }
        policy.external = ExternalRules::from_config(config, &mut policy.findings)?;
        Ok(policy)
    }

    pub(super) fn rules_of_publisher(&self, name: &str) -> Vec<&Rule> {
        allowed_to(&self.publishers, name)
    }

    pub(super) fn rules_of_peer(&self, id: &str) -> Vec<&Rule> {
        allowed_to(&self.peers, id)
    }

    pub(super) fn is_peer(&self, id: &str) -> bool {
        self.peers.iter().any(|entry| entry.is_for(id))
            || self.peer_runners.iter().any(|entry| entry.is_for(id))
    }

    pub(super) fn lets_peer_run(&self, id: &str, runner: &str) -> bool {
        let patterns = allowed_to(&self.peer_runners, id);
        patterns.iter().any(|pattern| pattern.matches(runner))
    }
}

fn as_map(config: &Config, setting: &str) -> Result<Map, ConfigError> {
    match config.value(setting).filter(|value| value.is_truthy()) {
        None => Ok(Map::default()),
        Some(Value::Map(map)) => Ok(map.clone()),
        Some(_) => Err(config.error(setting, "expected a map from names to lists")),
    }
}

/// The users who may send no job, and the functions that nobody may send.
#[derive(Debug, Default)]
pub(super) struct Blacklist {
    users: NameFilter,
    functions: NameFilter,
}

impl Blacklist {
    /// A mistake here stops the master, since passing over it would allow what was to be forbidden.
    fn from_config(config: &Config) -> Result<Self, ConfigError> {
        let bad = || {
            config.error(
                BLACKLIST,
                "expected a list under users, one under modules, or both",
            )
        };
        let mut blacklist = Self::default();
        for (key, list) in as_map(config, BLACKLIST)? {
            let texts: Option<Vec<_>> = list.members().iter().map(Value::scalar_text).collect();
            let texts = texts.ok_or_else(bad)?;
            let is_broken = |text: &&String| {
                text.contains(['\\', '(', ')', '|', '^', '$']) && NamePattern::regex(text).is_none()
            };
            if let Some(text) = texts.iter().find(is_broken) {
                return Err(config.error(BLACKLIST, format!("'{text}' is not a regex")));
            }
            let filter = NameFilter::new(&[], &texts);
            match key.as_str() {
                Some("users") => blacklist.users = filter,
                Some("modules") => blacklist.functions = filter,
                _ => return Err(bad()),
            }
        }
        Ok(blacklist)
    }

    pub(super) fn forbids(&self, principal: &Principal, calls: &[Invocation<'_>]) -> bool {
        let is_user = matches!(
            principal,
            Principal::LocalUser(_) | Principal::External { .. }
        );
        is_user && !self.users.admits(&principal.name())
            || calls
                .iter()
                .any(|call| !self.functions.admits(call.function))
    }
}
