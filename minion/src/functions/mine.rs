//! `mine.*`: results that the master keeps for other minions.

use std::io;

use salt_rs_model::{Fields, Map, Value};
use tracing::error;

use super::failure::FunctionError;
use super::{Call, Failure, Function, Outcome, Reply, function, reply};
use crate::link::acknowledged;
use crate::mine_definitions::{Definition, MINE_FUNCTIONS, by_name};
use crate::pillar::Pillar;
use crate::source::Source;

pub(super) const FUNCTIONS: &[Function] = &[
    function(
        "mine.update",
        "clear? mine_functions?",
        "Runs mine_functions, and sends their results.",
        update,
    ),
    function(
        "mine.send",
        "name *args **kwargs",
        "Runs one function, and sends its result.",
        |call| {
            let name = call.args.required_text("name")?;
            let definition = Definition::new(&call.args.rest, call.args.keywords.clone());
            let result = run(call, &name, definition).map_err(Failure::failed)?;
            store(call, Map::default().with(&name, result), false)
        },
    ),
    function(
        "mine.get",
        "tgt fun tgt_type? exclude_minion?",
        "What the minions of a target have sent.",
        get,
    ),
    function(
        "mine.delete",
        "fun",
        "Removes one result of this minion's.",
        |call| {
            let load = Fields::new().with("fun", call.args.required_text("fun")?);
            change(call, |master| master.tell("_mine_delete", load.clone()))
        },
    ),
    function(
        "mine.flush",
        "",
        "Removes every result of this minion's.",
        |call| change(call, flush),
    ),
    function(
        "mine.valid",
        "",
        "The mine_functions that this minion has.",
        valid,
    ),
];

#[derive(Debug, thiserror::Error)]
enum MineError {
    #[error("{0} cannot be a mine function")]
    Recursive(String),
    #[error(transparent)]
    Function(#[from] FunctionError),
    #[error("its allow_tgt has changed in a pillar that fails to render")]
    AudienceChanged,
    #[error("cannot change the mine: {0}")]
    NotChanged(#[source] io::Error),
}

/// The result of one function, as the mine holds it.
fn run(call: &Call<'_>, name: &str, definition: Definition) -> Result<Value, MineError> {
    let function = definition.function.as_deref().unwrap_or(name);
    if function.starts_with("mine.") {
        return Err(MineError::Recursive(function.into()));
    }
    let value = call
        .run_nested(function, definition.arguments, definition.keywords)
        .map_err(|failure| failure.in_function(function))?
        .value;
    Ok(match definition.audience {
        Some(audience) => audience
            .with("__data__", value)
            .with("__saltmine_acl__", 1)
            .into(),
        None => value,
    })
}

/// The definitions of mine functions from the config, grains, the master's settings in pillar, and
/// then pillar. The first of those places that has a name gives its definition.
fn configured(call: &Call<'_>, pillar: &Pillar) -> Map {
    let pillar = pillar.data.view();
    let grains = call.minion.grains();
    let places = [Some(pillar), pillar.get("master"), Some(grains.view())];
    let stored = places
        .into_iter()
        .filter_map(|place| place?.get(MINE_FUNCTIONS));
    let all = stored
        .map(Value::from)
        .chain(call.minion.config.value(MINE_FUNCTIONS).cloned());
    all.flat_map(|given| by_name(&given)).collect()
}

fn update(call: &Call<'_>) -> Outcome {
    let clears = call.args.flag("clear", false)?;
    let mut broken_pillar = None;
    let definitions = match call.args.get(MINE_FUNCTIONS) {
        Some(given) if given.is_truthy() => by_name(given),
        _ => {
            let pillar = call.source.kept_pillar()?;
            if pillar.has_errors() {
                broken_pillar = Some(pillar.clone());
            }
            configured(call, &pillar)
        }
    };
    if clears && broken_pillar.is_some() {
        return Err(Failure::failed(
            "the pillar fails to render, so clear=True could remove results that it still defines",
        ));
    }
    if definitions.is_empty() {
        return reply(Value::Null);
    }
    let guards = match &broken_pillar {
        Some(pillar) => pillar.guards()?,
        None => &[],
    };
    let mut results = Map::default();
    let mut problems = Vec::new();
    for (name, written) in definitions {
        let definition = Definition::read(&written);
        let is_exposed = guards
            .iter()
            .filter_map(|set| set.mine_audience(&name))
            .any(|earlier| definition.audience.as_ref() != Some(earlier));
        let name = name.scalar_text().unwrap_or_default();
        let outcome = if is_exposed {
            Err(MineError::AudienceChanged)
        } else {
            run(call, &name, definition)
        };
        match outcome {
            Ok(result) => {
                results.insert(name, result);
            }
            Err(why) => {
                error!("left '{name}' out of the mine: {why}");
                problems.push(format!("'{name}' is left out: {why}"));
            }
        }
    }
    let stored = store(call, results, clears)?;
    if problems.is_empty() {
        return Ok(stored);
    }
    Ok(Reply {
        value: format!("The mine is updated in part. {}", problems.join("\n")).into(),
        retcode: 1,
        outputter: None,
    })
}

fn valid(call: &Call<'_>) -> Outcome {
    let definitions = configured(call, &*call.source.kept_pillar()?);
    if definitions.is_empty() {
        return reply(Value::Null);
    }
    let mut shown = Map::default();
    for (name, definition) in definitions {
        let entry = Definition::read(&definition);
        let function = entry.function.clone().or(name.scalar_text());
        if !super::exists(call.minion, &function.unwrap_or_default())? {
            continue;
        }
        let keywords = entry
            .keywords
            .into_iter()
            .map(|keyword| Map::from_iter([keyword]).into());
        let arguments = Value::from_iter(entry.arguments.into_iter().chain(keywords));
        match entry.function {
            Some(function) => shown.insert(name, Map::default().with(&function, arguments)),
            None => shown.insert(name, definition),
        };
    }
    reply(shown)
}

fn store(call: &Call<'_>, data: Map, clears: bool) -> Outcome {
    let load = Fields::new().with("data", data).with("clear", clears);
    change(call, |master| master.tell("_mine", load.clone()))
}

fn flush(master: &Source<'_>) -> io::Result<()> {
    if acknowledged(master.ask("_mine_flush", Fields::new())?).is_ok() {
        return Ok(());
    }
    // A Python master also says `False` of a mine that was not there. An empty one tells the two apart.
    let nothing = Fields::new().with("data", Fields::new());
    master.tell("_mine", nothing)?;
    master.tell("_mine_flush", Fields::new())
}

fn change(call: &Call<'_>, send: impl Fn(&Source<'_>) -> io::Result<()> + Sync) -> Outcome {
    call.source
        .for_every_master(send)
        .map_err(|error| Failure::failed(MineError::NotChanged(error)))?;
    reply(true)
}

fn get(call: &Call<'_>) -> Outcome {
    let load = Fields::new()
        .with("tgt", call.args.value("tgt"))
        .with("fun", call.args.value("fun"));
    let answer = call.source.ask(
        "_mine_get",
        load.with(
            "tgt_type",
            call.args.text("tgt_type")?.as_deref().unwrap_or("glob"),
        ),
    )?;
    let Value::Map(mut found) = answer.view().into() else {
        return Err(Failure::failed(
            "the master could not read the mine; its log says why",
        ));
    };
    if call.args.flag("exclude_minion", false)? {
        found.remove(&call.minion.id().as_str().into());
    }
    // A minion that is called `result` is no verdict.
    Ok(Reply {
        value: found.into(),
        retcode: 0,
        outputter: None,
    })
}
