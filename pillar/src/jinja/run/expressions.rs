//! The value of each kind of expression.

use std::sync::Arc;

use minijinja::Value;

use super::State;
use super::loops::Loop;
use super::macros::Closure;
use super::scope::Scope;
use crate::jinja::call::{self, Arguments};
use crate::jinja::functions::Function;
use crate::jinja::methods::Method;
use crate::jinja::parse::tree::{Application, Argument, Expr, Kind, Operator, Relation};
use crate::jinja::values::{self, Omitted};
use crate::jinja::{
    Result, comparison, filters, lookup, operators, predicates, problem, salt, unsupported,
};

impl State {
    /// The value of `expr`, which may be undefined.
    pub(super) fn evaluate(self: &Arc<Self>, expr: &Expr, scope: &Arc<Scope>) -> Result<Value> {
        self.descend(|| self.value_of(&expr.kind, scope))
            .map_err(|error| error.on_line(expr.line))
    }

    pub(super) fn required(self: &Arc<Self>, expr: &Expr, scope: &Arc<Scope>) -> Result<Value> {
        let value = self.evaluate(expr, scope)?;
        values::defined(&value).map_err(|error| error.naming(|| expr.path()).on_line(expr.line))?;
        Ok(value)
    }

    pub(super) fn holds(self: &Arc<Self>, condition: &Expr, scope: &Arc<Scope>) -> Result<bool> {
        values::truth(&self.required(condition, scope)?)
    }

    /// Each arm is a call, so that the frame which recursion repeats stays small.
    fn value_of(self: &Arc<Self>, kind: &Kind, scope: &Arc<Scope>) -> Result<Value> {
        match kind {
            Kind::Literal(value) => Ok(value.clone()),
            Kind::Variable(name) => scope.get(name),
            Kind::List(members) => self.evaluate_all(members, scope).and_then(values::list),
            Kind::Tuple(members) => self
                .evaluate_all(members, scope)
                .and_then(values::checked_tuple),
            Kind::Map(entries) => self.map(entries, scope),
            Kind::Attribute(from, name) => self
                .required(from, scope)
                .and_then(|from| lookup::attribute(&from, name)),
            Kind::Item(from, key) => self.item(from, key, scope),
            Kind::Slice(from, bounds) => self.slice(from, bounds, scope),
            Kind::Call(callee, arguments) => self.call(callee, arguments, None, scope),
            Kind::Filter(subject, filter) => {
                self.applied(subject, scope, |value| self.filter(value, filter, scope))
            }
            Kind::Test(subject, test) => self.applied(subject, scope, |value| {
                self.apply(predicates::named(&test.name)?, value, test, scope)
            }),
            Kind::Not(operand) => self.holds(operand, scope).map(|holds| (!holds).into()),
            Kind::Negative(operand) => self
                .required(operand, scope)
                .and_then(|value| operators::negative(&value)),
            Kind::Positive(operand) => self
                .required(operand, scope)
                .and_then(|value| operators::positive(&value)),
            Kind::And(left, right) => self.short_circuit(false, left, right, scope),
            Kind::Or(left, right) => self.short_circuit(true, left, right, scope),
            Kind::Binary(left, operator, right) => self.binary(left, *operator, right, scope),
            Kind::Compare(first, others) => self.compare(first, others, scope).map(Value::from),
            Kind::Choice {
                then,
                condition,
                otherwise,
            } => self.choice(then, condition, otherwise.as_ref(), scope),
        }
    }

    pub(super) fn evaluate_all(
        self: &Arc<Self>,
        members: &[Expr],
        scope: &Arc<Scope>,
    ) -> Result<Vec<Value>> {
        members
            .iter()
            .map(|member| self.evaluate(member, scope))
            .collect()
    }

    fn map(self: &Arc<Self>, entries: &[(Expr, Expr)], scope: &Arc<Scope>) -> Result<Value> {
        let entry = |(key, value): &(Expr, Expr)| {
            Ok((self.required(key, scope)?, self.evaluate(value, scope)?))
        };
        values::dict(entries.iter().map(entry).collect::<Result<Vec<_>>>()?)
    }

    fn item(self: &Arc<Self>, from: &Expr, key: &Expr, scope: &Arc<Scope>) -> Result<Value> {
        lookup::item(&self.required(from, scope)?, &self.required(key, scope)?)
    }

    fn slice(
        self: &Arc<Self>,
        from: &Expr,
        bounds: &[Option<Expr>; 3],
        scope: &Arc<Scope>,
    ) -> Result<Value> {
        let from = self.required(from, scope)?;
        let [start, stop, step] = bounds.each_ref().map(|bound| match bound {
            Some(bound) => self.required(bound, scope),
            None => Ok(().into()),
        });
        self.spend_on(lookup::slice(&from, [start?, stop?, step?])?)
    }

    /// `left` if its truth is `decisive`, and otherwise `right`.
    fn short_circuit(
        self: &Arc<Self>,
        decisive: bool,
        left: &Expr,
        right: &Expr,
        scope: &Arc<Scope>,
    ) -> Result<Value> {
        let left = self.required(left, scope)?;
        if values::truth(&left)? == decisive {
            Ok(left)
        } else {
            self.evaluate(right, scope)
        }
    }

    fn choice(
        self: &Arc<Self>,
        then: &Expr,
        condition: &Expr,
        otherwise: Option<&Expr>,
        scope: &Arc<Scope>,
    ) -> Result<Value> {
        let chosen = if self.holds(condition, scope)? {
            Some(then)
        } else {
            otherwise
        };
        chosen.map_or_else(
            || Ok(Value::from_object(Omitted)),
            |chosen| self.evaluate(chosen, scope),
        )
    }

    fn binary(
        self: &Arc<Self>,
        left: &Expr,
        operator: Operator,
        right: &Expr,
        scope: &Arc<Scope>,
    ) -> Result<Value> {
        let first = self.required(left, scope)?;
        let result = operators::apply(&first, operator, &self.required(right, scope)?)?;
        // Jinja works literals out while compiling, and writes the outcome back as Python source.
        match operator {
            Operator::Multiply
                if left.is_constant() && right.is_constant() && values::has_repeats(&result) =>
            {
                Err(unsupported(
                    "repeating a literal that holds a list or a map, which Jinja may or may not share; use a loop",
                ))
            }
            Operator::Power
                if left.is_constant()
                    && !right.is_constant()
                    && operators::real(&first).is_some_and(f64::is_sign_negative) =>
            {
                Err(unsupported(
                    "a power of a negative literal, where Jinja applies the sign last; set a variable to it",
                ))
            }
            _ => self.spend_on(result),
        }
    }

    fn compare(
        self: &Arc<Self>,
        first: &Expr,
        others: &[(Relation, Expr)],
        scope: &Arc<Scope>,
    ) -> Result<bool> {
        let mut left = self.required(first, scope)?;
        for (relation, right) in others {
            let right = self.required(right, scope)?;
            if !comparison::relates(&left, *relation, &right)? {
                return Ok(false);
            }
            left = right;
        }
        Ok(true)
    }

    fn applied(
        self: &Arc<Self>,
        subject: &Expr,
        scope: &Arc<Scope>,
        apply: impl FnOnce(Value) -> Result<Value>,
    ) -> Result<Value> {
        let value = self.evaluate(subject, scope)?;
        let suspect = Some(subject).filter(|_| value.is_undefined());
        apply(value).map_err(|error| error.naming(|| suspect?.path()))
    }

    pub(super) fn filter(
        self: &Arc<Self>,
        value: Value,
        filter: &Application,
        scope: &Arc<Scope>,
    ) -> Result<Value> {
        self.apply(filters::named(&filter.name)?, value, filter, scope)
    }

    fn apply(
        self: &Arc<Self>,
        builtin: &call::Builtin,
        value: Value,
        application: &Application,
        scope: &Arc<Scope>,
    ) -> Result<Value> {
        let arguments = self.arguments(&application.arguments, scope)?;
        call::invoke(builtin, self, arguments.after(value))
    }

    pub(super) fn call(
        self: &Arc<Self>,
        callee: &Expr,
        arguments: &[Argument],
        caller: Option<Value>,
        scope: &Arc<Scope>,
    ) -> Result<Value> {
        let function = self.required(callee, scope)?;
        let mut arguments = self.arguments(arguments, scope)?;
        if let Some(caller) = caller {
            arguments.keywords.push(("caller".into(), caller));
        }
        if let Some(method) = function.downcast_object_ref::<Method>() {
            method.call(self, arguments)
        } else if let Some(name) = function.downcast_object_ref::<salt::Name>() {
            call::invoke(name.function()?, self, arguments)
        } else if let Some(Function(builtin)) = function.downcast_object_ref() {
            call::invoke(builtin, self, arguments)
        } else if let Some(closure) = function.downcast_object_ref::<Closure>() {
            closure.call(self, arguments)
        } else if let Some(current) = function.downcast_object_ref::<Loop>() {
            current.recurse(self, arguments)
        } else {
            Err(problem(format!("{} cannot be called", function.kind())))
        }
    }

    fn arguments(self: &Arc<Self>, given: &[Argument], scope: &Arc<Scope>) -> Result<Arguments> {
        let mut arguments = Arguments::default();
        for argument in given {
            match argument {
                Argument::Positional(value) => {
                    arguments.positional.push(self.evaluate(value, scope)?)
                }
                Argument::Keyword(name, value) => arguments
                    .keywords
                    .push((name.clone().into(), self.evaluate(value, scope)?)),
                Argument::Spread(list) => arguments
                    .positional
                    .extend(values::items(&self.required(list, scope)?)?),
                Argument::SpreadKeywords(map) => arguments
                    .keywords
                    .extend(values::entries(&self.required(map, scope)?)?),
            }
        }
        Ok(arguments)
    }
}
