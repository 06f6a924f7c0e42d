//! Values as text.

use minijinja::Value;
use minijinja::value::ValueKind;
use salt_rs_model::python;

use super::generators::Group;
use super::run::templates::Module;
use super::values::{self, Omitted};
use super::{Result, formats, unsupported};

/// Python's `str()`.
pub(super) fn text(value: &Value) -> Result<String> {
    if let Some(text) = values::as_text(value) {
        Ok(text.into())
    } else if let Some(module) = value.downcast_object_ref::<Module>() {
        Ok(module.output.clone())
    } else if values::is::<Omitted>(value) {
        Ok(String::new())
    } else {
        repr(value)
    }
}

pub(super) fn repr(value: &Value) -> Result<String> {
    Writer {
        out: String::new(),
        is_printed: false,
    }
    .finish(value)
}

/// What `{{ value }}` gives.
pub(super) fn printed(value: &Value) -> Result<String> {
    match value.kind() {
        ValueKind::Seq | ValueKind::Map => Writer {
            out: String::new(),
            is_printed: true,
        }
        .finish(value),
        _ => text(value),
    }
}

struct Writer {
    out: String,
    /// Whether `{{ }}` prints the value, because Salt has a form of its own for maps there.
    is_printed: bool,
}

impl Writer {
    fn finish(mut self, value: &Value) -> Result<String> {
        self.value(value)?;
        Ok(self.out)
    }

    fn value(&mut self, value: &Value) -> Result<()> {
        values::check_text_length(self.out.len())?;
        let text = match values::defined(value)?.kind() {
            ValueKind::Map => return self.map(value),
            ValueKind::Seq if values::is::<Group>(value) => {
                return Err(unsupported("printing a whole group"));
            }
            ValueKind::Seq => return self.sequence(value),
            ValueKind::String if value.is_safe() => {
                format!("Markup({})", python::quote(&value.to_string()))
            }
            ValueKind::String => python::quote(value.as_str().unwrap_or_default()),
            ValueKind::Number if value.is_integer() => value.to_string(),
            _ => python::repr(formats::packed(value)?.view()),
        };
        self.out += &text;
        Ok(())
    }

    fn sequence(&mut self, value: &Value) -> Result<()> {
        let members = values::items(value)?;
        self.out += if value.is_tuple() { "(" } else { "[" };
        for (position, member) in members.iter().enumerate() {
            if position > 0 {
                self.out += ", ";
            }
            self.value(member)?;
        }
        self.out += match members.len() {
            _ if !value.is_tuple() => "]",
            1 => ",)",
            _ => ")",
        };
        Ok(())
    }

    fn map(&mut self, map: &Value) -> Result<()> {
        // The form of an `odict` as text depends on the version of Python.
        if !self.is_printed && values::is_odict(map) {
            return Err(unsupported("an odict as text; use '| json'"));
        }
        self.out.push('{');
        for (position, (key, value)) in values::entries(map)?.iter().enumerate() {
            if position > 0 {
                self.out += ", ";
            }
            self.value(key)?;
            self.out += ": ";
            match values::as_text(value) {
                // In double quotes, YAML reads line ends back.
                Some(text) if self.is_printed && text.contains(['\n', '\r', '\t']) => {
                    self.out += &formats::double_quoted(text)
                }
                _ => self.value(value)?,
            }
        }
        self.out.push('}');
        Ok(())
    }
}
