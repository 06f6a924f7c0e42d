//! The `cp.*` functions that take files from `salt-cp`, or push one to the master.

use std::io::{self, Read, Write};
use std::path::{Component, Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine as _};
use flate2::read::MultiGzDecoder;
use salt_rs_model::{Binary, Fields, Map, Packed, Value, files};
use tracing::error;

use super::{Arguments, Call, Failure, Function, Outcome, Reply, function, reply};

const PUSHED_AT_ONCE: u64 = 1 << 20;

pub(super) const FUNCTIONS: &[Function] = &[
    function(
        "cp.recv",
        "files dest",
        "Writes the texts that salt-cp sends.",
        receive,
    ),
    function(
        "cp.recv_chunked",
        "dest chunk append? compressed? mode?",
        "Writes one part of a file that salt-cp --chunked sends.",
        receive_chunk,
    ),
    function(
        "cp.push",
        "path keep_symlinks? upload_path? remove_source?",
        "Copies a file to the master, which needs file_recv.",
        push,
    ),
];

fn failed_with(value: impl Into<Value>) -> Outcome {
    let value = value.into();
    Ok(Reply::new(value, 1))
}

fn receive(call: &Call<'_>) -> Outcome {
    let destination = PathBuf::from(call.args.required_text("dest")?);
    let texts = call.args.map("files")?;
    let is_folder = destination.is_dir();
    // Each file would replace the one before.
    if !is_folder && (texts.len() > 1 || !destination.parent().is_some_and(Path::is_dir)) {
        return failed_with("Destination unavailable");
    }
    let mut written = Map::default();
    for (path, text) in texts {
        let (Value::Str(path), Value::Str(text)) = (path, text) else {
            return Err(Arguments::invalid("files", "a map from paths to texts"));
        };
        let place = match Path::new(&path).file_name() {
            Some(name) if is_folder => destination.join(name),
            _ => destination.clone(),
        };
        let outcome = fs_err::write(&place, text).inspect_err(|error| error!("{error}"));
        written.insert(place.display().to_string(), outcome.is_ok());
    }
    if written.iter().all(|(_, is_written)| is_written.is_truthy()) {
        return reply(written);
    }
    failed_with(written)
}

fn receive_chunk(call: &Call<'_>) -> Outcome {
    let args = &call.args;
    let destination = PathBuf::from(args.required_text("dest")?);
    let outcome = match args.text("chunk")? {
        None => fs_err::create_dir_all(&destination),
        Some(text) => {
            let mut bytes = (BASE64_STANDARD.decode(text.trim()))
                .map_err(|_| Arguments::invalid("chunk", "base64"))?;
            if args.flag("compressed", true)? {
                bytes = unpacked(&bytes)?;
            }
            write_chunk(
                &destination,
                &bytes,
                args.flag("append", false)?,
                args.number("mode")?,
            )
        }
    };
    match outcome {
        Ok(()) => reply(true),
        Err(error) => failed_with(error.to_string()),
    }
}

fn unpacked(gzip: &[u8]) -> Result<Vec<u8>, Failure> {
    let mut bytes = Vec::new();
    let mut reader = MultiGzDecoder::new(gzip).take(Packed::MAX_BYTES as u64 + 1);
    match reader.read_to_end(&mut bytes) {
        Ok(..=Packed::MAX_BYTES) => Ok(bytes),
        _ => Err(Arguments::invalid("chunk", "gzip of at most 64 MiB")),
    }
}

fn write_chunk(path: &Path, bytes: &[u8], appends: bool, mode: Option<u32>) -> io::Result<()> {
    if appends {
        return fs_err::OpenOptions::new()
            .append(true)
            .open(path)?
            .write_all(bytes);
    }
    path.parent().map_or(Ok(()), fs_err::create_dir_all)?;
    let mut file = fs_err::File::create(path)?;
    // The mode comes first, since the contents may be a secret.
    #[cfg(unix)]
    if let Some(mode) = mode {
        file.set_permissions(std::os::unix::fs::PermissionsExt::from_mode(mode))?;
    }
    #[cfg(not(unix))]
    let _ = mode;
    file.write_all(bytes)
}

/// As in Salt, a refusal is `False`. Its cause goes to the log.
fn push(call: &Call<'_>) -> Outcome {
    let args = &call.args;
    let mut path = PathBuf::from(args.required_text("path")?);
    let name = args.nonempty_text("upload_path")?.map(PathBuf::from);
    let keeps_links = args.flag("keep_symlinks", false)?;
    let removes = args.flag("remove_source", false)?;
    let mut upload = || {
        if !path.is_absolute() {
            return Err(io::Error::other("the path must be absolute"));
        }
        if !keeps_links {
            path = fs_err::canonicalize(&path)?;
        }
        send_file(call, &path, name.as_ref().unwrap_or(&path))?;
        if removes {
            files::if_present(fs_err::remove_file(&path))?;
        }
        Ok(())
    };
    match upload() {
        Ok(()) => reply(true),
        Err(error) => {
            error!("cannot push {}: {error}", path.display());
            failed_with(false)
        }
    }
}

fn send_file(call: &Call<'_>, path: &Path, name: &Path) -> io::Result<()> {
    let found = fs_err::metadata(path)?;
    if !found.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let is_name =
        |part: &Component<'_>| matches!(part, Component::Normal(_) | Component::ParentDir);
    let parts = name.components().filter(is_name);
    let parts = Vec::from_iter(parts.map(|part| part.as_os_str().to_string_lossy().into_owned()));
    let mut file = fs_err::File::open(path)?;
    let mut offset = 0;
    loop {
        let mut chunk = Vec::new();
        let length = (&mut file).take(PUSHED_AT_ONCE).read_to_end(&mut chunk)? as u64;
        if length == 0 && offset > 0 {
            return Ok(());
        }
        let load = Fields::new()
            .with("path", &parts)
            .with("size", found.len())
            .with("loc", offset)
            .with("data", Binary(chunk));
        if !call.source.ask("_file_recv", load)?.view().is_truthy() {
            return Err(io::Error::other(
                "the master refused it; see its file_recv and its log",
            ));
        }
        if length == 0 {
            return Ok(());
        }
        offset += length;
    }
}
