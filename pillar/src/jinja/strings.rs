//! Python's methods on text.

use minijinja::Value;
use salt_rs_model::python;

use super::call::{Builtin, Call};
use super::values::{self, check_text_length, list, tuple};
use super::{Result, interpolation, problem, unsupported};

pub(super) const METHODS: &[Builtin] = &[
    ("lower", "s", |call| {
        Ok(call.str("s")?.to_lowercase().into())
    }),
    ("upper", "s", |call| {
        Ok(call.str("s")?.to_uppercase().into())
    }),
    ("capitalize", "s", |call| {
        Ok(capitalized(call.str("s")?).into())
    }),
    ("title", "s", |call| {
        Ok(String::from_iter(
            call.str("s")?
                .split_inclusive(|c: char| !is_cased(c))
                .map(capitalized),
        )
        .into())
    }),
    ("strip", "s chars", |call| {
        Ok(call.str("s")?.trim_matches(stripped(call)?).into())
    }),
    ("lstrip", "s chars", |call| {
        Ok(call.str("s")?.trim_start_matches(stripped(call)?).into())
    }),
    ("rstrip", "s chars", |call| {
        Ok(call.str("s")?.trim_end_matches(stripped(call)?).into())
    }),
    ("removeprefix", "s part", |call| {
        Ok(call
            .str("s")?
            .strip_prefix(call.str("part")?)
            .unwrap_or(call.str("s")?)
            .into())
    }),
    ("removesuffix", "s part", |call| {
        Ok(call
            .str("s")?
            .strip_suffix(call.str("part")?)
            .unwrap_or(call.str("s")?)
            .into())
    }),
    ("replace", "s old new count", |call| {
        replace(
            call.str("s")?,
            call.str("old")?,
            call.str("new")?,
            call.int("count")?,
        )
    }),
    ("split", "s sep maxsplit", |call| split(call, false)),
    ("rsplit", "s sep maxsplit", |call| split(call, true)),
    ("splitlines", "s", |call| {
        list(python::lines(call.str("s")?))
    }),
    ("partition", "s sep", |call| {
        let text = call.str("s")?;
        let separator = call.str("sep")?;
        Ok(tuple(
            text.split_once(separator)
                .map_or([text, "", ""], |(before, after)| [before, separator, after]),
        ))
    }),
    ("rpartition", "s sep", |call| {
        let text = call.str("s")?;
        let separator = call.str("sep")?;
        Ok(tuple(
            text.rsplit_once(separator)
                .map_or(["", "", text], |(before, after)| [before, separator, after]),
        ))
    }),
    ("join", "s parts", |call| {
        let parts = call.items("parts")?;
        let texts = parts.iter().map(|part| {
            part.as_str()
                .map(String::from)
                .ok_or_else(|| problem(format!("join takes text, not {}", part.kind())))
        });
        join(texts, call.str("s")?)
    }),
    ("startswith", "s part", |call| {
        has_end(call, |text, part| text.starts_with(part))
    }),
    ("endswith", "s part", |call| {
        has_end(call, |text, part| text.ends_with(part))
    }),
    ("count", "s part", |call| {
        Ok(call.str("s")?.matches(call.str("part")?).count().into())
    }),
    ("find", "s part", |call| {
        Ok(position(call, |text, part| text.find(part))?.map_or((-1).into(), Value::from))
    }),
    ("rfind", "s part", |call| {
        Ok(position(call, |text, part| text.rfind(part))?.map_or((-1).into(), Value::from))
    }),
    ("index", "s part", |call| {
        position(call, |text, part| text.find(part))?
            .map(Value::from)
            .ok_or_else(|| problem("substring not found"))
    }),
    ("rindex", "s part", |call| {
        position(call, |text, part| text.rfind(part))?
            .map(Value::from)
            .ok_or_else(|| problem("substring not found"))
    }),
    ("format", "__s *", |call| {
        interpolation::format(call.str("__s")?, call)
    }),
    ("zfill", "s width", |call| {
        let text = call.str("s")?;
        let zeros = "0".repeat(padding(call)?);
        let (sign, digits) = text.split_at(usize::from(text.starts_with(['+', '-'])));
        Ok(format!("{sign}{zeros}{digits}").into())
    }),
    ("ljust", "s width fillchar", |call| pad(call, |_, _| 0)),
    ("rjust", "s width fillchar", |call| {
        pad(call, |padding, _| padding)
    }),
    ("center", "s width fillchar", |call| {
        pad(call, |padding, width| padding / 2 + (padding & width & 1))
    }),
    ("isdigit isdecimal isnumeric", "s", are_digits),
    ("isalpha", "s", |call| all(call, char::is_alphabetic)),
    ("isalnum", "s", |call| all(call, char::is_alphanumeric)),
    ("isspace", "s", |call| all(call, python::is_space)),
    ("islower", "s", |call| {
        Ok(has_case(call.str("s")?, char::is_lowercase))
    }),
    ("isupper", "s", |call| {
        Ok(has_case(call.str("s")?, char::is_uppercase))
    }),
];

fn is_cased(c: char) -> bool {
    c.is_lowercase() || c.is_uppercase()
}

pub(super) fn has_case(text: &str, is_of_case: fn(char) -> bool) -> Value {
    (text.contains(is_cased) && text.chars().filter(|c| is_cased(*c)).all(is_of_case)).into()
}

/// Python's `capitalize`. A first letter whose capital is two, such as `ß`, gives one capital.
pub(super) fn capitalized(text: &str) -> String {
    with_capital(&with_capital(text))
}

pub(super) fn with_capital(text: &str) -> String {
    let (first, rest) = text.split_at(text.ceil_char_boundary(1));
    first.to_uppercase() + &rest.to_lowercase()
}

pub(super) fn stripped<'a>(call: &'a Call<'_>) -> Result<impl Fn(char) -> bool + 'a> {
    let chars = call.optional_str("chars")?;
    Ok(move |c| chars.map_or_else(|| python::is_space(c), |chars| chars.contains(c)))
}

pub(super) fn replace(text: &str, old: &str, new: &str, count: Option<i64>) -> Result<Value> {
    let count = count
        .and_then(|count| count.try_into().ok())
        .unwrap_or(usize::MAX);
    check_text_length(
        text.matches(old)
            .take(count)
            .count()
            .saturating_mul(new.len()),
    )?;
    Ok(text.replacen(old, new, count).into())
}

pub(super) fn join(parts: impl Iterator<Item = Result<String>>, separator: &str) -> Result<Value> {
    let mut joined = String::new();
    for (position, part) in parts.enumerate() {
        if position > 0 {
            joined += separator;
        }
        joined += &part?;
        check_text_length(joined.len())?;
    }
    Ok(joined.into())
}

fn split(call: &Call<'_>, is_from_end: bool) -> Result<Value> {
    let most = call
        .int("maxsplit")?
        .and_then(|most| usize::try_from(most).ok())
        .map_or(usize::MAX, |most| most + 1);
    let mut text = call.str("s")?;
    let mut parts = Vec::new();
    match call.optional_str("sep")? {
        Some("") => return Err(problem("the separator is empty")),
        Some(separator) if is_from_end => parts.extend(text.rsplitn(most, separator)),
        Some(separator) => parts.extend(text.splitn(most, separator)),
        None => loop {
            text = if is_from_end {
                text.trim_end_matches(python::is_space)
            } else {
                text.trim_start_matches(python::is_space)
            };
            let cut = if is_from_end {
                text.rsplit_once(python::is_space)
                    .map(|(rest, part)| (part, rest))
            } else {
                text.split_once(python::is_space)
            };
            let Some((part, rest)) = cut.filter(|_| parts.len() + 1 < most) else {
                if !text.is_empty() {
                    parts.push(text);
                }
                break;
            };
            parts.push(part);
            text = rest;
        },
    }
    if is_from_end {
        parts.reverse();
    }
    values::check_member_count(parts.len())?;
    list(parts)
}

fn has_end(call: &Call<'_>, has: fn(&str, &str) -> bool) -> Result<Value> {
    let text = call.str("s")?;
    if values::is_tuple(call.value("part")?) {
        for part in call.items("part")? {
            let part = values::as_text(&part).ok_or_else(|| problem("expected a tuple of text"))?;
            if has(text, part) {
                return Ok(true.into());
            }
        }
        Ok(false.into())
    } else {
        Ok(has(text, call.str("part")?).into())
    }
}

/// Where `find` finds the call's `part`, counted in characters.
fn position(call: &Call<'_>, find: fn(&str, &str) -> Option<usize>) -> Result<Option<usize>> {
    let text = call.str("s")?;
    Ok(find(text, call.str("part")?).map(|offset| text[..offset].chars().count()))
}

fn padding(call: &Call<'_>) -> Result<usize> {
    let width = call.int("width")?.unwrap_or(0).try_into().unwrap_or(0);
    check_text_length(width)?;
    Ok(width.saturating_sub(call.str("s")?.chars().count()))
}

/// Fills text out to a width. `on_left` says how much goes before it, from the padding and the width.
fn pad(call: &Call<'_>, on_left: fn(usize, usize) -> usize) -> Result<Value> {
    let text = call.str("s")?;
    let padding = padding(call)?;
    let fill = call.optional_str("fillchar")?.unwrap_or(" ");
    if fill.chars().count() != 1 {
        return Err(problem("'fillchar' must be one character"));
    }
    let left = on_left(padding, padding + text.chars().count());
    Ok((fill.repeat(left) + text + &fill.repeat(padding - left)).into())
}

fn are_digits(call: &Call<'_>) -> Result<Value> {
    match all(call, char::is_numeric)? {
        // Python sorts the others into three kinds, by tables that Rust lacks.
        are if are.is_true() && !call.str("s")?.is_ascii() => {
            Err(unsupported("digits outside ASCII"))
        }
        are => Ok(are),
    }
}

fn all(call: &Call<'_>, holds: fn(char) -> bool) -> Result<Value> {
    call.str("s")
        .map(|text| (!text.is_empty() && text.chars().all(holds)).into())
}
