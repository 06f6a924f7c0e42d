//! The operators whose meaning in Python is not minijinja's.

use std::cmp::Ordering;

use minijinja::Value;
use minijinja::formatting::{self, FormatStyle};
use minijinja::value::ValueKind;

use super::call::{Builtin, Call};
use super::{Result, problem, values};

pub(super) const FILTERS: &[Builtin] = &[
    ("__mod", "a b", |call| match call.value("a")?.as_str() {
        Some(format) => interpolate(format, call.value("b")?),
        None => divide(call).map(|(_, remainder)| remainder),
    }),
    ("__concat", "a b", |call| {
        let joined = call.text("a")? + &call.text("b")?;
        values::room_for(joined.len()).map(|()| joined.into())
    }),
    ("__floordiv", "a b", |call| {
        divide(call).map(|(quotient, _)| quotient)
    }),
    ("__lt", "a b", |call| ordered(call, Ordering::is_lt)),
    ("__le", "a b", |call| ordered(call, Ordering::is_le)),
    ("__gt", "a b", |call| ordered(call, Ordering::is_gt)),
    ("__ge", "a b", |call| ordered(call, Ordering::is_ge)),
    ("__in", "a b", |call| is_in(call).map(Value::from)),
    ("__not_in", "a b", |call| {
        is_in(call).map(|is_in| (!is_in).into())
    }),
];

/// minijinja finds `1` in `'1'`, where Python fails.
fn is_in(call: &Call<'_, '_, '_>) -> Result<bool> {
    let (part, whole) = (call.value("a")?, call.value("b")?);
    if let Some(name) = whole.downcast_object_ref::<super::salt::Name>() {
        return name.child(&values::text(part)?).function().map(|_| true);
    }
    let is_text_in_text = whole.kind() == ValueKind::String && part.kind() == ValueKind::String;
    if !is_text_in_text && whole.as_object().is_none() {
        return Err(problem(format!(
            "cannot look for {} in {}",
            part.kind(),
            whole.kind()
        )));
    }
    minijinja::tests::is_in(call.state, part, whole)
}

pub(super) fn ordered(call: &Call<'_, '_, '_>, holds: fn(Ordering) -> bool) -> Result<Value> {
    Ok(holds(compare(call.value("a")?, call.value("b")?)?).into())
}

/// A boolean is a number too.
pub(super) fn number(value: &Value) -> Option<Value> {
    match value.kind() {
        ValueKind::Bool => Some(i64::from(value.is_true()).into()),
        ValueKind::Number => Some(value.clone()),
        _ => None,
    }
}

/// minijinja orders any two values. Python refuses `'7' < 8`, and so must we.
pub(super) fn compare(a: &Value, b: &Value) -> Result<Ordering> {
    match (
        values::defined(a)?.kind(),
        values::defined(b)?.kind(),
        number(a).zip(number(b)),
    ) {
        (_, _, Some((a, b))) => Ok(a.cmp(&b)),
        (ValueKind::String, ValueKind::String, _) => Ok(a.as_str().cmp(&b.as_str())),
        (ValueKind::Seq | ValueKind::Iterable, ValueKind::Seq | ValueKind::Iterable, _) => {
            let (a, b) = (values::items(a)?, values::items(b)?);
            a.iter()
                .zip(&b)
                .find(|(a, b)| a != b)
                .map_or(Ok(a.len().cmp(&b.len())), |(a, b)| compare(a, b))
        }
        (a, b, _) => Err(problem(format!("cannot order {a} and {b}"))),
    }
}

/// Python rounds the quotient down, so the remainder has the sign of the divisor.
fn divide(call: &Call<'_, '_, '_>) -> Result<(Value, Value)> {
    let (a, b) = number(call.value("a")?)
        .zip(number(call.value("b")?))
        .ok_or_else(|| problem("only numbers can be divided"))?;
    if !b.is_true() {
        return Err(problem("division by zero"));
    }
    if a.is_integer() && b.is_integer() {
        let (a, b) = (i128::try_from(a)?, i128::try_from(b)?);
        let quotient = a
            .checked_div(b)
            .ok_or_else(|| problem("the number is too large"))?
            - i128::from(a % b != 0 && (a < 0) != (b < 0));
        return Ok((
            quotient.into(),
            a.wrapping_sub(quotient.wrapping_mul(b)).into(),
        ));
    }
    let (a, b) = (f64::try_from(a)?, f64::try_from(b)?);
    let remainder = if a % b != 0.0 && (a < 0.0) != (b < 0.0) {
        a % b + b
    } else {
        a % b
    };
    Ok((((a - remainder) / b).round().into(), remainder.into()))
}

/// `format % arguments`. minijinja lays out each field, given it as Python would see it.
pub(super) fn interpolate(format: &str, arguments: &Value) -> Result<Value> {
    let mut positional = if arguments.is_tuple() {
        values::items(arguments)?
    } else {
        vec![arguments.clone()]
    }
    .into_iter();
    let (mut out, mut rest) = (String::new(), format);
    while let Some((before, field)) = rest.split_once('%') {
        let (key, field) = field
            .strip_prefix('(')
            .and_then(|field| field.split_once(')'))
            .map_or((None, field), |(key, field)| (Some(key), field));
        let length = field
            .find(|c: char| c.is_alphabetic() || c == '%')
            .ok_or_else(|| problem("a format ends in the middle of a field"))?;
        let (flags, (kind, after)) = (
            &field[..length],
            field[length..].split_at(field[length..].ceil_char_boundary(1)),
        );
        (out, rest) = (out + before, after);
        if kind == "%" {
            out.push('%');
            continue;
        }
        let value = key.map_or_else(
            || {
                positional
                    .next()
                    .ok_or_else(|| problem("not enough arguments for the format"))
            },
            |key| arguments.get_attr(key),
        )?;
        let (kind, value) = match (kind, number(values::defined(&value)?)) {
            ("s", _) => ("s", values::text(&value)?.into()),
            ("r", _) => ("s", values::repr(&value)?.into()),
            ("d" | "i", Some(number)) if !number.is_integer() => {
                ("d", (f64::try_from(number)?.trunc() as i128).into())
            }
            (_, Some(number)) => (kind, number),
            ("c", _) => (kind, value),
            _ => {
                return Err(problem(format!(
                    "%{kind} needs a number, not {}",
                    value.kind()
                )));
            }
        };
        widths_fit(flags)?;
        out += &formatting::format(FormatStyle::Printf, &format!("%{flags}{kind}"), &[value])?;
        values::room_for(out.len())?;
    }
    match positional.next() {
        Some(_)
            if arguments.is_tuple()
                || !matches!(arguments.kind(), ValueKind::Map | ValueKind::Seq) =>
        {
            Err(problem("too many arguments for the format"))
        }
        _ => Ok((out + rest).into()),
    }
}

/// `format.format(…)`.
pub(super) fn format(format: &str, call: &Call<'_, '_, '_>) -> Result<Value> {
    let (mut out, mut rest, mut unnumbered) = (String::new(), format, call.rest.iter());
    while let Some(start) = rest.find(['{', '}']) {
        out += &rest[..start];
        let (bracket, after) = rest[start..].split_at(1);
        if let Some(after) = after.strip_prefix(bracket) {
            (out, rest) = (out + bracket, after);
            continue;
        }
        let (field, after) = (after
            .split_once('}')
            .filter(|(field, _)| bracket == "{" && !field.contains('{')))
        .ok_or_else(|| problem("a format has a lone or a nested bracket"))?;
        let (field, layout) = field.split_once(':').unwrap_or((field, ""));
        let (field, conversion) = field.split_once('!').unwrap_or((field, ""));
        let mut path = field
            .split(['.', '['])
            .map(|part| part.trim_end_matches(']'));
        let first = match path.next().unwrap_or_default() {
            "" => unnumbered.next().cloned(),
            name => match name.parse::<usize>() {
                Ok(position) => call.rest.get(position).cloned(),
                Err(_) => call
                    .keywords
                    .iter()
                    .find(|(key, _)| key.as_str() == Some(name))
                    .map(|(_, value)| value.clone()),
            },
        };
        let step = |value: Value, part: &str| {
            value.get_item(
                &part
                    .parse::<i64>()
                    .map_or_else(|_| part.into(), Value::from),
            )
        };
        let value = path.try_fold(
            first.ok_or_else(|| problem("not enough arguments for the format"))?,
            step,
        )?;
        let value = match conversion {
            "r" => values::repr(&value)?.into(),
            "" if !layout.is_empty() => {
                number(&value).map_or_else(|| values::text(&value).map(Value::from), Ok)?
            }
            "" | "s" => values::text(&value)?.into(),
            _ => {
                return Err(problem(format!(
                    "salt-rs does not support !{conversion} in a format"
                )));
            }
        };
        widths_fit(layout)?;
        (out, rest) = (
            out + &formatting::format(FormatStyle::StrFormat, &format!("{{:{layout}}}"), &[value])?,
            after,
        );
        values::room_for(out.len())?;
    }
    Ok((out + rest).into())
}

fn widths_fit(layout: &str) -> Result<()> {
    let mut widths = layout
        .split(|c: char| !c.is_ascii_digit())
        .filter(|digits| !digits.is_empty());
    widths.try_for_each(|digits| values::room_for(digits.parse().unwrap_or(usize::MAX)))
}
