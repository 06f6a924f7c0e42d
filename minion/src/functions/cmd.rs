//! `cmd.*`. The command line is never logged, because it may hold a password.

use std::path::PathBuf;
use std::process::Command;

use salt_rs_model::{Map, Value};
use salt_rs_process::{self as process, MAX_OUTPUT_BYTES, Options, Output};

use super::{Arguments, Call, Failure, Function, Outcome, Reply, function};
use crate::guards;

/// `output_loglevel` is here because nothing is logged at any level.
const PARAMETERS: &str = "cmd cwd? stdin? runas? * shell? python_shell? env? clean_env? prepend_path? timeout? bg? rstrip? \
    hide_output? ignore_retcode? success_retcodes? redirect_stderr? reset_system_locale? stdin_raw_newlines? output_loglevel?";

/// The variables that are set to `C`, so that output can be parsed.
const LOCALE: &str = "LANGUAGE LC_ADDRESS LC_COLLATE LC_CTYPE LC_IDENTIFICATION LC_MEASUREMENT LC_MESSAGES LC_MONETARY \
    LC_NAME LC_NUMERIC LC_PAPER LC_TELEPHONE LC_TIME";

pub(super) const FUNCTIONS: &[Function] = &[
    function(
        "cmd.run",
        PARAMETERS,
        "Runs a command, and returns all that it printed.",
        |call| run(call, true, |ran| ran.stdout.into()),
    ),
    function(
        "cmd.shell",
        PARAMETERS,
        "The same, always through a shell.",
        |call| run(call, true, |ran| ran.stdout.into()),
    ),
    function(
        "cmd.run_stdout",
        PARAMETERS,
        "Runs a command, and returns its stdout.",
        |call| run(call, false, |ran| ran.stdout.into()),
    ),
    function(
        "cmd.run_stderr",
        PARAMETERS,
        "Runs a command, and returns its stderr.",
        |call| run(call, false, |ran| ran.stderr.into()),
    ),
    function(
        "cmd.retcode",
        PARAMETERS,
        "Runs a command, and returns its exit status.",
        |call| run(call, true, |ran| ran.code_value()),
    ),
    function(
        "cmd.run_all",
        PARAMETERS,
        "Runs a command, and returns its pid, retcode, stdout and stderr.",
        |call| {
            run(call, false, |ran| {
                let all = Map::default()
                    .with("pid", ran.pid as usize)
                    .with("retcode", ran.code_value());
                all.with("stdout", ran.stdout)
                    .with("stderr", ran.stderr)
                    .into()
            })
        },
    ),
];

#[derive(Debug, thiserror::Error)]
#[error("Unable to run '{program}': {source}")]
struct CannotStart {
    program: String,
    source: std::io::Error,
}

#[derive(Default)]
struct CommandResult {
    pid: u32,
    /// The exit status, or `None` while the command runs in the background.
    code: Option<i64>,
    stdout: String,
    stderr: String,
    is_cut: bool,
}

impl CommandResult {
    fn code_value(&self) -> Value {
        self.code.map(|code| Value::Int(code.into())).into()
    }
}

fn run(call: &Call<'_>, merges_stderr: bool, shape: fn(CommandResult) -> Value) -> Outcome {
    let args = &call.args;
    let strips = args.flag("rstrip", true)?;
    let hides = args.flag("hide_output", false)?;
    let ignores_code = args.flag("ignore_retcode", false)?;
    let successes = args
        .texts("success_retcodes")?
        .into_iter()
        .map(|code| code.parse());
    let successes: Vec<i64> = successes
        .collect::<Result<_, _>>()
        .map_err(|_| Arguments::invalid("success_retcodes", "a list of numbers"))?;
    let is_raw = args.flag("stdin_raw_newlines", false)?;
    let mut stdin = args.text("stdin")?;
    if !is_raw {
        stdin = stdin.map(|text| text.replace("\\n", "\n"));
    }
    let options = Options {
        stdin: stdin.map(Into::into),
        merges_stderr: match call.name {
            "cmd.run" | "cmd.shell" | "cmd.run_all" => {
                args.flag("redirect_stderr", merges_stderr)?
            }
            _ => merges_stderr,
        },
        timeout: args.seconds("timeout")?.filter(|time| !time.is_zero()),
    };
    let (command, line) = command(call)?;
    let program = command.get_program().to_string_lossy().into_owned();
    let cannot_start = |source| Failure::failed(CannotStart { program, source });
    let mut ran = CommandResult::default();
    if args.flag("bg", false)? {
        ran.pid = process::run_in_background(command).map_err(cannot_start)?;
    } else {
        let finished = process::run(command, options, call.control).map_err(cannot_start)?;
        ran.pid = finished.pid;
        ran.code = Some(match finished.code {
            Some(code) if successes.contains(&code) => 0,
            code => code.unwrap_or(1),
        });
        ran.is_cut = (finished.stdout.is_cut || finished.stderr.is_cut)
            && !hides
            && call.name != "cmd.retcode";
        if !hides {
            ran.stdout = shown(finished.stdout, strips);
            ran.stderr = shown(finished.stderr, strips);
        }
        if finished.code.is_none() && !hides {
            ran.stdout = format!(
                "{line} : Timed out after {} seconds",
                args.required_text("timeout")?
            );
        }
    }
    // Output that was cut short must not pass for the whole.
    let retcode = ran
        .code
        .filter(|code| *code != 0 && !ignores_code)
        .unwrap_or(ran.is_cut.into());
    Ok(Reply {
        retcode,
        value: shape(ran),
        outputter: None,
    })
}

fn shown(
    Output {
        mut text, is_cut, ..
    }: Output,
    strips: bool,
) -> String {
    if strips {
        text.truncate(text.trim_end_matches(salt_rs_model::python::is_space).len());
    }
    if is_cut {
        text += &format!(
            "\n[The rest is left out: the output is past the limit of {} MiB.]",
            MAX_OUTPUT_BYTES >> 20
        );
    }
    text
}

/// The command, and its line for messages.
fn command(call: &Call<'_>) -> Result<(Command, String), Failure> {
    let args = &call.args;
    let given = call.args.value("cmd");
    let words: Option<Vec<_>> = given.members().iter().map(Value::scalar_text).collect();
    let words = words
        .filter(|words| !words.is_empty())
        .ok_or_else(|| Arguments::invalid("cmd", "text, or a list of words"))?;
    let line = words.join(" ");
    let shell = args.text("shell")?.unwrap_or_else(process::default_shell);
    guards::check_command(call.minion, call.source, &line)?;
    let is_list = matches!(given, Value::List(_));
    // What a mine function runs may hold text from grains or pillar, so Salt gives it no shell.
    let may_have_shell = !call.is_nested || !call.minion.settings.is_cmd_safe;
    let has_shell_by_default = may_have_shell && !is_list;
    let has_shell = args.flag(
        "python_shell",
        has_shell_by_default || call.name == "cmd.shell",
    )?;
    let mut command = if has_shell {
        if words.len() > 1 {
            return Err(Arguments::invalid("cmd", "one line, to go through a shell"));
        }
        process::in_shell(&shell, &line)
    } else if is_list {
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]);
        command
    } else {
        process::split_words(&line)
            .ok_or_else(|| Arguments::invalid("cmd", "a command with its quotes closed"))?
    };
    let mut home = std::env::home_dir();
    if let Some(user) = args.nonempty_text("runas")? {
        let (as_user, user_home) = process::as_user(command, &user, &shell)?;
        command = as_user;
        home = Some(user_home);
    }
    command.current_dir(match args.nonempty_text("cwd")?.map(PathBuf::from) {
        Some(cwd) if cwd.is_absolute() && cwd.is_dir() => cwd,
        Some(cwd) => {
            return Err(Failure::failed(format!(
                "Specified cwd '{}' either not absolute or does not exist",
                cwd.display()
            )));
        }
        None => home
            .filter(|home| home.read_dir().is_ok())
            .unwrap_or_else(|| std::path::MAIN_SEPARATOR_STR.into()),
    });
    set_environment(&mut command, args)?;
    Ok((command, line))
}

fn set_environment(command: &mut Command, args: &Arguments) -> Result<(), Failure> {
    // With `runas` these are the user's login environment, which outranks both steps below.
    let login = Vec::from_iter(
        command
            .get_envs()
            .filter_map(|(name, value)| Some((name.to_owned(), value?.to_owned()))),
    );
    if args.flag("clean_env", false)? {
        command.env_clear();
    }
    if args.flag("reset_system_locale", true)? && cfg!(unix) {
        command.envs(LOCALE.split_whitespace().map(|name| (name, "C")));
    }
    command.envs(login);
    let bad = || {
        Arguments::invalid(
            "env",
            "a map from names to single values, or a list of such maps",
        )
    };
    for variables in args.value("env").members() {
        for (name, value) in variables.as_map().ok_or_else(bad)?.iter() {
            let value = if *value == Value::Null {
                Some(String::new())
            } else {
                value.scalar_text()
            };
            command.env(name.scalar_text().ok_or_else(bad)?, value.ok_or_else(bad)?);
        }
    }
    if let Some(first) = args.nonempty_text("prepend_path")? {
        let own = command
            .get_envs()
            .find_map(|(name, value)| value.filter(|_| name == "PATH").map(Into::into));
        let rest = own.or_else(|| std::env::var_os("PATH")).unwrap_or_default();
        let path =
            std::env::join_paths(std::env::split_paths(&first).chain(std::env::split_paths(&rest)));
        command.env("PATH", path.map_err(Failure::failed)?);
    }
    Ok(())
}
