//! The execution functions. To add one, write it and add it to its module's table.

mod arguments;
mod cmd;
mod config;
mod cp;
mod event;
mod external;
mod failure;
mod grains;
mod host;
mod key;
mod mine;
mod network;
mod packages;
mod pillar;
mod publish;
mod saltutil;
mod script;
mod sync;
mod sys;
mod test;
mod transfer;

use std::ops::Deref;

use salt_rs_model::{Map, Value, args};
use salt_rs_process::Control;

use arguments::Arguments;
pub(crate) use failure::Failure;

use crate::source::Source;
use crate::state::Minion;

const TABLES: [&[Function]; 18] = [
    cmd::FUNCTIONS,
    config::FUNCTIONS,
    cp::FUNCTIONS,
    event::FUNCTIONS,
    grains::FUNCTIONS,
    host::FUNCTIONS,
    key::FUNCTIONS,
    mine::FUNCTIONS,
    network::FUNCTIONS,
    packages::FUNCTIONS,
    pillar::FUNCTIONS,
    publish::FUNCTIONS,
    saltutil::FUNCTIONS,
    script::FUNCTIONS,
    sync::FUNCTIONS,
    sys::FUNCTIONS,
    test::FUNCTIONS,
    transfer::FUNCTIONS,
];

type Outcome = Result<Reply, Failure>;

#[derive(Clone, Copy)]
struct Function {
    name: &'static str,
    /// The parameters' names, with `?` after an optional one. Those after `*` or `*args` are
    /// keywords only, and `**kwargs` takes any other.
    parameters: &'static str,
    summary: &'static str,
    is_instant: bool,
    run: fn(&Call<'_>) -> Outcome,
}

const fn function(
    name: &'static str,
    parameters: &'static str,
    summary: &'static str,
    run: fn(&Call<'_>) -> Outcome,
) -> Function {
    Function {
        name,
        parameters,
        summary,
        is_instant: false,
        run,
    }
}

impl Function {
    /// Marks a function that never waits, and does no harm if it runs twice.
    const fn instant(self) -> Self {
        Self {
            is_instant: true,
            ..self
        }
    }

    fn help(&self) -> String {
        format!(
            "{}\n\nUsage: {}",
            self.summary,
            arguments::usage(self.name, self.parameters)
        )
    }
}

/// What a function gave.
#[derive(Debug, PartialEq)]
pub struct Reply {
    /// The function's result.
    pub value: Value,
    /// The return code, which is zero for success.
    pub retcode: i64,
    /// How the function wants its result shown, such as `highstate`.
    pub outputter: Option<String>,
}

impl Reply {
    pub(crate) fn new(value: Value, retcode: i64) -> Self {
        Self {
            value,
            retcode,
            outputter: None,
        }
    }
}

/// Makes a reply of `value`. As in Salt, a map with a false `result` or `success` is a failure.
fn reply(value: impl Into<Value>) -> Outcome {
    let value = value.into();
    let is_false = |name| {
        value
            .as_map()
            .and_then(|map| map.at(name))
            .is_some_and(|flag| !flag.is_truthy())
    };
    let retcode = (is_false("result") || is_false("success")).into();
    Ok(Reply::new(value, retcode))
}

/// What any function of one job works with.
#[derive(Clone, Copy)]
pub(crate) struct Context<'a> {
    pub(crate) minion: &'a Minion,
    pub(crate) source: &'a Source<'a>,
    pub(crate) control: &'a Control,
    /// The job's own fields.
    pub(crate) job: &'a Map,
}

struct Call<'a> {
    context: Context<'a>,
    name: &'a str,
    args: Arguments,
    /// Whether another function made the call, and not a job.
    is_nested: bool,
}

impl<'a> Deref for Call<'a> {
    type Target = Context<'a>;

    fn deref(&self) -> &Context<'a> {
        &self.context
    }
}

fn all() -> impl Iterator<Item = &'static Function> {
    TABLES.into_iter().flatten()
}

fn built_in(name: &str) -> Option<&'static Function> {
    all().find(|function| function.name == name)
}

fn exists(minion: &Minion, name: &str) -> Result<bool, Failure> {
    let is_there = match name.split_once('.') {
        _ if built_in(name).is_some() => true,
        Some((module, _)) => minion.python.is_some() || minion.extensions.module(module)?.is_some(),
        None => false,
    };
    Ok(is_there && minion.settings.modules.allows(name))
}

/// Whether a call of the function `name` should make the host's daemon refresh too.
pub(crate) fn is_refresh(name: &str) -> bool {
    name.starts_with("saltutil.refresh_")
        || matches!(name, "saltutil.sync_all" | "saltutil.sync_grains")
}

pub(crate) fn is_instant(name: &str) -> bool {
    built_in(name).is_some_and(|function| function.is_instant)
}

/// `arguments` is a job's `arg`.
pub(crate) fn run(context: Context<'_>, name: &str, arguments: &[Value]) -> Outcome {
    // As in Salt, a schedule's `args` are values even if they look like `name=value`.
    let (values, keywords) = match context.job.at("schedule") {
        Some(_) => args::unjoin(arguments),
        None => args::split(arguments),
    };
    dispatch(context, name, values, keywords, false)
}

impl Call<'_> {
    /// Runs another function. As in Salt it is not told of the job, and no value is taken for a keyword.
    fn run_nested(&self, name: &str, values: Vec<Value>, keywords: Map) -> Outcome {
        dispatch(self.context, name, values, keywords, true)
    }
}

fn dispatch(
    context: Context<'_>,
    name: &str,
    values: Vec<Value>,
    keywords: Map,
    is_nested: bool,
) -> Outcome {
    let minion = context.minion;
    if !minion.settings.modules.allows(name) {
        return Err(Failure::Disabled);
    }
    let function = built_in(name).unwrap_or(&external::FUNCTION);
    let in_rust = |values, keywords| {
        let args = Arguments::bind(function.parameters, values, keywords)?;
        (function.run)(&Call {
            context,
            name,
            args,
            is_nested,
        })
    };
    // An instant job has no entry in the journal, and must not wait.
    let Some(python) = minion.python.as_ref().filter(|_| !function.is_instant) else {
        return in_rust(values, keywords);
    };
    if is_about_minion(name) || !python.takes_over(context, name) {
        match in_rust(values.clone(), keywords.clone()) {
            Err(Failure::Unknown | Failure::NeedsPython(_) | Failure::Arity(_)) => {}
            outcome => return outcome,
        }
    }
    python.run(context, name, args::join(values, keywords), is_nested)
}

/// Whether the function works on this minion's own state, so that Python's version cannot stand in.
fn is_about_minion(name: &str) -> bool {
    name.starts_with("saltutil.") && built_in(name).is_some()
}
