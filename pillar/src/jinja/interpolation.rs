//! Python's two ways to fill text in: `%` and `format`.

use minijinja::Value;
use minijinja::value::ValueKind;

use super::call::Call;
use super::values;
use super::{Result, layout, lookup, printing, problem};

/// `format % arguments`.
pub(super) fn interpolate(format: &str, arguments: &Value) -> Result<Value> {
    let mut positional = if values::is_tuple(arguments) {
        values::items(arguments)?
    } else {
        vec![arguments.clone()]
    }
    .into_iter();
    let mut out = String::new();
    let mut rest = format;
    while let Some((before, field)) = rest.split_once('%') {
        let (key, field) = field
            .strip_prefix('(')
            .and_then(|field| field.split_once(')'))
            .map_or((None, field), |(key, field)| (Some(key), field));
        let (length, kind) = field
            .char_indices()
            .find(|(_, c)| c.is_alphabetic() || *c == '%')
            .ok_or_else(|| problem("a format ends in the middle of a field"))?;
        let flags = &field[..length];
        out += before;
        rest = &field[length + kind.len_utf8()..];
        if kind == '%' && flags.is_empty() && key.is_none() {
            out.push('%');
            continue;
        }
        let value = key.map_or_else(
            || {
                positional
                    .next()
                    .ok_or_else(|| problem("not enough arguments for the format"))
            },
            |key| {
                lookup::member(arguments, &key.into())?
                    .ok_or_else(|| problem(format!("the format needs the key '{key}'")))
            },
        )?;
        out += &layout::percent_field(flags, kind, values::defined(&value)?)?;
        values::check_text_length(out.len())?;
    }
    match positional.next() {
        Some(_)
            if values::is_tuple(arguments)
                || !matches!(arguments.kind(), ValueKind::Map | ValueKind::Seq) =>
        {
            Err(problem("too many arguments for the format"))
        }
        _ => Ok((out + rest).into()),
    }
}

/// `format.format(…)`.
pub(super) fn format(format: &str, call: &Call<'_>) -> Result<Value> {
    let mut out = String::new();
    let mut rest = format;
    let mut unnumbered = call.rest.iter();
    while let Some(start) = rest.find(['{', '}']) {
        out += &rest[..start];
        let (bracket, after) = rest[start..].split_at(1);
        if let Some(after) = after.strip_prefix(bracket) {
            out += bracket;
            rest = after;
            continue;
        }
        let (field, after) = after
            .split_once('}')
            .filter(|(field, _)| bracket == "{" && !field.contains('{'))
            .ok_or_else(|| problem("a format has a lone or a nested bracket"))?;
        let (field, spec) = field.split_once(':').unwrap_or((field, ""));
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
        let step = |value: Value, part: &str| lookup::item(&value, &lookup::key_of(part));
        let value = path.try_fold(
            first.ok_or_else(|| problem("not enough arguments for the format"))?,
            step,
        )?;
        let value = match conversion {
            "r" => printing::repr(&value)?.into(),
            "s" => printing::text(&value)?.into(),
            "" => value,
            _ => {
                return Err(problem(format!(
                    "salt-rs does not support !{conversion} in a format"
                )));
            }
        };
        out += &layout::brace_field(spec, values::defined(&value)?)?;
        rest = after;
        values::check_text_length(out.len())?;
    }
    Ok((out + rest).into())
}
