//! What Python gives in place of a list: a generator, a view of a map, or a range.

use std::sync::Arc;

use minijinja::Value;
use minijinja::value::{Enumerator, Object, ObjectRepr};
use parking_lot::Mutex;

use super::{Result, problem, values};

pub(super) struct Lazy {
    members: Mutex<Vec<Value>>,
    /// Then it is true even if empty, has no length, and is used up by one pass.
    is_generator: bool,
}

pub(super) fn generator(members: &Value) -> Result<Value> {
    lazy(members, true)
}

pub(super) fn view(members: &Value) -> Result<Value> {
    lazy(members, false)
}

fn lazy(members: &Value, is_generator: bool) -> Result<Value> {
    let members = values::items(&values::own(members)?)?.into();
    Ok(Value::from_object(Lazy {
        members,
        is_generator,
    }))
}

/// Salt would write such as `dict_keys([…])` into the pillar.
pub(super) fn refuse(value: &Value) -> Result<()> {
    match value.downcast_object_ref::<Lazy>() {
        Some(_) => Err(problem(
            "in Python this is a generator, a view or a range, and not data; add '| list'",
        )),
        None => Ok(()),
    }
}

impl std::fmt::Debug for Lazy {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("…")
    }
}

impl Object for Lazy {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Iterable
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        let mut members = self.members.lock();
        Enumerator::Values(if self.is_generator {
            std::mem::take(&mut members)
        } else {
            members.clone()
        })
    }

    fn enumerator_len(self: &Arc<Self>) -> Option<usize> {
        (!self.is_generator).then(|| self.members.lock().len())
    }

    fn is_true(self: &Arc<Self>) -> bool {
        self.enumerator_len() != Some(0)
    }

    fn render(self: &Arc<Self>, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        std::fmt::Debug::fmt(self, f)
    }
}
