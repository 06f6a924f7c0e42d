//! One shape for filters, tests, methods and functions, with arguments bound as Python binds them.

use std::sync::Arc;

use minijinja::value::{Rest, ValueKind, ValueOrKwargs};
use minijinja::{State, Value};

use super::values::{self, defined};
use super::{Globals, Result, problem};

/// A name, its parameters, and its code. A filter's value, or a method's object, is the first
/// parameter. One that ends in `?` may be undefined, and `*` takes any other arguments.
pub(super) type Builtin = (
    &'static str,
    &'static str,
    fn(&Call<'_, '_, '_>) -> Result<Value>,
);

pub(super) struct Call<'a, 's, 'e> {
    pub(super) state: &'a State<'s, 'e>,
    parameters: &'static str,
    named: Vec<Option<Value>>,
    pub(super) rest: Vec<Value>,
    pub(super) keywords: Vec<(Value, Value)>,
}

pub(super) fn find(tables: &[&'static [Builtin]], name: &str) -> Option<&'static Builtin> {
    tables
        .iter()
        .copied()
        .flatten()
        .find(|builtin| builtin.0 == name)
}

/// In the form that minijinja takes.
pub(super) fn wrap(
    builtin: &'static Builtin,
) -> impl Fn(&State<'_, '_>, Rest<ValueOrKwargs>) -> Result<Value> + Send + Sync + 'static {
    move |state, arguments| invoke(builtin, state, arguments.into_values())
}

pub(super) fn invoke(
    &(name, parameters, run): &Builtin,
    state: &State<'_, '_>,
    mut arguments: Vec<Value>,
) -> Result<Value> {
    let names = || parameters.split_whitespace().filter(|name| *name != "*");
    let keywords = arguments
        .pop_if(|last| last.is_kwargs())
        .map(|given| values::entries(&given))
        .transpose()?;
    let mut arguments = arguments.into_iter();
    let mut call = Call {
        state,
        parameters,
        named: names().map(|_| arguments.next()).collect(),
        rest: arguments.collect(),
        keywords: Vec::new(),
    };
    for (key, value) in keywords.into_iter().flatten() {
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
    values::valid(&result)?;
    // minijinja cannot see the work that is done here.
    let size = |value: &Value| {
        value
            .as_bytes()
            .map_or_else(|| value.len().unwrap_or(0), |bytes| bytes.len() / 64)
    };
    let is_passed_on = call
        .named
        .first()
        .and_then(Option::as_ref)
        .is_some_and(|first| minijinja::tests::is_sameas(first, &result));
    state.consume_fuel(if is_passed_on {
        0
    } else {
        size(&result) as u64
    })?;
    Ok(result)
}

impl Call<'_, '_, '_> {
    fn position(&self, name: &str) -> Option<usize> {
        self.parameters
            .split_whitespace()
            .position(|own| own.trim_end_matches('?') == name)
    }

    pub(super) fn globals(&self) -> Result<Arc<Globals>> {
        Globals::of(self.state)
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
        (value.as_str().filter(|_| value.kind() == ValueKind::String))
            .ok_or_else(|| problem(format!("'{name}' must be text, not {}", value.kind())))
    }

    pub(super) fn optional_str(&self, name: &str) -> Result<Option<&str>> {
        self.optional(name).map(|_| self.str(name)).transpose()
    }

    /// Any value, as Python's `str()` gives it.
    pub(super) fn text(&self, name: &str) -> Result<String> {
        values::text(self.value(name)?)
    }

    pub(super) fn int(&self, name: &str) -> Result<Option<i64>> {
        let whole = |value: &Value| {
            value
                .as_i64()
                .filter(|_| value.is_integer() || value.kind() == ValueKind::Bool)
        };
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
