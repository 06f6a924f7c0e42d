//! Calling a macro.

use std::fmt::Display;
use std::sync::Arc;

use minijinja::Value;
use salt_rs_model::binding::{Bound, GivenTwice, bind};

use super::State;
use super::scope::Scope;
use crate::jinja::call::{Arguments, Names};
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
        let definition = &*self.definition;
        let bound = self.bind(arguments)?;
        let mut specials = Vec::new();
        if definition.takes_caller {
            let caller = bound.named[definition.parameters.len()].clone();
            specials.push(("caller", caller.unwrap_or(Value::UNDEFINED)));
        }
        if definition.takes_varargs {
            specials.push(("varargs", values::checked_tuple(bound.extra)?));
        }
        if definition.takes_kwargs {
            specials.push(("kwargs", values::dict(bound.extra_keywords)?));
        }

        self.scope.within(&definition.body, |inner| {
            for (name, value) in specials {
                inner.set(&name.into(), value);
            }
            for ((name, _), value) in definition.parameters.iter().zip(&bound.named) {
                inner.set(name, value.clone().unwrap_or(Value::UNDEFINED));
            }
            // Defaults are worked out at each call, and see the other parameters.
            for ((name, default), value) in definition.parameters.iter().zip(&bound.named) {
                if let (Some(default), None) = (default, value) {
                    inner.set(name, state.evaluate(default, inner)?);
                }
            }
            let mut output = String::new();
            state.run(&definition.body.statements, inner, &mut output)?;
            Ok(output.into())
        })
    }

    /// Binds the macro's parameters, followed by `caller` if it takes one.
    fn bind(&self, arguments: Arguments) -> Result<Bound<Value, Value>> {
        let definition = &*self.definition;
        let name = &definition.name;
        let refuse = |keyword: &dyn Display| {
            problem(format!("the macro '{name}' does not take '{keyword}' here"))
        };
        let positions = definition.parameters.len();
        let mut names = Names::from_iter(definition.parameters.iter().map(|(name, _)| &**name));
        if definition.takes_caller {
            names.push("caller");
        }
        // Unlike Python, Jinja leaves a keyword to `kwargs` if its parameter was given by position.
        let by_position = &names[..positions.min(arguments.positional.len())];
        let bound = bind(
            &names,
            positions,
            arguments.positional,
            arguments.keywords,
            |key| key.as_str().filter(|key| !by_position.contains(key)),
        )
        .map_err(|GivenTwice(keyword)| refuse(&keyword))?;
        if !definition.takes_varargs && !bound.extra.is_empty() {
            return Err(problem(format!(
                "the macro '{name}' takes at most {positions} arguments"
            )));
        }
        if !definition.takes_kwargs
            && let Some((keyword, _)) = bound.extra_keywords.first()
        {
            return Err(refuse(keyword));
        }
        Ok(bound)
    }
}
