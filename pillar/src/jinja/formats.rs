//! The filters that write and read JSON, YAML, base64 and digests.

use std::io;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use minijinja::Value;
use salt_rs_model::{self as model, HashType, Pack, Packed, json, python, yaml};

use super::anchors::{self, Anchors};
use super::call::{Builtin, Call};
use super::run::templates::Module;
use super::values::{self, from_data, to_data};
use super::{Result, markup, problem};
use crate::data;

pub(super) const FILTERS: &[Builtin] = &[
    ("json", "value sort_keys indent", |call| {
        to_json(call, call.given("sort_keys").is_none_or(Value::is_true))
            .map(Value::from_safe_string)
    }),
    ("tojson", "value indent sort_keys", |call| {
        let escaped = |c: char| {
            if c.is_ascii() && !"<>&'".contains(c) {
                c.into()
            } else {
                String::from_iter(
                    c.encode_utf16(&mut [0; 2])
                        .iter()
                        .map(|unit| format!("\\u{unit:04x}")),
                )
            }
        };
        Ok(String::from_iter(to_json(call, call.flag("sort_keys"))?.chars().map(escaped)).into())
    }),
    ("yaml", "value flow_style", |call| {
        let style = match call.given("flow_style") {
            Some(style) if style.is_none() => {
                return Err(problem("salt-rs does not support flow_style=None"));
            }
            Some(style) if !style.is_true() => yaml::Style::Block(2),
            _ => yaml::Style::Flow,
        };
        to_yaml(call.value("value")?, style).map(Value::from_safe_string)
    }),
    ("yaml_dquote", "text", |call| {
        Ok(double_quoted(&call.text("text")?).into())
    }),
    ("yaml_squote", "text", |call| {
        Ok(format!(
            "'{}'",
            call.text("text")?.replace('\'', "''").replace('\n', "\n\n")
        )
        .into())
    }),
    ("yaml_encode", "data", |call| match call.value("data")? {
        many if many.as_object().is_some() => Err(problem("yaml_encode takes a single value")),
        one => one.as_str().map_or_else(
            || to_yaml(one, yaml::Style::Flow).map(Value::from),
            |text| Ok(double_quoted(text).into()),
        ),
    }),
    ("load_yaml", "value", |call| {
        markup::refuse(call.value("value")?, "load_yaml")?;
        data::load_yaml(&source(call)?)
            .map(|data| from_data(&data))
            .map_err(|error| problem(format!("in {}, {error}", origin(call, "YAML"))))
    }),
    ("load_json", "value", |call| {
        let failed = |why: &str| problem(format!("in {}, {why}", origin(call, "JSON")));
        let text = source(call)?;
        if text.trim().is_empty() {
            return Err(failed("it is empty"));
        }
        let data = data::load_json(&text).map_err(|error| failed(&error.to_string()))?;
        Ok(from_data(&data))
    }),
    ("load_text", "value", |call| match call.value("value")? {
        module if values::is::<Module>(module) => call.text("value").map(Value::from),
        other => Ok(other.clone()),
    }),
    ("base64_encode", "instr", encode),
    ("base64_decode", "instr", decode),
    ("md5", "instr", |call| digest(call, "md5")),
    ("sha1", "instr", |call| digest(call, "sha1")),
    ("sha256", "instr", |call| digest(call, "sha256")),
    ("sha512", "instr", |call| digest(call, "sha512")),
];

/// The text to load.
fn source(call: &Call<'_>) -> Result<String> {
    if values::is::<Module>(call.value("value")?) {
        call.text("value")
    } else {
        call.str("value").map(String::from)
    }
}

/// Where the text to load is from.
fn origin(call: &Call<'_>, format: &str) -> String {
    match call
        .given("value")
        .and_then(Value::downcast_object_ref::<Module>)
    {
        Some(module) => format!("{}, as rendered", module.file),
        None => format!("the {format} that it loads"),
    }
}

pub(super) fn packed(value: &Value) -> Result<Packed> {
    to_data(value)?
        .packed()
        .map_err(|error| problem(error.to_string()))
}

/// A buffer that takes no more once it is past the limit for text, which indentation alone can reach.
struct Limited(Vec<u8>);

impl io::Write for Limited {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match values::check_text_length(self.0.len()) {
            Ok(()) => self.0.write(bytes),
            Err(_) => Ok(0),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn written(write: impl FnOnce(&mut Limited) -> io::Result<()>) -> Result<String> {
    let mut out = Limited(Vec::new());
    let outcome = write(&mut out);
    values::check_text_length(out.0.len())?;
    outcome.map_err(|error| problem(error.to_string()))?;
    Ok(String::from_utf8_lossy(&out.0).into())
}

fn to_json(call: &Call<'_>, sorts_keys: bool) -> Result<String> {
    let indent = call
        .int("indent")?
        .map(|indent| u8::try_from(indent).map(usize::from))
        .transpose();
    let indent = indent.map_err(|_| problem("'indent' must be from 0 to 255"))?;
    let value = packed(call.value("value")?)?;
    written(|out| json::write(out, value.view(), json::Style { indent, sorts_keys }))
}

fn to_yaml(value: &Value, style: yaml::Style) -> Result<String> {
    let data = anchors::in_order(value, packed(value)?.view())?.packed();
    let data = data.map_err(|error| problem(error.to_string()))?;
    let text = written(|out| yaml::write_unsorted(out, data.view(), style))?;
    let text = Anchors::of(value, data.view())?.add_to(text)?;
    Ok(text.trim().trim_end_matches("\n...").into())
}

/// `text` in double quotes and on one line, for YAML to read back.
pub(super) fn double_quoted(text: &str) -> String {
    let escaped = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        '\n' => r"\n".into(),
        '\t' => r"\t".into(),
        '\r' => r"\r".into(),
        c if c == ' ' || python::is_printable(c) => c.into(),
        c => format!("\\U{:08X}", u32::from(c)),
    };
    format!("\"{}\"", String::from_iter(text.chars().map(escaped)))
}

fn bytes<'a>(call: &'a Call<'_>) -> Result<&'a [u8]> {
    call.value("instr")?
        .as_bytes()
        .ok_or_else(|| problem("expected text"))
}

pub(super) fn encode(call: &Call<'_>) -> Result<Value> {
    values::check_text_length(bytes(call)?.len())?;
    Ok(BASE64_STANDARD.encode(bytes(call)?).into())
}

pub(super) fn decode(call: &Call<'_>) -> Result<Value> {
    let compact = Vec::from_iter(
        bytes(call)?
            .iter()
            .copied()
            .filter(|byte| !byte.is_ascii_whitespace()),
    );
    let plain = BASE64_STANDARD
        .decode(compact)
        .map_err(|_| problem("it is not base64"))?;
    Ok(from_data(&String::from_utf8(plain).map_or_else(
        |binary| model::Value::Bytes(binary.into_bytes()),
        model::Value::Str,
    )))
}

pub(super) fn digest(call: &Call<'_>, name: &str) -> Result<Value> {
    let hash =
        HashType::from_name(name).ok_or_else(|| problem(format!("there is no digest {name}")))?;
    Ok(hash.hex(bytes(call)?).into())
}
