//! The `salt-rs` command line, as a function, so that a program can add cache backends to it.
//!
//! ```no_run
//! fn main() -> std::process::ExitCode {
//!     let backends = salt_rs::Registry::builtin(); // .with("my_store", MyBackend::from_config)
//!     salt_rs::main(&backends)
//! }
//! ```

mod commands;
mod console;
mod exit;
mod flags;
#[cfg(feature = "master-core")]
mod help;
mod invocation;
mod logging;
mod output;
#[cfg(feature = "master-core")]
mod runners;
mod versions;

use std::io::Write;
use std::process::ExitCode;

#[cfg(feature = "master-core")]
pub use salt_rs_backends::Registry;

use console::Console;
use exit::{Exit, Failure};
use invocation::{Command, Invocation};

/// Runs the command in the process's arguments, and returns its exit status.
#[cfg(feature = "master-core")]
pub fn main(backends: &Registry) -> ExitCode {
    run(|Invocation { common, command }, console| match command {
        Command::Minion(command) => commands::on_minion(command, common, console),
        Command::Master(command) => commands::master::execute(command, common, backends, console),
    })
}

/// Runs the command line with the built-in backends. Without the master, that is `minion` and `call`.
pub fn stock_main() -> ExitCode {
    #[cfg(feature = "master-core")]
    return main(&Registry::builtin());
    #[cfg(not(feature = "master-core"))]
    run(
        |Invocation {
             common,
             command: Command::Minion(command),
         },
         console| commands::on_minion(command, common, console),
    )
}

fn run(execute: impl FnOnce(Invocation, &Console) -> Result<Exit, Failure>) -> ExitCode {
    let console = Console::default();
    let arguments = Vec::from_iter(std::env::args_os());
    #[cfg(unix)]
    if arguments
        .first()
        .is_some_and(|name| name == salt_rs_minion::RUN_AS)
    {
        console.error(&salt_rs_minion::run_as(arguments.into_iter().skip(1)).to_string());
        // As a shell does for a command that it cannot run.
        return ExitCode::from(126);
    }
    let outcome = match invocation::parse(&arguments) {
        _ if versions::is_asked_for(&arguments) => {
            let writing = std::io::stdout().write_all(versions::report().as_bytes());
            output::written(writing, "the output").map(|()| Exit::Success)
        }
        Ok(invocation) => execute(invocation, &console),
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
    ExitCode::from(exit.code())
}
