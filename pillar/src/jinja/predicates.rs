//! What can follow `is`.

use minijinja::Value;
use minijinja::value::ValueKind;

use super::call::{self, Builtin, Call};
use super::lazy::Lazy;
use super::parse::tree::{Operator, Relation};
use super::run::loops::Loop;
use super::values::{self, List, Omitted, number};
use super::{Result, comparison, operators, problem, regex, strings, unsupported};

const TESTS: &[Builtin] = &[
    ("defined", "value?", |call| {
        values::is_defined(call.value("value")?).map(Value::from)
    }),
    ("undefined", "value?", |call| {
        Ok((!values::is_defined(call.value("value")?)?).into())
    }),
    ("none", "value?", |call| is(call, Value::is_none)),
    ("string", "value?", |call| {
        is(call, |value| value.kind() == ValueKind::String)
    }),
    ("boolean", "value?", |call| {
        is(call, |value| value.kind() == ValueKind::Bool)
    }),
    ("true", "value?", |call| {
        is(call, |value| {
            value.kind() == ValueKind::Bool && value.is_true()
        })
    }),
    ("false", "value?", |call| {
        is(call, |value| {
            value.kind() == ValueKind::Bool && !value.is_true()
        })
    }),
    ("integer", "value?", |call| is(call, Value::is_integer)),
    ("float", "value?", |call| {
        is(call, |value| value.is_number() && !value.is_integer())
    }),
    ("number", "value?", |call| {
        is(call, |value| number(value).is_some())
    }),
    ("mapping", "value?", |call| {
        is(call, |value| value.kind() == ValueKind::Map)
    }),
    ("list", "value?", |call| is(call, values::is::<List>)),
    ("sequence", "value?", |call| is(call, is_sequence)),
    ("iterable", "value", |call| {
        is(call, |value| {
            is_sequence(value) || values::is::<Lazy>(value) || values::is::<Loop>(value)
        })
    }),
    ("lower", "value", |call| {
        Ok(strings::has_case(&call.text("value")?, char::is_lowercase))
    }),
    ("upper", "value", |call| {
        Ok(strings::has_case(&call.text("value")?, char::is_uppercase))
    }),
    ("match", "txt rgx ignorecase multiline", |call| {
        Ok((!regex::groups(call, true)?.is_none()).into())
    }),
    ("odd", "value", |call| has_remainder(call, &2.into(), 1)),
    ("even", "value", |call| has_remainder(call, &2.into(), 0)),
    ("divisibleby", "value num", |call| {
        has_remainder(call, call.value("num")?, 0)
    }),
    ("sameas", "value? other?", |call| {
        is_same(call.value("value")?, call.value("other")?).map(Value::from)
    }),
    ("in", "a b", |call| relates(call, Relation::In)),
    ("eq equalto ==", "a b", |call| {
        relates(call, Relation::Equal)
    }),
    ("ne !=", "a b", |call| relates(call, Relation::Unequal)),
    ("lt lessthan <", "a b", |call| relates(call, Relation::Less)),
    ("le <=", "a b", |call| relates(call, Relation::AtMost)),
    ("gt greaterthan >", "a b", |call| {
        relates(call, Relation::Greater)
    }),
    ("ge >=", "a b", |call| relates(call, Relation::AtLeast)),
];

pub(super) fn named(name: &str) -> Result<&'static Builtin> {
    call::find(&[TESTS], name).ok_or_else(|| {
        problem(format!(
            "there is no test '{name}', or salt-rs does not support it"
        ))
    })
}

fn is(call: &Call<'_>, holds: fn(&Value) -> bool) -> Result<Value> {
    Ok(holds(call.value("value")?).into())
}

/// Whether `value` has a length and takes an index.
fn is_sequence(value: &Value) -> bool {
    matches!(
        value.kind(),
        ValueKind::String | ValueKind::Bytes | ValueKind::Seq | ValueKind::Map
    ) || matches!(value.downcast_object_ref(), Some(Lazy::Range(_)))
        || values::is::<Omitted>(value)
}

fn has_remainder(call: &Call<'_>, divisor: &Value, remainder: i64) -> Result<Value> {
    let left = operators::apply(call.value("value")?, Operator::Remainder, divisor)?;
    comparison::equals(&left, &remainder.into()).map(Value::from)
}

fn relates(call: &Call<'_>, relation: Relation) -> Result<Value> {
    comparison::relates(call.value("a")?, relation, call.value("b")?).map(Value::from)
}

fn is_same(a: &Value, b: &Value) -> Result<bool> {
    let is_small = values::whole(a).is_some_and(|number| (-5..=256).contains(&number));
    if a.is_undefined() || a.kind() != b.kind() || a.is_integer() != b.is_integer() {
        Ok(false)
    } else if a.as_object().is_some() && !values::is_tuple(a) {
        Ok(minijinja::tests::is_sameas(a, b))
    } else if a.is_none() || is_small || !comparison::equals(a, b)? {
        comparison::equals(a, b)
    } else {
        Err(unsupported(
            "'sameas' on equal text, numbers or tuples, which Python leaves to chance; use ==",
        ))
    }
}
