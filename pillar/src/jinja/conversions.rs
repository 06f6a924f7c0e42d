//! The filters that turn text into a URL's query, a regex, a path, a number or a UUID.

use minijinja::Value;
use minijinja::value::ValueKind;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use salt_rs_model::HashType;

use super::call::{Builtin, Call};
use super::values::{self, as_text};
use super::{Result, filters, printing, problem, strings, unsupported};

/// What Python's `quote` leaves alone in a query.
const IN_QUERY: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'_')
    .remove(b'.')
    .remove(b'-')
    .remove(b'~');
const IN_PATH: &AsciiSet = &IN_QUERY.remove(b'/');
/// The namespace of the UUIDs that Salt makes from text.
const UUID_NAMESPACE: u128 = 0x91633ebf_1c86_5e33_935a_28061f4b480e;

pub(super) const FILTERS: &[Builtin] = &[
    ("urlencode", "value", url_encoded),
    ("regex_escape", "value", |call| {
        let mut escaped = String::new();
        for c in call.str("value")?.chars() {
            if "()[]{}?*+-|^$\\.&~# \t\n\r\x0b\x0c".contains(c) {
                escaped.push('\\');
            }
            escaped.push(c);
        }
        values::check_text_length(escaped.len())?;
        Ok(escaped.into())
    }),
    ("path_join", "__value *", joined_path),
    ("to_num str_to_num", "text", number),
    ("uuid", "val", |call| {
        let name = call.value("val")?.as_bytes();
        let name = name.ok_or_else(|| problem("expected text"))?;
        Ok(uuid(name).into())
    }),
];

fn quoted(value: &Value, safe: &'static AsciiSet) -> Result<String> {
    let text = match value.as_bytes() {
        Some(bytes) => percent_encode(bytes, safe).to_string(),
        None => percent_encode(printing::text(value)?.as_bytes(), safe).to_string(),
    };
    values::check_text_length(text.len())?;
    Ok(text)
}

fn url_encoded(call: &Call<'_>) -> Result<Value> {
    let value = call.value("value")?;
    let pairs = match value.kind() {
        ValueKind::Map => values::entries(value)?,
        ValueKind::Seq | ValueKind::Iterable => {
            let pair = |pair: Value| match <[Value; 2]>::try_from(values::items(&pair)?) {
                Ok(pair) => Ok(pair.into()),
                Err(_) => Err(problem("expected pairs")),
            };
            let members = values::items(value)?.into_iter();
            members.map(pair).collect::<Result<_>>()?
        }
        ValueKind::Bytes => return Err(unsupported("bytes here")),
        _ => return quoted(value, IN_PATH).map(Value::from),
    };
    let parameter = |(name, value): &(Value, Value)| {
        let text = format!("{}={}", quoted(name, IN_QUERY)?, quoted(value, IN_QUERY)?);
        Ok(text.replace("%20", "+"))
    };
    strings::join(pairs.iter().map(parameter), "&")
}

/// Python's `normpath` on Unix.
fn normal_path(path: &str) -> String {
    let lead = match path.len() - path.trim_start_matches('/').len() {
        0 => "",
        2 => "//",
        _ => "/",
    };
    let mut parts = Vec::new();
    for part in path.split('/').filter(|part| !matches!(*part, "" | ".")) {
        let has_climbed = part == ".." && parts.pop_if(|last| *last != "..").is_some();
        if !has_climbed && (part != ".." || lead.is_empty()) {
            parts.push(part);
        }
    }
    match lead.to_owned() + &parts.join("/") {
        path if path.is_empty() => ".".into(),
        path => path,
    }
}

fn joined_path(call: &Call<'_>) -> Result<Value> {
    if cfg!(windows) || !call.keywords.is_empty() {
        return Err(unsupported("path_join on Windows, or with keywords"));
    }
    let mut path = normal_path(call.str("__value")?);
    for part in &call.rest {
        let part = as_text(part).ok_or_else(|| problem("each part of a path must be text"))?;
        if !path.ends_with('/') {
            path.push('/');
        }
        path += normal_path(part).trim_start_matches('/');
        values::check_text_length(path.len())?;
    }
    Ok(normal_path(&path).into())
}

/// A whole number if Python can make one, else a float, else the text itself.
fn number(call: &Call<'_>) -> Result<Value> {
    let value = call.value("text")?;
    if let Some(whole) = values::whole(value) {
        return Ok(values::integer(whole));
    }
    let Some(text) = as_text(value) else {
        return match filters::float(value)? {
            Some(float) if float.is_nan() => Ok(value.clone()),
            Some(float) if float.abs() < i128::MAX as f64 => Ok(values::integer(float as i128)),
            _ => Err(problem("this is neither text nor a finite number")),
        };
    };
    let Some(float) = filters::float(value)? else {
        return Ok(value.clone());
    };
    let digits = filters::digits(text).unwrap_or_default();
    let is_between_digits = |(at, _): (usize, &str)| {
        text[..at].ends_with(|c: char| c.is_ascii_digit())
            && text[at + 1..].starts_with(|c: char| c.is_ascii_digit())
    };
    if !text.match_indices('_').all(is_between_digits) {
        return Ok(value.clone());
    }
    if digits.contains(|c: char| c.is_ascii_alphabetic() || c == '.') {
        return Ok(float.into());
    }
    let whole = digits.parse().map_err(|_| values::too_large())?;
    Ok(values::integer(whole))
}

/// A UUID of version 5.
fn uuid(name: &[u8]) -> String {
    let digest = HashType::SHA1.hex([&UUID_NAMESPACE.to_be_bytes(), name].concat());
    let variant = u8::from_str_radix(&digest[16..17], 16).unwrap_or_default() & 3 | 8;
    format!(
        "{}-{}-5{}-{variant:x}{}-{}",
        &digest[..8],
        &digest[8..12],
        &digest[13..16],
        &digest[17..20],
        &digest[20..32]
    )
}
