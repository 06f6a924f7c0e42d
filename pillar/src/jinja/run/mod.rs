//! Running a parsed template.

mod expressions;
pub(super) mod loops;
pub(super) mod macros;
mod memory;
pub(super) mod scope;
mod statements;
pub(super) mod templates;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use memory::{LargeValue, Memory};
use minijinja::Value;
use parking_lot::Mutex;
use scope::{Scope, Variables};
use templates::{Module, Template};

use super::lazy::Lazy;
use super::{Globals, Result, Syntax, problem};
use crate::file::File;

/// A tag or an operator costs one step, and so does each member of a small value.
const MAX_STEPS: u64 = 10_000_000;
/// What a member is taken to need, and how much text costs a step.
const MEMBER_BYTES: usize = 64;
/// A value of this size counts as memory, and not as steps.
const LARGE_BYTES: usize = 1024;
/// Reading the clock costs more than a step does.
const STEPS_BETWEEN_CLOCKS: u64 = 64;
/// Tags, operators and calls that are under way at once. The stack has room for this many.
const MAX_DEPTH: usize = 6000;
/// A scope that is kept to the end holds memory until then.
const STEPS_TO_KEEP: u64 = 20;

/// The rendering of one SLS or top file, with all that it imports.
pub(super) struct State {
    pub(super) globals: Arc<Globals>,
    /// The file's name under its root.
    pub(super) name: String,
    environment: String,
    syntax: Syntax,
    /// What a template that has no context sees. Salt changes `tpldir` here at each load.
    variables: Mutex<Variables>,
    /// The templates that were loaded. As in Jinja, they go by the name as it was written.
    templates: Mutex<HashMap<String, Arc<Template>>>,
    /// The templates that were run with no context, by the name as it was written.
    modules: Mutex<HashMap<String, Arc<Module>>>,
    /// Scopes to empty when the file is rendered, because macros and scopes refer to each other.
    kept: Mutex<Vec<Arc<Scope>>>,
    memory: Mutex<Memory>,
    steps: AtomicU64,
}

impl State {
    pub(super) fn render(
        globals: &Arc<Globals>,
        file: &File,
        template: &Template,
        syntax: Syntax,
        variables: Variables,
    ) -> Result<String> {
        let state = Arc::new(Self {
            globals: globals.clone(),
            name: file.name.clone(),
            environment: file.environment.clone(),
            syntax,
            variables: variables.clone().into(),
            templates: Mutex::default(),
            modules: Mutex::default(),
            kept: Mutex::default(),
            memory: Mutex::default(),
            steps: AtomicU64::new(0),
        });
        let module = state.run_template(template, variables);
        let kept = std::mem::take(&mut *state.kept.lock());
        for scope in kept {
            scope.end();
        }
        Ok(module?.output)
    }

    /// Counts `steps` against the limits on steps and on time.
    pub(super) fn spend(&self, steps: u64) -> Result<()> {
        let before = self.steps.fetch_add(steps, Ordering::Relaxed);
        let after = before + steps;
        if after > MAX_STEPS {
            return Err(problem(format!(
                "the template is past the limit of {MAX_STEPS} steps"
            )));
        }
        if before / STEPS_BETWEEN_CLOCKS != after / STEPS_BETWEEN_CLOCKS {
            self.globals.session.deadline.time_left()?;
        }
        Ok(())
    }

    /// Counts the making of `value`, and passes it on.
    pub(super) fn spend_on(&self, value: Value) -> Result<Value> {
        let bytes = match (value.as_bytes(), value.downcast_object_ref()) {
            (Some(bytes), _) => bytes.len(),
            (_, Some(Lazy::View(..))) => 0,
            _ => value.len().unwrap_or(0) * MEMBER_BYTES,
        };
        if bytes >= LARGE_BYTES
            && let Some(large) = LargeValue::of(&value, bytes)
        {
            self.memory.lock().hold(large)?;
            self.globals.session.deadline.time_left()?;
        } else {
            self.spend((bytes / MEMBER_BYTES) as u64)?;
        }
        Ok(value)
    }

    /// Takes a step, one level further down the stack.
    fn descend<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.descend_by(1, work)
    }

    /// Like [`descend`](Self::descend), for `work` that needs as much stack as so many `levels`.
    pub(super) fn descend_by<T>(
        &self,
        levels: usize,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        self.spend(1)?;
        let depth = &self.globals.session.depth;
        let outcome = match depth.fetch_add(levels, Ordering::Relaxed) {
            ..MAX_DEPTH => work(),
            _ => Err(problem(format!(
                "macros, imports and operators nest deeper than the limit of {MAX_DEPTH}"
            ))),
        };
        depth.fetch_sub(levels, Ordering::Relaxed);
        outcome
    }

    /// Lets `scope` live until the file is rendered.
    pub(super) fn keep(&self, scope: Scope) -> Result<Arc<Scope>> {
        self.spend(STEPS_TO_KEEP)?;
        let scope = Arc::new(scope);
        self.kept.lock().push(scope.clone());
        Ok(scope)
    }
}
