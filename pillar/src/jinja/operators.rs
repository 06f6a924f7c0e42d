//! Python's arithmetic, on numbers, text and lists.

use minijinja::Value;
use minijinja::value::ValueKind;

use super::parse::tree::Operator;
use super::values::{self, as_text, integer, number, too_large, whole};
use super::{Error, Result, interpolation, markup, printing, problem};

pub(super) fn apply(a: &Value, operator: Operator, b: &Value) -> Result<Value> {
    if operator == Operator::Join {
        let joined = printing::text(a)? + &printing::text(b)?;
        values::check_text_length(joined.len())?;
        return Ok(joined.into());
    }
    if let Some((a, b)) = whole(a).zip(whole(b)) {
        return on_integers(a, operator, b);
    }
    if let Some((a, b)) = real(a).zip(real(b)) {
        return on_floats(a, operator, b).map(Value::from);
    }
    let done = match (operator, as_text(a)) {
        (Operator::Add, _) => add(a, b)?,
        (Operator::Multiply, _) => match whole(a) {
            Some(times) => repeat(b, times)?,
            None => whole(b).map_or(Ok(None), |times| repeat(a, times))?,
        },
        (Operator::Remainder, Some(format)) => {
            markup::refuse(a, "%")?;
            Some(interpolation::interpolate(format, b)?)
        }
        _ => None,
    };
    done.ok_or_else(|| {
        if a.is_undefined() || b.is_undefined() {
            Error::undefined()
        } else {
            problem(format!(
                "this operator does not take {} and {}",
                a.kind(),
                b.kind()
            ))
        }
    })
}

pub(super) fn positive(value: &Value) -> Result<Value> {
    number(value).ok_or_else(|| problem(format!("{} has no sign", value.kind())))
}

pub(super) fn negative(value: &Value) -> Result<Value> {
    match whole(value) {
        Some(number) => number.checked_neg().map(integer).ok_or_else(too_large),
        None => Ok((-f64::try_from(positive(value)?)?).into()),
    }
}

pub(super) fn real(value: &Value) -> Option<f64> {
    match whole(value) {
        Some(number) => Some(number as f64),
        None => number(value)?.try_into().ok(),
    }
}

fn division_by_zero() -> Error {
    problem("division by zero")
}

fn on_integers(a: i128, operator: Operator, b: i128) -> Result<Value> {
    /// Python divides the exact numbers, which a float can hold only up to here.
    const EXACT: u128 = 1 << f64::MANTISSA_DIGITS;
    // Python rounds the quotient down, so the remainder has the sign of the divisor.
    let quotient = || Some(a.checked_div(b)? - i128::from(a % b != 0 && (a < 0) != (b < 0)));
    let result = match operator {
        Operator::Add => a.checked_add(b),
        Operator::Subtract => a.checked_sub(b),
        Operator::Multiply => a.checked_mul(b),
        Operator::FloorDivide | Operator::Remainder if b == 0 => return Err(division_by_zero()),
        Operator::FloorDivide => quotient(),
        Operator::Remainder => quotient().map(|quotient| a.wrapping_sub(quotient.wrapping_mul(b))),
        Operator::Power if b >= 0 => u32::try_from(b).ok().and_then(|b| a.checked_pow(b)),
        Operator::Divide
            if [a, b]
                .iter()
                .any(|n| n.unsigned_abs() > EXACT && (*n as f64) as i128 != *n) =>
        {
            None
        }
        _ => return on_floats(a as f64, operator, b as f64).map(Value::from),
    };
    result.map(integer).ok_or_else(too_large)
}

fn on_floats(a: f64, operator: Operator, b: f64) -> Result<f64> {
    let remainder = || match a % b {
        0.0 => 0.0_f64.copysign(b),
        rest if (rest < 0.0) != (b < 0.0) => rest + b,
        rest => rest,
    };
    Ok(match operator {
        Operator::Add | Operator::Join => a + b,
        Operator::Subtract => a - b,
        Operator::Multiply => a * b,
        Operator::Power => Some(a.powf(b))
            .filter(|power| power.is_finite())
            .ok_or_else(|| problem("the power is not a finite, real number"))?,
        _ if b == 0.0 => return Err(division_by_zero()),
        Operator::Divide => a / b,
        Operator::FloorDivide => ((a - remainder()) / b).round().copysign(a / b),
        Operator::Remainder => remainder(),
    })
}

fn add(a: &Value, b: &Value) -> Result<Option<Value>> {
    if let Some((first, second)) = as_text(a).zip(as_text(b)) {
        values::check_text_length(first.len() + second.len())?;
        return Ok(Some(if a.is_safe() || b.is_safe() {
            Value::from_safe_string(markup::escaped(a) + &markup::escaped(b))
        } else {
            [first, second].concat().into()
        }));
    }
    if a.kind() != ValueKind::Seq
        || b.kind() != ValueKind::Seq
        || values::is_tuple(a) != values::is_tuple(b)
    {
        return Ok(None);
    }
    let mut members = values::items(a)?;
    members.extend(values::items(b)?);
    sequence_like(a, members).map(Some)
}

fn repeat(value: &Value, times: i128) -> Result<Option<Value>> {
    let times = usize::try_from(times.max(0)).map_err(|_| too_large())?;
    if let Some(text) = as_text(value) {
        values::check_text_length(text.len().saturating_mul(times))?;
        return Ok(Some(markup::like(value, text.repeat(times))));
    }
    if value.kind() != ValueKind::Seq {
        return Ok(None);
    }
    let members = values::items(value)?;
    let length = members.len().saturating_mul(times);
    values::check_member_count(length)?;
    sequence_like(value, members.into_iter().cycle().take(length).collect()).map(Some)
}

/// A tuple if `original` is one, and otherwise a list.
pub(super) fn sequence_like(original: &Value, members: Vec<Value>) -> Result<Value> {
    if values::is_tuple(original) {
        values::checked_tuple(members)
    } else {
        values::list(members)
    }
}
