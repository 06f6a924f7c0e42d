//! `cp.*`: files from `salt://`.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use salt_rs_model::{Value, files, text};
use salt_rs_process::MAX_OUTPUT_BYTES;

use super::{Arguments, Call, Failure, Function, Outcome, function, reply};

pub(super) const FUNCTIONS: &[Function] = &[
    function(
        "cp.get_file",
        "path dest saltenv? makedirs? * gzip?",
        "Copies a salt:// file, and returns where to, or nothing if there is none.",
        get_file,
    ),
    function(
        "cp.get_file_str",
        "path saltenv?",
        "The text of a salt:// file, or False if there is none.",
        get_text,
    ),
    function(
        "cp.list_master",
        "saltenv? prefix?",
        "The files of an environment.",
        |call| {
            reply(Value::from_iter(call.source.list(
                &environment(call)?,
                &call.args.text("prefix")?.unwrap_or_default(),
            )?))
        },
    ),
];

/// The environment and the name that a call means.
fn locate(call: &Call<'_>) -> Result<(String, String), Failure> {
    let url = call.args.required_text("path")?;
    let name = url
        .strip_prefix("salt://")
        .ok_or_else(|| Arguments::invalid("path", "a salt:// URL"))?;
    // After a leading `|`, a `?` is part of the name.
    if let Some(name) = name.strip_prefix('|') {
        return Ok((environment(call)?, name.into()));
    }
    match name.split_once('?') {
        None => Ok((environment(call)?, name.into())),
        Some((name, query)) => match query.strip_prefix("saltenv=") {
            Some("") => Ok((environment(call)?, name.into())),
            Some(named) if !named.contains('&') => Ok((named.into(), name.into())),
            _ => Err(Arguments::invalid(
                "path",
                "a URL with nothing but saltenv=NAME after its '?'",
            )),
        },
    }
}

fn environment(call: &Call<'_>) -> Result<String, Failure> {
    let given = call.args.nonempty_text("saltenv")?;
    Ok(given.unwrap_or_else(|| call.minion.settings.environment().into()))
}

fn get_file(call: &Call<'_>) -> Outcome {
    let (environment, name) = locate(call)?;
    let given = call.args.required_text("dest")?;
    let Some(checksum) = call.source.checksum(&environment, &name)? else {
        return reply("");
    };
    let mut destination = PathBuf::from(&given);
    if destination.is_dir() || given.ends_with(std::path::is_separator) {
        destination.push(Path::new(&name).file_name().unwrap_or_default());
    }
    // A link is written through.
    let real = destination
        .canonicalize()
        .or_else(|_| std::path::absolute(&destination))?;
    let dir = real.parent().unwrap_or(&real);
    if call.args.flag("makedirs", false)? {
        fs_err::create_dir_all(dir)?;
    } else if !dir.is_dir() {
        return Err(Failure::failed(format!(
            "there is no folder {}; add makedirs=True",
            dir.display()
        )));
    }
    if real.exists() && !real.is_file() {
        return Err(Failure::failed(format!(
            "{} is not a regular file",
            real.display()
        )));
    }
    if !File::open(&real).is_ok_and(|file| checksum.is_of(&file)) {
        let fill = |file: &File| call.source.download(&environment, &name, &checksum, file);
        files::replace_contents(&real, fill)?;
    }
    reply(destination.to_string_lossy().into_owned())
}

fn get_text(call: &Call<'_>) -> Outcome {
    let (environment, name) = locate(call)?;
    let Some(checksum) = call.source.checksum(&environment, &name)? else {
        return reply(false);
    };
    let mut file = tempfile::tempfile()?;
    call.source
        .download(&environment, &name, &checksum, &file)?;
    if file.metadata()?.len() > MAX_OUTPUT_BYTES as u64 {
        return Err(io::Error::other(format!(
            "salt://{name} is past the limit of {} MiB",
            MAX_OUTPUT_BYTES >> 20
        ))
        .into());
    }
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    let text = text::decode(&bytes).map_err(|error| files::error_at(Path::new(&name), error))?;
    reply(text.into_owned())
}
