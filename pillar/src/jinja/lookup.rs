//! Reaching into a value: `a.b`, `a[b]`, `a[b:c]`, and Salt's `a:b:0`.

use minijinja::Value;
use minijinja::value::ValueKind;
use salt_rs_model::args;

use super::generators::Group;
use super::lazy::Lazy;
use super::methods::Method;
use super::opts::Opts;
use super::run::loops::Loop;
use super::run::scope::Namespace;
use super::run::templates::Module;
use super::values::{self, Dict, List, Omitted, as_text, whole};
use super::{Result, markup, operators, problem, salt, unsupported};

/// `value.name`. A method wins over a key of the same name.
pub(super) fn attribute(value: &Value, name: &str) -> Result<Value> {
    match own_attribute(value, name)? {
        Some(found) => Ok(found),
        None => Ok(member(value, &name.into())?.unwrap_or(Value::UNDEFINED)),
    }
}

/// `value[key]`. A key wins over a method of the same name.
pub(super) fn item(value: &Value, key: &Value) -> Result<Value> {
    let found = match (member(value, key)?, as_text(key)) {
        (None, Some(name)) => own_attribute(value, name)?,
        (found, _) => found,
    };
    Ok(found.unwrap_or(Value::UNDEFINED))
}

fn own_attribute(value: &Value, name: &str) -> Result<Option<Value>> {
    if let Some(method) = Method::of(values::defined(value)?, name) {
        Ok(Some(Value::from_object(method)))
    } else if let Some(function) = value.downcast_object_ref::<salt::Name>() {
        function.child(name).map(Some)
    } else if let Some(Namespace(scope)) = value.downcast_object_ref() {
        scope.own(name)
    } else if let Some(module) = value.downcast_object_ref::<Module>() {
        module.export(name)
    } else if let Some(current) = value.downcast_object_ref::<Loop>() {
        current.attribute(name)
    } else if let Some(group) = value.downcast_object_ref::<Group>() {
        Ok(group.attribute(name))
    } else if matches!(
        value.kind(),
        ValueKind::Plain | ValueKind::Iterable | ValueKind::Bytes
    ) {
        Err(unsupported(format!(
            "the attribute '{name}' of this kind of value"
        )))
    } else {
        Ok(None)
    }
}

/// Python's own `value[key]`, or `None` where that fails.
pub(super) fn member(value: &Value, key: &Value) -> Result<Option<Value>> {
    if let Some(dict) = values::defined(value)?.downcast_object_ref::<Dict>() {
        return Ok(dict.get(values::defined(key)?));
    }
    if let Some(opts) = value.downcast_object_ref::<Opts>() {
        return opts.get(key);
    }
    if values::is::<Omitted>(value) {
        return Err(values::not_data(value));
    }
    let from_start = |(index, length): (i128, usize)| {
        usize::try_from(if index < 0 {
            index + length as i128
        } else {
            index
        })
        .ok()
    };
    let Some(position) = whole(key).zip(value.len()).and_then(from_start) else {
        return Ok(None);
    };
    Ok(match (value.kind(), value.downcast_object_ref()) {
        (_, Some(Lazy::Range(members))) => members.get(position).cloned(),
        (ValueKind::String, _) => value
            .as_str()
            .and_then(|text| text.chars().nth(position))
            .map(|c| markup::like(value, c)),
        (ValueKind::Bytes, _) => value
            .as_bytes()
            .and_then(|bytes| bytes.get(position))
            .map(|byte| (*byte).into()),
        (ValueKind::Seq, _) => value
            .as_object()
            .and_then(|object| object.get_value(&position.into())),
        _ => None,
    })
}

pub(super) fn slice(value: &Value, bounds: [Value; 3]) -> Result<Value> {
    if let Some(text) = as_text(value) {
        return Ok(markup::like(
            value,
            String::from_iter(cut(&Vec::from_iter(text.chars()), bounds)?),
        ));
    }
    match value.downcast_object_ref() {
        Some(Lazy::Range(members)) => Ok(Value::from_object(Lazy::Range(cut(members, bounds)?))),
        _ if value.kind() == ValueKind::Seq => {
            operators::sequence_like(value, cut(&values::items(value)?, bounds)?)
        }
        _ => Err(problem(format!("{} cannot be sliced", value.kind()))),
    }
}

fn cut<T: Clone>(members: &[T], bounds: [Value; 3]) -> Result<Vec<T>> {
    let [start, stop, step] = bounds.map(|bound| {
        if bound.is_none() {
            Ok(None)
        } else {
            whole(&bound)
                .map(Some)
                .ok_or_else(|| problem("a slice takes whole numbers"))
        }
    });
    let step = step?.unwrap_or(1);
    let stride = usize::try_from(step.unsigned_abs()).unwrap_or(usize::MAX);
    let length = members.len() as i128;
    // Going backwards, a bound names the member before the gap where the slice is cut.
    let gap = |bound: i128| {
        let position = if bound < 0 {
            bound + length
        } else {
            bound.min(length)
        };
        (position + i128::from(step < 0)).clamp(0, length) as usize
    };
    let between = |low: Option<i128>, high: Option<i128>| {
        let range = low.map_or(0, gap)..high.map_or(members.len(), gap);
        members.get(range).unwrap_or_default().iter().cloned()
    };
    match step {
        0 => Err(problem("a slice cannot have a step of 0")),
        1.. => Ok(between(start?, stop?).step_by(stride).collect()),
        _ => Ok(between(stop?, start?).rev().step_by(stride).collect()),
    }
}

/// One part of a path such as `ports.0`.
pub(super) fn key_of(part: &str) -> Value {
    match part.parse::<u64>() {
        Ok(position) if !part.starts_with('+') => position.into(),
        _ => part.into(),
    }
}

/// A filter's `attribute`, such as `ports.0`. `default` stands in for any step that is undefined.
pub(super) fn dotted(
    value: &Value,
    path: Option<&Value>,
    default: Option<&Value>,
) -> Result<Value> {
    let keys = match path.and_then(as_text) {
        Some(path) => path.split('.').map(key_of).collect(),
        None => Vec::from_iter(path.cloned()),
    };
    keys.iter().try_fold(value.clone(), |value, key| {
        let found = item(&value, key)?;
        Ok(default
            .filter(|_| found.is_undefined())
            .cloned()
            .unwrap_or(found))
    })
}

/// The very object at Salt's kind of path, such as `ports:0`, so that a change to it is seen by others.
pub(super) fn follow(data: &Value, path: &Value, delimiter: &str) -> Result<Option<Value>> {
    let keys = match as_text(path) {
        Some(_) if delimiter.is_empty() => return Err(problem("the delimiter is empty")),
        Some(path) => path.split(delimiter).map(Value::from).collect(),
        None if whole(path).is_some() => vec![path.clone()],
        None => values::items(path)?,
    };
    keys.iter().try_fold(Some(data.clone()), |from, key| {
        from.map_or(Ok(None), |from| step(&from, key))
    })
}

fn step(from: &Value, key: &Value) -> Result<Option<Value>> {
    if values::is::<List>(from) {
        let index = as_text(key).and_then(|key| key.trim().parse::<i64>().ok());
        let key = index.map_or_else(|| key.clone(), Value::from);
        let in_map = |member: &Value| member.downcast_object_ref::<Dict>()?.get(&key);
        return match values::items(from)?.iter().find_map(in_map) {
            None => member(from, &key),
            found => Ok(found),
        };
    }
    match (member(from, key)?, as_text(key)) {
        (None, Some(name)) if values::is::<Dict>(from) => {
            member(from, &values::from_data(&args::parse_value(name)))
        }
        (found, _) => Ok(found),
    }
}
