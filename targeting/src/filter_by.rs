//! Salt's `filter_by`: choosing the entry of a table that fits a grain or a pillar value.

use salt_rs_model::{Map, Value};

use crate::NamePattern;

/// Why [`filter_by`] cannot combine the entries that it has chosen.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each variant's message says what it means")]
pub enum FilterError {
    #[error("the entry must be a map, as its base is")]
    EntryUnlikeBase,
    #[error("only a map can be merged into")]
    EntryNotAMap,
    #[error("'merge' must be a map")]
    MergeNotAMap,
}

/// The entry of `table` whose key, as a glob, fits `value` or the first member of it that any fits.
/// Failing that, the one under `default`. It is laid over the entry under `base`, and `merge` over it.
pub fn filter_by(
    table: &Map,
    value: &Value,
    default: &Value,
    base: Option<&Value>,
    merge: Option<&Value>,
) -> Result<Value, FilterError> {
    let entry_for = |member: &Value| {
        let text = member.scalar_text()?;
        let fits = |key: &Value| {
            key.scalar_text()
                .is_some_and(|glob| NamePattern::glob(&glob).matches(&text))
        };
        table
            .iter()
            .find(|(key, _)| fits(key))
            .map(|(_, entry)| entry)
            .filter(|entry| **entry != Value::Null)
    };
    let chosen = Value::from(
        value
            .members()
            .iter()
            .find_map(entry_for)
            .or_else(|| table.get(default)),
    );
    let chosen = match base
        .filter(|base| base.is_truthy())
        .and_then(|base| table.get(base))
    {
        Some(base) if chosen == Value::Null || base.as_map().is_some() => {
            over(base.clone(), chosen).ok_or(FilterError::EntryUnlikeBase)?
        }
        _ => chosen,
    };
    match merge.filter(|merge| merge.is_truthy()) {
        None => Ok(chosen),
        Some(merge @ Value::Map(_)) => over(chosen, merge.clone()).ok_or(FilterError::EntryNotAMap),
        Some(_) => Err(FilterError::MergeNotAMap),
    }
}

fn over(under: Value, upper: Value) -> Option<Value> {
    match (under, upper) {
        (only, Value::Null) | (Value::Null, only) => Some(only),
        (Value::Map(mut under), Value::Map(upper)) => {
            under.merge(upper, false);
            Some(under.into())
        }
        _ => None,
    }
}
