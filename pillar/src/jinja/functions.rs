//! The global functions: Jinja's, Salt's, and those that rewritten templates call.

use minijinja::value::{Rest, ValueKind};
use minijinja::{Environment, State, Value, functions};

use super::call::{self, Builtin};
use super::{guards, lazy, methods, problem, salt, templates, values};

const FUNCTIONS: &[Builtin] = &[
    ("dict", "*", |call| {
        values::dict(methods::given_entries(call)?)
    }),
    ("odict", "*", |call| {
        values::dict(methods::given_entries(call)?)
    }),
    ("namespace", "*", |call| {
        functions::namespace(Some(values::dict(methods::given_entries(call)?)?.into()))
    }),
    ("raise", "message", |call| {
        Err(problem(call.text("message")?))
    }),
    ("__own", "value?", |call| values::own(call.value("value")?)),
    ("__iterable", "value?", |call| {
        match call.value("value")? {
            none if none.is_none() => Err(problem("None is not iterable")),
            value => Ok(value.clone()),
        }
    }),
    ("__macro", "inner required", |call| {
        let (inner, required) = (
            call.value("inner")?.clone(),
            call.value("required")?.as_usize().unwrap_or(0),
        );
        let parameters = inner.get_attr("arguments")?.len().unwrap_or(0);
        Ok(Value::from_object(guards::Macro {
            inner,
            required: required.min(parameters),
        }))
    }),
    ("__imported", "*", |call| {
        let own = call
            .rest
            .iter()
            .filter(|value| matches!(value.kind(), ValueKind::Seq | ValueKind::Map));
        call.globals()?.imports.add(
            call.state.name().trim_end_matches(templates::ALONE),
            values::list(own.cloned())?,
        );
        Ok(().into())
    }),
    ("__global", "name", |call| {
        Ok(templates::global(call.state, call.str("name")?))
    }),
    ("__output_of", "has_context name", |call| {
        templates::output_of(call.state, call.str("name")?, call.flag("has_context"))
            .map(Value::from)
    }),
];

pub(super) fn add_to(environment: &mut Environment<'static>) {
    FUNCTIONS
        .iter()
        .for_each(|builtin| environment.add_function(builtin.0, call::wrap(builtin)));
    let range = Value::from_function(functions::range);
    environment.add_function(
        "range",
        move |state: &mut State<'_, '_>, bounds: Rest<Value>| {
            lazy::view(&range.call(state, &bounds)?)
        },
    );
    environment.add_global("salt", Value::from_object(salt::Name::default()));
}
