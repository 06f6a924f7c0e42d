//! One shape for filters, tests, methods and functions, with arguments bound as Python binds them.

use std::fmt::Display;
use std::sync::Arc;

use minijinja::Value;
use salt_rs_model::binding::{GivenTwice, bind};
use smallvec::SmallVec;

use super::run::State;
use super::values::{self, defined};
use super::{Result, printing, problem};

/// A filter, test, method or function: its names, its parameters and its code.
///
/// Names and parameters are separated by spaces. A filter's value, or a method's object, is the first
/// parameter. One that ends in `?` may be undefined, and a last `*` takes any other arguments.
pub(super) type Builtin = (&'static str, &'static str, fn(&Call<'_>) -> Result<Value>);

/// The names of parameters. They stay off the heap, because a loop can make millions of calls.
pub(super) type Names<'a> = SmallVec<[&'a str; 6]>;

#[derive(Clone, Default)]
pub(super) struct Arguments {
    pub(super) positional: Vec<Value>,
    pub(super) keywords: Vec<(Value, Value)>,
}

impl Arguments {
    /// These arguments, with `first` put before them.
    pub(super) fn after(mut self, first: Value) -> Self {
        self.positional.insert(0, first);
        self
    }
}

/// A call of a [`Builtin`], with its arguments bound.
pub(super) struct Call<'a> {
    pub(super) state: &'a Arc<State>,
    parameters: &'a [&'static str],
    /// The value of each parameter.
    named: Vec<Option<Value>>,
    /// The positional arguments that `*` took.
    pub(super) rest: Vec<Value>,
    /// The keywords that `*` took.
    pub(super) keywords: Vec<(Value, Value)>,
}

pub(super) fn find(tables: &[&'static [Builtin]], name: &str) -> Option<&'static Builtin> {
    let is_named = |(names, ..): &&Builtin| {
        names.len() >= name.len() && names.split(' ').any(|own| own == name)
    };
    tables.iter().copied().flatten().find(is_named)
}

pub(super) fn invoke(
    &(aliases, signature, run): &Builtin,
    state: &Arc<State>,
    arguments: Arguments,
) -> Result<Value> {
    state.spend(1)?;
    let name = || aliases.split(' ').next().unwrap_or(aliases);
    let refuse =
        |keyword: &dyn Display| problem(format!("{} does not take '{keyword}' here", name()));
    let declared = || {
        signature
            .split_ascii_whitespace()
            .filter(|word| *word != "*")
    };
    let parameters = Names::from_iter(declared().map(|word| word.trim_end_matches('?')));
    let bound = bind(
        &parameters,
        parameters.len(),
        arguments.positional,
        arguments.keywords,
        Value::as_str,
    )
    .map_err(|GivenTwice(keyword)| refuse(&keyword))?;
    if !signature.ends_with('*') {
        if let Some((keyword, _)) = bound.extra_keywords.first() {
            return Err(refuse(keyword));
        }
        if !bound.extra.is_empty() {
            return Err(problem(format!(
                "{} takes at most {} arguments in salt-rs",
                name(),
                parameters.len()
            )));
        }
    }
    for (parameter, value) in declared().zip(&bound.named) {
        if let Some(value) = value
            && !parameter.ends_with('?')
        {
            defined(value)?;
        }
    }
    let call = Call {
        state,
        parameters: &parameters,
        named: bound.named,
        rest: bound.extra,
        keywords: bound.extra_keywords,
    };
    let result = run(&call)?;
    // A value that is only passed through was counted when it was made.
    let first = call.named.first().and_then(Option::as_ref);
    if first.is_some_and(|first| minijinja::tests::is_sameas(first, &result)) {
        return Ok(result);
    }
    state.spend_on(result)
}

impl Call<'_> {
    pub(super) fn all_arguments(&self) -> impl Iterator<Item = &Value> {
        let keywords = self.keywords.iter().map(|(_, value)| value);
        self.named
            .iter()
            .flatten()
            .chain(&self.rest)
            .chain(keywords)
    }

    /// The argument as it was given, even if that is Python's `None`.
    pub(super) fn given(&self, name: &str) -> Option<&Value> {
        let position = self.parameters.iter().position(|own| *own == name)?;
        self.named[position].as_ref()
    }

    /// The argument, unless it was left out or is Python's `None`.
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

    /// An argument of any type, as Python's `str()` gives it.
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
