//! Python's methods on lists and maps, and finding the method for any value.

use minijinja::value::ValueKind;
use minijinja::{ErrorKind, State, Value};

use super::call::{self, Builtin, Call};
use super::values::{self, Dict, List, dict, entries, hashable, list, tuple};
use super::{Result, collections, lazy, problem, strings};

const LIST: &[Builtin] = &[
    ("append", "l item", |call| {
        extend(call, vec![call.value("item")?.clone()])
    }),
    ("extend", "l items", |call| {
        extend(call, call.items("items")?)
    }),
    ("insert", "l index item", |call| {
        let (list, index) = (as_list(call)?, call.int("index")?.unwrap_or(0));
        let item = list.adopt(call.value("item")?)?;
        let place = |length| from_start(index, length).unwrap_or(0).min(length);
        list.change(|items| items.insert(place(items.len()), item))
            .map(Value::from)
    }),
    ("pop", "l index", |call| {
        let index = call.int("index")?.unwrap_or(-1);
        let popped = as_list(call)?.change(|items| {
            from_start(index, items.len())
                .filter(|at| *at < items.len())
                .map(|at| items.remove(at))
        });
        popped?.ok_or_else(|| problem("pop index out of range"))
    }),
    ("remove", "l item", |call| {
        let position = index(call)?;
        as_list(call)?
            .change(|items| drop(items.remove(position)))
            .map(Value::from)
    }),
    ("clear", "l", |call| {
        as_list(call)?
            .change(|items| items.clear())
            .map(Value::from)
    }),
    ("reverse", "l", |call| {
        as_list(call)?
            .change(|items| items.reverse())
            .map(Value::from)
    }),
    ("sort", "l reverse", |call| {
        let sorted = collections::sorted_by(call.items("l")?, call.flag("reverse"), |item| {
            Ok(item.clone())
        })?;
        as_list(call)?
            .change(|items| *items = sorted)
            .map(Value::from)
    }),
    ("index", "l item", |call| index(call).map(Value::from)),
    ("count", "l item", |call| {
        let item = call.value("item")?;
        Ok(call
            .items("l")?
            .iter()
            .filter(|other| *other == item)
            .count()
            .into())
    }),
    ("copy", "l", |call| list(call.items("l")?)),
];

const MAP: &[Builtin] = &[
    ("get", "d key default?", |call| {
        let found = call.value("d")?.get_item(&hashable(call.value("key")?)?)?;
        Ok(if found.is_undefined() {
            call.given("default").into()
        } else {
            found
        })
    }),
    ("keys", "d", |call| lazy::view(&list(call.items("d")?)?)),
    ("values", "d", |call| {
        lazy::view(&list(
            entries(call.value("d")?)?
                .into_iter()
                .map(|(_, value)| value),
        )?)
    }),
    ("items", "d", |call| lazy::view(&pairs(call.value("d")?)?)),
    ("copy", "d", |call| dict(entries(call.value("d")?)?)),
    ("update", "__d *", |call| {
        let map = as_dict(call, "__d")?;
        for (key, value) in given_entries(call)? {
            let (key, value) = (hashable(&key)?, map.adopt(&value)?);
            map.change(|entries| {
                entries.insert(key, value);
                values::count(entries.len())
            })??;
        }
        Ok(().into())
    }),
    ("setdefault", "d key default", |call| {
        let (map, key) = (as_dict(call, "d")?, hashable(call.value("key")?)?);
        let default = map.adopt(&call.given("default").into())?;
        map.change(|entries| entries.entry(key).or_insert(default).clone())
    }),
    ("pop", "d key default", |call| {
        let key = hashable(call.value("key")?)?;
        let popped = as_dict(call, "d")?.change(|entries| entries.shift_remove(&key))?;
        popped
            .or_else(|| call.given("default").cloned())
            .ok_or_else(|| problem("the key to pop is not there"))
    }),
    ("clear", "d", |call| {
        as_dict(call, "d")?
            .change(|entries| entries.clear())
            .map(Value::from)
    }),
];

pub(super) fn call(
    state: &mut State<'_, '_>,
    object: &Value,
    name: &str,
    arguments: &[Value],
) -> Result<Value> {
    let table = match object.kind() {
        ValueKind::String => strings::METHODS,
        ValueKind::Seq | ValueKind::Iterable => LIST,
        ValueKind::Map if is_mapping(object) => MAP,
        _ => &[],
    };
    let method = call::find(&[table], name).ok_or(ErrorKind::UnknownMethod)?;
    call::invoke(
        method,
        state,
        [std::slice::from_ref(object), arguments].concat(),
    )
}

/// To minijinja a module, a macro and a namespace are maps too.
pub(super) fn is_mapping(value: &Value) -> bool {
    value.downcast_object_ref::<Dict>().is_some()
        || value.downcast_object_ref::<super::opts::Opts>().is_some()
}

pub(super) fn pairs(map: &Value) -> Result<Value> {
    list(
        entries(map)?
            .into_iter()
            .map(|(key, value)| tuple([key, value])),
    )
}

/// What `dict()` and `update()` take: a map or a list of pairs, and keywords.
pub(super) fn given_entries(call: &Call<'_, '_, '_>) -> Result<Vec<(Value, Value)>> {
    let pair = |pair: Value| {
        <[Value; 2]>::try_from(values::items(&pair)?)
            .map(Into::into)
            .map_err(|_| problem("expected pairs"))
    };
    let first = match &call.rest[..] {
        [] => Vec::new(),
        [map] if map.kind() == ValueKind::Map => entries(map)?,
        [pairs] => values::items(pairs)?
            .into_iter()
            .map(pair)
            .collect::<Result<_>>()?,
        _ => return Err(problem("expected one map")),
    };
    Ok([first, call.keywords.clone()].concat())
}

fn as_list<'a>(call: &'a Call<'_, '_, '_>) -> Result<&'a List> {
    call.value("l")?
        .downcast_object_ref()
        .ok_or_else(|| problem("only a list that has been given a name can be changed"))
}

fn as_dict<'a>(call: &'a Call<'_, '_, '_>, name: &str) -> Result<&'a Dict> {
    call.value(name)?
        .downcast_object_ref()
        .ok_or_else(|| problem("salt-rs does not support changing this map in place"))
}

fn extend(call: &Call<'_, '_, '_>, more: Vec<Value>) -> Result<Value> {
    let list = as_list(call)?;
    call.state.consume_fuel(more.len() as u64)?;
    let more: Vec<_> = more
        .iter()
        .map(|item| list.adopt(item))
        .collect::<Result<_>>()?;
    list.change(|items| {
        values::count(items.len() + more.len())?;
        items.extend(more);
        Ok(().into())
    })?
}

fn index(call: &Call<'_, '_, '_>) -> Result<usize> {
    let item = call.value("item")?;
    call.items("l")?
        .iter()
        .position(|other| other == item)
        .ok_or_else(|| problem("the value is not in the list"))
}

fn from_start(index: i64, length: usize) -> Option<usize> {
    if index < 0 {
        length.checked_sub(index.unsigned_abs() as usize)
    } else {
        index.try_into().ok()
    }
}
