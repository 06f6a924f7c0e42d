//! What an unquoted or tagged scalar means to Salt.

use base64::Engine as _;

use crate::Value;

/// Whether `text`, written without quotes, is a string to every YAML 1.1 reader.
pub(super) fn is_plain_text(text: &str) -> bool {
    !matches!(text, "<<" | "=") && !is_timestamp(text) && typed(text).is_none()
}

/// Salt leaves timestamps as text.
pub(super) fn plain(text: &str) -> Value {
    typed(text).unwrap_or_else(|| text.into())
}

pub(super) fn tagged(tag: &str, text: &str) -> Option<Value> {
    match tag {
        "str" | "python/unicode" | "timestamp" => Some(text.into()),
        "null" => Some(Value::Null),
        "bool" => boolean(&text.to_lowercase()).map(Value::Bool),
        "int" => integer(text).or_else(|| text.parse().ok().map(Value::Int)),
        "float" => float(text).or_else(|| text.parse().ok()).map(Value::Float),
        "binary" => {
            let digits = text.replace(|c: char| c.is_whitespace() || c == '=', "");
            let bytes = base64::engine::general_purpose::STANDARD_NO_PAD.decode(digits);
            bytes.ok().map(Value::Bytes)
        }
        _ => None,
    }
}

fn typed(text: &str) -> Option<Value> {
    match text.as_bytes().first() {
        Some(b'0'..=b'9' | b'+' | b'-' | b'.') => {
            integer(text).or_else(|| float(text).map(Value::Float))
        }
        _ if matches!(text, "" | "~" | "null" | "Null" | "NULL") => Some(Value::Null),
        _ => boolean(text).map(Value::Bool),
    }
}

fn boolean(text: &str) -> Option<bool> {
    match text {
        "yes" | "Yes" | "YES" | "true" | "True" | "TRUE" | "on" | "On" | "ON" => Some(true),
        "no" | "No" | "NO" | "false" | "False" | "FALSE" | "off" | "Off" | "OFF" => Some(false),
        _ => None,
    }
}

fn split_sign(text: &str) -> (i8, &str) {
    match text.strip_prefix('-') {
        Some(rest) => (-1, rest),
        None => (1, text.strip_prefix('+').unwrap_or(text)),
    }
}

fn only_digits(text: &str, radix: u32) -> bool {
    text.chars().all(|c| c == '_' || c.is_digit(radix))
}

fn starts_with_digit(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_digit())
}

fn integer(text: &str) -> Option<Value> {
    let (sign, body) = split_sign(text);
    let (radix, digits) = match body.as_bytes() {
        [b'0', b'b', ..] => (2, &body[2..]),
        [b'0', b'x', ..] => (16, &body[2..]),
        [b'0', ..] if !only_digits(body, 8) => return None,
        // Salt reads file modes such as 0644 in decimal, but overlooks signed ones.
        [b'0', ..] if body.len() < text.len() => (8, body),
        [b'0'..=b'9', ..] => (10, body),
        _ => return None,
    };
    if radix == 10 && digits.contains(':') {
        return Some(Value::Int(i128::from(sign) * sexagesimal(digits)?));
    }
    let bare = digits.replace('_', "");
    if bare.is_empty() || !only_digits(digits, radix) {
        return None;
    }
    Some(match i128::from_str_radix(&bare, radix) {
        Ok(number) => Value::Int(i128::from(sign) * number),
        // Too wide to hold. Text is what Salt itself would store.
        Err(_) => text.into(),
    })
}

/// `12:30` is twelve sixties and thirty.
fn sexagesimal(text: &str) -> Option<i128> {
    let mut places = text.split(':');
    let first = places.next().filter(|first| only_digits(first, 10))?;
    let first: i128 = first.replace('_', "").parse().ok()?;
    places.try_fold(first, |total, place| match place.as_bytes() {
        [b'0'..=b'9'] | [b'0'..=b'5', b'0'..=b'9'] => {
            total.checked_mul(60)?.checked_add(place.parse().ok()?)
        }
        _ => None,
    })
}

fn float(text: &str) -> Option<f64> {
    let (sign, body) = split_sign(text);
    if matches!(text, ".nan" | ".NaN" | ".NAN") {
        return Some(f64::NAN);
    }
    if matches!(body, ".inf" | ".Inf" | ".INF") {
        return Some(f64::from(sign) * f64::INFINITY);
    }
    // YAML 1.1 needs the dot, and a sign on any exponent: `1e3` and `1.0e3` are text.
    let (whole, rest) = body.split_once('.')?;
    let (fraction, exponent) = rest.split_at(rest.find(['e', 'E']).unwrap_or(rest.len()));
    let starts_well = starts_with_digit(whole) || text.starts_with('.') && starts_with_digit(rest);
    let ends_well = match exponent.as_bytes() {
        [] => true,
        [_, b'+' | b'-', digits @ ..] => digits.iter().all(u8::is_ascii_digit),
        _ => false,
    };
    if !(starts_well && only_digits(fraction, 10) && ends_well) {
        return None;
    }
    let number = if whole.contains(':') && exponent.is_empty() {
        format!("{}.{fraction}", sexagesimal(whole)?)
    } else {
        body.into()
    };
    Some(f64::from(sign) * number.replace('_', "").parse::<f64>().ok()?)
}

fn is_timestamp(text: &str) -> bool {
    /// Drops from `least` to `most` digits.
    fn digits(text: &str, least: usize, most: usize) -> Option<&str> {
        let count = text.bytes().take_while(u8::is_ascii_digit).count();
        (least..=most).contains(&count).then(|| &text[count..])
    }
    let blanks = [' ', '\t'];
    let parse = || {
        let rest = digits(text, 4, 4)?.strip_prefix('-')?;
        let rest = digits(digits(rest, 1, 2)?.strip_prefix('-')?, 1, 2)?;
        if rest.is_empty() {
            return Some(text.len() == "2000-01-01".len());
        }
        let time = rest
            .strip_prefix(['T', 't'])
            .or_else(|| Some(rest.strip_prefix(blanks)?.trim_start_matches(blanks)))?;
        let rest = digits(digits(time, 1, 2)?.strip_prefix(':')?, 2, 2)?;
        let mut rest = digits(rest.strip_prefix(':')?, 2, 2)?;
        if let Some(fraction) = rest.strip_prefix('.') {
            rest = digits(fraction, 0, usize::MAX)?;
        }
        let zone = rest.trim_start_matches(blanks);
        if rest.is_empty() || zone == "Z" {
            return Some(true);
        }
        let minutes = digits(zone.strip_prefix(['+', '-'])?, 1, 2)?;
        Some(minutes.is_empty() || digits(minutes.strip_prefix(':')?, 2, 2)?.is_empty())
    };
    parse().unwrap_or(false)
}
