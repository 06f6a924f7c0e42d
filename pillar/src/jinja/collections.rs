//! The filters on lists and maps, with Python's ordering and Salt's additions.

use std::cmp::Ordering;
use std::collections::HashMap;

use minijinja::Value;
use minijinja::value::ValueKind;

use super::call::{Builtin, Call};
use super::comparison::{order, sorted_by};
use super::lazy::{self, Lazy};
use super::lookup::{self, dotted};
use super::parse::tree::Operator;
use super::values::{self, List, Omitted, as_text, entries, items, list, tuple};
use super::{Result, markup, operators, printing, problem, sets, strings};

pub(super) const FILTERS: &[Builtin] = &[
    ("list", "value", |call| list(call.items("value")?)),
    ("length count", "value", |call| {
        match call.value("value")? {
            nothing if values::is::<Omitted>(nothing) => Ok(0.into()),
            value => value
                .len()
                .map(Value::from)
                .ok_or_else(|| problem(format!("this {} has no length", value.kind()))),
        }
    }),
    ("first", "seq", |call| {
        lazy::iterate(call.value("seq")?)?
            .next()
            .unwrap_or(Ok(Value::UNDEFINED))
    }),
    ("last", "seq", |call| match call.value("seq")? {
        indexed if matches!(indexed.kind(), ValueKind::String | ValueKind::Seq) => {
            lookup::item(indexed, &(-1).into())
        }
        other => Ok(items(other)?.pop().unwrap_or(Value::UNDEFINED)),
    }),
    ("join", "value d attribute", |call| {
        let separator = call.given("d").map(printing::text).transpose()?;
        let part =
            |member: &Value| printing::text(&dotted(member, call.optional("attribute"), None)?);
        strings::join(
            call.items("value")?.iter().map(part),
            &separator.unwrap_or_default(),
        )
    }),
    ("sort", "value reverse case_sensitive attribute", |call| {
        let paths = match call.optional("attribute").and_then(as_text) {
            Some(paths) => paths.split(',').map(|path| Some(path.into())).collect(),
            None => vec![call.optional("attribute").cloned()],
        };
        let key = |member: &Value| {
            let part = |path: &Option<Value>| sort_key(&dotted(member, path.as_ref(), None)?, call);
            paths
                .iter()
                .map(part)
                .collect::<Result<Vec<_>>>()
                .map(tuple)
        };
        list(sorted_by(
            sets::in_any_order(call.value("value")?)?,
            call.flag("reverse"),
            key,
        )?)
    }),
    ("dictsort", "value case_sensitive by reverse", |call| {
        let by = match call.optional_str("by")? {
            None | Some("key") => 0,
            Some("value") => 1,
            Some(_) => return Err(problem("'by' must be key or value")),
        };
        let pairs = entries(call.value("value")?)?
            .into_iter()
            .map(|(key, value)| tuple([key, value]));
        list(sorted_by(pairs.collect(), call.flag("reverse"), |pair| {
            sort_key(&pair.get_item_by_index(by)?, call)
        })?)
    }),
    ("min", "obj", |call| extreme(call, Ordering::Less)),
    ("max", "obj", |call| extreme(call, Ordering::Greater)),
    ("sum", "iterable attribute start", |call| {
        let start = call.given("start").cloned().unwrap_or_else(|| 0.into());
        sets::in_any_order(call.value("iterable")?)?
            .iter()
            .try_fold(start, |total, member| {
                let term = dotted(member, call.optional("attribute"), None)?;
                call.state
                    .spend_on(operators::apply(&total, Operator::Add, &term)?)
            })
    }),
    ("sequence", "data", |call| {
        let data = call.value("data")?;
        match (data.kind(), data.downcast_object_ref()) {
            (ValueKind::Seq | ValueKind::Map, _) | (_, Some(Lazy::Set(_))) => Ok(data.clone()),
            _ => list([data.clone()]),
        }
    }),
    ("is_list", "value?", |call| {
        Ok(values::is::<List>(call.value("value")?).into())
    }),
    ("flatten", "data levels preserve_nulls", |call| {
        list(flatten(
            call.value("data")?,
            call.int("levels")?.unwrap_or(i64::MAX),
            &mut HashMap::new(),
            call,
        )?)
    }),
    ("traverse", "data key default? delimiter", |call| {
        Ok(traverse(call.value("data")?, call)?.unwrap_or_else(|| call.given("default").into()))
    }),
];

/// `value` as a key to sort by.
pub(super) fn sort_key(value: &Value, call: &Call<'_>) -> Result<Value> {
    call.state.spend(1)?;
    match as_text(value) {
        Some(text) if !call.flag("case_sensitive") => call
            .state
            .spend_on(markup::like(value, text.to_lowercase())),
        _ => Ok(value.clone()),
    }
}

fn extreme(call: &Call<'_>, wanted: Ordering) -> Result<Value> {
    let mut members = sets::in_any_order(call.value("obj")?)?.into_iter();
    let first = members.next().ok_or_else(|| problem("the list is empty"))?;
    members.try_fold(first, |best, member| {
        Ok(if order(&member, &best)? == Some(wanted) {
            member
        } else {
            best
        })
    })
}

/// As in Salt, a map among the members gives its keys.
fn flatten(
    data: &Value,
    levels: i64,
    seen: &mut HashMap<usize, Value>,
    call: &Call<'_>,
) -> Result<Vec<Value>> {
    // Each is held, or another could be given its address.
    if values::identity(data).is_some_and(|own| seen.insert(own, data.clone()).is_some()) {
        return Err(problem(
            "Salt cannot flatten one list that is in two places",
        ));
    }
    let mut flat = Vec::new();
    for member in items(data)? {
        call.state.spend(1)?;
        let is_null = values::defined(&member)?.is_none()
            || matches!(as_text(&member), Some("None" | "null"));
        if member.as_object().is_some() && levels > 0 {
            flat.extend(flatten(&member, levels - 1, seen, call)?);
        } else if !is_null || call.flag("preserve_nulls") {
            flat.push(member);
        }
    }
    Ok(flat)
}

/// What is at the call's `key`, such as `ports:0`.
pub(super) fn traverse(data: &Value, call: &Call<'_>) -> Result<Option<Value>> {
    lookup::follow(
        data,
        call.value("key")?,
        call.optional_str("delimiter")?.unwrap_or(":"),
    )
}
