//! Salt's filters on sets. They give a list for a list, and a set for a tuple, text or a generator.

use std::collections::HashSet;

use minijinja::Value;
use minijinja::value::ValueKind;

use super::call::{Builtin, Call};
use super::lazy::{Lazy, Part};
use super::parse::tree::Operator;
use super::values::{self, List};
use super::{Result, comparison, operators, problem};

pub(super) const FILTERS: &[Builtin] = &[
    ("unique", "values", |call| {
        let value = call.value("values")?;
        let members = distinct(values::items(value)?, call)?;
        if is_hashable(value) {
            set(members)
        } else {
            values::list(members)
        }
    }),
    ("union", "lst1 lst2", |call| {
        if gives_set(call)? {
            set(distinct(
                [call.items("lst1")?, call.items("lst2")?].concat(),
                call,
            )?)
        } else {
            let both = operators::apply(call.value("lst1")?, Operator::Add, call.value("lst2")?)?;
            values::list(distinct(values::items(&both)?, call)?)
        }
    }),
    ("intersect", "lst1 lst2", |call| {
        filter_by_membership(call, true)
    }),
    ("difference", "lst1 lst2", |call| {
        filter_by_membership(call, false)
    }),
];

fn is_hashable(value: &Value) -> bool {
    match value.downcast_object_ref() {
        Some(Lazy::Set(_) | Lazy::View(_, Part::Keys | Part::Items)) => false,
        _ => value.kind() != ValueKind::Map && !values::is::<List>(value),
    }
}

fn gives_set(call: &Call<'_>) -> Result<bool> {
    Ok(is_hashable(call.value("lst1")?) && is_hashable(call.value("lst2")?))
}

fn set(members: Vec<Value>) -> Result<Value> {
    for member in &members {
        values::hashable(member)?;
    }
    Ok(Value::from_object(Lazy::Set(members)))
}

/// The members of a set, in an order that Python could give.
pub(super) fn in_order(members: &[Value]) -> Result<Vec<Value>> {
    /// The smallest table that Python has for a set. A number that fits is at its own position.
    const SLOTS: i128 = 8;
    let mut members = members.to_vec();
    if members
        .iter()
        .all(|member| values::whole(member).is_some_and(|number| (0..SLOTS).contains(&number)))
    {
        members.sort_by_key(values::whole);
    } else if members.len() > 1 && !members.iter().any(has_text) {
        return Err(problem(
            "in Python this is a set of numbers, whose order salt-rs does not know; add '| sort', or '| list' before the filter that made it",
        ));
    }
    Ok(members)
}

/// Python hashes text differently in each process, so a set that holds any has no fixed order.
fn has_text(value: &Value) -> bool {
    value.as_bytes().is_some()
        || value.is_tuple() && values::items(value).iter().flatten().any(has_text)
}

/// The members of `value`, for a use in which their order does not show.
pub(super) fn in_any_order(value: &Value) -> Result<Vec<Value>> {
    match value.downcast_object_ref() {
        Some(Lazy::Set(members)) => Ok(members.clone()),
        _ => values::items(value),
    }
}

/// Values that can be searched faster than one by one.
#[derive(Default)]
pub(super) struct Members {
    hashable: HashSet<Value>,
    others: Vec<Value>,
}

impl Members {
    pub(super) fn of(members: &[Value]) -> Self {
        let mut all = Self::default();
        for member in members {
            all.add(member);
        }
        all
    }

    fn add(&mut self, value: &Value) {
        match values::hashable(value) {
            Ok(key) => {
                self.hashable.insert(key);
            }
            Err(_) => self.others.push(value.clone()),
        }
    }

    pub(super) fn has(&self, value: &Value, call: &Call<'_>) -> Result<bool> {
        call.state.spend(1)?;
        if values::hashable(values::defined(value)?).is_ok() {
            return Ok(self.hashable.contains(value));
        }
        call.state.spend(self.others.len() as u64 / 8)?;
        comparison::is_among(value, self.others.iter().cloned().map(Ok))
    }
}

fn distinct(members: Vec<Value>, call: &Call<'_>) -> Result<Vec<Value>> {
    let mut seen = Members::default();
    let mut kept = Vec::new();
    for member in members {
        if !seen.has(&member, call)? {
            seen.add(&member);
            kept.push(member);
        }
    }
    Ok(kept)
}

/// The members of `lst1` that are in `lst2` if `keeps_common`, and otherwise those that are not.
fn filter_by_membership(call: &Call<'_>, keeps_common: bool) -> Result<Value> {
    let members = call.items("lst1")?;
    let other = call.value("lst2")?;
    // Otherwise it is Python's `in`, which finds a part of text and uses a generator up.
    let indexed = if gives_set(call)? || values::is::<List>(other) {
        Some(Members::of(&values::items(other)?))
    } else {
        None
    };
    let mut kept = Vec::new();
    for member in members {
        let is_common = match &indexed {
            Some(indexed) => indexed.has(&member, call)?,
            None => {
                call.state.spend(1)?;
                comparison::contains(other, &member)?
            }
        };
        if is_common == keeps_common {
            kept.push(member);
        }
    }
    let kept = distinct(kept, call)?;
    if gives_set(call)? {
        set(kept)
    } else {
        values::list(kept)
    }
}
