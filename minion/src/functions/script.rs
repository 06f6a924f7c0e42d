//! `cmd.script` and `cmd.which`.

use std::path::{Path, PathBuf};

use salt_rs_model::{Map, Value};

use super::{Arguments, Call, Failure, Function, Outcome, Reply, cp, function, reply};

/// The arguments that `cmd.run_all` is given as they are.
const PASSED_ON: [&str; 9] = [
    "cwd",
    "stdin",
    "runas",
    "shell",
    "env",
    "timeout",
    "hide_output",
    "reset_system_locale",
    "success_retcodes",
];

pub(super) const FUNCTIONS: &[Function] = &[
    function(
        "cmd.script",
        "source args? cwd? stdin? runas? * shell? env? timeout? hide_output? reset_system_locale? success_retcodes? saltenv? output_loglevel?",
        "Runs a salt:// script, and returns its pid, retcode, stdout and stderr.",
        script,
    ),
    function("cmd.which", "cmd", "Where a program is, or None.", |call| {
        let name = call.args.required_text("cmd")?;
        let found = if name.contains(std::path::is_separator) {
            Some(PathBuf::from(name))
        } else {
            salt_rs_process::which(&name)
        };
        reply(
            found
                .filter(|path| is_executable(path))
                .map(|path| path.display().to_string()),
        )
    }),
];

fn script(call: &Call<'_>) -> Outcome {
    let (environment, name) = cp::locate(call, "source")?;
    let mut words = match call.args.value("args") {
        Value::List(words) => words,
        line => {
            let words = shlex::split(&line.scalar_text().unwrap_or_default());
            let words = words
                .ok_or_else(|| Arguments::invalid("args", "words with their quotes closed"))?;
            words.into_iter().map(Value::from).collect()
        }
    };
    let Some(checksum) = call.source.checksum(&environment, &name)? else {
        let nothing = Map::default()
            .with("pid", 0)
            .with("retcode", 1)
            .with("stdout", "")
            .with("stderr", "");
        return Ok(Reply::new(nothing.with("cache_error", true).into(), 1));
    };
    let ending = Path::new(&name)
        .extension()
        .map(|ending| format!(".{}", ending.display()));
    // As in Salt, `cwd` is the way around a temporary folder where nothing may be run.
    let folder = call
        .args
        .nonempty_text("cwd")?
        .map_or_else(std::env::temp_dir, PathBuf::from);
    let file = tempfile::Builder::new()
        .suffix(&ending.unwrap_or_default())
        .tempfile_in(folder)?;
    call.source
        .download(&environment, &name, &checksum, file.as_file())?;
    let path = file.into_temp_path();
    let_run(&path, call.args.nonempty_text("runas")?)?;
    words.insert(0, path.display().to_string().into());
    if cfg!(unix) {
        // Only a shell runs a script that has no `#!` line.
        words.splice(..0, ["/bin/sh", "-c", r#"exec "$0" "$@""#].map(Value::from));
    }
    let passed_on = PASSED_ON
        .into_iter()
        .filter_map(|name| Some((name, call.args.get(name)?)));
    call.run_nested("cmd.run_all", vec![Value::List(words)], passed_on.collect())
}

#[cfg(unix)]
fn is_executable(path: &Path) -> bool {
    use std::os::unix::fs::PermissionsExt;

    path.metadata()
        .is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}

#[cfg(windows)]
fn is_executable(path: &Path) -> bool {
    path.is_file()
}

/// Only `user`, or else this one, can read the script.
#[cfg(unix)]
fn let_run(script: &Path, user: Option<String>) -> Result<(), Failure> {
    use std::os::unix::fs::{PermissionsExt, chown};

    fs_err::set_permissions(script, PermissionsExt::from_mode(0o500))?;
    // A user who does not exist is refused by `cmd.run_all`.
    if let Some(user) = user.and_then(|name| nix::unistd::User::from_name(&name).ok()?) {
        chown(script, Some(user.uid.as_raw()), None)?;
    }
    Ok(())
}

#[cfg(windows)]
fn let_run(_: &Path, _: Option<String>) -> Result<(), Failure> {
    Ok(())
}
