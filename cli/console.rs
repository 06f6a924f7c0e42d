//! Standard error: notes, errors and the progress bar. Results never come through here.

use std::borrow::Cow;
use std::io::Write;
use std::sync::OnceLock;

use indicatif::{ProgressBar, ProgressStyle};
use salt_rs_fleet::Reporter;

#[derive(Default)]
pub(crate) struct Console {
    bar: OnceLock<ProgressBar>,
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

    /// Takes the bar off the screen while `print` runs.
    pub(crate) fn above_progress<T>(&self, print: impl FnOnce() -> T) -> T {
        match self.bar.get() {
            Some(bar) => bar.suspend(print),
            None => print(),
        }
    }

    pub(crate) fn clear_progress(&self) {
        if let Some(bar) = self.bar.get() {
            bar.finish_and_clear();
        }
    }
}

impl Reporter for Console {
    fn note(&self, line: &str) {
        self.line(&format!("note: {line}"));
    }

    /// The bar is drawn only on a terminal.
    fn progress(&self, stage: &str, done: usize, total: usize) {
        let bar = self.bar.get_or_init(|| {
            let style =
                ProgressStyle::with_template("{prefix:>9} [{bar:40}] {pos}/{len}, {eta} left");
            ProgressBar::no_length()
                .with_style(style.expect("a valid template").progress_chars("=> "))
        });
        if bar.prefix() != stage {
            bar.reset();
            bar.set_prefix(stage.to_owned());
        }
        bar.set_length(total as u64);
        bar.set_position(done as u64);
    }
}

/// Minions choose their ids and grains, and must not be able to drive the operator's terminal.
pub(crate) fn without_controls(text: &str) -> Cow<'_, str> {
    let is_unsafe = |c: char| c.is_control() && c != '\t';
    match text.contains(is_unsafe) {
        true => text.replace(is_unsafe, "?").into(),
        false => text.into(),
    }
}
