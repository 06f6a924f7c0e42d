//! `mine.*`: results that the master keeps for other minions.

use salt_rs_model::args::KEYWORDS_MARK;
use salt_rs_model::{Fields, Map, Value};
use tracing::error;

use super::{Call, Failure, Function, Outcome, function, reply};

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
            let (name, entry) = (
                call.args.required_text("name")?,
                Entry::new(call.args.rest.clone(), call.args.keywords.clone()),
            );
            let result = entry.run(call, &name).map_err(Failure::Failed)?;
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
            tell(
                call,
                "_mine_delete",
                Fields::new().with("fun", call.args.value("fun")),
            )
        },
    ),
    function("mine.flush", "", "Removes all of them.", |call| {
        tell(call, "_mine_flush", Fields::new())
    }),
    function(
        "mine.valid",
        "",
        "The mine_functions that this minion has.",
        valid,
    ),
];

/// How to call one function, and who may see the result.
struct Entry {
    function: Option<String>,
    arguments: Vec<Value>,
    keywords: Map,
    audience: Map,
}

impl Entry {
    fn new(arguments: Vec<Value>, mut keywords: Map) -> Self {
        let mut take = |name: &str| keywords.remove(&name.into()).filter(Value::is_truthy);
        Self {
            function: take("mine_function").and_then(|name| name.scalar_text()),
            audience: ["allow_tgt", "allow_tgt_type"]
                .into_iter()
                .filter_map(|name| Some((name, take(name)?)))
                .collect(),
            arguments,
            keywords,
        }
    }

    /// A map of keywords, or a list of values and such maps.
    fn from_definition(definition: &Value) -> Self {
        let (maps, values): (Vec<_>, Vec<_>) = definition
            .members()
            .iter()
            .partition(|item| item.as_map().is_some());
        let values = values
            .into_iter()
            .filter(|_| matches!(definition, Value::List(_)))
            .cloned()
            .collect();
        Self::new(
            values,
            maps.into_iter()
                .filter_map(Value::as_map)
                .flat_map(Map::iter)
                .collect(),
        )
    }

    fn run(self, call: &Call<'_>, name: &str) -> Result<Value, String> {
        let (function, mut arguments) = (self.function.as_deref().unwrap_or(name), self.arguments);
        if function.starts_with("mine.") {
            return Err(format!("{function} cannot be a mine function"));
        }
        arguments.push(self.keywords.with(KEYWORDS_MARK, true).into());
        let value = super::run(call.context, function, &arguments)
            .map_err(|failure| failure.describe(function))?
            .value;
        Ok(match self.audience.at("allow_tgt") {
            Some(_) => self
                .audience
                .with("__data__", value)
                .with("__saltmine_acl__", 1)
                .into(),
            None => value,
        })
    }
}

/// From the config, then grains, then pillar. The first that has a name gives its definition.
fn configured(call: &Call<'_>) -> Result<Map, Failure> {
    const NAME: &str = "mine_functions";
    let mut definitions = Map::default();
    let stored = [call.source.pillar()?, call.minion.grains()]
        .map(|data| data.view().get(NAME).map(Value::from));
    for source in stored
        .iter()
        .flatten()
        .chain(call.minion.config.value(NAME))
    {
        definitions.extend(as_definitions(source));
    }
    Ok(definitions)
}

/// A list names functions that take no arguments.
fn as_definitions(given: &Value) -> Map {
    let entries = |item: &Value| {
        item.as_map()
            .cloned()
            .unwrap_or_else(|| Map::from_iter([(item, Value::Null)]))
    };
    given.members().iter().flat_map(entries).collect()
}

fn update(call: &Call<'_>) -> Outcome {
    let definitions = call
        .args
        .get("mine_functions")
        .map_or_else(|| configured(call), |given| Ok(as_definitions(given)))?;
    if definitions.is_empty() {
        return reply(Value::Null);
    }
    let result = |(name, definition): (&Value, &Value)| {
        let name = name.scalar_text()?;
        let value = Entry::from_definition(definition).run(call, &name);
        Some((
            name.clone(),
            value
                .inspect_err(|why| error!("left '{name}' out of the mine: {why}"))
                .ok()?,
        ))
    };
    store(
        call,
        definitions.iter().filter_map(result).collect(),
        call.args.flag("clear", false)?,
    )
}

fn valid(call: &Call<'_>) -> Outcome {
    let shown = |(name, definition): (Value, Value)| {
        let Entry {
            function,
            arguments,
            keywords,
            ..
        } = Entry::from_definition(&definition);
        let keywords = keywords
            .into_iter()
            .map(|keyword| Value::from(Map::from_iter([keyword])));
        super::exists(call.minion, &function.clone().or(name.scalar_text())?).then(
            || match function {
                Some(function) => (
                    name,
                    Map::default()
                        .with(
                            &function,
                            Value::from_iter(arguments.into_iter().chain(keywords)),
                        )
                        .into(),
                ),
                None => (name, definition),
            },
        )
    };
    let definitions = Some(configured(call)?).filter(|definitions| !definitions.is_empty());
    reply(definitions.map(|definitions| Map::from_iter(definitions.into_iter().filter_map(shown))))
}

fn store(call: &Call<'_>, data: Map, clears: bool) -> Outcome {
    tell(
        call,
        "_mine",
        Fields::new().with("data", data).with("clear", clears),
    )
}

fn tell(call: &Call<'_>, command: &str, load: Fields) -> Outcome {
    match call.source.ask(command, load)?.view().as_str() {
        Some(_) => Err(Failure::failed(
            "the master could not change the mine; its log says why",
        )),
        None => reply(true),
    }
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
    Ok(super::Reply {
        value: found.into(),
        retcode: 0,
    })
}
