//! Binding the words of a command line to a runner's parameters, as Python binds a call.

use std::collections::HashMap;
use std::fmt::Display;

use salt_rs_model::{Config, Value, args};
use salt_rs_targeting::TargetKind;

use crate::FleetError;

/// How a runner is called.
#[derive(Debug)]
pub struct Signature {
    /// Such as `cache.grains`.
    pub name: &'static str,
    /// In order. Those in brackets are optional.
    pub parameters: &'static str,
    /// What it does, in a sentence.
    pub summary: &'static str,
}

impl Signature {
    /// Whether it has a target, which comparisons can narrow.
    pub fn has_target(&self) -> bool {
        self.parameters.contains("tgt")
    }

    /// Its name and parameters.
    pub fn usage(&self) -> String {
        format!("{} {}", self.name, self.parameters)
            .trim_end()
            .into()
    }
}

/// The words of a call, by the name of their parameter.
pub struct Arguments<'a> {
    runner: &'static Signature,
    words: HashMap<&'static str, &'a str>,
}

impl<'a> Arguments<'a> {
    /// `words` are positional or `name=value`.
    pub fn bind(runner: &'static Signature, words: &'a [String]) -> Result<Self, FleetError> {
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

    /// A wrong call. It must never quote a value, which could be a secret on its way into the cache.
    pub fn error(&self, problem: impl Display) -> FleetError {
        let name = self.runner.name;
        let usage = self.runner.usage();
        FleetError::Call(format!(
            "Passed invalid arguments to {name}: {problem}\nusage: {usage}"
        ))
    }

    pub(crate) fn missing(&self, name: &str) -> FleetError {
        self.error(format!("{name} is missing"))
    }

    /// The word as it was typed.
    pub fn word(&self, name: &str) -> Option<&'a str> {
        self.words.get(name).copied()
    }

    /// Null if it was left out, which Salt does not tell from `None`.
    pub fn value(&self, name: &str) -> Value {
        self.word(name).map_or(Value::Null, args::parse_value)
    }

    /// A name. As in Salt it is read as YAML first, so the key `007` is `7` unless it is quoted.
    pub fn text(&self, name: &str) -> Result<Option<String>, FleetError> {
        match self.value(name) {
            Value::Null => Ok(None),
            value => (value.scalar_text().map(Some))
                .ok_or_else(|| self.error(format!("{name} must be text, not a list or a map"))),
        }
    }

    pub(crate) fn required_text(&self, name: &str) -> Result<String, FleetError> {
        self.text(name)?.ok_or_else(|| self.missing(name))
    }

    /// `True` or `False`, and false if it was left out.
    pub fn flag(&self, name: &str) -> Result<bool, FleetError> {
        match self.value(name) {
            Value::Null | Value::Bool(false) | Value::Int(0) => Ok(false),
            Value::Bool(true) | Value::Int(1) => Ok(true),
            _ => Err(self.error(format!("{name} must be True or False"))),
        }
    }

    /// What `tgt_type` and `tgt` say, if there is a `tgt`.
    pub fn target(&self) -> Result<Option<(TargetKind, String)>, FleetError> {
        let kind = match self.text("tgt_type")? {
            None => TargetKind::Glob,
            Some(name) => TargetKind::from_name(&name).ok_or_else(|| {
                let names = Vec::from_iter(TargetKind::names()).join(", ");
                self.error(format!("tgt_type '{name}' is not one of {names}"))
            })?,
        };
        let text = match (self.value("tgt"), kind) {
            (Value::Null, _) => return Ok(None),
            (Value::Str(text), _) => text,
            (Value::List(items), TargetKind::List | TargetKind::Compound) => {
                let words: Option<Vec<_>> = items.iter().map(Value::scalar_text).collect();
                let words = words.ok_or_else(|| self.error("tgt must be a flat list"))?;
                words.join(if kind == TargetKind::List { "," } else { " " })
            }
            // YAML would make a number of the id `007`, and a list of the glob `[ab]`.
            _ => self.word("tgt").unwrap_or_default().into(),
        };
        Ok(Some((kind, text)))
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
