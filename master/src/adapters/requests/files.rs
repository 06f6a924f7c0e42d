//! Salt's requests for files, as calls on the [`FileServer`].

use bytes::Bytes;
use salt_rs_model::{Binary, Fields, Pack, Value, View, python};
use salt_rs_roots::FileInfo;

use crate::files::{FileError, FileServer, HashedFile};

#[derive(Clone, Copy)]
pub(crate) enum Command {
    Settings,
    Environments,
    Files,
    Folders,
    EmptyFolders,
    Links,
    Find,
    Hash,
    HashAndStat,
    Chunk,
}

impl Command {
    pub(crate) fn named(name: &str) -> Option<Self> {
        Some(match name {
            "_master_opts" => Self::Settings,
            "_file_envs" => Self::Environments,
            "_file_list" => Self::Files,
            "_dir_list" => Self::Folders,
            "_file_list_emptydirs" => Self::EmptyFolders,
            "_symlink_list" => Self::Links,
            "_file_find" => Self::Find,
            "_file_hash" => Self::Hash,
            "_file_hash_and_stat" => Self::HashAndStat,
            "_serve_file" => Self::Chunk,
            _ => return None,
        })
    }
}

/// The answer to a request that has each `field`, as msgpack that is not sealed yet. This blocks.
pub(crate) fn answer<'a>(
    files: &FileServer,
    command: Command,
    field: impl Fn(&str) -> Option<View<'a>>,
) -> Result<Bytes, FileError> {
    // YAML makes a number of an environment called `2024`.
    let environment = &*field("saltenv").map_or("base".into(), python::str);
    let prefix = field("prefix").and_then(View::as_str).unwrap_or_default();
    let (name, file_environment) =
        split_path(field("path").and_then(View::as_str).unwrap_or_default());
    let file_environment = file_environment.unwrap_or(environment);
    let listing = || files.list(environment, prefix);
    let answer = match command {
        Command::Files => return Ok(listing()?.files.clone()),
        Command::Folders => return Ok(listing()?.folders.clone()),
        Command::EmptyFolders => return Ok(listing()?.empty_folders.clone()),
        Command::Links => return Ok(listing()?.links.clone()),
        Command::Settings => files.state_settings()?.to_msgpack(),
        Command::Environments => files.environments()?.to_msgpack(),
        Command::Find => {
            let file = files.stat(file_environment, name)?;
            let name = file.as_ref().map_or("", |file| &file.name);
            // A minion only tests `path` for being empty, so the real one is not given away.
            Fields::new()
                .with("path", name)
                .with("rel", name)
                .with_some("stat", file.as_ref().map(python_stat))
                .to_msgpack()
        }
        Command::Hash => match files.hash(file_environment, name)? {
            Some(hashed) => checksum(files, &hashed).to_msgpack(),
            None => "".to_msgpack(),
        },
        Command::HashAndStat => match files.hash(file_environment, name)? {
            Some(hashed) => pair(&checksum(files, &hashed), &python_stat(&hashed.file)),
            None => pair(&"", &()),
        },
        Command::Chunk => {
            let chunk = match field("loc").and_then(|offset| offset.as_int::<u64>()) {
                Some(offset) => files.chunk(file_environment, name, offset)?,
                None => None,
            };
            let fields = match chunk {
                Some(chunk) => Fields::new()
                    .with("data", Binary(chunk.data))
                    .with("dest", chunk.name),
                None => Fields::new().with("data", "").with("dest", ""),
            };
            fields.to_msgpack()
        }
    };
    Ok(answer.into())
}

/// The name in a path, and the environment in its `?saltenv=NAME`. After a leading `|`, all is name.
fn split_path(path: &str) -> (&str, Option<&str>) {
    if let Some(name) = path.strip_prefix('|') {
        return (name, None);
    }
    let (name, query) = path.split_once('?').unwrap_or((path, ""));
    let environment = query
        .rsplit('&')
        .find_map(|pair| pair.strip_prefix("saltenv="));
    (name, environment)
}

fn checksum(files: &FileServer, hashed: &HashedFile) -> Fields {
    Fields::new()
        .with("hsum", &hashed.digest)
        .with("hash_type", files.hash_type().name())
}

fn pair(first: &dyn Pack, second: &dyn Pack) -> Vec<u8> {
    vec![first, second].to_msgpack()
}

/// The list that Python makes of `os.stat`.
fn python_stat(FileInfo { stat, size, .. }: &FileInfo) -> Value {
    let numbers: [i128; 10] = [
        stat.mode.into(),
        stat.ino.into(),
        stat.dev.into(),
        stat.nlink.into(),
        stat.uid.into(),
        stat.gid.into(),
        (*size).into(),
        stat.atime.into(),
        stat.mtime.into(),
        stat.ctime.into(),
    ];
    numbers.into_iter().map(Value::Int).collect()
}
