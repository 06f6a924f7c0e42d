//! `cmd_json` and `cmd_yaml`: commands that print pillar. `%s` in one is the minion's id.

use std::io;
use std::process::Command;

use salt_rs_model::{Config, ConfigError, Map, Value, text};
use salt_rs_process::{self as process, Control, MAX_OUTPUT_BYTES, Options, Output};

use super::{ExtPillar, LoadFailure, PartialData, SETTING};
use crate::data::{JsonError, YamlError, load_json, load_yaml};
use crate::deadline::Deadline;
use crate::session::Session;

const ID_VARIABLE: &str = "SALT_RS_MINION_ID";

#[derive(Debug, thiserror::Error)]
pub(crate) enum CommandError {
    #[error(
        "this id has characters that this or another shell would interpret; read it from ${ID_VARIABLE} in place of %s"
    )]
    UnsafeId,
    #[error("it is empty, or a quote is not closed")]
    BadLine,
    #[error("cannot start it: {0}")]
    Start(#[source] io::Error),
    #[error("it exited with {0}")]
    Exited(i64),
    #[error("it printed more than the limit of {} MiB", MAX_OUTPUT_BYTES >> 20)]
    TooMuchOutput,
    #[error("its output: {0}")]
    NotText(#[source] io::Error),
    #[error("its output, {0}")]
    NotYaml(#[from] YamlError),
    #[error("its output is not JSON: {0}")]
    NotJson(#[from] JsonError),
    #[error("its output is not a map")]
    NotAMap,
}

/// As in Salt, the line is split into words, and no shell reads it.
struct CmdJson {
    line: String,
}

/// As in Salt, the line goes to a shell.
struct CmdYaml {
    line: String,
}

pub(super) fn cmd_json(
    config: &Config,
    arguments: &Value,
) -> Result<Box<dyn ExtPillar>, ConfigError> {
    let line = command_line(config, arguments)?;
    Ok(Box::new(CmdJson { line }))
}

pub(super) fn cmd_yaml(
    config: &Config,
    arguments: &Value,
) -> Result<Box<dyn ExtPillar>, ConfigError> {
    let line = command_line(config, arguments)?;
    Ok(Box::new(CmdYaml { line }))
}

/// The line may stand alone, in a list, or under the key `command`.
fn command_line(config: &Config, arguments: &Value) -> Result<String, ConfigError> {
    let by_name = arguments.as_map().and_then(|map| map.at("command"));
    match by_name.unwrap_or(arguments).members() {
        [Value::Str(line)] => Ok(line.clone()),
        _ => Err(config.error(SETTING, "expected one command after cmd_json or cmd_yaml")),
    }
}

impl ExtPillar for CmdJson {
    fn load(&self, session: &Session) -> Result<Map, LoadFailure> {
        let id = session.request.id.as_str();
        check_id(&self.line, id)?;
        let words = shlex::split(&self.line).unwrap_or_default();
        let (program, arguments) = words.split_first().ok_or(CommandError::BadLine)?;
        let mut command = Command::new(program.replace("%s", id));
        command.args(arguments.iter().map(|word| word.replace("%s", id)));
        run(command, id, &session.deadline, |text| Ok(load_json(text)?))
    }
}

impl ExtPillar for CmdYaml {
    fn load(&self, session: &Session) -> Result<Map, LoadFailure> {
        let id = session.request.id.as_str();
        check_id(&self.line, id)?;
        let shell = if cfg!(windows) {
            process::default_shell()
        } else {
            "/bin/sh".into()
        };
        let command = process::in_shell(&shell, &self.line.replace("%s", id));
        run(command, id, &session.deadline, |text| {
            Ok(load_yaml(text.trim_end())?)
        })
    }
}

/// An id may stand in `line` only if it is the same single word to every shell, and is no option.
/// Any program may hand its arguments to another shell, and no quoting here survives that.
fn check_id(line: &str, id: &str) -> Result<(), CommandError> {
    let is_plain = |c: char| c.is_alphanumeric() || "._-@:+,".contains(c);
    if line.contains("%s") && (id.starts_with('-') || !id.chars().all(is_plain)) {
        return Err(CommandError::UnsafeId);
    }
    Ok(())
}

type Parse = fn(&str) -> Result<Value, CommandError>;

fn run(
    mut command: Command,
    id: &str,
    deadline: &Deadline,
    parse: Parse,
) -> Result<Map, LoadFailure> {
    let home = std::env::home_dir().filter(|home| home.read_dir().is_ok());
    command
        .env(ID_VARIABLE, id)
        .current_dir(home.unwrap_or_else(|| "/".into()));
    let options = Options {
        timeout: Some(deadline.time_left()?),
        ..Options::default()
    };
    let finished =
        process::run(command, options, &Control::default()).map_err(CommandError::Start)?;
    let data = read(&finished.stdout, parse);
    match finished.code {
        Some(0) => Ok(data?),
        // Salt takes the output whatever the exit status.
        Some(code) => Err(LoadFailure {
            error: CommandError::Exited(code).into(),
            data: data.map_or(PartialData::None, PartialData::Usable),
        }),
        None => Err(LoadFailure {
            error: deadline.error().into(),
            data: data.map_or(PartialData::None, PartialData::Truncated),
        }),
    }
}

fn read(output: &Output, parse: Parse) -> Result<Map, CommandError> {
    if output.is_cut {
        return Err(CommandError::TooMuchOutput);
    }
    let bytes = output.binary.as_deref().unwrap_or(output.text.as_bytes());
    match parse(&text::decode(bytes).map_err(CommandError::NotText)?)? {
        Value::Map(map) => Ok(map),
        nothing if !nothing.is_truthy() => Ok(Map::default()),
        _ => Err(CommandError::NotAMap),
    }
}
