//! What `| json`, `| yaml` and `| safe` give is Jinja's `Markup`: text that escapes, for HTML, any
//! other text that is added to it. minijinja calls such text safe.

use minijinja::Value;
use minijinja::value::ValueKind;

use super::{Result, unsupported, values};

/// `text`, as markup if `original` is.
pub(super) fn like(original: &Value, text: impl Into<String>) -> Value {
    if original.is_safe() {
        Value::from_safe_string(text.into())
    } else {
        text.into().into()
    }
}

/// `value`, or each member of it, as markup.
pub(super) fn marked(value: Value) -> Result<Value> {
    let mark = |value: Value| Value::from_safe_string(value.to_string());
    match value.kind() {
        ValueKind::String => Ok(mark(value)),
        ValueKind::Seq if value.is_tuple() => {
            Ok(values::tuple(values::items(&value)?.into_iter().map(mark)))
        }
        ValueKind::Seq => values::list(values::items(&value)?.into_iter().map(mark)),
        _ => Ok(value),
    }
}

pub(super) fn escaped(value: &Value) -> String {
    let text = value.as_str().unwrap_or_default();
    if value.is_safe() {
        return text.into();
    }
    let entities = [
        ("&", "&amp;"),
        ("<", "&lt;"),
        (">", "&gt;"),
        ("'", "&#39;"),
        ("\"", "&#34;"),
    ];
    entities
        .iter()
        .fold(text.into(), |text: String, (special, entity)| {
            text.replace(special, entity)
        })
}

/// Fails for markup. This guards the uses that fail in Salt, or whose escaping is not carried out here.
pub(super) fn refuse(value: &Value, usage: &str) -> Result<()> {
    if value.is_safe() {
        Err(unsupported(format!(
            "{usage} on what '| json', '| yaml' or '| safe' gave, which Jinja takes for HTML; join it to '' with ~ first"
        )))
    } else {
        Ok(())
    }
}
