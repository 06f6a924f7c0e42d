//! What can follow `is`.

use std::cmp::Ordering;

use minijinja::value::ValueKind;
use minijinja::{Environment, Value, tests};

use super::call::{self, Builtin, Call};
use super::operators::{number, ordered};
use super::{Result, collections, methods, regex, strings};

const TESTS: &[Builtin] = &[
    ("mapping", "value?", |call| is(call, methods::is_mapping)),
    ("list", "value?", |call| is(call, collections::is_list)),
    ("number", "value?", |call| {
        is(call, |value| number(value).is_some())
    }),
    ("sequence", "value?", |call| is(call, has_members)),
    ("iterable", "value", |call| is(call, has_members)),
    ("lower", "value", |call| {
        Ok(strings::has_case(&call.text("value")?, char::is_lowercase))
    }),
    ("upper", "value", |call| {
        Ok(strings::has_case(&call.text("value")?, char::is_uppercase))
    }),
    ("match", "txt rgx ignorecase multiline", |call| {
        Ok((!regex::groups(call, true)?.is_none()).into())
    }),
    ("eq equalto ==", "a b", |call| {
        Ok((call.value("a")? == call.value("b")?).into())
    }),
    ("ne !=", "a b", |call| {
        Ok((call.value("a")? != call.value("b")?).into())
    }),
    ("lt lessthan <", "a b", |call| {
        ordered(call, Ordering::is_lt)
    }),
    ("le <=", "a b", |call| ordered(call, Ordering::is_le)),
    ("gt greaterthan >", "a b", |call| {
        ordered(call, Ordering::is_gt)
    }),
    ("ge >=", "a b", |call| ordered(call, Ordering::is_ge)),
];

pub(super) fn add_to(environment: &mut Environment<'static>) {
    for builtin in TESTS {
        builtin
            .0
            .split(' ')
            .for_each(|name| environment.add_test(name, call::wrap(builtin)));
    }
    macro_rules! as_they_are {
        ($($name:literal $test:ident)*) => {$(environment.add_test($name, tests::$test);)*};
    }
    as_they_are! {
        "defined" is_defined "undefined" is_undefined "none" is_none "string" is_string "boolean" is_boolean
        "integer" is_integer "float" is_float "true" is_true "false" is_false "odd" is_odd "even" is_even
        "divisibleby" is_divisibleby "in" is_in "sameas" is_sameas
    }
}

fn is(call: &Call<'_, '_, '_>, holds: fn(&Value) -> bool) -> Result<Value> {
    Ok(holds(call.value("value")?).into())
}

fn has_members(value: &Value) -> bool {
    methods::is_mapping(value)
        || matches!(
            value.kind(),
            ValueKind::String | ValueKind::Bytes | ValueKind::Seq | ValueKind::Iterable
        )
}
