//! A runner's parameters, and the values that a call gives them.

use std::fmt::Display;

use salt_rs_model::{Config, Map, Value, binding};
use salt_rs_targeting::TargetKind;

use crate::{FleetError, FleetErrorKind};

/// How a runner is called.
#[derive(Debug)]
pub struct Signature {
    /// The runner's name, such as `cache.grains`.
    pub name: &'static str,
    /// The names of the parameters, in order. Those in brackets are optional, and a last one in
    /// the form `[NAME=VALUE]...` takes any other keywords.
    pub parameters: &'static str,
    /// What the runner does, in a sentence.
    pub summary: &'static str,
}

impl Signature {
    /// The names of the parameters, in order.
    pub fn names(&self) -> impl Iterator<Item = &'static str> {
        let declared = self.parameters.split_whitespace();
        let named = declared.filter(|name| !name.ends_with("..."));
        named.map(|name| name.trim_matches(['[', ']']))
    }

    /// Whether the runner has a target, which comparisons can narrow.
    pub fn has_target(&self) -> bool {
        self.names().any(|name| name == "tgt")
    }

    /// The runner's name and its parameters.
    pub fn usage(&self) -> String {
        let usage = format!("{} {}", self.name, self.parameters);
        usage.trim_end().into()
    }

    /// The error for a wrong call. `problem` must quote no value, which could be a secret on its
    /// way into the cache.
    pub fn error(&self, problem: impl Display) -> FleetError {
        FleetErrorKind::Call.because(format!(
            "Passed invalid arguments to {}: {problem}\nusage: {}",
            self.name,
            self.usage()
        ))
    }
}

/// The values of one call of a runner, by the name of their parameter.
pub struct Arguments {
    signature: &'static Signature,
    values: Vec<Option<Value>>,
    other_keywords: Map,
}

impl Arguments {
    /// Fails unless each value finds a parameter, and each required parameter a value.
    pub fn bind(
        signature: &'static Signature,
        positional: Vec<Value>,
        keywords: Map,
    ) -> Result<Self, FleetError> {
        let names = Vec::from_iter(signature.names());
        let bound = binding::bind(&names, names.len(), positional, keywords, Value::as_str)
            .map_err(|twice| signature.error(twice))?;
        if let Some((keyword, _)) = bound.extra_keywords.first()
            && !signature.parameters.ends_with("...")
        {
            let keyword = keyword.scalar_text().unwrap_or_default();
            return Err(signature.error(format!("it has no keyword '{keyword}'")));
        }
        if !bound.extra.is_empty() {
            return Err(signature.error("too many arguments"));
        }
        let arguments = Self {
            signature,
            values: bound.named,
            other_keywords: bound.extra_keywords.into_iter().collect(),
        };
        let mut required = signature
            .parameters
            .split_whitespace()
            .filter(|name| !name.starts_with('['));
        match required.find(|name| arguments.given(name).is_none()) {
            Some(name) => Err(arguments.missing(name)),
            None => Ok(arguments),
        }
    }

    /// See [`Signature::error`].
    pub fn error(&self, problem: impl Display) -> FleetError {
        self.signature.error(problem)
    }

    /// The error for a parameter that needs a value.
    pub fn missing(&self, name: &str) -> FleetError {
        self.error(format!("{name} is missing"))
    }

    /// The keywords that name no parameter.
    pub fn other_keywords(&self) -> &Map {
        &self.other_keywords
    }

    /// The value of a parameter, unless the call left it out.
    pub fn given(&self, name: &str) -> Option<&Value> {
        let position = self.signature.names().position(|own| own == name)?;
        self.values[position].as_ref()
    }

    /// The value of a parameter. It is null if it was left out, which Salt does not tell from `None`.
    pub fn value(&self, name: &str) -> &Value {
        self.given(name).unwrap_or(&Value::Null)
    }

    /// A value as text. A number counts as its digits.
    pub fn text(&self, name: &str) -> Result<Option<String>, FleetError> {
        match self.value(name) {
            Value::Null => Ok(None),
            value => match value.scalar_text() {
                Some(text) => Ok(Some(text)),
                None => Err(self.error(format!("{name} must be text, not a list or a map"))),
            },
        }
    }

    /// Like [`text`](Self::text), for a value that must be there.
    pub fn required_text(&self, name: &str) -> Result<String, FleetError> {
        self.text(name)?.ok_or_else(|| self.missing(name))
    }

    /// A list of names, or text that has commas between them.
    pub fn list(&self, name: &str) -> Result<Option<Vec<String>>, FleetError> {
        if let Value::List(items) = self.value(name) {
            let texts = items
                .iter()
                .map(|item| item.scalar_text().unwrap_or_default());
            return Ok(Some(texts.collect()));
        }
        let split = |text: String| text.split(',').map(|part| part.trim().into()).collect();
        Ok(self.text(name)?.map(split))
    }

    /// A value that is `True` or `False`. It is false if it was left out.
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
            (Value::List(items), TargetKind::List | TargetKind::Compound) => {
                let words: Option<Vec<_>> = items.iter().map(Value::scalar_text).collect();
                let words = words.ok_or_else(|| self.error("tgt must be a flat list"))?;
                Some(words.join(if kind == TargetKind::List { "," } else { " " }))
            }
            _ => self.text("tgt")?,
        };
        Ok(text.map(|text| (kind, text)))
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
