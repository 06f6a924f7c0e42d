//! From plain data to a template's values, and back.

use minijinja::Value;
use minijinja::value::ValueKind;
use salt_rs_model::{self as model, Map};

use super::{Dict, List, check_text_length, children, defined, entries, integer, not_data};
use crate::jinja::{Result, problem};

pub(in crate::jinja) fn from_data(data: &model::Value) -> Value {
    from_data_at(data, 0)
}

pub(in crate::jinja) fn from_map(map: &Map) -> Value {
    from_map_at(map, 0)
}

fn from_data_at(data: &model::Value, level: usize) -> Value {
    match data {
        model::Value::Bool(flag) => (*flag).into(),
        model::Value::Int(number) => integer(*number),
        model::Value::Float(number) => (*number).into(),
        model::Value::Str(text) => text.into(),
        model::Value::Bytes(bytes) => Value::from_bytes(bytes.clone()),
        model::Value::List(items) => {
            let members = items.iter().map(|item| from_data_at(item, level + 1));
            Value::from_object(List::at_level(members.collect(), level))
        }
        model::Value::Map(map) => from_map_at(map, level),
        _ => ().into(),
    }
}

fn from_map_at(map: &Map, level: usize) -> Value {
    let entries = map
        .iter()
        .map(|(key, value)| (from_data(key), from_data_at(value, level + 1)));
    Value::from_object(Dict::at_level(entries.collect(), level))
}

pub(in crate::jinja) fn to_data(value: &Value) -> Result<model::Value> {
    /// About the least that a value takes as text, with its quotes or brackets and a comma.
    const OVERHEAD: usize = 4;
    fn convert(value: &Value, bytes: &mut usize) -> Result<model::Value> {
        *bytes += OVERHEAD + value.as_bytes().map_or(0, <[u8]>::len);
        check_text_length(*bytes)?;
        let mut inner = |value: &Value| convert(value, bytes);
        Ok(match defined(value)?.kind() {
            ValueKind::None => model::Value::Null,
            ValueKind::Bool => value.is_true().into(),
            ValueKind::Number if value.is_integer() => {
                let number = value.clone().try_into()?;
                crate::data::check_width(number).map_err(|error| problem(error.to_string()))?;
                model::Value::Int(number)
            }
            ValueKind::Number => model::Value::Float(value.clone().try_into()?),
            ValueKind::String => value.as_str().into(),
            ValueKind::Bytes => model::Value::Bytes(value.as_bytes().unwrap_or_default().into()),
            ValueKind::Seq => children(value).iter().map(inner).collect::<Result<_>>()?,
            ValueKind::Map => {
                let entry = |(key, value): (Value, Value)| Ok((inner(&key)?, inner(&value)?));
                entries(value)?
                    .into_iter()
                    .map(entry)
                    .collect::<Result<Map>>()?
                    .into()
            }
            _ => return Err(not_data(value)),
        })
    }
    convert(value, &mut 0)
}
