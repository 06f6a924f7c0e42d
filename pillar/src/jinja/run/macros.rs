//! Calling a macro.

use std::sync::Arc;

use minijinja::Value;

use super::State;
use super::scope::Scope;
use crate::jinja::call::Arguments;
use crate::jinja::parse::tree::Macro;
use crate::jinja::{Result, problem, values};

/// A macro, with the scope that it was defined in.
pub(crate) struct Closure {
    definition: Arc<Macro>,
    scope: Arc<Scope>,
}

values::opaque!(Closure);

impl Closure {
    pub(super) fn of(definition: &Arc<Macro>, scope: &Arc<Scope>) -> Value {
        Value::from_object(Self {
            definition: definition.clone(),
            scope: scope.clone(),
        })
    }

    pub(super) fn call(&self, state: &Arc<State>, arguments: Arguments) -> Result<Value> {
        let Macro {
            name,
            parameters,
            body,
            ..
        } = &*self.definition;
        let Arguments {
            positional,
            mut keywords,
        } = arguments;
        let mut positional = positional.into_iter();
        let mut named = |name: &str| {
            let position = keywords
                .iter()
                .position(|(key, _)| key.as_str() == Some(name));
            position.map(|position| keywords.remove(position).1)
        };
        let given = Vec::from_iter(
            parameters
                .iter()
                .map(|(name, _)| positional.next().or_else(|| named(name))),
        );
        let mut specials = Vec::new();
        if self.definition.takes_caller {
            specials.push(("caller", named("caller").unwrap_or(Value::UNDEFINED)));
        }
        if self.definition.takes_varargs {
            specials.push(("varargs", values::checked_tuple(positional.collect())?));
        } else if positional.len() > 0 {
            return Err(problem(format!(
                "the macro '{name}' takes at most {} arguments",
                parameters.len()
            )));
        }
        if self.definition.takes_kwargs {
            specials.push(("kwargs", values::dict(keywords)?));
        } else if let Some((key, _)) = keywords.first() {
            return Err(problem(format!(
                "the macro '{name}' does not take '{key}' here"
            )));
        }

        self.scope.within(body, |inner| {
            for (name, value) in specials {
                inner.set(&name.into(), value);
            }
            for ((name, _), value) in parameters.iter().zip(&given) {
                inner.set(name, value.clone().unwrap_or(Value::UNDEFINED));
            }
            // Defaults are worked out at each call, and see the other parameters.
            for ((name, default), value) in parameters.iter().zip(&given) {
                if let (Some(default), None) = (default, value) {
                    inner.set(name, state.evaluate(default, inner)?);
                }
            }
            let mut output = String::new();
            state.run(&body.statements, inner, &mut output)?;
            Ok(output.into())
        })
    }
}
