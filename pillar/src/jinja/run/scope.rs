//! Where variables live.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use minijinja::Value;
use parking_lot::Mutex;

use crate::jinja::parse::tree::{Block, Mention, Name};
use crate::jinja::{Result, functions, unsupported, values};

pub(crate) type Variables = BTreeMap<Name, Value>;

/// The variables of one run of a block. The outermost scope is the template's context.
pub(crate) struct Scope {
    /// `None` once the block has ended.
    variables: Mutex<Option<Variables>>,
    /// The variables that came from another template. They are not exported in turn.
    imported: Mutex<BTreeSet<Name>>,
    outer: Option<Outer>,
}

struct Outer {
    scope: Arc<Scope>,
    /// The block that the inner scope is for, and the file that it is in.
    block: Arc<Block>,
    file: Arc<str>,
}

/// What `namespace()` gives.
pub(crate) struct Namespace(pub(crate) Arc<Scope>);

values::opaque!(Namespace);

impl Scope {
    pub(crate) fn alone(variables: Variables) -> Self {
        Self {
            variables: Some(variables).into(),
            imported: Mutex::default(),
            outer: None,
        }
    }

    /// The scope of the top level of a file.
    pub(super) fn of_file(context: Arc<Self>, block: &Arc<Block>, file: &Arc<str>) -> Self {
        let outer = Outer {
            scope: context,
            block: block.clone(),
            file: file.clone(),
        };
        Self {
            outer: Some(outer),
            ..Self::alone(Variables::new())
        }
    }

    /// Does `work` in a scope for `block`, which lies in this one.
    pub(super) fn within<T>(
        self: &Arc<Self>,
        block: &Arc<Block>,
        work: impl FnOnce(&Arc<Self>) -> Result<T>,
    ) -> Result<T> {
        let file = self
            .outer
            .as_ref()
            .map_or_else(Arc::default, |outer| outer.file.clone());
        let inner = Arc::new(Self::of_file(self.clone(), block, &file));
        let outcome = work(&inner).map_err(|error| error.in_file(&file));
        inner.end();
        outcome
    }

    pub(super) fn end(&self) {
        let variables = self.variables.lock().take();
        drop(variables);
    }

    pub(super) fn set(&self, name: &Name, value: Value) {
        if let Some(variables) = &mut *self.variables.lock() {
            variables.insert(name.clone(), value);
        }
        self.imported.lock().remove(name);
    }

    pub(super) fn import(&self, name: &Name, value: Value) {
        self.set(name, value);
        self.imported.lock().insert(name.clone());
    }

    pub(super) fn was_imported(&self, name: &str) -> bool {
        self.imported.lock().contains(name)
    }

    /// A variable of this very scope.
    pub(crate) fn own(&self, name: &str) -> Result<Option<Value>> {
        match &*self.variables.lock() {
            Some(variables) => Ok(variables.get(name).cloned()),
            None => Err(unsupported(
                "calling a macro after the block or file that defines it has ended",
            )),
        }
    }

    pub(super) fn get(&self, name: &str) -> Result<Value> {
        let mut scope = self;
        let mut outermost_mention = None;
        while let Some(outer) = &scope.outer {
            if let Some(value) = scope.own(name)? {
                return Ok(value);
            }
            outermost_mention = outer.block.mentions.get(name).or(outermost_mention);
            scope = &outer.scope;
        }
        if outermost_mention == Some(&Mention::Defines) {
            return Ok(Value::UNDEFINED);
        }
        Ok(scope
            .own(name)?
            .or_else(|| functions::named(name))
            .unwrap_or(Value::UNDEFINED))
    }

    /// All that is in view from here, as the context of another template.
    pub(super) fn visible(&self) -> Variables {
        let mut visible = self
            .outer
            .as_ref()
            .map(|outer| outer.scope.visible())
            .unwrap_or_default();
        visible.extend(self.variables.lock().clone().into_iter().flatten());
        visible
    }
}
