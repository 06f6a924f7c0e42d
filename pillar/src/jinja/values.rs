//! Python's values in a template: lists and maps that change in place, and their limits.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use indexmap::IndexMap;
use minijinja::Value;
use minijinja::value::{Enumerator, Object, ObjectRepr, Tuple, ValueKind};
use parking_lot::Mutex;
use salt_rs_model::{self as model, MAX_DEPTH, Map};

use super::lazy::{self, Lazy};
use super::methods::Method;
use super::run::loops::Loop;
use super::{Error, Result, problem, salt, unsupported};
use crate::render::MAX_TEXT_BYTES;

pub(super) const MAX_ITEMS: usize = 1_000_000;

/// Lets a type be a value that has no members, and no form as text.
macro_rules! opaque {
    ($name:ident) => {
        impl std::fmt::Debug for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str(stringify!($name))
            }
        }

        impl minijinja::value::Object for $name {
            fn repr(self: &std::sync::Arc<Self>) -> minijinja::value::ObjectRepr {
                minijinja::value::ObjectRepr::Plain
            }
        }
    };
}
pub(super) use opaque;

/// What an inline `if` with no `else` gives. Unlike other undefined values, it is false and empty.
pub(super) struct Omitted;

opaque!(Omitted);

pub(super) type List = Shared<Vec<Value>>;
pub(super) type Dict = Shared<IndexMap<Value, Value>>;

/// The lock is never held while a member is looked into.
#[derive(Default)]
pub(super) struct Shared<T> {
    members: Mutex<T>,
    /// The deepest that it lies in any other. Bounding that rules out cycles, and deep recursion.
    level: AtomicUsize,
    is_frozen: AtomicBool,
    /// How often members were added or removed, for a loop to notice.
    resizes: AtomicUsize,
    /// An `odict`, whose order counts in `==` and `| yaml`.
    is_odict: AtomicBool,
}

impl<T> Shared<T> {
    fn holding(members: T, level: usize) -> Self
    where
        T: Default,
    {
        Self {
            members: members.into(),
            level: level.into(),
            ..Self::default()
        }
    }

    /// `look` must not look into members.
    pub(super) fn read<R>(&self, look: impl FnOnce(&T) -> R) -> R {
        look(&self.members.lock())
    }

    /// `change` must not look into members.
    pub(super) fn change<R>(&self, change: impl FnOnce(&mut T) -> R) -> Result<R>
    where
        for<'a> &'a T: IntoIterator<IntoIter: ExactSizeIterator>,
    {
        if self.is_frozen.load(Ordering::Relaxed) {
            return Err(unsupported(
                "changing pillar or opts in place; change a copy",
            ));
        }
        let mut members = self.members.lock();
        let before = (&*members).into_iter().len();
        let outcome = change(&mut members);
        let after = (&*members).into_iter().len();
        self.resizes
            .fetch_add(usize::from(before != after), Ordering::Relaxed);
        count(after).map(|()| outcome)
    }

    pub(super) fn resizes(&self) -> usize {
        self.resizes.load(Ordering::Relaxed)
    }

    /// Makes `value` fit to be a member.
    pub(super) fn adopt(&self, value: &Value) -> Result<Value> {
        let level = self.level.load(Ordering::Relaxed);
        sink(value, level + 1, &mut 0)?;
        match self.level.load(Ordering::Relaxed) == level {
            true => Ok(value.clone()),
            false => Err(problem("a list or a map cannot hold itself")),
        }
    }
}

impl Dict {
    pub(super) fn get(&self, key: &Value) -> Option<Value> {
        let key = hashable(key).ok()?;
        self.read(|entries| entries.get(&key).cloned())
    }

    pub(super) fn insert(&self, key: &Value, value: &Value) -> Result<()> {
        let key = hashable(key)?;
        // Otherwise `items()` could wrap a key in one more tuple again and again.
        sink(&key, 0, &mut 0)?;
        let value = self.adopt(value)?;
        self.change(|entries| drop(entries.insert(key, value)))
    }
}

/// Notes that `value` lies at `level`. `in_tuples` counts their members, which have no level to stop at.
fn sink(value: &Value, level: usize, in_tuples: &mut usize) -> Result<()> {
    if level <= MAX_DEPTH && value.as_object().is_none() {
        return Ok(());
    }
    let known = (value.downcast_object_ref::<List>().map(|list| &list.level))
        .or(value.downcast_object_ref::<Dict>().map(|dict| &dict.level));
    match known {
        _ if level > MAX_DEPTH => return Err(too_deep()),
        Some(known) if known.fetch_max(level, Ordering::Relaxed) >= level => return Ok(()),
        Some(_) => {}
        None if is_tuple(value) => {
            *in_tuples += value.len().unwrap_or(0);
            count(*in_tuples)?;
        }
        // These hide what they refer to, which could be the very list that is to hold them.
        None if is::<Method>(value) || is::<Loop>(value) => return Err(not_data(value)),
        None if value.downcast_object_ref().is_some_and(Lazy::has_source) => {
            return Err(not_data(value));
        }
        None => return Ok(()),
    }
    children(value)
        .iter()
        .try_for_each(|child| sink(child, level + 1, in_tuples))
}

fn children(value: &Value) -> Vec<Value> {
    match value.downcast_object_ref::<Dict>() {
        Some(dict) => dict.read(|entries| entries.values().cloned().collect()),
        None if value.kind() == ValueKind::Seq => value.try_iter().into_iter().flatten().collect(),
        None => Vec::new(),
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

pub(super) fn is<T: 'static>(value: &Value) -> bool {
    value.downcast_object_ref::<T>().is_some()
}

/// Counts a group of `groupby` too.
pub(super) fn is_tuple(value: &Value) -> bool {
    value.kind() == ValueKind::Seq && !is::<List>(value)
}

/// Unlike `Value::as_str`, it takes no bytes for text.
pub(super) fn as_text(value: &Value) -> Option<&str> {
    value.as_str().filter(|_| value.kind() == ValueKind::String)
}

/// A boolean is a number too.
pub(super) fn number(value: &Value) -> Option<Value> {
    match value.kind() {
        ValueKind::Bool => Some(i64::from(value.is_true()).into()),
        ValueKind::Number => Some(value.clone()),
        _ => None,
    }
}

pub(super) fn whole(value: &Value) -> Option<i128> {
    number(value).filter(Value::is_integer)?.try_into().ok()
}

pub(super) fn integer(number: i128) -> Value {
    i64::try_from(number).map_or_else(|_| number.into(), Value::from)
}

/// Python's `is`, for lists, maps and tuples. The empty tuple is the same everywhere, and has none.
pub(super) fn identity(value: &Value) -> Option<usize> {
    fn address<T: 'static>(value: &Value) -> Option<usize> {
        value
            .downcast_object_ref::<T>()
            .map(|object| std::ptr::from_ref(object).addr())
    }
    (address::<List>(value).or_else(|| address::<Dict>(value)))
        .or_else(|| address::<Tuple>(value).filter(|_| value.is_true()))
}

/// Whether one list or map is more than one of the members of `value`.
pub(super) fn has_repeats(value: &Value) -> bool {
    let mut seen = HashSet::new();
    let members = children(value);
    let changeable = members.iter().filter(|member| hashable(member).is_err());
    changeable.filter_map(identity).any(|own| !seen.insert(own))
}

pub(super) fn list(members: impl IntoIterator<Item = impl Into<Value>>) -> Result<Value> {
    let members = Vec::from_iter(members.into_iter().map(Into::into));
    count(members.len())?;
    members
        .iter()
        .try_for_each(|member| sink(member, 1, &mut 0))?;
    Ok(Value::from_object(List::holding(members, 0)))
}

pub(super) fn dict(entries: impl IntoIterator<Item = (Value, Value)>) -> Result<Value> {
    let dict = Dict::default();
    entries
        .into_iter()
        .try_for_each(|(key, value)| dict.insert(&key, &value))?;
    Ok(Value::from_object(dict))
}

pub(super) fn odict(entries: impl IntoIterator<Item = (Value, Value)>) -> Result<Value> {
    let map = dict(entries)?;
    if let Some(dict) = map.downcast_object_ref::<Dict>() {
        dict.is_odict.store(true, Ordering::Relaxed);
    }
    Ok(map)
}

pub(super) fn is_odict(value: &Value) -> bool {
    (value.downcast_object_ref::<Dict>()).is_some_and(|dict| dict.is_odict.load(Ordering::Relaxed))
}

/// An `odict` if `original` is one.
pub(super) fn dict_like(original: &Value, entries: Vec<(Value, Value)>) -> Result<Value> {
    match is_odict(original) {
        true => odict(entries),
        false => dict(entries),
    }
}

/// For members that are plain, or that come from a list or a map.
pub(super) fn tuple(members: impl IntoIterator<Item = impl Into<Value>>) -> Value {
    Tuple::from(Vec::from_iter(members.into_iter().map(Into::into))).into()
}

/// For any members.
pub(super) fn checked_tuple(members: Vec<Value>) -> Result<Value> {
    let tuple = tuple(members);
    sink(&tuple, 0, &mut 0).map(|()| tuple)
}

pub(super) fn hashable(key: &Value) -> Result<Value> {
    if key.is_tuple() {
        children(key)
            .iter()
            .try_for_each(|part| hashable(part).map(drop))?;
    } else if defined(key)?.as_object().is_some() {
        return Err(problem(
            "only text, a number, None or a tuple of those can be a key",
        ));
    }
    Ok(key.clone())
}

pub(super) fn defined(value: &Value) -> Result<&Value> {
    match value.is_undefined() {
        true => Err(Error::undefined()),
        false => Ok(value),
    }
}

/// Jinja's `is defined`.
pub(super) fn is_defined(value: &Value) -> Result<bool> {
    match value.downcast_object_ref::<salt::Name>() {
        Some(name) => name.exists(),
        None => Ok(!value.is_undefined() && !is::<Omitted>(value)),
    }
}

/// Python's `bool()`.
pub(super) fn truth(value: &Value) -> Result<bool> {
    match is_defined(value)? {
        true => Ok(value.is_true()),
        false if is::<Omitted>(value) => Ok(false),
        false => Err(Error::undefined()),
    }
}

/// What Python's `for` would give.
pub(super) fn items(value: &Value) -> Result<Vec<Value>> {
    match value.downcast_object_ref::<List>() {
        Some(list) => Ok(list.read(Vec::clone)),
        None => lazy::drain(lazy::iterate(value)?),
    }
}

pub(super) fn entries(map: &Value) -> Result<Vec<(Value, Value)>> {
    match defined(map)?.downcast_object_ref::<Dict>() {
        Some(dict) => Ok(dict.read(|entries| entries.clone().into_iter().collect())),
        None if map.kind() == ValueKind::Map => Err(unsupported("going through all of opts")),
        None => Err(problem(format!("expected a map, not {}", map.kind()))),
    }
}

pub(super) fn count(items: usize) -> Result<()> {
    match items {
        ..=MAX_ITEMS => Ok(()),
        _ => Err(problem(format!(
            "a list or a map is past the limit of {MAX_ITEMS} members"
        ))),
    }
}

/// To be asked before text of that length is made.
pub(super) fn room_for(bytes: usize) -> Result<()> {
    match bytes {
        ..=MAX_TEXT_BYTES => Ok(()),
        _ => Err(problem(format!(
            "text is past the limit of {} MiB",
            MAX_TEXT_BYTES >> 20
        ))),
    }
}

fn too_deep() -> Error {
    problem(format!(
        "values nest deeper than the limit of {MAX_DEPTH} levels"
    ))
}

pub(super) fn too_large() -> Error {
    problem("the number is too large")
}

/// Salt would write such as `dict_keys([…])` into the pillar.
pub(super) fn not_data(value: &Value) -> Error {
    if is::<Lazy>(value) {
        problem(
            "in Python this is a generator, a view, a set or a range, and not data; add '| list'",
        )
    } else if let Some(method) = value.downcast_object_ref::<Method>() {
        let name = method.name;
        problem(format!(
            "in Python '.{name}' is a method, and not data; call it, or write ['{name}'] for a key"
        ))
    } else if is::<Omitted>(value) {
        problem("an inline 'if' needs an 'else' here")
    } else {
        problem("a macro, a module, a namespace, loop, salt or opts is not data")
    }
}

pub(super) fn from_data(data: &model::Value) -> Value {
    from_data_at(data, 0)
}

pub(super) fn from_map(map: &Map) -> Value {
    from_map_at(map, 0)
}

fn from_data_at(data: &model::Value, level: usize) -> Value {
    match data {
        model::Value::Bool(flag) => (*flag).into(),
        model::Value::Int(number) => integer(*number),
        model::Value::Float(number) => (*number).into(),
        model::Value::Str(text) => text.into(),
        model::Value::Bytes(bytes) => Value::from_bytes(bytes.clone()),
        model::Value::List(items) => {
            let members = items.iter().map(|item| from_data_at(item, level + 1));
            Value::from_object(List::holding(members.collect(), level))
        }
        model::Value::Map(map) => from_map_at(map, level),
        _ => ().into(),
    }
}

fn from_map_at(map: &Map, level: usize) -> Value {
    let entries = map
        .iter()
        .map(|(key, value)| (from_data(key), from_data_at(value, level + 1)));
    Value::from_object(Dict::holding(entries.collect(), level))
}

pub(super) fn to_data(value: &Value) -> Result<model::Value> {
    /// About the least that a value takes as text, with its quotes or brackets and a comma.
    const OVERHEAD: usize = 4;
    fn convert(value: &Value, bytes: &mut usize) -> Result<model::Value> {
        *bytes += OVERHEAD + value.as_bytes().map_or(0, <[u8]>::len);
        room_for(*bytes)?;
        let mut inner = |value: &Value| convert(value, bytes);
        Ok(match defined(value)?.kind() {
            ValueKind::None => model::Value::Null,
            ValueKind::Bool => value.is_true().into(),
            ValueKind::Number if value.is_integer() => {
                let number = value.clone().try_into()?;
                crate::data::check_width(number).map_err(problem)?;
                model::Value::Int(number)
            }
            ValueKind::Number => model::Value::Float(value.clone().try_into()?),
            ValueKind::String => value.as_str().into(),
            ValueKind::Bytes => model::Value::Bytes(value.as_bytes().unwrap_or_default().into()),
            ValueKind::Seq => children(value).iter().map(inner).collect::<Result<_>>()?,
            ValueKind::Map => {
                let entry = |(key, value): (Value, Value)| Ok((inner(&key)?, inner(&value)?));
                entries(value)?
                    .into_iter()
                    .map(entry)
                    .collect::<Result<Map>>()?
                    .into()
            }
            _ => return Err(not_data(value)),
        })
    }
    convert(value, &mut 0)
}
