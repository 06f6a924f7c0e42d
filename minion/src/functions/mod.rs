//! The execution functions. To add one, write it and add it to its module's table.

mod arguments;
mod cmd;
mod cp;
mod event;
mod external;
mod failure;
mod grains;
mod key;
mod mine;
mod network;
mod pillar;
mod publish;
mod saltutil;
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

const TABLES: [&[Function]; 14] = [
    cmd::FUNCTIONS,
    cp::FUNCTIONS,
    event::FUNCTIONS,
    grains::FUNCTIONS,
    key::FUNCTIONS,
    mine::FUNCTIONS,
    network::FUNCTIONS,
    pillar::FUNCTIONS,
    publish::FUNCTIONS,
    saltutil::FUNCTIONS,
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
    Ok(Reply { value, retcode })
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
        Some((module, _)) => minion.extensions.module(module)?.is_some(),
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
    let (values, keywords) = args::split(arguments);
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
    if !context.minion.settings.modules.allows(name) {
        return Err(Failure::Unknown);
    }
    let function = built_in(name).unwrap_or(&external::FUNCTION);
    let args = Arguments::bind(function.parameters, values, keywords)?;
    (function.run)(&Call {
        context,
        name,
        args,
        is_nested,
    })
}
