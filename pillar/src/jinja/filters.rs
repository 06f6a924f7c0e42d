//! The filters on single values, and the list of them all. minijinja's own are used only where they
//! give what Jinja's do.

use minijinja::value::{Rest, ValueKind, ValueOrKwargs};
use minijinja::{Environment, State, Value, filters};
use salt_rs_model::python;

use super::call::{self, Builtin, Call};
use super::operators::{self, number};
use super::values::{self, room_for, tuple};
use super::{Result, collections, formats, lazy, network, problem, regex, strings};

const FILTERS: &[Builtin] = &[
    ("default", "value? default_value? boolean", default),
    ("d", "value? default_value? boolean", default),
    ("string", "value", |call| {
        call.text("value").map(Value::from)
    }),
    ("safe", "value", |call| call.text("value").map(Value::from)),
    ("lower", "s", |call| {
        Ok(call.text("s")?.to_lowercase().into())
    }),
    ("upper", "s", |call| {
        Ok(call.text("s")?.to_uppercase().into())
    }),
    ("capitalize", "s", |call| {
        Ok(strings::capitalized(&call.text("s")?).into())
    }),
    ("title", "s", |call| {
        let is_break = |c: char| c.is_whitespace() || "-({[<".contains(c);
        Ok(String::from_iter(
            call.text("s")?
                .split_inclusive(is_break)
                .map(strings::capitalized),
        )
        .into())
    }),
    ("trim", "value chars", |call| {
        Ok(call
            .text("value")?
            .trim_matches(strings::stripped(call)?)
            .into())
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
        operators::interpolate(&call.text("__value")?, &arguments)
    }),
    ("int", "value default base", int),
    ("float", "value default", |call| {
        Ok(float(call.value("value")?).map_or_else(
            || call.given("default").cloned().unwrap_or(0.0.into()),
            Value::from,
        ))
    }),
    ("round", "value precision method", round),
    ("to_bool", "value", |call| {
        let value = call.value("value")?;
        Ok(Value::from(match value.as_str() {
            Some(text) => matches!(&*text.to_lowercase(), "yes" | "1" | "true"),
            None if value.is_integer() => value.as_i64().is_none_or(|number| number > 0),
            None => value.is_true() && !value.is_number() && !value.is_tuple(),
        }))
    }),
    ("quote", "txt", |call| {
        let text = call.str("txt")?;
        let is_plain = !text.is_empty()
            && text
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "_@%+=:,./-".contains(c));
        Ok(if is_plain {
            text.into()
        } else {
            format!("'{}'", text.replace('\'', "'\"'\"'")).into()
        })
    }),
];

pub(super) fn add_to(environment: &mut Environment<'static>) {
    for builtin in [
        FILTERS,
        collections::FILTERS,
        formats::FILTERS,
        network::FILTERS,
        operators::FILTERS,
        regex::FILTERS,
    ]
    .into_iter()
    .flatten()
    {
        environment.add_filter(builtin.0, call::wrap(builtin));
    }
    macro_rules! borrow {
        ($finish:expr, $($name:ident)*) => {$(environment.add_filter(stringify!($name), strict(Value::from_function(filters::$name), $finish));)*};
    }
    borrow!(values::own, abs groupby length reverse);
    borrow!(lazy::generator, batch map reject rejectattr select selectattr slice);
    environment.add_filter(
        "count",
        strict(Value::from_function(filters::length), values::own),
    );
}

/// Some of minijinja's take an undefined value for an empty one.
fn strict(
    filter: Value,
    finish: fn(&Value) -> Result<Value>,
) -> impl Fn(&mut State<'_, '_>, Rest<ValueOrKwargs>) -> Result<Value> {
    move |state, arguments| {
        let arguments = arguments.into_values();
        arguments.first().map(values::defined).transpose()?;
        finish(&filter.call(state, &arguments)?)
    }
}

fn default(call: &Call<'_, '_, '_>) -> Result<Value> {
    let value = call.value("value")?;
    match value.is_undefined() || call.flag("boolean") && !value.is_true() {
        true => Ok(call
            .given("default_value")
            .cloned()
            .unwrap_or_else(|| "".into())),
        false => Ok(value.clone()),
    }
}

fn indent(call: &Call<'_, '_, '_>) -> Result<Value> {
    let lead = match call.optional("width").and_then(Value::as_str) {
        Some(lead) => lead.into(),
        None => {
            let width = call.int("width")?.unwrap_or(4).try_into().unwrap_or(0);
            room_for(width).map(|()| " ".repeat(width))?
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
    strings::join(indented, "\n")
}

/// Python lets single underscores stand between digits.
fn digits(text: &str) -> Option<String> {
    let text = text.trim_matches(python::is_space);
    (!text.split('_').any(str::is_empty)).then(|| text.replace('_', ""))
}

fn float(value: &Value) -> Option<f64> {
    match value.as_str() {
        Some(text) => digits(text)?.parse().ok(),
        None => number(value)?.try_into().ok(),
    }
}

fn int(call: &Call<'_, '_, '_>) -> Result<Value> {
    let (value, base) = (call.value("value")?, call.int("base")?.unwrap_or(10));
    if !(2..=36).contains(&base) {
        return Err(problem("'base' must be from 2 to 36"));
    }
    let prefix = [(2, "0b"), (8, "0o"), (16, "0x")]
        .into_iter()
        .find(|(own, _)| *own == base)
        .map_or("", |(_, prefix)| prefix);
    let exact = match value.kind() {
        ValueKind::String => value.as_str().and_then(digits).and_then(|text| {
            i128::from_str_radix(&text.to_lowercase().replacen(prefix, "", 1), base as u32).ok()
        }),
        _ => number(value)
            .filter(Value::is_integer)
            .and_then(|number| number.try_into().ok()),
    };
    let whole = exact.or_else(|| {
        float(value)
            .filter(|number| number.is_finite())
            .map(|number| number as i128)
    });
    Ok(whole.map_or_else(
        || call.given("default").cloned().unwrap_or_else(|| 0.into()),
        |whole| values::from_data(&salt_rs_model::Value::Int(whole)),
    ))
}

fn round(call: &Call<'_, '_, '_>) -> Result<Value> {
    let value =
        number(call.value("value")?).ok_or_else(|| problem("only a number can be rounded"))?;
    let places = u8::try_from(call.int("precision")?.unwrap_or(0))
        .map_err(|_| problem("salt-rs supports a precision from 0 to 255"))?;
    let (number, scale) = (f64::try_from(value.clone())?, 10_f64.powi(places.into()));
    Ok(match call.optional_str("method")?.unwrap_or("common") {
        "common" if value.is_integer() => value,
        // Like Python's, this rounds the exact value, and halves to the even.
        "common" => format!("{number:.*}", places.into())
            .parse()
            .unwrap_or(number)
            .into(),
        "ceil" => ((number * scale).ceil() / scale).into(),
        "floor" => ((number * scale).floor() / scale).into(),
        _ => return Err(problem("'method' must be common, ceil or floor")),
    })
}
