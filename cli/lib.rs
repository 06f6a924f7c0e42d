//! The `salt-rs` command line, as a function, so that a program can add cache backends to it.
//!
//! ```no_run
//! fn main() -> std::process::ExitCode {
//!     let backends = salt_rs::Registry::builtin(); // .with("mine", MyBackend::from_config)
//!     salt_rs::main(&backends)
//! }
//! ```

mod commands;
mod console;
mod exit;
mod flags;
mod help;
mod invocation;
mod logging;
mod output;
mod runners;

use std::process::ExitCode;

pub use salt_rs_backends::Registry;

use console::Console;
use exit::Exit;

/// Runs the command in the process's arguments, and returns its exit status.
pub fn main(backends: &Registry) -> ExitCode {
    let console = Console::default();
    let outcome = match invocation::parse(std::env::args_os().collect()) {
        Ok(invocation) => commands::execute(invocation, backends, &console),
        // This is also how clap delivers `--help` and `--version`.
        Err(message) => {
            let _ = message.print();
            Ok(if message.use_stderr() {
                Exit::Usage
            } else {
                Exit::Success
            })
        }
    };
    let exit = outcome.unwrap_or_else(|failure| {
        console.error(&failure.message);
        failure.exit
    });
    ExitCode::from(exit as u8)
}
