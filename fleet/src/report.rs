//! What an operator should know beside the answer.

use std::fmt::Display;

/// How many names or causes one note spells out.
pub(crate) const SHOWN: usize = 10;

/// Receives notes and progress while a command runs.
pub trait Reporter: Sync {
    /// One line that qualifies the answer. It may hold names that minions chose.
    fn note(&self, line: &str);

    /// Long work has done `done` of `total` steps of `stage`.
    fn progress(&self, stage: &str, done: usize, total: usize) {
        let _ = (stage, done, total);
    }
}

/// Nobody is there to tell.
impl Reporter for () {
    fn note(&self, _: &str) {}
}

/// `1 minion` or `2 minions`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// The first few of `names`, and how many more there are.
pub fn first_few(names: &[impl Display]) -> String {
    let shown: Vec<_> = names.iter().take(SHOWN).map(ToString::to_string).collect();
    match names.len() - shown.len() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}
