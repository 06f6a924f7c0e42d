//! Python's methods on lists and maps, and finding the method for any value.

use std::sync::Arc;

use minijinja::Value;
use minijinja::value::ValueKind;

use super::call::{self, Arguments, Builtin, Call};
use super::lazy::{self, Lazy, Part};
use super::run::State;
use super::run::loops::{self, Loop};
use super::values::{self, Dict, List, entries, hashable, list};
use super::{Result, comparison, lookup, markup, problem, strings, unsupported};

/// Every attribute that Python's types have. Each hides a key of that name, supported or not.
const OF_TEXT: &str = "capitalize casefold center count encode endswith expandtabs find format format_map index \
    isalnum isalpha isascii isdecimal isdigit isidentifier islower isnumeric isprintable isspace istitle isupper \
    join ljust lower lstrip maketrans partition removeprefix removesuffix replace rfind rindex rjust rpartition \
    rsplit rstrip split splitlines startswith strip swapcase title translate upper zfill";
const OF_LIST: &str = "append clear copy count extend index insert pop remove reverse sort";
const OF_TUPLE: &str = "count index";
const OF_MAP: &str = "clear copy fromkeys get items keys pop popitem setdefault update values";
const OF_INTEGER: &str = "as_integer_ratio bit_count bit_length conjugate denominator from_bytes imag numerator real to_bytes";
const OF_FLOAT: &str = "as_integer_ratio conjugate fromhex hex imag is_integer real";

const LIST: &[Builtin] = &[
    ("append", "l item", |call| {
        extend(call, vec![call.value("item")?.clone()])
    }),
    ("extend", "l items", |call| {
        extend(call, call.items("items")?)
    }),
    ("insert", "l index item", |call| {
        let list = as_list(call)?;
        let index = given_index(call)?.unwrap_or(0);
        let item = list.checked_member(call.value("item")?)?;
        let place = |length| from_start(index, length).unwrap_or(0).min(length);
        list.change(|items| items.insert(place(items.len()), item))
            .map(Value::from)
    }),
    ("pop", "l index", |call| {
        let index = given_index(call)?.unwrap_or(-1);
        let popped = as_list(call)?.change(|items| {
            from_start(index, items.len())
                .filter(|at| *at < items.len())
                .map(|at| items.remove(at))
        });
        popped?.ok_or_else(|| problem("pop index out of range"))
    }),
    ("remove", "l item", |call| {
        let position = index(call)?;
        as_list(call)?.change(|items| items.remove(position))?;
        Ok(().into())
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
        let sorted = comparison::sorted_by(call.items("l")?, call.flag("reverse"), |item| {
            Ok(item.clone())
        })?;
        as_list(call)?
            .change(|items| *items = sorted)
            .map(Value::from)
    }),
    ("index", "l item", |call| index(call).map(Value::from)),
    ("count", "l item", |call| {
        let item = call.value("item")?;
        let mut count = 0_usize;
        for member in call.items("l")? {
            if comparison::equals(&member, item)? {
                count += 1;
            }
        }
        Ok(count.into())
    }),
    ("copy", "l", |call| list(call.items("l")?)),
];

const MAP: &[Builtin] = &[
    ("get", "d key default?", |call| {
        let found = lookup::member(call.value("d")?, &hashable(call.value("key")?)?)?;
        Ok(found.unwrap_or_else(|| call.given("default").into()))
    }),
    ("keys", "d", |call| view(call, Part::Keys)),
    ("values", "d", |call| view(call, Part::Values)),
    ("items", "d", |call| view(call, Part::Items)),
    ("copy", "d", |call| {
        let map = call.value("d")?;
        values::dict_like(map, entries(map)?)
    }),
    ("update", "__d *", |call| {
        let map = as_dict(call, "__d")?;
        for (key, value) in given_entries(call)? {
            call.state.spend(1)?;
            map.insert(&key, &value)?;
        }
        Ok(().into())
    }),
    ("setdefault", "d key default", |call| {
        let map = as_dict(call, "d")?;
        let key = call.value("key")?;
        let default = Value::from(call.given("default"));
        if let Some(present) = map.get(key) {
            return Ok(present);
        }
        map.insert(key, &default)?;
        Ok(default)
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

/// A method that has been looked up, and not yet called.
pub(super) struct Method {
    object: Value,
    pub(super) name: &'static str,
    table: &'static [Builtin],
}

values::opaque!(Method);

impl Method {
    pub(super) fn of(object: &Value, name: &str) -> Option<Self> {
        let (names, table) = match object.kind() {
            ValueKind::String => (OF_TEXT, strings::METHODS),
            ValueKind::Seq if values::is_tuple(object) => (OF_TUPLE, LIST),
            ValueKind::Seq => (OF_LIST, LIST),
            ValueKind::Map => (OF_MAP, MAP),
            _ if values::whole(object).is_some() => (OF_INTEGER, &[][..]),
            ValueKind::Number => (OF_FLOAT, &[][..]),
            _ if values::is::<Loop>(object) => ("cycle changed", loops::METHODS),
            _ => return None,
        };
        let name = names.split(' ').find(|own| *own == name)?;
        Some(Self {
            object: object.clone(),
            name,
            table,
        })
    }

    pub(super) fn call(&self, state: &Arc<State>, mut arguments: Arguments) -> Result<Value> {
        let name = self.name;
        let builtin = call::find(&[self.table], name)
            .ok_or_else(|| unsupported(format!("the method '{name}'")))?;
        let takes_keywords = matches!(name, "format" | "rsplit" | "sort" | "split" | "update");
        if !takes_keywords && !arguments.keywords.is_empty() {
            return Err(problem(format!("{name} takes no arguments by name")));
        }
        if name == "sort" && !arguments.positional.is_empty() {
            return Err(problem("sort takes arguments only by name"));
        }
        if !self.object.is_safe() {
            return call::invoke(builtin, state, arguments.after(self.object.clone()));
        }
        match (name, arguments.positional.get_mut(1)) {
            ("join" | "format", _) => markup::refuse(&self.object, name)?,
            ("replace" | "ljust" | "rjust" | "center", Some(added)) if added.as_str().is_some() => {
                *added = markup::escaped(added).into()
            }
            _ => {}
        }
        markup::marked(call::invoke(
            builtin,
            state,
            arguments.after(self.object.clone()),
        )?)
    }
}

fn view(call: &Call<'_>, part: Part) -> Result<Value> {
    let dict = call
        .value("d")?
        .downcast_object()
        .ok_or_else(|| unsupported("going through all of opts"))?;
    Ok(Value::from_object(Lazy::View(dict, part)))
}

/// What `dict()` and `update()` take: a map or a list of pairs, and keywords.
pub(super) fn given_entries(call: &Call<'_>) -> Result<Vec<(Value, Value)>> {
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

fn as_list<'a>(call: &'a Call<'_>) -> Result<&'a List> {
    call.value("l")?
        .downcast_object_ref()
        .ok_or_else(|| problem("only a list can be changed"))
}

fn as_dict<'a>(call: &'a Call<'_>, name: &str) -> Result<&'a Dict> {
    call.value(name)?
        .downcast_object_ref()
        .ok_or_else(|| unsupported("changing opts in place"))
}

fn extend(call: &Call<'_>, more: Vec<Value>) -> Result<Value> {
    let list = as_list(call)?;
    call.state.spend(more.len() as u64)?;
    let more: Vec<_> = more
        .iter()
        .map(|item| list.checked_member(item))
        .collect::<Result<_>>()?;
    list.change(|items| items.extend(more)).map(Value::from)
}

fn index(call: &Call<'_>) -> Result<usize> {
    comparison::position(call.value("item")?, lazy::iterate(call.value("l")?)?)?
        .ok_or_else(|| problem("the value is not in the list"))
}

fn given_index(call: &Call<'_>) -> Result<Option<i64>> {
    match call.given("index") {
        Some(index) if index.is_none() => Err(problem("'index' must be a whole number")),
        _ => call.int("index"),
    }
}

fn from_start(index: i64, length: usize) -> Option<usize> {
    if index < 0 {
        length.checked_sub(index.unsigned_abs() as usize)
    } else {
        index.try_into().ok()
    }
}
