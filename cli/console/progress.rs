//! The progress bar.

use indicatif::{ProgressBar, ProgressStyle};
use salt_rs_fleet::Reporter;

use super::Console;

impl Console {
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
        Self::note(self, line);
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
