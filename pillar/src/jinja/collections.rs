//! The filters on lists and maps, with Python's ordering and Salt's additions.

use std::cmp::Ordering;

use minijinja::Value;
use minijinja::value::ValueKind;
use salt_rs_model::args;

use super::call::{Builtin, Call};
use super::operators::{compare, number};
use super::values::{self, entries, items, list, tuple};
use super::{Result, methods, problem, strings};

pub(super) const FILTERS: &[Builtin] = &[
    ("list", "value", |call| list(call.items("value")?)),
    ("items", "value", |call| {
        methods::pairs(call.value("value")?)
    }),
    ("first", "value", |call| {
        Ok(call
            .items("value")?
            .into_iter()
            .next()
            .unwrap_or(Value::UNDEFINED))
    }),
    ("last", "value", |call| {
        Ok(call.items("value")?.pop().unwrap_or(Value::UNDEFINED))
    }),
    ("join", "value d attribute", |call| {
        let separator = call
            .given("d")
            .map(values::text)
            .transpose()?
            .unwrap_or_default();
        strings::join(
            call.items("value")?
                .iter()
                .map(|item| values::text(&attribute(item, call.optional("attribute"))?)),
            &separator,
        )
    }),
    ("sort", "value reverse case_sensitive attribute", |call| {
        let paths = call.optional("attribute").map(|paths| {
            paths.as_str().map_or(vec![paths.clone()], |paths| {
                paths.split(',').map(Value::from).collect()
            })
        });
        let key = |item: &Value| match &paths {
            None => Ok(folded(item, call)),
            Some(paths) => paths
                .iter()
                .map(|path| Ok(folded(&attribute(item, Some(path))?, call)))
                .collect::<Result<Vec<_>>>()
                .map(tuple),
        };
        list(sorted_by(call.items("value")?, call.flag("reverse"), key)?)
    }),
    ("dictsort", "value case_sensitive by reverse", |call| {
        let by = usize::from(call.optional_str("by")? == Some("value"));
        let pairs = entries(call.value("value")?)?
            .into_iter()
            .map(|(key, value)| tuple([key, value]));
        list(sorted_by(pairs.collect(), call.flag("reverse"), |pair| {
            Ok(folded(&pair.get_item_by_index(by)?, call))
        })?)
    }),
    ("min", "value", |call| extreme(call, Ordering::Less)),
    ("max", "value", |call| extreme(call, Ordering::Greater)),
    ("sum", "value attribute start", sum),
    // For a tuple or text, Salt's give a set, whose order changes from run to run.
    ("unique", "value", |call| {
        distinct(call, call.items("value")?)
    }),
    ("union", "value other", |call| {
        distinct(call, [call.items("value")?, call.items("other")?].concat())
    }),
    ("intersect", "value other", |call| sifted(call, true)),
    ("difference", "value other", |call| sifted(call, false)),
    ("sequence", "value", |call| match call.value("value")? {
        many if matches!(
            many.kind(),
            ValueKind::Seq | ValueKind::Iterable | ValueKind::Map
        ) =>
        {
            Ok(many.clone())
        }
        one => list([one]),
    }),
    ("is_list", "value", |call| {
        Ok(is_list(call.value("value")?).into())
    }),
    ("flatten", "data levels preserve_nulls", |call| {
        list(flatten(
            call.value("data")?,
            call.int("levels")?.unwrap_or(i64::MAX),
            call,
        )?)
    }),
    ("traverse", "data key default? delimiter", |call| {
        Ok(traverse(call.value("data")?, call)?.unwrap_or_else(|| call.given("default").into()))
    }),
];

pub(super) fn is_list(value: &Value) -> bool {
    matches!(value.kind(), ValueKind::Seq | ValueKind::Iterable) && !value.is_tuple()
}

/// A stable sort that fails where Python's would.
pub(super) fn sorted_by(
    items: Vec<Value>,
    is_reversed: bool,
    key: impl Fn(&Value) -> Result<Value>,
) -> Result<Vec<Value>> {
    let mut keyed: Vec<_> = items
        .into_iter()
        .map(|item| Ok((key(&item)?, item)))
        .collect::<Result<_>>()?;
    // Where Python has an order, it is minijinja's. That one is total, as sorting needs.
    keyed.sort_by(|(a, _), (b, _)| if is_reversed { b.cmp(a) } else { a.cmp(b) });
    keyed
        .windows(2)
        .try_for_each(|pair| compare(&pair[0].0, &pair[1].0).map(drop))?;
    Ok(keyed.into_iter().map(|(_, item)| item).collect())
}

fn folded(value: &Value, call: &Call<'_, '_, '_>) -> Value {
    match value.as_str() {
        Some(text) if !call.flag("case_sensitive") => text.to_lowercase().into(),
        _ => number(value).unwrap_or_else(|| value.clone()),
    }
}

/// Follows a path such as `ports.0`.
fn attribute(item: &Value, path: Option<&Value>) -> Result<Value> {
    let step = |value: Value, part: &str| {
        value.get_item(
            &part
                .parse::<usize>()
                .map_or_else(|_| part.into(), Value::from),
        )
    };
    path.map_or(Ok(item.clone()), |path| {
        values::text(path)?.split('.').try_fold(item.clone(), step)
    })
}

fn extreme(call: &Call<'_, '_, '_>, wanted: Ordering) -> Result<Value> {
    let mut items = call.items("value")?.into_iter();
    let first = items.next().ok_or_else(|| problem("the list is empty"))?;
    items.try_fold(first, |best, item| {
        Ok(if compare(&item, &best)? == wanted {
            item
        } else {
            best
        })
    })
}

fn sum(call: &Call<'_, '_, '_>) -> Result<Value> {
    let add = |total: Value, item: Value| match (number(&total), number(&item)) {
        (Some(a), Some(b)) if a.is_integer() && b.is_integer() => i128::try_from(a)?
            .checked_add(b.try_into()?)
            .map(Value::from)
            .ok_or_else(|| problem("the sum is too large")),
        (Some(a), Some(b)) => Ok((f64::try_from(a)? + f64::try_from(b)?).into()),
        _ if is_list(&total) && is_list(&item) => {
            call.state
                .consume_fuel(total.len().unwrap_or(0) as u64 / 8)?;
            list([items(&total)?, items(&item)?].concat())
        }
        _ => Err(problem(format!(
            "cannot add {} and {}",
            total.kind(),
            item.kind()
        ))),
    };
    let start = call.given("start").cloned().unwrap_or_else(|| 0.into());
    call.items("value")?.iter().try_fold(start, |total, item| {
        add(total, attribute(item, call.optional("attribute"))?)
    })
}

fn distinct(call: &Call<'_, '_, '_>, mut items: Vec<Value>) -> Result<Value> {
    call.state.consume_fuel(items.len() as u64)?;
    let mut seen = std::collections::BTreeSet::new();
    items.retain(|item| seen.insert(item.clone()));
    list(items)
}

fn sifted(call: &Call<'_, '_, '_>, keeps_common: bool) -> Result<Value> {
    let (mut items, mut others) = (call.items("value")?, call.items("other")?);
    others.sort();
    items.retain(|item| others.binary_search(item).is_ok() == keeps_common);
    distinct(call, items)
}

fn flatten(data: &Value, levels: i64, call: &Call<'_, '_, '_>) -> Result<Vec<Value>> {
    let mut flat = Vec::new();
    for item in items(data)? {
        call.state.consume_fuel(1)?;
        match item.kind() {
            ValueKind::Seq | ValueKind::Iterable if levels > 0 => {
                flat.extend(flatten(&item, levels - 1, call)?)
            }
            _ if !call.flag("preserve_nulls")
                && (item.is_none() || matches!(item.as_str(), Some("None" | "null"))) => {}
            _ => flat.push(item),
        }
    }
    Ok(flat)
}

/// The very object at the call's `key`, such as `ports:0`, so that a change to it is seen by others.
pub(super) fn traverse(data: &Value, call: &Call<'_, '_, '_>) -> Result<Option<Value>> {
    follow(
        data,
        &call.text("key")?,
        call.optional_str("delimiter")?.unwrap_or(":"),
    )
}

pub(super) fn follow(data: &Value, path: &str, delimiter: &str) -> Result<Option<Value>> {
    let at = |from: &Value, key: &Value| {
        from.get_item(key)
            .ok()
            .filter(|found| !found.is_undefined())
    };
    let step = |from: Value, name: &str| match from.kind() {
        ValueKind::Map => at(&from, &name.into())
            .or_else(|| at(&from, &values::from_data(&args::parse_value(name)))),
        ValueKind::Seq => {
            let key = name
                .parse::<i64>()
                .map_or_else(|_| name.into(), Value::from);
            let mut maps = items(&from).ok()?.into_iter().filter(methods::is_mapping);
            maps.find_map(|map| at(&map, &key))
                .or_else(|| at(&from, &key))
        }
        _ => None,
    };
    if delimiter.is_empty() {
        Err(problem("the delimiter is empty"))
    } else {
        Ok(path.split(delimiter).try_fold(data.clone(), step))
    }
}
