//! `ext_pillar`: commands that print JSON or YAML. `%s` in one is the minion's id, always as text.

use std::process::Command;

use salt_rs_model::{Config, ConfigError, Value, yaml};
use salt_rs_process::{self as process, Control, MAX_OUTPUT_BYTES, Options};

use crate::compiler::Session;
use crate::error::Problem;
use crate::merge::Tree;
use crate::render::load_json;

const ID_VARIABLE: &str = "SALT_RS_MINION_ID";

pub(crate) struct Source {
    /// As in Salt, `cmd_yaml` goes through a shell, and `cmd_json` does not.
    is_yaml: bool,
    line: String,
}

/// Those that salt-rs supports, and the names of the others.
pub(crate) fn sources(config: &Config) -> Result<(Vec<Source>, Vec<String>), ConfigError> {
    let bad = |expected| config.error("ext_pillar", format!("expected {expected}"));
    let (excluded, mut sources, mut others) =
        (config.texts("exclude_ext_pillar")?, Vec::new(), Vec::new());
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

pub(crate) fn add_to(mut pillar: Tree, session: &Session) -> Result<Tree, Vec<Problem>> {
    for (position, source) in session.settings.external.iter().enumerate() {
        let name = if source.is_yaml {
            "cmd_yaml"
        } else {
            "cmd_json"
        };
        // The command is left out, because it may hold a token.
        let detail = |why| {
            session.settings.config.error(
                "ext_pillar",
                format!("command {} ({name}): {why}", position + 1),
            )
        };
        let data = source.run(session).map_err(|why| {
            vec![Problem::failed(
                &format!("Loading ext_pillar {name}"),
                detail(why),
            )]
        })?;
        pillar = session.settings.strategy.merge(pillar, data);
    }
    Ok(pillar)
}

impl Source {
    fn run(&self, session: &Session) -> Result<Tree, String> {
        let timeout = Some(session.time_left()?);
        let finished = process::run(
            self.command(session.order.id.as_str())?,
            Options {
                timeout,
                ..Options::default()
            },
            &Control::default(),
        );
        let finished = finished.map_err(|error| format!("cannot start it: {error}"))?;
        let text = finished.stdout.text.trim_start_matches('\u{feff}');
        let data = match finished.code.ok_or_else(|| session.out_of_time())? {
            0 if finished.stdout.is_cut => Err(format!(
                "it printed more than the limit of {} MiB",
                MAX_OUTPUT_BYTES >> 20
            )),
            0 if self.is_yaml => {
                yaml::load(text.trim_end()).map_err(|error| format!("its output, {error}"))
            }
            0 => load_json(text).map_err(|error| format!("its output is not JSON: {error}")),
            code => Err(format!("it exited with {code}")),
        };
        match data? {
            Value::Map(map) => Ok(Tree::of(&map)),
            nothing if !nothing.is_truthy() => Ok(Tree::default()),
            _ => Err("its output is not a map".into()),
        }
    }

    fn command(&self, id: &str) -> Result<Command, String> {
        let is_harmless = !id.starts_with('-')
            && id
                .chars()
                .all(|c| c.is_alphanumeric() || "._-@:+,".contains(c));
        let passes_on_code = self
            .line
            .split_whitespace()
            .any(|word| matches!(word, "-c" | "-lc" | "-ec" | "eval" | "ssh" | "xargs"));
        if self.line.contains("%s") && !is_harmless && (passes_on_code || cfg!(windows)) {
            return Err("it hands the id to another shell, and this id has characters that one would interpret".into());
        }
        let mut command = if self.is_yaml {
            let shell = if cfg!(windows) {
                process::default_shell()
            } else {
                "/bin/sh".into()
            };
            process::in_shell(
                &shell,
                &if is_harmless {
                    self.line.replace("%s", id)
                } else {
                    with_variable(&self.line)
                },
            )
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

/// A shell expands a variable after it has read the line, so the id cannot become syntax.
fn with_variable(line: &str) -> String {
    let (mut rewritten, mut quote, mut chars) = (String::new(), None, line.chars().peekable());
    while let Some(c) = chars.next() {
        match (c, quote) {
            ('%', _) if chars.next_if_eq(&'s').is_some() => {
                let [open, close] = match quote {
                    None => ["\"", "\""],
                    Some('"') => ["", ""],
                    Some(_) => ["'\"", "\"'"],
                };
                rewritten += &format!("{open}${{{ID_VARIABLE}}}{close}");
                continue;
            }
            ('\\', None | Some('"')) => {
                rewritten.extend([c].into_iter().chain(chars.next()));
                continue;
            }
            ('\'' | '"', None) => quote = Some(c),
            (_, Some(open)) if c == open => quote = None,
            _ => {}
        }
        rewritten.push(c);
    }
    rewritten
}
