//! A site's own Python, in children of our master and our minion.

use std::fs;
use std::path::Path;

use crate::support::{Master, Python, eventually};

/// Makes a test for each release of Salt, from a function that takes a [`Python`].
macro_rules! with_every_salt {
    ($test:ident) => {
        mod $test {
            use $crate::support::Python;

            #[test]
            #[ignore = "needs Python Salt"]
            fn salt_3006() {
                super::$test(Python::Salt3006);
            }

            #[test]
            #[ignore = "needs Python Salt"]
            fn salt_3007() {
                super::$test(Python::Salt3007);
            }

            #[test]
            #[ignore = "needs Python Salt"]
            fn salt_3008() {
                super::$test(Python::Salt3008);
            }
        }
    };
}

mod automation;
mod cache;
mod check;
mod drivers;
mod faults;
mod group;
mod minion;
mod natives;
mod pillar;
mod runners;
mod site;

/// `ROOT` in `settings` is the master's folder. The site's modules are in `ext` there.
fn master_with(python: Python, settings: &str) -> Master {
    let master = Master::new("");
    let root = master.path("");
    let settings = format!("extension_modules: ROOT/ext\n{settings}");
    master
        .set(&python.as_child())
        .set(&settings.replace("ROOT/", root.to_str().unwrap()));
    master
}

fn lines_of(file: &Path) -> Vec<String> {
    let text = fs::read_to_string(file).unwrap_or_default();
    text.lines().map(String::from).collect()
}

#[track_caller]
fn comes_to_hold(file: &Path, line: &str) {
    eventually(|| Some(lines_of(file)).filter(|lines| !lines.iter().any(|found| found == line)));
}

/// Waits for the process whose id is, or will be, the first line of `file`.
fn process_in(file: &Path) -> String {
    eventually(|| lines_of(file).is_empty().then_some(file));
    lines_of(file).swap_remove(0)
}

/// A zombie has ended, whether or not anything in a container reaps it.
#[track_caller]
fn comes_to_end(process: &str) {
    let state = || fs::read_to_string(format!("/proc/{process}/stat")).ok();
    eventually(|| state().filter(|state| !state.contains(") Z ")));
}
