//! `external_auth`: the rules of users whom a backend of Python Salt vouches for.

use salt_rs_model::{Config, ConfigError, Map, Value};
use salt_rs_targeting::{NamePattern, Parser};

use super::rules::{EXTERNAL_AUTH, Findings, Rule, RuleReader};

/// Rules are read for each request, because a backend can supply them.
#[derive(Debug, Default)]
pub(super) struct ExternalRules {
    config: Config,
    parser: Parser,
    /// `permissive_acl`: whether `*` counts for a user who has an entry.
    is_permissive: bool,
}

impl ExternalRules {
    pub(super) fn from_config(
        config: &Config,
        findings: &mut Findings,
    ) -> Result<Self, ConfigError> {
        let backends = match config
            .value(EXTERNAL_AUTH)
            .filter(|value| value.is_truthy())
        {
            None => return Ok(Self::default()),
            Some(Value::Map(backends)) => backends,
            Some(_) => {
                return Err(config.error(EXTERNAL_AUTH, "expected a map from backends to users"));
            }
        };
        let rules = Self {
            config: config.clone(),
            parser: Parser::from_config(config)?,
            is_permissive: config.flag("permissive_acl")?.unwrap_or(false),
        };
        for (key, list) in backends
            .iter()
            .filter_map(|(_, users)| users.as_map())
            .flat_map(entries)
        {
            let mut reader = rules.reader(&key, findings);
            if key != "*" && key.contains(['*', '?', '[']) {
                reader.note_loose("the key is a glob, and so holds for every user that it matches");
            }
            reader.rules(list);
        }
        Ok(rules)
    }

    fn reader<'a>(&'a self, owner: &'a str, findings: &'a mut Findings) -> RuleReader<'a> {
        RuleReader {
            config: &self.config,
            setting: EXTERNAL_AUTH,
            owner,
            parser: &self.parser,
            findings,
        }
    }

    /// What the config lists for the user `name` of `backend`, who is in `groups`.
    pub(super) fn configured(&self, backend: &str, name: &str, groups: &[&str]) -> Vec<Value> {
        let users =
            (self.config.value(EXTERNAL_AUTH)).and_then(|all| all.as_map()?.at(backend)?.as_map());
        let mut rules = Vec::new();
        let mut for_everyone: &[Value] = &[];
        let mut has_own_entry = false;
        for (key, list) in users.into_iter().flat_map(entries) {
            let Value::List(list) = list else { continue };
            match key.strip_suffix('%') {
                _ if key == "*" => for_everyone = list,
                Some(group) if groups.contains(&group) => rules.extend_from_slice(list),
                None if NamePattern::glob(&key).matches(name) => {
                    has_own_entry = true;
                    rules.extend_from_slice(list);
                }
                _ => {}
            }
        }
        if self.is_permissive || !has_own_entry {
            rules.extend_from_slice(for_everyone);
        }
        rules
    }

    pub(super) fn read(&self, list: &Value) -> Vec<Rule> {
        self.reader("", &mut Findings::default()).rules(list)
    }
}

/// The users and groups of one backend. A key that starts with `^` is an option of the backend.
fn entries(users: &Map) -> impl Iterator<Item = (String, &Value)> {
    let named = users
        .iter()
        .filter_map(|(key, list)| Some((key.scalar_text()?, list)));
    named.filter(|(key, _)| !key.starts_with('^'))
}
