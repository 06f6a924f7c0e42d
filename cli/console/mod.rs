//! Standard error: notes, errors and the progress bar. Results never come through here.

use std::borrow::Cow;
use std::io::Write;

#[cfg(feature = "master-core")]
mod progress;

#[derive(Default)]
pub(crate) struct Console {
    #[cfg(feature = "master-core")]
    bar: std::sync::OnceLock<indicatif::ProgressBar>,
}

impl Console {
    pub(crate) fn error(&self, message: &str) {
        self.clear_progress();
        for (position, line) in message.lines().enumerate() {
            let label = if position == 0 { "error: " } else { "" };
            self.line(&format!("{label}{line}"));
        }
    }

    pub(crate) fn line(&self, line: &str) {
        // With nowhere to complain, there is nothing to do about a failure.
        let _ = self.above_progress(|| writeln!(std::io::stderr(), "{}", without_controls(line)));
    }

    pub(crate) fn note(&self, line: &str) {
        self.line(&format!("note: {line}"));
    }
}

#[cfg(not(feature = "master-core"))]
impl Console {
    fn above_progress<T>(&self, print: impl FnOnce() -> T) -> T {
        print()
    }

    fn clear_progress(&self) {}
}

/// Minions choose their ids and grains, and must not be able to drive the operator's terminal.
pub(crate) fn without_controls(text: &str) -> Cow<'_, str> {
    let is_unsafe = |c: char| salt_rs_model::terminal::obeys(c) && c != '\t';
    if text.contains(is_unsafe) {
        text.replace(is_unsafe, "?").into()
    } else {
        text.into()
    }
}
