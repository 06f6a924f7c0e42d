//! Python's `==`, `<` and `in`.

use std::cmp::Ordering;

use minijinja::Value;
use minijinja::value::ValueKind;

use super::lazy::{self, Lazy, Part};
use super::opts::Opts;
use super::parse::tree::Relation;
use super::values::{self, Dict, Omitted, number};
use super::{Result, problem, salt, sets};

/// The limit on one comparison. Shared members multiply when two values are walked side by side.
const MAX_PAIRS: usize = 10_000_000;

pub(super) fn relates(a: &Value, relation: Relation, b: &Value) -> Result<bool> {
    let ordered = |holds: fn(Ordering) -> bool| Ok(order(a, b)?.is_some_and(holds));
    match relation {
        Relation::Equal => equals(a, b),
        Relation::Unequal => equals(a, b).map(|is_equal| !is_equal),
        Relation::Less => ordered(Ordering::is_lt),
        Relation::AtMost => ordered(Ordering::is_le),
        Relation::Greater => ordered(Ordering::is_gt),
        Relation::AtLeast => ordered(Ordering::is_ge),
        Relation::In => contains(b, a),
        Relation::NotIn => contains(b, a).map(|is_in| !is_in),
    }
}

pub(super) fn equals(a: &Value, b: &Value) -> Result<bool> {
    are_equal(a, b, &mut 0)
}

fn are_equal(a: &Value, b: &Value, pairs: &mut usize) -> Result<bool> {
    *pairs += 1;
    if *pairs > MAX_PAIRS {
        return Err(problem(format!(
            "a comparison is past the limit of {MAX_PAIRS} members"
        )));
    }
    if values::defined(a)?.as_object().is_none() || b.as_object().is_none() {
        return Ok(values::defined(b)?.as_object().is_some() == a.as_object().is_some() && a == b);
    }
    if minijinja::tests::is_sameas(a, b) {
        return Ok(true);
    }
    let matched = match (a.kind(), b.kind()) {
        _ if a.len() != b.len() => return Ok(false),
        (ValueKind::Seq, ValueKind::Seq) if values::is_tuple(a) == values::is_tuple(b) => {
            Vec::from_iter(
                values::items(a)?
                    .into_iter()
                    .zip(values::items(b)?.into_iter().map(Some)),
            )
        }
        (ValueKind::Map, ValueKind::Map) => {
            if values::is_odict(a) && values::is_odict(b) && values::items(a)? != values::items(b)?
            {
                return Ok(false);
            }
            let other = |key: &Value| b.downcast_object_ref::<Dict>()?.get(key);
            Vec::from_iter(
                values::entries(a)?
                    .into_iter()
                    .map(|(key, value)| (value, other(&key))),
            )
        }
        (ValueKind::Iterable, ValueKind::Iterable) => return are_equal_collections(a, b),
        _ => return Ok(values::is::<Omitted>(a) && values::is::<Omitted>(b)),
    };
    for (a, b) in matched {
        if !b.map_or(Ok(false), |b| are_equal(&a, &b, pairs))? {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Compares two sets, views or ranges of the same length.
fn are_equal_collections(a: &Value, b: &Value) -> Result<bool> {
    let is_set =
        |lazy: &Lazy| matches!(lazy, Lazy::Set(_) | Lazy::View(_, Part::Keys | Part::Items));
    match (a.downcast_object_ref(), b.downcast_object_ref()) {
        (Some(Lazy::Range(a)), Some(Lazy::Range(b))) => Ok(a == b),
        (Some(first), Some(second)) if is_set(first) && is_set(second) => sets::in_any_order(a)?
            .iter()
            .try_fold(true, |so_far, member| Ok(so_far && contains(b, member)?)),
        _ => Ok(false),
    }
}

/// Python's ordering, with `None` for NaN. Python refuses `'7' < 8`, and so must we.
pub(super) fn order(a: &Value, b: &Value) -> Result<Option<Ordering>> {
    if let Some((a, b)) = number(a).zip(number(b)) {
        let is_nan = |value: &Value| {
            !value.is_integer() && f64::try_from(value.clone()).is_ok_and(f64::is_nan)
        };
        return Ok(if a == b {
            Some(Ordering::Equal)
        } else {
            (!is_nan(&a) && !is_nan(&b)).then(|| a.cmp(&b))
        });
    }
    match (values::defined(a)?.kind(), values::defined(b)?.kind()) {
        (ValueKind::String, ValueKind::String) => Ok(a.as_str().partial_cmp(&b.as_str())),
        (ValueKind::Seq, ValueKind::Seq) if values::is_tuple(a) == values::is_tuple(b) => {
            for (a, b) in values::items(a)?.iter().zip(&values::items(b)?) {
                if !equals(a, b)? {
                    return order(a, b);
                }
            }
            Ok(a.len().partial_cmp(&b.len()))
        }
        (a, b) => Err(problem(format!("cannot order {a} and {b}"))),
    }
}

/// `part in whole`.
pub(super) fn contains(whole: &Value, part: &Value) -> Result<bool> {
    if let Some(text) = values::as_text(whole) {
        let found = values::as_text(values::defined(part)?).map(|part| text.contains(part));
        return found.ok_or_else(|| problem(format!("cannot look for {} in text", part.kind())));
    }
    if let Some(dict) = whole.downcast_object_ref::<Dict>() {
        return Ok(dict.get(&values::hashable(part)?).is_some());
    }
    if let Some(opts) = whole.downcast_object_ref::<Opts>() {
        return Ok(opts.get(part)?.is_some());
    }
    if let Some(name) = whole.downcast_object_ref::<salt::Name>() {
        return name.has(part);
    }
    match whole.downcast_object_ref() {
        Some(Lazy::View(dict, Part::Keys)) => Ok(dict.get(&values::hashable(part)?).is_some()),
        Some(Lazy::Set(members)) => Ok(members.contains(&values::hashable(part)?)),
        _ => is_among(part, lazy::iterate(whole)?),
    }
}

pub(super) fn is_among(
    value: &Value,
    members: impl Iterator<Item = Result<Value>>,
) -> Result<bool> {
    position(value, members).map(|found| found.is_some())
}

pub(super) fn position(
    value: &Value,
    members: impl Iterator<Item = Result<Value>>,
) -> Result<Option<usize>> {
    let mut pairs = 0;
    for (position, member) in members.enumerate() {
        if are_equal(&member?, value, &mut pairs)? {
            return Ok(Some(position));
        }
    }
    Ok(None)
}

/// A stable sort that fails where Python's would.
pub(super) fn sorted_by(
    members: Vec<Value>,
    is_reversed: bool,
    key: impl Fn(&Value) -> Result<Value>,
) -> Result<Vec<Value>> {
    let keyed = members
        .into_iter()
        .map(|member| Ok((key(&member)?, member)));
    let sorted = merge_sort(
        keyed.collect::<Result<_>>()?,
        if is_reversed {
            Ordering::Greater
        } else {
            Ordering::Less
        },
    )?;
    Ok(sorted.into_iter().map(|(_, member)| member).collect())
}

/// Sorts by key. The standard sort takes no comparison that can fail, and may panic if one is inconsistent.
fn merge_sort(mut first: Vec<(Value, Value)>, earlier: Ordering) -> Result<Vec<(Value, Value)>> {
    if first.len() < 2 {
        return Ok(first);
    }
    let mut second = merge_sort(first.split_off(first.len() / 2), earlier)?
        .into_iter()
        .peekable();
    let mut merged = Vec::new();
    for entry in merge_sort(first, earlier)? {
        while let Some((key, _)) = second.peek()
            && order(key, &entry.0)?.ok_or_else(|| problem("NaN cannot be sorted"))? == earlier
        {
            merged.extend(second.next());
        }
        merged.push(entry);
    }
    merged.extend(second);
    Ok(merged)
}
