//! Python's values in a template: lists and maps that change in place, and their limits.

mod conversion;

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use indexmap::IndexMap;
use minijinja::Value;
use minijinja::value::{Enumerator, Object, ObjectRepr, Tuple, ValueKind};
use parking_lot::Mutex;
use salt_rs_model::MAX_DEPTH;

pub(super) use conversion::{from_data, from_map, to_data};

use super::lazy::{self, Lazy};
use super::methods::Method;
use super::run::loops::Loop;
use super::{Error, Result, problem, salt, unsupported};
use crate::file::MAX_TEXT_BYTES;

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

/// A list or a map that several values can refer to. Its lock is never held while a member is looked into.
#[derive(Default)]
pub(super) struct Shared<T> {
    members: Mutex<T>,
    /// How deep this lies in other values, at most. Bounding that rules out cycles and deep recursion.
    level: AtomicUsize,
    is_frozen: AtomicBool,
    /// How often members were added or removed, for a loop to notice.
    resizes: AtomicUsize,
    /// Whether this is an `odict`, whose order counts in `==` and `| yaml`.
    is_odict: AtomicBool,
}

impl<T> Shared<T> {
    fn at_level(members: T, level: usize) -> Self
    where
        T: Default,
    {
        Self {
            members: members.into(),
            level: level.into(),
            ..Self::default()
        }
    }

    /// Reads the members. `look` must not look into members.
    pub(super) fn read<R>(&self, look: impl FnOnce(&T) -> R) -> R {
        look(&self.members.lock())
    }

    /// Changes the members, unless they are frozen. `change` must not look into members.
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
        if before != after {
            self.resizes.fetch_add(1, Ordering::Relaxed);
        }
        check_member_count(after)?;
        Ok(outcome)
    }

    pub(super) fn resizes(&self) -> usize {
        self.resizes.load(Ordering::Relaxed)
    }

    /// `value`, once it is known that it can be a member without a cycle or too deep a nest.
    pub(super) fn checked_member(&self, value: &Value) -> Result<Value> {
        let level = self.level.load(Ordering::Relaxed);
        record_level(value, level + 1, &mut 0)?;
        if self.level.load(Ordering::Relaxed) == level {
            Ok(value.clone())
        } else {
            Err(problem("a list or a map cannot hold itself"))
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
        record_level(&key, 0, &mut 0)?;
        let value = self.checked_member(value)?;
        self.change(|entries| entries.insert(key, value))?;
        Ok(())
    }
}

/// Notes that `value` lies at `level`. `in_tuples` counts their members, which have no level to stop at.
fn record_level(value: &Value, level: usize, in_tuples: &mut usize) -> Result<()> {
    if level <= MAX_DEPTH && value.as_object().is_none() {
        return Ok(());
    }
    let known = value
        .downcast_object_ref::<List>()
        .map(|list| &list.level)
        .or(value.downcast_object_ref::<Dict>().map(|dict| &dict.level));
    match known {
        _ if level > MAX_DEPTH => return Err(too_deep()),
        Some(known) if known.fetch_max(level, Ordering::Relaxed) >= level => return Ok(()),
        Some(_) => {}
        None if is_tuple(value) => {
            *in_tuples += value.len().unwrap_or(0);
            check_member_count(*in_tuples)?;
        }
        // These hide what they refer to, which could be the very list that is to hold them.
        None if is::<Method>(value) || is::<Loop>(value) => return Err(not_data(value)),
        None if value.downcast_object_ref().is_some_and(Lazy::has_source) => {
            return Err(not_data(value));
        }
        None => return Ok(()),
    }
    for child in children(value) {
        record_level(&child, level + 1, in_tuples)?;
    }
    Ok(())
}

fn children(value: &Value) -> Vec<Value> {
    match value.downcast_object_ref::<Dict>() {
        Some(dict) => dict.read(|entries| entries.values().cloned().collect()),
        None if value.kind() == ValueKind::Seq => value.try_iter().into_iter().flatten().collect(),
        None => Vec::new(),
    }
}

/// `value`, after making it an error to change it or anything in it.
pub(super) fn frozen(value: Value) -> Value {
    freeze(&value);
    value
}

fn freeze(value: &Value) {
    if let Some(list) = value.downcast_object_ref::<List>() {
        list.is_frozen.store(true, Ordering::Relaxed);
    } else if let Some(dict) = value.downcast_object_ref::<Dict>() {
        dict.is_frozen.store(true, Ordering::Relaxed);
    }
    for child in children(value) {
        freeze(&child);
    }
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

/// Whether `value` is a tuple, or a group of `groupby`.
pub(super) fn is_tuple(value: &Value) -> bool {
    value.kind() == ValueKind::Seq && !is::<List>(value)
}

/// The text of a string. Unlike `Value::as_str`, this gives `None` for bytes.
pub(super) fn as_text(value: &Value) -> Option<&str> {
    value.as_str().filter(|_| value.kind() == ValueKind::String)
}

/// `value` if it is a number, and 0 or 1 for a boolean.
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
    address::<List>(value)
        .or_else(|| address::<Dict>(value))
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
    check_member_count(members.len())?;
    for member in &members {
        record_level(member, 1, &mut 0)?;
    }
    Ok(Value::from_object(List::at_level(members, 0)))
}

pub(super) fn dict(entries: impl IntoIterator<Item = (Value, Value)>) -> Result<Value> {
    let dict = Dict::default();
    for (key, value) in entries {
        dict.insert(&key, &value)?;
    }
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
    value
        .downcast_object_ref::<Dict>()
        .is_some_and(|dict| dict.is_odict.load(Ordering::Relaxed))
}

/// A map of `entries`, which is an `odict` if `original` is one.
pub(super) fn dict_like(original: &Value, entries: Vec<(Value, Value)>) -> Result<Value> {
    if is_odict(original) {
        odict(entries)
    } else {
        dict(entries)
    }
}

/// A tuple of members that need no check: they are plain, or come from a list or a map.
pub(super) fn tuple(members: impl IntoIterator<Item = impl Into<Value>>) -> Value {
    Tuple::from(Vec::from_iter(members.into_iter().map(Into::into))).into()
}

/// A tuple of any members, checked against the limits.
pub(super) fn checked_tuple(members: Vec<Value>) -> Result<Value> {
    let tuple = tuple(members);
    record_level(&tuple, 0, &mut 0)?;
    Ok(tuple)
}

pub(super) fn hashable(key: &Value) -> Result<Value> {
    if key.is_tuple() {
        for part in children(key) {
            hashable(&part)?;
        }
    } else if defined(key)?.as_object().is_some() {
        return Err(problem(
            "only text, a number, None or a tuple of those can be a key",
        ));
    }
    Ok(key.clone())
}

pub(super) fn defined(value: &Value) -> Result<&Value> {
    if value.is_undefined() {
        Err(Error::undefined())
    } else {
        Ok(value)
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
    if is_defined(value)? {
        Ok(value.is_true())
    } else if is::<Omitted>(value) {
        Ok(false)
    } else {
        Err(Error::undefined())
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

pub(super) fn check_member_count(items: usize) -> Result<()> {
    match items {
        ..=MAX_ITEMS => Ok(()),
        _ => Err(problem(format!(
            "a list or a map is past the limit of {MAX_ITEMS} members"
        ))),
    }
}

/// Fails if text of `bytes` would be too long. Call it before making the text.
pub(super) fn check_text_length(bytes: usize) -> Result<()> {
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

/// The error for a value that Salt would write into the pillar as, say, `dict_keys([…])`.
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
