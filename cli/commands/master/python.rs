//! A runner that only Python Salt has.

use salt_rs_backends::Registry;
use salt_rs_master::CommandPython;
use salt_rs_model::{Config, Map, Value};

use super::in_context;
use crate::commands::process;
use crate::console::Console;
use crate::exit::{Exit, Failure};
use crate::flags::{CommonFlags, RunFlags};

/// `unknown` is the outcome if there is no Python Salt.
pub(super) fn run(
    config: &Config,
    flags: &RunFlags,
    common: CommonFlags,
    backends: &Registry,
    console: &Console,
    unknown: Failure,
) -> Result<Exit, Failure> {
    let settings = as_settings(flags, &common);
    in_context(config, common, backends, console, async |context| {
        let python = CommandPython::new(config, context.drivers)?.ok_or(unknown)?;
        let name = flags.function.as_deref().unwrap_or_default();
        if !flags.comparisons.is_empty() {
            return Err(
                Exit::Usage.because(format!("{name} runs in Python Salt, which has no --where"))
            );
        }
        // Python only adds to the file.
        context.printer.open()?;
        let stop = process::stop_signal()?;
        tokio::select! {
            status = python.run(name, &flags.arguments, settings) => Ok(Exit::passing(status?)),
            _ = stop => Err(Exit::Failed.because(format!("{name} was interrupted"))),
        }
    })
}

/// The flags that were typed, under the names that Salt's commands keep them by.
fn as_settings(flags: &RunFlags, common: &CommonFlags) -> Map {
    let output = &common.output;
    let is_verbose = output
        .state_verbose
        .as_deref()
        .map(salt_rs_model::args::parse_value);
    let has_no_colour =
        output.no_color || std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
    let settings: [(&str, Value); 10] = [
        ("output", output.out.clone().into()),
        (
            "output_indent",
            output
                .out_indent
                .map(|spaces| Value::Int(spaces.into()))
                .into(),
        ),
        (
            "output_file",
            output
                .out_file
                .as_ref()
                .map(|path| path.display().to_string())
                .into(),
        ),
        ("state_output", output.state_output.clone().into()),
        ("state_verbose", is_verbose.into()),
        ("no_color", has_no_colour.then_some(true).into()),
        ("force_color", output.force_color.then_some(true).into()),
        ("quiet", flags.quiet.then_some(true).into()),
        ("doc", flags.doc.then_some(true).into()),
        (
            "timeout",
            common
                .timeout
                .map(|time| Value::Int(time.as_secs().max(1).into()))
                .into(),
        ),
    ];
    settings
        .into_iter()
        .filter(|(_, value)| *value != Value::Null)
        .collect()
}
