//! One shape for filters, tests, methods and functions, with arguments bound as Python binds them.

use std::sync::Arc;

use minijinja::Value;

use super::run::State;
use super::values::{self, defined};
use super::{Result, printing, problem};

/// Its names, its parameters, and its code. A filter's value, or a method's object, is the first
/// parameter. One that ends in `?` may be undefined, and `*` takes any other arguments.
pub(super) type Builtin = (&'static str, &'static str, fn(&Call<'_>) -> Result<Value>);

#[derive(Clone, Default)]
pub(super) struct Arguments {
    pub(super) positional: Vec<Value>,
    pub(super) keywords: Vec<(Value, Value)>,
}

impl Arguments {
    pub(super) fn after(mut self, first: Value) -> Self {
        self.positional.insert(0, first);
        self
    }
}

pub(super) struct Call<'a> {
    pub(super) state: &'a Arc<State>,
    parameters: &'static str,
    named: Vec<Option<Value>>,
    pub(super) rest: Vec<Value>,
    pub(super) keywords: Vec<(Value, Value)>,
}

pub(super) fn find(tables: &[&'static [Builtin]], name: &str) -> Option<&'static Builtin> {
    let is_named = |(names, ..): &&Builtin| {
        names.len() >= name.len() && names.split(' ').any(|own| own == name)
    };
    tables.iter().copied().flatten().find(is_named)
}

pub(super) fn invoke(
    &(name, parameters, run): &Builtin,
    state: &Arc<State>,
    arguments: Arguments,
) -> Result<Value> {
    state.spend(1)?;
    let name = name.split(' ').next().unwrap_or(name);
    let names = || parameters.split_whitespace().filter(|name| *name != "*");
    let mut positional = arguments.positional.into_iter();
    let mut call = Call {
        state,
        parameters,
        named: names().map(|_| positional.next()).collect(),
        rest: positional.collect(),
        keywords: Vec::new(),
    };
    for (key, value) in arguments.keywords {
        match key.as_str().and_then(|key| call.position(key)) {
            Some(position) if call.named[position].is_none() => call.named[position] = Some(value),
            None if parameters.contains('*') => call.keywords.push((key, value)),
            _ => return Err(problem(format!("{name} does not take '{key}' here"))),
        }
    }
    if !call.rest.is_empty() && !parameters.contains('*') {
        return Err(problem(format!(
            "{name} takes at most {} arguments in salt-rs",
            call.named.len()
        )));
    }
    for (_, value) in names()
        .zip(&call.named)
        .filter(|(name, _)| !name.ends_with('?'))
    {
        value.as_ref().map(defined).transpose()?;
    }
    let result = run(&call)?;
    let first = call.named.first().and_then(Option::as_ref);
    match first.is_some_and(|first| minijinja::tests::is_sameas(first, &result)) {
        true => Ok(result),
        false => state.spend_on(result),
    }
}

impl Call<'_> {
    fn position(&self, name: &str) -> Option<usize> {
        self.parameters
            .split_whitespace()
            .position(|own| own.trim_end_matches('?') == name)
    }

    pub(super) fn all_arguments(&self) -> impl Iterator<Item = &Value> {
        let keywords = self.keywords.iter().map(|(_, value)| value);
        self.named
            .iter()
            .flatten()
            .chain(&self.rest)
            .chain(keywords)
    }

    /// The argument as it was given, even `None`.
    pub(super) fn given(&self, name: &str) -> Option<&Value> {
        self.named.get(self.position(name)?)?.as_ref()
    }

    /// `None` if it was left out, or is `None`.
    pub(super) fn optional(&self, name: &str) -> Option<&Value> {
        self.given(name).filter(|value| !value.is_none())
    }

    pub(super) fn value(&self, name: &str) -> Result<&Value> {
        self.given(name)
            .ok_or_else(|| problem(format!("the argument '{name}' is missing")))
    }

    pub(super) fn flag(&self, name: &str) -> bool {
        self.given(name).is_some_and(Value::is_true)
    }

    pub(super) fn str(&self, name: &str) -> Result<&str> {
        let value = self.value(name)?;
        values::as_text(value)
            .ok_or_else(|| problem(format!("'{name}' must be text, not {}", value.kind())))
    }

    pub(super) fn optional_str(&self, name: &str) -> Result<Option<&str>> {
        self.optional(name).map(|_| self.str(name)).transpose()
    }

    /// Any value, as Python's `str()` gives it.
    pub(super) fn text(&self, name: &str) -> Result<String> {
        printing::text(self.value(name)?)
    }

    pub(super) fn int(&self, name: &str) -> Result<Option<i64>> {
        let whole = |value: &Value| values::whole(value)?.try_into().ok();
        self.optional(name)
            .map(|value| {
                whole(value).ok_or_else(|| problem(format!("'{name}' must be a whole number")))
            })
            .transpose()
    }

    pub(super) fn items(&self, name: &str) -> Result<Vec<Value>> {
        values::items(self.value(name)?)
    }
}
