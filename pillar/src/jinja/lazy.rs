//! Going through a value one member at a time, and what Python gives in place of a list.

use std::sync::Arc;

use minijinja::Value;
use minijinja::value::{Object, ObjectRepr, ValueKind};
use parking_lot::Mutex;
use salt_rs_model::MAX_DEPTH;

use super::methods::Method;
use super::run::loops::Loop;
use super::values::{self, Dict, List, MAX_ITEMS, Omitted};
use super::{Result, problem, sets, unsupported};

pub(super) type Cursor = Box<dyn Iterator<Item = Result<Value>> + Send>;

pub(super) enum Lazy {
    /// A generator is true even if empty, has no length, and is used up as it is read. `depth` counts
    /// the generators that feed it.
    Generator {
        rest: Mutex<Cursor>,
        depth: usize,
    },
    /// What `keys()`, `values()` or `items()` gives. It follows changes to the map.
    View(Arc<Dict>, Part),
    Range(Vec<Value>),
    Set(Vec<Value>),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Part {
    Keys,
    Values,
    Items,
}

impl Lazy {
    /// Whether this draws on another value.
    pub(super) fn has_source(&self) -> bool {
        matches!(self, Self::Generator { .. } | Self::View(..))
    }

    fn pull(&self) -> Option<Result<Value>> {
        let Self::Generator { rest, .. } = self else {
            return None;
        };
        match rest.try_lock() {
            Some(mut rest) => rest.next(),
            None => Some(Err(problem("a generator cannot draw on itself"))),
        }
    }
}

impl std::fmt::Debug for Lazy {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("…")
    }
}

impl Object for Lazy {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Iterable
    }

    fn enumerator_len(self: &Arc<Self>) -> Option<usize> {
        match &**self {
            Self::Generator { .. } => None,
            Self::View(dict, _) => dict.enumerator_len(),
            Self::Range(members) | Self::Set(members) => Some(members.len()),
        }
    }

    fn render(self: &Arc<Self>, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        std::fmt::Debug::fmt(self, f)
    }
}

/// A generator that refers to `sources`. As in Python, `start` runs when the first member is wanted.
pub(super) fn generator<'a>(
    sources: impl IntoIterator<Item = &'a Value>,
    start: impl FnOnce() -> Result<Cursor> + Send + 'static,
) -> Result<Value> {
    let depth_of = |source: &Value| match source.downcast_object_ref() {
        Some(Lazy::Generator { depth, .. }) => Ok(*depth),
        // These could hide a chain of any length.
        _ if values::is::<Loop>(source) || values::is::<Method>(source) => {
            Err(values::not_data(source))
        }
        _ => Ok(0),
    };
    let mut depth = 1;
    for source in sources {
        depth = depth.max(depth_of(source)? + 1);
    }
    if depth > MAX_DEPTH {
        return Err(problem(format!(
            "generators feed each other past the limit of {MAX_DEPTH}; add '| list'"
        )));
    }
    let failed = |error| -> Cursor { Box::new(std::iter::once(Err(error))) };
    let rest = std::iter::once_with(start)
        .flat_map(move |started| started.unwrap_or_else(failed))
        .fuse();
    Ok(Value::from_object(Lazy::Generator {
        rest: Mutex::new(Box::new(rest)),
        depth,
    }))
}

pub(super) fn iterate_vec(members: Vec<Value>) -> Cursor {
    Box::new(members.into_iter().map(Ok))
}

/// Python's `iter()`.
pub(super) fn iterate(value: &Value) -> Result<Cursor> {
    if let Some(list) = value.downcast_object::<List>() {
        // By position, so that it meets what is appended meanwhile.
        let member = move |position: usize| list.read(|members| members.get(position).cloned());
        return Ok(Box::new((0..).map_while(member).map(Ok).fuse()));
    }
    if let Some(dict) = value.downcast_object::<Dict>() {
        return Ok(iterate_dict(dict, Part::Keys));
    }
    if let Some(lazy) = value.downcast_object::<Lazy>() {
        return Ok(match &*lazy {
            Lazy::Generator { .. } => Box::new(std::iter::from_fn(move || lazy.pull())),
            Lazy::View(dict, part) => iterate_dict(dict.clone(), *part),
            Lazy::Range(members) => iterate_vec(members.clone()),
            Lazy::Set(members) => iterate_vec(sets::in_order(members)?),
        });
    }
    match values::defined(value)?.kind() {
        ValueKind::String | ValueKind::Seq => Ok(Box::new(value.try_iter()?.map(Ok))),
        ValueKind::Bytes => Ok(iterate_vec(
            value
                .as_bytes()
                .into_iter()
                .flatten()
                .map(|byte| (*byte).into())
                .collect(),
        )),
        ValueKind::Map => Err(unsupported("going through all of opts")),
        ValueKind::Plain if values::is::<Omitted>(value) => Ok(iterate_vec(Vec::new())),
        ValueKind::Plain => Err(values::not_data(value)),
        ValueKind::None => Err(problem("None is not iterable")),
        kind => Err(problem(format!("{kind} is not iterable"))),
    }
}

fn iterate_dict(dict: Arc<Dict>, part: Part) -> Cursor {
    let resizes = dict.resizes();
    let member = move |position: usize| {
        if dict.resizes() != resizes {
            return Some(Err(problem(
                "a map gained or lost keys during a loop over it",
            )));
        }
        dict.read(|entries| {
            let (key, value) = entries.get_index(position)?;
            Some(Ok(match part {
                Part::Keys => key.clone(),
                Part::Values => value.clone(),
                Part::Items => values::tuple([key.clone(), value.clone()]),
            }))
        })
    };
    Box::new((0..).map_while(member).fuse())
}

pub(super) fn filtered(
    members: Cursor,
    is_kept: impl Fn(&Value) -> Result<bool> + Send + 'static,
) -> Cursor {
    Box::new(members.filter_map(move |member| {
        member
            .and_then(|member| Ok(is_kept(&member)?.then_some(member)))
            .transpose()
    }))
}

pub(super) fn drain(cursor: impl Iterator<Item = Result<Value>>) -> Result<Vec<Value>> {
    let members = cursor.take(MAX_ITEMS + 1).collect::<Result<Vec<_>>>()?;
    values::check_member_count(members.len())?;
    Ok(members)
}
