//! Python's values in a template: lists and maps that change in place, and how values print.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};

use indexmap::IndexMap;
use minijinja::value::{Enumerator, Object, ObjectRepr, Tuple, ValueKind};
use minijinja::{Error, ErrorKind, Value};
use parking_lot::Mutex;
use salt_rs_model::{self as model, MAX_DEPTH, Map, python};

use super::lazy::{self, Lazy};
use super::{Result, problem};
use crate::render::MAX_TEXT_BYTES;

const MAX_ITEMS: usize = 1_000_000;

pub(super) type List = Shared<Vec<Value>>;
pub(super) type Dict = Shared<IndexMap<Value, Value>>;

/// The lock is never held while a member is looked into.
#[derive(Default)]
pub(super) struct Shared<T> {
    members: Mutex<T>,
    /// The deepest that it lies in any other. Bounding that rules out cycles, and deep recursion.
    level: AtomicUsize,
    is_frozen: AtomicBool,
    changed_at: AtomicU64,
}

/// A clock that only puts events in order.
pub(super) fn now() -> u64 {
    static TICKS: AtomicU64 = AtomicU64::new(1);
    TICKS.fetch_add(1, Ordering::Relaxed)
}

pub(super) fn has_changed_since(value: &Value, time: u64) -> bool {
    let (mut pending, mut seen) = (vec![value.clone()], std::collections::HashSet::new());
    while let Some(value) = pending.pop() {
        let stamp = (value
            .downcast_object_ref::<List>()
            .map(|list| &list.changed_at))
        .or(value
            .downcast_object_ref::<Dict>()
            .map(|dict| &dict.changed_at));
        match stamp {
            Some(stamp) if stamp.load(Ordering::Relaxed) > time => return true,
            Some(stamp) if seen.insert(std::ptr::from_ref(stamp)) => {
                pending.extend(children(&value).into_iter().flatten())
            }
            _ => {}
        }
    }
    false
}

impl<T: Clone> Shared<T> {
    pub(super) fn snapshot(&self) -> T {
        self.members.lock().clone()
    }

    /// `change` must not compare members.
    pub(super) fn change<R>(&self, change: impl FnOnce(&mut T) -> R) -> Result<R> {
        match self.is_frozen.load(Ordering::Relaxed) {
            true => Err(problem(
                "salt-rs does not support changing pillar or opts in place; change a copy",
            )),
            false => {
                self.changed_at.store(now(), Ordering::Relaxed);
                Ok(change(&mut self.members.lock()))
            }
        }
    }

    /// Makes `value` fit to be a member.
    pub(super) fn adopt(&self, value: &Value) -> Result<Value> {
        let (value, level) = (own(value)?, self.level.load(Ordering::Relaxed));
        sink(&value, level + 1)?;
        match self.level.load(Ordering::Relaxed) == level {
            true => Ok(value),
            false => Err(problem("a list or a map cannot hold itself")),
        }
    }
}

fn too_deep() -> Error {
    problem(format!(
        "values nest deeper than the limit of {MAX_DEPTH} levels"
    ))
}

/// Notes that `value` lies at `level`.
fn sink(value: &Value, level: usize) -> Result<()> {
    let known = (value.downcast_object_ref::<List>().map(|list| &list.level))
        .or(value.downcast_object_ref::<Dict>().map(|dict| &dict.level));
    match known {
        _ if level > MAX_DEPTH => Err(too_deep()),
        Some(known) if known.fetch_max(level, Ordering::Relaxed) >= level => Ok(()),
        // Its members cannot be looked at without using it up.
        None if level > 0 && value.downcast_object_ref::<Lazy>().is_some() => lazy::refuse(value),
        None if !value.is_tuple() => Ok(()),
        _ => children(value)?
            .iter()
            .try_for_each(|child| sink(child, level + 1)),
    }
}

fn children(value: &Value) -> Result<Vec<Value>> {
    match value.kind() {
        ValueKind::Map => Ok(entries(value)?
            .into_iter()
            .map(|(_, value)| value)
            .collect()),
        ValueKind::Seq => items(value),
        _ => Ok(Vec::new()),
    }
}

pub(super) fn frozen(value: Value) -> Value {
    let flag = (value
        .downcast_object_ref::<List>()
        .map(|list| &list.is_frozen))
    .or(value
        .downcast_object_ref::<Dict>()
        .map(|dict| &dict.is_frozen));
    flag.inspect(|flag| flag.store(true, Ordering::Relaxed));
    children(&value)
        .into_iter()
        .flatten()
        .for_each(|child| drop(frozen(child)));
    value
}

impl Object for List {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Seq
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        self.members.lock().get(key.as_usize()?).cloned()
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Seq(self.members.lock().len())
    }

    fn render(self: &Arc<Self>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

impl Object for Dict {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        let key = hashable(key).ok()?;
        self.members.lock().get(&key).cloned()
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Values(self.members.lock().keys().cloned().collect())
    }

    fn enumerator_len(self: &Arc<Self>) -> Option<usize> {
        Some(self.members.lock().len())
    }

    fn render(self: &Arc<Self>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// Members stay out of error messages.
impl<T> fmt::Debug for Shared<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("…")
    }
}

pub(super) fn list(members: impl IntoIterator<Item = impl Into<Value>>) -> Result<Value> {
    let list = List::default();
    let members = members
        .into_iter()
        .map(|member| list.adopt(&member.into()))
        .collect::<Result<_>>()?;
    *list.members.lock() = members;
    Ok(Value::from_object(list))
}

pub(super) fn dict(entries: impl IntoIterator<Item = (Value, Value)>) -> Result<Value> {
    let dict = Dict::default();
    let entries = entries
        .into_iter()
        .map(|(key, value)| Ok((hashable(&key)?, dict.adopt(&value)?)))
        .collect::<Result<_>>()?;
    *dict.members.lock() = entries;
    Ok(Value::from_object(dict))
}

pub(super) fn tuple(members: impl IntoIterator<Item = impl Into<Value>>) -> Value {
    Tuple::from(Vec::from_iter(members.into_iter().map(Into::into))).into()
}

pub(super) fn hashable(key: &Value) -> Result<Value> {
    match key.kind() {
        ValueKind::Seq if key.is_tuple() => items(key)?
            .iter()
            .try_for_each(|part| hashable(part).map(drop))?,
        ValueKind::Seq | ValueKind::Map | ValueKind::Iterable => {
            return Err(problem("a list or a map cannot be a key"));
        }
        _ => drop(defined(key)?),
    }
    Ok(key.clone())
}

/// Turns minijinja's own lists and maps into ours. Any other value, and any of ours, stays itself.
pub(super) fn own(value: &Value) -> Result<Value> {
    match value.kind() {
        ValueKind::Seq if value.is_tuple() => sink(value, 0).map(|()| value.clone()),
        ValueKind::Iterable if value.downcast_object_ref::<Lazy>().is_some() => Ok(value.clone()),
        ValueKind::Seq | ValueKind::Iterable if value.downcast_object_ref::<List>().is_none() => {
            list(items(value)?)
        }
        ValueKind::Map
            if value
                .downcast_object_ref::<IndexMap<Value, Value>>()
                .is_some() =>
        {
            dict(entries(value)?)
        }
        _ => Ok(value.clone()),
    }
}

pub(super) fn defined(value: &Value) -> Result<&Value> {
    if value.is_undefined() {
        Err(ErrorKind::UndefinedError.into())
    } else {
        valid(value)
    }
}

/// minijinja lets a lookup give an error as a value.
pub(super) fn valid(value: &Value) -> Result<&Value> {
    if value.kind() == ValueKind::Invalid {
        Value::from(vec![value.clone()])
            .try_iter()?
            .checked()
            .try_for_each(|item| item.map(drop))?;
    }
    Ok(value)
}

/// What Python's `for` would give.
pub(super) fn items(value: &Value) -> Result<Vec<Value>> {
    if defined(value)?.is_none() {
        return Err(problem("None is not iterable"));
    }
    let items: Vec<_> = value
        .try_iter()?
        .checked()
        .take(MAX_ITEMS + 1)
        .collect::<Result<_>>()?;
    count(items.len()).map(|()| items)
}

pub(super) fn entries(map: &Value) -> Result<Vec<(Value, Value)>> {
    match (map.downcast_object_ref::<Dict>(), defined(map)?.kind()) {
        (Some(dict), _) => Ok(dict.snapshot().into_iter().collect()),
        (None, ValueKind::Map) => items(map)?
            .into_iter()
            .map(|key| map.get_item(&key).map(|value| (key, value)))
            .collect(),
        (None, kind) => Err(problem(format!("expected a map, not {kind}"))),
    }
}

pub(super) fn count(items: usize) -> Result<()> {
    (items <= MAX_ITEMS).then_some(()).ok_or_else(|| {
        problem(format!(
            "a list or a map is past the limit of {MAX_ITEMS} members"
        ))
    })
}

/// To be asked before text of that length is made.
pub(super) fn room_for(bytes: usize) -> Result<()> {
    (bytes <= MAX_TEXT_BYTES).then_some(()).ok_or_else(|| {
        problem(format!(
            "a value is past the limit of {} MiB",
            MAX_TEXT_BYTES >> 20
        ))
    })
}

/// Data is no deeper than any limit here, so this cannot fail.
pub(super) fn from_data(data: &model::Value) -> Value {
    match data {
        model::Value::Bool(flag) => (*flag).into(),
        model::Value::Int(number) => {
            i64::try_from(*number).map_or_else(|_| (*number).into(), Value::from)
        }
        model::Value::Float(number) => (*number).into(),
        model::Value::Str(text) => text.into(),
        model::Value::Bytes(bytes) => Value::from_bytes(bytes.clone()),
        model::Value::List(items) => list(items.iter().map(from_data)).unwrap_or_else(Value::from),
        model::Value::Map(map) => from_map(map),
        _ => ().into(),
    }
}

pub(super) fn from_map(map: &Map) -> Value {
    dict(
        map.iter()
            .map(|(key, value)| (from_data(key), from_data(value))),
    )
    .unwrap_or_else(Value::from)
}

pub(super) fn to_data(value: &Value) -> Result<model::Value> {
    fn convert(value: &Value, depth: usize, bytes: &mut usize) -> Result<model::Value> {
        *bytes += 1 + value.as_bytes().map_or(0, <[u8]>::len);
        room_for(*bytes)?;
        lazy::refuse(value)?;
        let mut inner = |value: &Value| convert(value, depth + 1, bytes);
        Ok(match defined(value)?.kind() {
            _ if depth > MAX_DEPTH => return Err(too_deep()),
            ValueKind::None => model::Value::Null,
            ValueKind::Bool => value.is_true().into(),
            ValueKind::Number if value.is_integer() => model::Value::Int(value.clone().try_into()?),
            ValueKind::Number => model::Value::Float(value.clone().try_into()?),
            ValueKind::String => value.as_str().into(),
            ValueKind::Bytes => model::Value::Bytes(value.as_bytes().unwrap_or_default().into()),
            ValueKind::Seq | ValueKind::Iterable => {
                items(value)?.iter().map(inner).collect::<Result<_>>()?
            }
            ValueKind::Map => (entries(value)?
                .iter()
                .map(|(key, value)| Ok((inner(key)?, inner(value)?))))
            .collect::<Result<Map>>()?
            .into(),
            kind => return Err(problem(format!("{kind} is not data"))),
        })
    }
    convert(value, 0, &mut 0)
}

/// Python's `str()`.
pub(super) fn text(value: &Value) -> Result<String> {
    match (
        value.as_str().filter(|_| value.kind() == ValueKind::String),
        value.kind(),
    ) {
        (Some(text), _) => Ok(text.into()),
        _ if value.downcast_object_ref::<super::salt::Name>().is_some()
            || value.downcast_object_ref::<super::opts::Opts>().is_some() =>
        {
            Err(problem("salt and opts have no form as text"))
        }
        // An imported template prints as its output.
        (_, ValueKind::Map) if value.downcast_object_ref::<Dict>().is_none() => {
            Ok(value.to_string())
        }
        _ => repr(value),
    }
}

pub(super) fn repr(value: &Value) -> Result<String> {
    let mut out = String::new();
    write_repr(&mut out, value, false, false).map(|()| out)
}

/// What `{{ value }}` gives. minijinja has already refused an undefined one, unless it is the missing
/// `else` of an inline `if`.
pub(super) fn printed(value: &Value) -> Result<String> {
    let mut out = String::new();
    match own(value)? {
        value if value.is_undefined() => {}
        value
            if value.kind() == ValueKind::Seq || value.downcast_object_ref::<Dict>().is_some() =>
        {
            write_repr(&mut out, &value, true, false)?
        }
        value => out = text(&value)?,
    }
    Ok(out)
}

/// When it prints a map, Salt puts values with line ends in double quotes, so that YAML reads them back.
fn write_repr(out: &mut String, value: &Value, is_printed: bool, is_map_value: bool) -> Result<()> {
    room_for(out.len())?;
    lazy::refuse(value)?;
    let (brackets, members): (_, Vec<_>) = match defined(value)?.kind() {
        ValueKind::Map => (
            "{}",
            entries(value)?
                .into_iter()
                .map(|(key, value)| (Some(key), value))
                .collect(),
        ),
        ValueKind::Seq | ValueKind::Iterable => (
            if value.is_tuple() { "()" } else { "[]" },
            items(value)?.into_iter().map(|item| (None, item)).collect(),
        ),
        kind => {
            *out += &match value.as_str().filter(|_| kind == ValueKind::String) {
                Some(text) if is_printed && is_map_value && text.contains(['\n', '\r', '\t']) => {
                    super::formats::double_quoted(text)
                }
                Some(text) => python::quote(text),
                None => python::repr(super::formats::packed(value)?.view()),
            };
            return Ok(());
        }
    };
    *out += &brackets[..1];
    for (position, (key, member)) in members.iter().enumerate() {
        *out += if position > 0 { ", " } else { "" };
        if let Some(key) = key {
            write_repr(out, key, is_printed, false)?;
            *out += ": ";
        }
        write_repr(out, member, is_printed, key.is_some())?;
    }
    *out += if value.is_tuple() && members.len() == 1 {
        ",)"
    } else {
        &brackets[1..]
    };
    Ok(())
}
