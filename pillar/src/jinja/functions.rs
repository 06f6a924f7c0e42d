//! The global functions: Jinja's and Salt's.

use minijinja::Value;

use super::call::{self, Builtin, Call};
use super::lazy::Lazy;
use super::run::scope::{Namespace, Scope};
use super::values;
use super::{Result, methods, problem, unsupported};

/// The longest range that Jinja's sandbox allows.
const MAX_RANGE: usize = 100_000;

const FUNCTIONS: &[Builtin] = &[
    ("dict", "*", |call| {
        values::dict(methods::given_entries(call)?)
    }),
    ("odict", "*", |call| {
        values::odict(methods::given_entries(call)?)
    }),
    ("namespace", "*", |call| {
        let named = |(name, value): (Value, Value)| Some((name.as_str()?.into(), value));
        let variables = methods::given_entries(call)?.into_iter().filter_map(named);
        Ok(Value::from_object(Namespace(
            call.state.keep(Scope::alone(variables.collect()))?,
        )))
    }),
    ("raise", "message", |call| {
        Err(super::error::final_problem(call.text("message")?))
    }),
    ("range", "first second step", range),
    // They are here so that `is defined` finds them.
    (
        "cycler ifelse joiner lipsum self show_full_context",
        "*",
        |_| {
            Err(unsupported(
                "cycler, ifelse, joiner, lipsum or show_full_context",
            ))
        },
    ),
];

pub(super) struct Function(pub(super) &'static Builtin);

values::opaque!(Function);

pub(super) fn named(name: &str) -> Option<Value> {
    call::find(&[FUNCTIONS], name).map(|builtin| Value::from_object(Function(builtin)))
}

fn range(call: &Call<'_>) -> Result<Value> {
    let (start, stop) = match (call.int("first")?, call.int("second")?) {
        (Some(start), Some(stop)) => (start, stop),
        (Some(stop), None) if call.given("second").is_none() => (0, stop),
        _ => return Err(problem("range takes whole numbers")),
    };
    let step = call.int("step")?.unwrap_or(1);
    if step == 0 {
        return Err(problem("a range cannot have a step of 0"));
    }
    let numbers = std::iter::successors(Some(start), |number| number.checked_add(step));
    let numbers = numbers.take_while(|number| stop.cmp(number) == step.cmp(&0));
    let members = Vec::from_iter(numbers.take(MAX_RANGE + 1).map(Value::from));
    match members.len() {
        ..=MAX_RANGE => Ok(Value::from_object(Lazy::Range(members))),
        _ => Err(problem(format!(
            "a range is past the limit of {MAX_RANGE} numbers"
        ))),
    }
}
