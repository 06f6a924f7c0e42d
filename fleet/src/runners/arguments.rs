//! Binding the words of a command line to a runner's parameters, as Python binds a call.

use std::collections::HashMap;
use std::fmt::Display;

use salt_rs_model::{Config, Value, args};

use super::Runner;
use crate::FleetError;

pub(crate) struct Arguments<'a> {
    runner: &'static Runner,
    words: HashMap<&'static str, &'a str>,
}

impl<'a> Arguments<'a> {
    pub(super) fn bind(runner: &'static Runner, words: &'a [String]) -> Result<Self, FleetError> {
        let declared = || runner.parameters.split_whitespace();
        let names = || declared().map(|name| name.trim_matches(['[', ']']));
        let mut bound = Self {
            runner,
            words: HashMap::new(),
        };
        let mut positions = names();
        for word in words {
            let (name, value) = match args::split_keyword(word) {
                // Base64 often ends in `=`, and what comes before that may be a secret.
                Some((keyword, "")) if !names().any(|name| name == keyword) => {
                    return Err(bound.error("a value that ends in '=' needs NAME= before it"));
                }
                Some((keyword, value)) => {
                    let name = names().find(|name| *name == keyword);
                    (
                        name.ok_or_else(|| bound.error(format!("it has no keyword '{keyword}'")))?,
                        value,
                    )
                }
                None => (
                    positions
                        .next()
                        .ok_or_else(|| bound.error("too many arguments"))?,
                    &**word,
                ),
            };
            if bound.words.insert(name, value).is_some() {
                return Err(bound.error(format!("{name} is given twice")));
            }
        }
        match declared().find(|name| !name.starts_with('[') && !bound.words.contains_key(name)) {
            Some(name) => Err(bound.missing(name)),
            None => Ok(bound),
        }
    }

    /// It never quotes a value, which could be a secret on its way into the cache.
    pub(crate) fn error(&self, problem: impl Display) -> FleetError {
        let (name, usage) = (self.runner.name, self.runner.usage());
        FleetError::Call(format!(
            "Passed invalid arguments to {name}: {problem}\nusage: {usage}"
        ))
    }

    pub(crate) fn missing(&self, name: &str) -> FleetError {
        self.error(format!("{name} is missing"))
    }

    /// The word as it was typed.
    pub(crate) fn word(&self, name: &str) -> Option<&'a str> {
        self.words.get(name).copied()
    }

    /// Null if it was left out, which Salt does not tell from `None`.
    pub(crate) fn value(&self, name: &str) -> Value {
        self.word(name).map_or(Value::Null, args::parse_value)
    }

    /// A name. As in Salt it is read as YAML first, so the key `007` is `7` unless it is quoted.
    pub(crate) fn text(&self, name: &str) -> Result<Option<String>, FleetError> {
        match self.value(name) {
            Value::Null => Ok(None),
            value => (value.scalar_text().map(Some))
                .ok_or_else(|| self.error(format!("{name} must be text, not a list or a map"))),
        }
    }

    pub(crate) fn required_text(&self, name: &str) -> Result<String, FleetError> {
        self.text(name)?.ok_or_else(|| self.missing(name))
    }

    pub(crate) fn flag(&self, name: &str) -> Result<bool, FleetError> {
        match self.value(name) {
            Value::Null | Value::Bool(false) | Value::Int(0) => Ok(false),
            Value::Bool(true) | Value::Int(1) => Ok(true),
            _ => Err(self.error(format!("{name} must be True or False"))),
        }
    }

    /// The master's config, with the `cachedir` argument in place of the setting.
    pub(crate) fn config(&self, master: &Config) -> Result<Config, FleetError> {
        let mut config = master.clone();
        if let Some(cachedir) = self.text("cachedir")? {
            config.set("cachedir", cachedir);
        }
        Ok(config)
    }
}
