//! `grains.*`. Changes go to the `grains` file, and reach the master before the function returns.

use parking_lot::Mutex;
use salt_rs_model::{Map, Pack, Packed, Value};
use salt_rs_targeting::{filter_by, follow_path};
use tracing::warn;

use super::{Call, Failure, Function, Outcome, function, reply};
use crate::grains::HostNames;

pub(super) const FUNCTIONS: &[Function] = &[
    function("grains.items", "", "Every grain.", |call| {
        let grains = call.minion.grains();
        if !call.minion.names.are_known() {
            warn!("DNS has not answered yet, so fqdn and the grains like it may change");
        }
        reply(grains.view())
    })
    .instant(),
    function("grains.ls", "", "The grains' names.", |call| {
        reply(names(&call.minion.grains(), true))
    })
    .instant(),
    function(
        "grains.get",
        "key default? delimiter? ordered?",
        "The value at a path such as ip4_interfaces:eth0:0.",
        get,
    )
    .instant(),
    function(
        "grains.fetch",
        "key default? delimiter? ordered?",
        "The same as grains.get.",
        get,
    )
    .instant(),
    function(
        "grains.item",
        "*args default? delimiter?",
        "The values at several paths.",
        |call| {
            let paths = Vec::from_iter(call.args.rest.iter().filter_map(Value::scalar_text));
            item(call, &grains_for(call, &paths)?, call.args.given("default"))
        },
    )
    .instant(),
    function(
        "grains.has_value",
        "key",
        "Whether there is a value at a path.",
        |call| reply(at_key(call)?.is_some()),
    )
    .instant(),
    function(
        "grains.equals",
        "key value",
        "Whether the value at a path is this one, as text.",
        |call| {
            let text = |value: Value| {
                value
                    .packed()
                    .map(|value| salt_rs_model::python::str(value.view()).into_owned())
            };
            reply(
                text(at_key(call)?.unwrap_or_else(|| "".into())) == text(call.args.value("value")),
            )
        },
    )
    .instant(),
    function(
        "grains.filter_by",
        "lookup_dict grain? merge? default? base?",
        "The entry of a map that fits a grain, os_family by default.",
        |call| {
            let given_or = |name, usual: &str| {
                call.args
                    .given(name)
                    .cloned()
                    .unwrap_or_else(|| usual.into())
            };
            let grain = given_or("grain", "os_family");
            let default = given_or("default", "default");
            let path = grain.scalar_text().unwrap_or_default();
            let grains = grains_for(call, std::slice::from_ref(&path))?;
            let value = follow_path(grains.view(), &path, ":").into();
            let chosen = filter_by(
                &call.args.map("lookup_dict")?,
                &value,
                &default,
                call.args.get("base"),
                call.args.get("merge"),
            );
            reply(chosen.map_err(Failure::invalid)?)
        },
    )
    .instant(),
    function(
        "grains.setval",
        "key val destructive? refresh_pillar?",
        "Sets a grain.",
        |call| {
            set_values(
                call,
                Map::from_iter([(call.args.value("key"), call.args.value("val"))]),
            )
        },
    ),
    function(
        "grains.setvals",
        "grains destructive? refresh_pillar?",
        "Sets several grains.",
        |call| set_values(call, call.args.map("grains")?),
    ),
    function(
        "grains.set",
        "key val? force? destructive? delimiter?",
        "Sets the value at a path.",
        |call| {
            set(
                call,
                call.args.given("val").cloned().unwrap_or_else(|| "".into()),
                call.args.flag("destructive", false)?,
            )
        },
    ),
    function(
        "grains.delval",
        "key destructive? force?",
        "Sets the value at a path to None.",
        |call| set(call, Value::Null, call.args.flag("destructive", false)?),
    ),
    function(
        "grains.delkey",
        "key force?",
        "Removes the value at a path.",
        |call| set(call, Value::Null, true),
    ),
    function(
        "grains.append",
        "key val convert? delimiter?",
        "Adds to the list at a path.",
        append,
    ),
    function(
        "grains.remove",
        "key val delimiter?",
        "Takes a value out of the list at a path.",
        remove,
    ),
];

/// Held from reading a grain until its new value is written.
static EDITING: Mutex<()> = Mutex::new(());

pub(super) fn names(data: &Packed, is_sorted: bool) -> Value {
    let mut names = Vec::from_iter(
        data.view()
            .as_map()
            .into_iter()
            .flatten()
            .map(|(name, _)| Value::from(name)),
    );
    if is_sorted {
        names.sort_by_cached_key(Value::scalar_text);
    }
    Value::List(names)
}

/// The grains, once DNS has answered if any of `paths` needs it.
fn grains_for(call: &Call<'_>, paths: &[String]) -> Result<Packed, Failure> {
    let delimiter = call.args.delimiter()?;
    let mut names = paths
        .iter()
        .filter_map(|path| path.split(&delimiter).next());
    Ok(if names.any(HostNames::gives_grain) {
        call.minion.grains.with_names(call.minion)
    } else {
        call.minion.grains()
    })
}

pub(super) fn item(call: &Call<'_>, data: &Packed, default: Option<&Value>) -> Outcome {
    let default = default.cloned().unwrap_or_else(|| "".into());
    let delimiter = call.args.delimiter()?;
    let entry = |key: &Value| {
        let path = key
            .scalar_text()
            .ok_or_else(|| Failure::invalid("a path must be text"))?;
        Ok((
            key.clone(),
            follow_path(data.view(), &path, &delimiter)
                .map_or_else(|| default.clone(), Value::from),
        ))
    };
    reply(
        call.args
            .rest
            .iter()
            .map(entry)
            .collect::<Result<Map, Failure>>()?,
    )
}

fn at_key(call: &Call<'_>) -> Result<Option<Value>, Failure> {
    let key = call.args.required_text("key")?;
    let grains = grains_for(call, std::slice::from_ref(&key))?;
    Ok(follow_path(grains.view(), &key, &call.args.delimiter()?).map(Value::from))
}

fn get(call: &Call<'_>) -> Outcome {
    reply(
        at_key(call)?
            .or_else(|| call.args.given("default").cloned())
            .unwrap_or_else(|| "".into()),
    )
}

fn write(call: &Call<'_>, grains: &Map, removes_nulls: bool) -> Result<(), Failure> {
    let change = |(name, value): (&Value, &Value)| {
        (
            name.clone(),
            Some(value.clone()).filter(|value| !removes_nulls || *value != Value::Null),
        )
    };
    call.minion
        .grains
        .write(call.minion, grains.iter().map(change).collect())
        .map_err(Failure::failed)?;
    if call.source.has_master()
        && call.args.flag("refresh_pillar", true)?
        && let Err(error) = call.source.refresh_every_pillar()
    {
        warn!("the new grains are saved, and have not reached the master: {error}");
    }
    Ok(())
}

fn set_values(call: &Call<'_>, grains: Map) -> Outcome {
    let _alone = EDITING.lock();
    write(call, &grains, call.args.flag("destructive", false)?)?;
    reply(grains)
}

/// A path leads through a value that is neither a map nor a list.
#[derive(Debug, thiserror::Error)]
#[error(
    "The key '{parent}' value is '{found}', which is different from the provided key '{name}'. Use 'force=True' to overwrite."
)]
struct PathConflict {
    parent: String,
    found: String,
    name: String,
}

/// Why a list is left as it is. It displays as part of Salt's sentence.
#[derive(Debug, thiserror::Error)]
enum ListConflict {
    #[error("already in")]
    Present,
    #[error("not in")]
    Absent,
}

/// The whole grain that has `value` at the call's path, as `{name: grain}`.
fn placed(
    call: &Call<'_>,
    mut value: Value,
    is_forced: bool,
    removes_null: bool,
) -> Result<Result<Map, PathConflict>, Failure> {
    let key = call.args.required_text("key")?;
    let delimiter = call.args.delimiter()?;
    let grains = call.minion.grains();
    let mut path = key.as_str();
    while let Some((parent, name)) = path.rsplit_once(&delimiter) {
        let entry = || Value::from(Map::default().with(name, &value));
        value = match follow_path(grains.view(), parent, &delimiter)
            .map_or_else(|| Map::default().into(), Value::from)
        {
            Value::Map(mut map) if removes_null && value == Value::Null => {
                map.remove(&name.into());
                map.into()
            }
            Value::Map(map) => map.with(name, value).into(),
            Value::List(mut items) => {
                let has_name = |item: &Value| {
                    item.as_str() == Some(name)
                        || item.as_map().is_some_and(|map| map.at(name).is_some())
                };
                if !items.iter().any(has_name) {
                    items.push(entry());
                }
                for item in items.iter_mut().filter(|item| has_name(item)) {
                    match item {
                        Value::Map(map) => {
                            map.insert(name, &value);
                        }
                        item => *item = entry(),
                    }
                }
                Value::List(items)
            }
            other if is_forced || other.as_str() == Some(name) => entry(),
            other => {
                return Ok(Err(PathConflict {
                    parent: parent.into(),
                    found: other.scalar_text().unwrap_or_default(),
                    name: name.into(),
                }));
            }
        };
        path = parent;
    }
    Ok(Ok(Map::default().with(path, value)))
}

fn set(call: &Call<'_>, value: Value, removes_null: bool) -> Outcome {
    let _alone = EDITING.lock();
    let report = |comment: &str, changes: Map, result: bool| {
        reply(
            Map::default()
                .with("comment", comment)
                .with("changes", changes)
                .with("result", result),
        )
    };
    let is_complex = |value: &Value| matches!(value, Value::List(_) | Value::Map(_));
    let key = call.args.required_text("key")?;
    let is_forced = call.args.flag("force", false)?;
    let refuse = |why: &str| {
        report(
            &format!(
                "The key '{key}' exists {why} is a dict or a list. Use 'force=True' to overwrite."
            ),
            Map::default(),
            false,
        )
    };
    match at_key(call)? {
        Some(old) if old == value && !(removes_null && value == Value::Null) => {
            return report("Grain is already set", Map::default(), true);
        }
        Some(old) if !is_forced && is_complex(&old) => return refuse("but"),
        Some(old) if !is_forced && old != Value::Null && is_complex(&value) => {
            return refuse("and the given value");
        }
        _ => {}
    }
    match placed(call, value, is_forced, removes_null)? {
        Ok(grain) => write(call, &grain, removes_null).and_then(|()| report("", grain, true)),
        Err(why) => report(&why.to_string(), Map::default(), false),
    }
}

/// `change` is given the list and the value, and may say why it leaves the list alone.
fn edit_list(
    call: &Call<'_>,
    change: fn(&mut Vec<Value>, Value) -> Result<(), ListConflict>,
) -> Outcome {
    let _alone = EDITING.lock();
    let key = call.args.required_text("key")?;
    let value = call.args.value("val");
    let mut list = match at_key(call)? {
        None => Vec::new(),
        Some(Value::List(list)) => list,
        Some(other) if call.args.flag("convert", false)? => other.members().to_vec(),
        Some(_) => return reply(format!("The key {key} is not a valid list")),
    };
    if let Err(why) = change(&mut list, value.clone()) {
        let value = value.packed().map_err(Failure::failed)?;
        return reply(format!(
            "The val {} was {why} the list {key}",
            salt_rs_model::python::str(value.view())
        ));
    }
    let grain = placed(call, Value::List(list), false, false)?.map_err(Failure::failed)?;
    write(call, &grain, false).and_then(|()| reply(grain))
}

fn append(call: &Call<'_>) -> Outcome {
    edit_list(call, |list, value| {
        match value {
            _ if list.contains(&value) => return Err(ListConflict::Present),
            Value::List(more) => list.extend(more),
            one => list.push(one),
        }
        Ok(())
    })
}

fn remove(call: &Call<'_>) -> Outcome {
    edit_list(call, |list, value| {
        let position = list.iter().position(|member| *member == value);
        list.remove(position.ok_or(ListConflict::Absent)?);
        Ok(())
    })
}
