//! What each tag does.

use std::sync::Arc;

use minijinja::Value;

use super::State;
use super::macros::Closure;
use super::scope::{Namespace, Scope};
use crate::jinja::parse::tree::{Action, Application, Block, Expr, Kind, Statement, Target};
use crate::jinja::{Result, printing, problem, values};

/// How statements ended.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Flow {
    Finished,
    Break,
    Continue,
}

impl State {
    pub(super) fn run(
        self: &Arc<Self>,
        statements: &[Statement],
        scope: &Arc<Scope>,
        out: &mut String,
    ) -> Result<Flow> {
        for statement in statements {
            let flow = self.descend(|| self.run_action(&statement.action, scope, out));
            match flow.map_err(|error| error.on_line(statement.line))? {
                Flow::Finished => {}
                flow => return Ok(flow),
            }
        }
        Ok(Flow::Finished)
    }

    pub(super) fn write(&self, out: &mut String, text: &str) -> Result<()> {
        values::check_text_length(out.len() + text.len())?;
        *out += text;
        self.spend(text.len() as u64 / 64)
    }

    fn run_action(
        self: &Arc<Self>,
        action: &Action,
        scope: &Arc<Scope>,
        out: &mut String,
    ) -> Result<Flow> {
        let done = match action {
            Action::Break => return Ok(Flow::Break),
            Action::Continue => return Ok(Flow::Continue),
            Action::If(branches, otherwise) => {
                for (condition, branch) in branches {
                    if self.holds(condition, scope)? {
                        return self.run(branch, scope, out);
                    }
                }
                return self.run(otherwise, scope, out);
            }
            Action::For(tag) => {
                return self.run_loop(tag, self.required(&tag.members, scope)?, 0, scope, out);
            }
            Action::With(assignments, block) => return self.with(assignments, block, scope, out),
            Action::Capture(target, filters, block) => {
                return self.capture(target.as_ref(), filters, block, scope, out);
            }
            Action::Text(text) => self.write(out, text),
            Action::Print(value) => {
                self.write(out, &printing::printed(&self.required(value, scope)?)?)
            }
            Action::Do(value) => self.evaluate(value, scope).map(drop),
            Action::Set(target, value) => self.set(target, value, scope),
            Action::Macro(definition) => {
                scope.set(&definition.name, Closure::of(definition, scope));
                Ok(())
            }
            Action::Call(caller, callee, arguments) => {
                let output =
                    self.call(callee, arguments, Some(Closure::of(caller, scope)), scope)?;
                self.write(out, &printing::text(&output)?)
            }
            Action::Include {
                source,
                ignores_missing,
            } => self.include(source, *ignores_missing, scope, out),
            Action::Import(source, binding) => self.import(source, binding, scope),
        };
        done?;
        Ok(Flow::Finished)
    }

    fn set(self: &Arc<Self>, target: &Target, value: &Expr, scope: &Arc<Scope>) -> Result<()> {
        match (target, &*value.kind) {
            // No tuple is made, so these may be values that one cannot hold, such as `d.keys()`.
            (Target::Tuple(targets), Kind::Tuple(members)) if targets.len() == members.len() => {
                for (target, member) in targets.iter().zip(self.evaluate_all(members, scope)?) {
                    assign(target, member, scope)?;
                }
                Ok(())
            }
            _ => assign(target, self.evaluate(value, scope)?, scope),
        }
    }

    fn with(
        self: &Arc<Self>,
        assignments: &[(Target, Expr)],
        block: &Arc<Block>,
        scope: &Arc<Scope>,
        out: &mut String,
    ) -> Result<Flow> {
        scope.within(block, |inner| {
            for (target, value) in assignments {
                assign(target, self.evaluate(value, scope)?, inner)?;
            }
            self.run(&block.statements, inner, out)
        })
    }

    fn capture(
        self: &Arc<Self>,
        target: Option<&Target>,
        filters: &[Application],
        block: &Arc<Block>,
        scope: &Arc<Scope>,
        out: &mut String,
    ) -> Result<Flow> {
        scope.within(block, |inner| {
            let mut output = String::new();
            let flow = self.run(&block.statements, inner, &mut output)?;
            if flow != Flow::Finished {
                return Ok(flow);
            }
            let mut value = Value::from(output);
            for filter in filters {
                value = self.filter(value, filter, inner)?;
            }
            match target {
                Some(target) => assign(target, value, scope)?,
                None => self.write(out, &printing::text(&value)?)?,
            }
            Ok(flow)
        })
    }
}

pub(super) fn assign(target: &Target, value: Value, scope: &Scope) -> Result<()> {
    match target {
        Target::Variable(name) => scope.set(name, value),
        Target::Attribute(name, attribute) => {
            match scope.get(name)?.downcast_object_ref::<Namespace>() {
                Some(Namespace(namespace)) => namespace.set(attribute, value),
                None => {
                    return Err(problem(format!(
                        "'{name}' is not a namespace, so its attributes cannot be set"
                    )));
                }
            }
        }
        Target::Tuple(targets) => {
            let members = values::items(&value)?;
            if members.len() != targets.len() {
                return Err(problem(format!(
                    "cannot unpack {} values into {}",
                    members.len(),
                    targets.len()
                )));
            }
            for (target, member) in targets.iter().zip(members) {
                assign(target, member, scope)?;
            }
        }
    }
    Ok(())
}
