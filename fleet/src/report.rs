//! What an operator should know beside the answer.

use std::fmt::Display;

use parking_lot::Mutex;
use salt_rs_model::MinionId;

/// How many names or causes one note spells out.
pub(crate) const SHOWN: usize = 10;

/// Receives notes and progress while a command runs.
pub trait Reporter: Sync {
    /// One line that qualifies the answer. It may hold names that minions chose.
    fn note(&self, line: &str);

    /// The answer went without cached data that these minions should have. A note says so too.
    fn lacking(&self, ids: &[MinionId]) {
        let _ = ids;
    }

    /// Long work has done `done` of `total` steps of `stage`.
    fn progress(&self, stage: &str, done: usize, total: usize) {
        let _ = (stage, done, total);
    }
}

/// Discards every note.
impl Reporter for () {
    fn note(&self, _: &str) {}
}

/// Keeps notes until it is known whether they apply, or until they can be passed on.
#[derive(Default)]
pub struct Notes(Mutex<Vec<String>>);

impl Reporter for Notes {
    fn note(&self, line: &str) {
        self.0.lock().push(line.into());
    }
}

impl Notes {
    /// The notes, in the order that they came.
    pub fn into_lines(self) -> Vec<String> {
        self.0.into_inner()
    }

    /// Gives each note to `reporter`.
    pub fn pass_to(self, reporter: &dyn Reporter) {
        for line in self.into_lines() {
            reporter.note(&line);
        }
    }
}

/// A count with its noun, such as `1 minion` or `2 minions`.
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
