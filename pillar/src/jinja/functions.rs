//! The global functions: Jinja's, Salt's, and those that rewritten templates call.

use minijinja::{Environment, Value, functions};

use super::call::{self, Builtin};
use super::{methods, problem, salt, templates, values};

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
    environment.add_function("range", functions::range);
    environment.add_global("salt", Value::from_object(salt::Name::default()));
}
