//! `ext_pillar`: commands that print JSON or YAML. `%s` in one is the minion's id.

use std::process::Command;

use salt_rs_model::{Config, ConfigError, Map, Value, text};
use salt_rs_process::{self as process, Control, Finished, MAX_OUTPUT_BYTES, Options, Output};

use crate::compiler::Session;
use crate::data::{load_json, load_yaml};
use crate::error::Problem;
use crate::merge::Tree;

const ID_VARIABLE: &str = "SALT_RS_MINION_ID";

pub(crate) struct Source {
    /// As in Salt, `cmd_yaml` goes through a shell, and `cmd_json` does not.
    is_yaml: bool,
    line: String,
}

/// Those that salt-rs supports, and the names of the others.
pub(crate) fn sources(config: &Config) -> Result<(Vec<Source>, Vec<String>), ConfigError> {
    let bad = |expected| config.error("ext_pillar", format!("expected {expected}"));
    let excluded = config.texts("exclude_ext_pillar")?;
    let mut sources = Vec::new();
    let mut others = Vec::new();
    for entry in config.value("ext_pillar").map_or(&[][..], Value::members) {
        for (name, given) in entry
            .as_map()
            .ok_or_else(|| bad("a list of such as '- cmd_json: COMMAND'"))?
            .iter()
        {
            match name.scalar_text().unwrap_or_default() {
                name if excluded.contains(&name) => {}
                name if name == "cmd_json" || name == "cmd_yaml" => {
                    let line = match given
                        .as_map()
                        .and_then(|given| given.at("command"))
                        .unwrap_or(given)
                        .members()
                    {
                        [Value::Str(line)] => line.clone(),
                        _ => return Err(bad("one command after cmd_json or cmd_yaml")),
                    };
                    sources.push(Source {
                        is_yaml: name == "cmd_yaml",
                        line,
                    });
                }
                name => others.push(name),
            }
        }
    }
    Ok((sources, others))
}

pub(crate) fn add_to(mut pillar: Tree, session: &Session) -> Tree {
    for (position, source) in session.settings.external.iter().enumerate() {
        let name = if source.is_yaml {
            "cmd_yaml"
        } else {
            "cmd_json"
        };
        // The command is left out, because it may hold a token.
        let report = |why: String| {
            let detail = format!("command {} ({name}): {why}", position + 1);
            let detail = session.settings.config.error("ext_pillar", detail);
            session.report(Problem::failed(
                &format!("Loading ext_pillar {name}"),
                detail,
            ));
        };
        let Ok(finished) = source.run(session).map_err(report) else {
            continue;
        };
        let data = source.read(&finished.stdout);
        match (finished.code, &data) {
            (Some(0), Ok(_)) => {}
            (Some(0), Err(why)) => report(why.clone()),
            (Some(code), _) => report(format!("it exited with {code}")),
            (None, _) => report(session.out_of_time()),
        }
        let data = Tree::of(&data.unwrap_or_default());
        // Salt takes the output whatever the exit status. That of a killed command may be cut short.
        match finished.code {
            Some(_) => pillar = session.settings.strategy.merge(pillar, data),
            None => session.keep_guards(data),
        }
    }
    pillar
}

impl Source {
    fn run(&self, session: &Session) -> Result<Finished, String> {
        session.start_source();
        let options = Options {
            timeout: Some(session.time_left()?),
            ..Options::default()
        };
        let command = self.command(session.request.id.as_str())?;
        process::run(command, options, &Control::default())
            .map_err(|error| format!("cannot start it: {error}"))
    }

    fn read(&self, output: &Output) -> Result<Map, String> {
        if output.is_cut {
            let limit = MAX_OUTPUT_BYTES >> 20;
            return Err(format!("it printed more than the limit of {limit} MiB"));
        }
        let bytes = output.binary.as_deref().unwrap_or(output.text.as_bytes());
        let text = text::decode(bytes).map_err(|error| format!("its output: {error}"))?;
        let data = match self.is_yaml {
            true => load_yaml(text.trim_end()).map_err(|error| format!("its output, {error}")),
            false => load_json(&text).map_err(|error| format!("its output is not JSON: {error}")),
        };
        match data? {
            Value::Map(map) => Ok(map),
            nothing if !nothing.is_truthy() => Ok(Map::default()),
            _ => Err("its output is not a map".into()),
        }
    }

    fn command(&self, id: &str) -> Result<Command, String> {
        // Any program may hand its arguments to another shell, and no quoting here survives that.
        if self.line.contains("%s") && !is_plain(id) {
            return Err(format!(
                "this id has characters that this or another shell would interpret; read it from ${ID_VARIABLE} in place of %s"
            ));
        }
        let mut command = if self.is_yaml {
            let shell = if cfg!(windows) {
                process::default_shell()
            } else {
                "/bin/sh".into()
            };
            process::in_shell(&shell, &self.line.replace("%s", id))
        } else {
            let words = shlex::split(&self.line).unwrap_or_default();
            let (program, arguments) = words
                .split_first()
                .ok_or("it is empty, or a quote is not closed")?;
            let mut command = Command::new(program.replace("%s", id));
            command.args(arguments.iter().map(|word| word.replace("%s", id)));
            command
        };
        command.env(ID_VARIABLE, id).current_dir(
            std::env::home_dir()
                .filter(|home| home.read_dir().is_ok())
                .unwrap_or_else(|| "/".into()),
        );
        Ok(command)
    }
}

/// Whether `id` is the same single word to every shell, and is no option.
fn is_plain(id: &str) -> bool {
    let is_plain = |c: char| c.is_alphanumeric() || "._-@:+,".contains(c);
    !id.starts_with('-') && id.chars().all(is_plain)
}
