//! Why a minion has no pillar.

use std::fmt;

use salt_rs_model::{Map, Value};

/// Everything that went wrong in one compilation. It displays for the operator, a line for each.
#[derive(Debug, thiserror::Error)]
pub struct PillarError {
    pub(crate) problems: Vec<Problem>,
    /// `pillar_safe_render_error`.
    pub(crate) is_discreet: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Problem {
    /// What a minion may be told, in the words of Salt's that people search for.
    pub(crate) summary: String,
    /// The place and the cause. It may name files and variables, and never quotes a value.
    pub(crate) detail: String,
}

impl Problem {
    /// `what` is such as `Rendering SLS 'web'`.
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

    /// What a minion gets in place of its pillar: `_errors`, and nothing that did render.
    pub fn for_minion(&self) -> Map {
        let shown = |problem: &Problem| {
            if self.is_discreet {
                &problem.summary
            } else {
                &problem.detail
            }
            .clone()
        };
        Map::default().with("_errors", Value::from_iter(self.problems.iter().map(shown)))
    }
}

impl fmt::Display for PillarError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Vec::from_iter(self.details()).join("\n"))
    }
}
