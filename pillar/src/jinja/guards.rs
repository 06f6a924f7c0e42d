//! Errors for two cases in which minijinja would quietly give another result than Jinja.

use std::sync::Arc;

use minijinja::value::{Object, ObjectRepr};
use minijinja::{State, Value};
use parking_lot::Mutex;

use super::{Result, problem, values};

/// A macro with defaults. minijinja takes an undefined argument for a missing one, which hides a typo.
#[derive(Debug)]
pub(super) struct Macro {
    pub(super) inner: Value,
    /// How many parameters have no default.
    pub(super) required: usize,
}

impl Object for Macro {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn call(self: &Arc<Self>, state: &mut State<'_, '_>, arguments: &[Value]) -> Result<Value> {
        let keywords = arguments
            .last()
            .filter(|last| last.is_kwargs())
            .map(values::entries)
            .transpose()?;
        let optional = values::items(&self.inner.get_attr("arguments")?)?.split_off(self.required);
        let named = keywords
            .iter()
            .flatten()
            .filter(|(name, _)| optional.contains(name))
            .map(|(_, value)| value);
        if arguments
            .iter()
            .skip(self.required)
            .chain(named)
            .any(Value::is_undefined)
        {
            return Err(problem(
                "an undefined value is given for a parameter that has a default",
            ));
        }
        self.inner.call(state, arguments)
    }
}

/// The imports of one SLS file. Jinja runs a file once and shares its values, and minijinja runs it
/// for each import. That shows only if one of the values is changed afterwards.
#[derive(Default)]
pub(super) struct Imports(Mutex<Vec<Import>>);

struct Import {
    name: String,
    values: Value,
    ended_at: u64,
}

impl Imports {
    pub(super) fn add(&self, name: &str, values: Value) {
        self.0.lock().push(Import {
            name: name.into(),
            values,
            ended_at: values::now(),
        });
    }

    /// Also forgets them.
    pub(super) fn check(&self) -> Result<(), String> {
        let mut imports = std::mem::take(&mut *self.0.lock());
        imports.sort_by(|a, b| a.name.cmp(&b.name));
        let mut repeated = imports
            .chunk_by(|a, b| a.name == b.name)
            .filter(|same| same.len() > 1)
            .flatten();
        match repeated.find(|import| values::has_changed_since(&import.values, import.ended_at)) {
            Some(Import { name, .. }) => Err(format!(
                "salt-rs does not support changing a value of '{name}' in place when that file is imported twice; change a copy"
            )),
            None => Ok(()),
        }
    }
}
