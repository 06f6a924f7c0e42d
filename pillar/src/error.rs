//! Why a pillar is incomplete, and what a minion gets then.

use std::fmt;

use salt_rs_model::{Map, Value};

/// Everything that went wrong in one compilation. It displays for the operator, a line for each.
#[derive(thiserror::Error)]
pub struct PillarError {
    pub(crate) problems: Vec<Problem>,
    /// What the sources that did not fail gave.
    pub(crate) rendered: Map,
    /// `pillar_safe_render_error`: whether a minion gets only the summary of each problem.
    pub(crate) hides_details: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Problem {
    /// What a minion may be told, in the words of Salt's that people search for.
    pub(crate) summary: String,
    /// The place and the cause. It may name files and variables, and never quotes a value.
    pub(crate) detail: String,
}

impl Problem {
    /// `what` names the step that failed, such as `Rendering SLS 'web'`.
    pub(crate) fn failed(what: &str, detail: impl ToString) -> Self {
        let summary = format!("{what} failed. Please see master log for details.");
        let detail = detail.to_string();
        Self { summary, detail }
    }
}

impl PillarError {
    /// The place and the cause of each problem.
    pub fn details(&self) -> impl Iterator<Item = &str> {
        self.problems.iter().map(|problem| problem.detail.as_str())
    }

    /// What a minion gets, as from Salt: all that did render, and `_errors`, which stops its states.
    /// So a blackout in one file holds when another file fails.
    pub fn for_minion(&self) -> Map {
        let shown = |problem: &Problem| {
            if self.hides_details {
                problem.summary.clone()
            } else {
                problem.detail.clone()
            }
        };
        let errors = Value::from_iter(self.problems.iter().map(shown));
        self.rendered.clone().with("_errors", errors)
    }
}

impl fmt::Display for PillarError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Vec::from_iter(self.details()).join("\n"))
    }
}

/// What did render stays out, because it holds secrets.
impl fmt::Debug for PillarError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("PillarError").field(&self.problems).finish()
    }
}
