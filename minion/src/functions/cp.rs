//! `cp.*`: files from `salt://`.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};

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
        "cp.get_dir",
        "path dest saltenv? * gzip?",
        "Copies a salt:// folder into another, and returns what it wrote.",
        get_folder,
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

/// The environment and the name that the argument `parameter` means.
pub(super) fn locate(call: &Call<'_>, parameter: &str) -> Result<(String, String), Failure> {
    let url = call.args.required_text(parameter)?;
    let name = url
        .strip_prefix("salt://")
        .ok_or_else(|| Failure::NeedsPython(format!("'{parameter}' must be a salt:// URL")))?;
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
                parameter,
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
    let (environment, name) = locate(call, "path")?;
    let given = call.args.required_text("dest")?;
    let mut destination = PathBuf::from(&given);
    if destination.is_dir() || given.ends_with(std::path::is_separator) {
        destination.push(Path::new(&name).file_name().unwrap_or_default());
    }
    if !copy(
        call,
        &environment,
        &name,
        &destination,
        call.args.flag("makedirs", false)?,
    )? {
        return reply("");
    }
    reply(destination.to_string_lossy().into_owned())
}

fn get_folder(call: &Call<'_>) -> Outcome {
    let (environment, folder) = locate(call, "path")?;
    let folder = folder.trim_matches('/');
    let inside = format!("{folder}/");
    let parent = folder.rfind('/').map_or(0, |slash| slash + 1);
    let given = call.args.required_text("dest")?;
    // Only a plain name is ever joined to a path here, whatever the master lists.
    let place = |name: String| {
        let is_plain = Path::new(&name)
            .components()
            .all(|part| matches!(part, Component::Normal(_)));
        (is_plain && name.starts_with(&inside))
            .then(|| (format!("{given}/{}", &name[parent..]), name))
    };
    let mut written = Vec::new();
    for (path, name) in call
        .source
        .list(&environment, folder)?
        .into_iter()
        .filter_map(place)
    {
        if !copy(call, &environment, &name, path.as_ref(), true)? {
            return Err(Failure::failed(format!(
                "salt://{name} is listed, and cannot be fetched"
            )));
        }
        written.push(path);
    }
    for (path, _) in call
        .source
        .list_empty_folders(&environment, folder)?
        .into_iter()
        .filter_map(place)
    {
        fs_err::create_dir_all(&path)?;
        written.push(path);
    }
    written.sort_unstable();
    reply(Value::from_iter(written))
}

/// Returns whether there is such a file.
fn copy(
    call: &Call<'_>,
    environment: &str,
    name: &str,
    destination: &Path,
    makes_folders: bool,
) -> Result<bool, Failure> {
    let Some(checksum) = call.source.checksum(environment, name)? else {
        return Ok(false);
    };
    // A link is written through.
    let real = destination
        .canonicalize()
        .or_else(|_| std::path::absolute(destination))?;
    let dir = real.parent().unwrap_or(&real);
    if makes_folders {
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
        let fill = |file: &File| call.source.download(environment, name, &checksum, file);
        files::replace_contents(&real, fill)?;
    }
    Ok(true)
}

fn get_text(call: &Call<'_>) -> Outcome {
    let (environment, name) = locate(call, "path")?;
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
