//! The filters on single values, and the list of them all.

use minijinja::Value;
use minijinja::value::ValueKind;
use salt_rs_model::python;

use super::call::{self, Builtin, Call};
use super::lazy::Lazy;
use super::values::{self, as_text, check_text_length, number, tuple};
use super::{
    Result, collections, conversions, dates, formats, generators, interpolation, markup,
    nested_keys, network, operators, printing, problem, regex, sets, strings, unsupported,
};

const FILTERS: &[Builtin] = &[
    ("default d", "value? default_value? boolean", default),
    ("string", "value", |call| edit(call, str::to_owned)),
    ("safe", "value", |call| {
        call.text("value").map(Value::from_safe_string)
    }),
    ("lower", "value", |call| edit(call, str::to_lowercase)),
    ("upper", "value", |call| edit(call, str::to_uppercase)),
    ("capitalize", "value", |call| {
        edit(call, strings::capitalized)
    }),
    ("abs", "x", |call| {
        let value = operators::positive(call.value("x")?)?;
        let is_negative = operators::real(&value).is_some_and(f64::is_sign_negative);
        if is_negative {
            operators::negative(&value)
        } else {
            Ok(value)
        }
    }),
    ("title", "s", |call| {
        let is_break = |c: char| c.is_whitespace() || "-({[<".contains(c);
        Ok(String::from_iter(
            call.text("s")?
                .split_inclusive(is_break)
                .map(strings::with_capital),
        )
        .into())
    }),
    ("trim", "value chars", |call| {
        let is_stripped = strings::stripped(call)?;
        edit(call, |text| text.trim_matches(&is_stripped).into())
    }),
    ("replace", "s old new count", |call| {
        strings::replace(
            &call.text("s")?,
            &call.text("old")?,
            &call.text("new")?,
            call.int("count")?,
        )
    }),
    ("indent", "s width first blank", indent),
    ("format", "__value *", |call| {
        let arguments = if call.keywords.is_empty() {
            tuple(call.rest.clone())
        } else {
            values::dict(call.keywords.clone())?
        };
        markup::refuse(call.value("__value")?, "format")?;
        interpolation::interpolate(&call.text("__value")?, &arguments)
    }),
    ("int", "value default base", int),
    ("float", "value default", |call| {
        Ok(float(call.value("value")?)?.map_or_else(
            || call.given("default").cloned().unwrap_or(0.0.into()),
            Value::from,
        ))
    }),
    ("round", "value precision method", round),
    ("to_bool", "value", |call| {
        let value = call.value("value")?;
        Ok(Value::from(match value.as_str() {
            Some(text) => matches!(&*text.to_lowercase(), "yes" | "1" | "true"),
            None if values::is::<Lazy>(value) => return Err(values::not_data(value)),
            None if value.is_integer() => values::whole(value) > Some(0),
            None => {
                value.is_true()
                    && !value.is_number()
                    && !values::is_tuple(value)
                    && value.kind() != ValueKind::Plain
            }
        }))
    }),
    ("quote", "txt", |call| {
        let text = call.str("txt")?;
        let is_plain = !text.is_empty()
            && text
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "_@%+=:,./-".contains(c));
        Ok(if is_plain {
            call.value("txt")?.clone()
        } else {
            markup::refuse(call.value("txt")?, "quote")?;
            format!("'{}'", text.replace('\'', "'\"'\"'")).into()
        })
    }),
];

pub(super) fn named(name: &str) -> Result<&'static Builtin> {
    let tables = [
        FILTERS,
        collections::FILTERS,
        conversions::FILTERS,
        dates::FILTERS,
        formats::FILTERS,
        generators::FILTERS,
        nested_keys::FILTERS,
        sets::FILTERS,
        network::FILTERS,
        regex::FILTERS,
    ];
    call::find(&tables, name).ok_or_else(|| {
        problem(format!(
            "there is no filter '{name}', or salt-rs does not support it"
        ))
    })
}

/// Changes the call's `value` as text. Markup stays markup.
fn edit(call: &Call<'_>, change: impl Fn(&str) -> String) -> Result<Value> {
    let value = call.value("value")?;
    Ok(markup::like(value, change(&printing::text(value)?)))
}

fn default(call: &Call<'_>) -> Result<Value> {
    let value = call.value("value")?;
    if !values::is_defined(value)? || call.flag("boolean") && !value.is_true() {
        Ok(call
            .given("default_value")
            .cloned()
            .unwrap_or_else(|| "".into()))
    } else {
        Ok(value.clone())
    }
}

fn indent(call: &Call<'_>) -> Result<Value> {
    let lead = match call.optional("width").and_then(Value::as_str) {
        Some(lead) => lead.into(),
        None => {
            let width = call.int("width")?.unwrap_or(4).try_into().unwrap_or(0);
            check_text_length(width)?;
            " ".repeat(width)
        }
    };
    let text = call.str("s")?.to_owned() + "\n";
    let indented = python::lines(&text).enumerate().map(|(position, line)| {
        let is_indented = if position == 0 {
            call.flag("first")
        } else {
            !line.is_empty() || call.flag("blank")
        };
        Ok(if is_indented {
            lead.clone() + line
        } else {
            line.into()
        })
    });
    let indented = strings::join(indented, "\n")?;
    Ok(markup::like(call.value("s")?, indented.to_string()))
}

/// `text` without its underscores. Python lets single underscores stand between digits.
pub(super) fn digits(text: &str) -> Option<String> {
    let text = text.trim_matches(python::is_space);
    (!text.split('_').any(str::is_empty)).then(|| text.replace('_', ""))
}

/// Python's `float()`. `None` where that fails in a way that gives the filter's default.
pub(super) fn float(value: &Value) -> Result<Option<f64>> {
    match as_text(value) {
        Some(text) if text.contains(|c: char| c.is_numeric() && !c.is_ascii()) => {
            Err(unsupported("digits outside ASCII"))
        }
        Some(text) => Ok(digits(text).and_then(|digits| digits.parse().ok())),
        None if matches!(value.kind(), ValueKind::Plain | ValueKind::Bytes) => {
            Err(problem("this is neither text nor a number"))
        }
        None => Ok(operators::real(value)),
    }
}

fn int(call: &Call<'_>) -> Result<Value> {
    let value = call.value("value")?;
    let base = call.int("base")?.unwrap_or(10);
    if !(2..=36).contains(&base) {
        return Err(problem("'base' must be from 2 to 36"));
    }
    let prefix = [(2, "0b"), (8, "0o"), (16, "0x")]
        .into_iter()
        .find(|(own, _)| *own == base)
        .map_or("", |(_, prefix)| prefix);
    let exact = match value.kind() {
        ValueKind::String => value.as_str().and_then(digits).and_then(|text| {
            let text = text.to_lowercase();
            let (sign, rest) = text.split_at(usize::from(text.starts_with(['-', '+'])));
            let rest = rest.strip_prefix(prefix).unwrap_or(rest);
            let number = i128::from_str_radix(&format!("{sign}{rest}"), base as u32);
            number.ok().filter(|_| !rest.starts_with(['-', '+']))
        }),
        _ => values::whole(value),
    };
    let whole = match (exact, float(value)?) {
        (None, Some(number)) if number.abs() >= i128::MAX as f64 => return Err(values::too_large()),
        (None, Some(number)) if !number.is_nan() => Some(number as i128),
        _ => exact,
    };
    Ok(whole.map_or_else(
        || call.given("default").cloned().unwrap_or_else(|| 0.into()),
        values::integer,
    ))
}

fn round(call: &Call<'_>) -> Result<Value> {
    let value =
        number(call.value("value")?).ok_or_else(|| problem("only a number can be rounded"))?;
    let places = u8::try_from(call.int("precision")?.unwrap_or(0))
        .map_err(|_| problem("salt-rs supports a precision from 0 to 255"))?;
    let number = operators::real(&value).unwrap_or_default();
    let scale = 10_f64.powi(places.into());
    Ok(match call.optional_str("method")?.unwrap_or("common") {
        "common" if value.is_integer() => value,
        // Like Python's, this rounds the exact value, and halves to the even.
        "common" => format!("{number:.*}", places.into())
            .parse()
            .unwrap_or(number)
            .into(),
        // Python goes through a whole number here, so adding zero drops the sign of a zero.
        "ceil" => ((number * scale).ceil() / scale + 0.0).into(),
        "floor" => ((number * scale).floor() / scale + 0.0).into(),
        _ => return Err(problem("'method' must be common, ceil or floor")),
    })
}
