//! Changing grains. A change goes to the `grains` file, and reaches the master before the function returns.

use parking_lot::Mutex;
use salt_rs_model::{Map, Pack, Value};
use salt_rs_targeting::follow_path;
use tracing::warn;

use super::at_key;
use crate::functions::{Call, Failure, Outcome, reply};

/// A lock that is held from reading a grain until its new value is written.
static EDITING: Mutex<()> = Mutex::new(());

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

pub(super) fn set_values(call: &Call<'_>, grains: Map) -> Outcome {
    let _lock = EDITING.lock();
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
fn grain_with(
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

pub(super) fn set(call: &Call<'_>, value: Value, removes_null: bool) -> Outcome {
    let _lock = EDITING.lock();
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
    match grain_with(call, value, is_forced, removes_null)? {
        Ok(grain) => write(call, &grain, removes_null).and_then(|()| report("", grain, true)),
        Err(why) => report(&why.to_string(), Map::default(), false),
    }
}

/// `change` is given the list and the value, and may say why it leaves the list alone.
fn edit_list(
    call: &Call<'_>,
    change: fn(&mut Vec<Value>, Value) -> Result<(), ListConflict>,
) -> Outcome {
    let _lock = EDITING.lock();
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
    let grain = grain_with(call, Value::List(list), false, false)?.map_err(Failure::failed)?;
    write(call, &grain, false).and_then(|()| reply(grain))
}

pub(super) fn append(call: &Call<'_>) -> Outcome {
    edit_list(call, |list, value| {
        match value {
            _ if list.contains(&value) => return Err(ListConflict::Present),
            Value::List(more) => list.extend(more),
            one => list.push(one),
        }
        Ok(())
    })
}

pub(super) fn remove(call: &Call<'_>) -> Outcome {
    edit_list(call, |list, value| {
        let position = list.iter().position(|member| *member == value);
        list.remove(position.ok_or(ListConflict::Absent)?);
        Ok(())
    })
}
