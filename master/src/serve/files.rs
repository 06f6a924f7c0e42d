//! The file server, for `file_roots`. It reads and never writes, and no name from a minion reaches
//! the disk except through [`Roots`].

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use parking_lot::Mutex;
use salt_rs_fleet::first_few;
use salt_rs_model::{
    Binary, Config, ConfigError, Fields, HashType, Pack, Value, files, python, yaml,
};
use salt_rs_roots::{Found, Listing, Roots};
use salt_rs_targeting::NamePattern;
use salt_rs_wire::request::{Envelope, Request};
use tracing::{error, warn};

const MAX_HASHES: usize = 100_000;

/// The master's settings that shape a state run, with their defaults.
const STATE_SETTINGS: &str = "
{renderer: jinja|yaml, failhard: false, state_top: top.sls, state_top_saltenv: null, nodegroups: {},
 top_file_merging_strategy: merge, env_order: [], default_top: base, state_auto_order: true,
 state_events: false, state_aggregate: false, jinja_env: {}, jinja_sls_env: {},
 jinja_lstrip_blocks: false, jinja_trim_blocks: false}";

#[derive(Clone, Copy)]
pub(super) enum Command {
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
    pub(super) fn named(name: &str) -> Option<Self> {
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

/// What changes whenever a file's contents do, even if its `mtime` is put back.
type Version = (u64, u64, i64, i64);

pub(crate) struct FileServer {
    roots: Roots,
    ignored: Vec<NamePattern>,
    hash: HashType,
    chunk_bytes: u64,
    state_settings: Fields,
    hashes: Mutex<HashMap<PathBuf, (Version, String)>>,
}

impl FileServer {
    pub(crate) fn from_config(config: &Config) -> Result<Self, ConfigError> {
        let mut ignored = Vec::from_iter(
            config
                .texts("file_ignore_glob")?
                .iter()
                .map(|g| NamePattern::glob(g)),
        );
        for regex in config
            .texts("file_ignore_regex")?
            .iter()
            .filter(|regex| !regex.is_empty())
        {
            let bad = || {
                config.error(
                    "file_ignore_regex",
                    format!("'{regex}' is not a valid regex"),
                )
            };
            ignored.push(NamePattern::search(regex).ok_or_else(bad)?);
        }
        let roots = Roots::files(config)?;
        let Ok(Value::Map(defaults)) = yaml::load(STATE_SETTINGS) else {
            unreachable!("the defaults are a map");
        };
        let chosen = |(name, default)| {
            (
                name,
                Value::as_str(name)
                    .and_then(|name| config.value(name))
                    .unwrap_or(default),
            )
        };
        let environments = Fields::from_iter(
            roots
                .environments()
                .map(|name| (name, Value::List(Vec::new()))),
        );
        Ok(Self {
            state_settings: Fields::from_iter(defaults.iter().map(chosen))
                .with("file_roots", environments),
            hash: HashType::from_config(config)?,
            chunk_bytes: config
                .number("file_buffer_size", 1..=32 << 20)?
                .unwrap_or(1 << 20),
            hashes: Mutex::default(),
            roots,
            ignored,
        })
    }

    /// This blocks.
    pub(super) fn answer(&self, command: Command, request: &Request) -> Vec<u8> {
        self.try_answer(command, request).unwrap_or_else(|error| {
            error!("cannot serve files: {error}");
            // An empty answer would pass for an empty folder or the end of a file. This one fails the job.
            Envelope::bad_load()
        })
    }

    fn try_answer(&self, command: Command, request: &Request) -> io::Result<Vec<u8>> {
        let names = |pick: fn(Listing) -> _| {
            let names =
                Vec::<String>::from_iter(IntoIterator::into_iter(pick(self.list(request)?)));
            Ok(request.answer(Vec::from_iter(
                names.into_iter().filter(|name| !self.is_ignored(name)),
            )))
        };
        Ok(match command {
            Command::Settings => request.answer(&self.state_settings),
            Command::Environments => request.answer(Vec::from_iter(self.roots.environments())),
            Command::Files => return names(|listing| listing.files),
            Command::Folders => return names(|listing| listing.folders),
            Command::EmptyFolders => return names(|listing| listing.empty_folders),
            Command::Links => {
                let links = self.list(request)?.links.into_iter();
                request.answer(Fields::from_iter(
                    links.filter(|(name, _)| name != "serial" && !self.is_ignored(name)),
                ))
            }
            Command::Find => {
                let found = self.find(request)?;
                let name = found.as_ref().map_or("", |found| &found.name);
                // A minion only tests `path` for being empty, so the real one is not given away.
                request.answer(
                    Fields::new()
                        .with("path", name)
                        .with("rel", name)
                        .with_some("stat", found.as_ref().map(stat)),
                )
            }
            Command::Hash => match self.find(request)? {
                Some(found) => request.answer(self.hash(&found)?),
                None => request.answer(""),
            },
            Command::HashAndStat => request.answer(
                match self.find(request)? {
                    Some(found) => vec![self.hash(&found)?.packed(), stat(&found).packed()],
                    None => vec!["".packed(), ().packed()],
                }
                .into_iter()
                .flatten()
                .collect::<Vec<_>>(),
            ),
            Command::Chunk => request.answer(self.chunk(request)?),
        })
    }

    fn is_ignored(&self, name: &str) -> bool {
        self.ignored.iter().any(|pattern| pattern.matches(name))
    }

    fn list(&self, request: &Request) -> io::Result<Listing> {
        let listing = self.roots.list(
            &environment(request),
            request.text("prefix").unwrap_or_default(),
        )?;
        if !listing.escaping.is_empty() {
            let links = first_few(&Vec::from_iter(
                listing.escaping.iter().map(|link| link.display()),
            ));
            warn!(
                "not serving links that leave file_roots, without 'fileserver_followsymlinks: True': {links}"
            );
        }
        Ok(listing)
    }

    /// A path may end in `?saltenv=NAME`, unless it starts with `|`.
    fn find(&self, request: &Request) -> io::Result<Option<Found>> {
        let path = request.text("path").unwrap_or_default();
        let (name, query) = match path.strip_prefix('|') {
            Some(name) => (name, ""),
            None => path.split_once('?').unwrap_or((path, "")),
        };
        let named = query
            .rsplit('&')
            .find_map(|pair| pair.strip_prefix("saltenv="));
        let found = self.roots.find(
            &named.map_or_else(|| environment(request), String::from),
            name,
        )?;
        Ok(found.filter(|found| {
            !self.is_ignored(&found.name) && !self.is_ignored(&found.path.to_string_lossy())
        }))
    }

    fn hash(&self, Found { path, metadata, .. }: &Found) -> io::Result<Fields> {
        let version = (
            metadata.ino(),
            metadata.len(),
            metadata.ctime(),
            metadata.ctime_nsec(),
        );
        let known = self
            .hashes
            .lock()
            .get(path)
            .filter(|(known, _)| *known == version)
            .cloned();
        let digest = match known {
            Some((_, digest)) => digest,
            None => {
                // A second write within one tick of the file system's clock would go unnoticed.
                let has_settled = jiff::Timestamp::now().as_second() - metadata.ctime() > 2;
                let digest = File::open(path).and_then(|file| self.hash.hex_of_stream(file));
                let digest = digest.map_err(files::naming(path))?;
                let mut hashes = self.hashes.lock();
                if hashes.len() >= MAX_HASHES {
                    hashes.clear();
                }
                hashes.extend(has_settled.then(|| (path.clone(), (version, digest.clone()))));
                digest
            }
        };
        Ok(Fields::new()
            .with("hsum", digest)
            .with("hash_type", self.hash.name()))
    }

    fn chunk(&self, request: &Request) -> io::Result<Fields> {
        let offset = request.get("loc").and_then(|offset| offset.as_int::<u64>());
        let Some((
            Found {
                path,
                name,
                metadata,
                ..
            },
            offset,
        )) = self.find(request)?.zip(offset)
        else {
            return Ok(Fields::new().with("data", "").with("dest", ""));
        };
        let mut data = Vec::new();
        let mut read = || {
            let mut file = File::open(&path)?;
            file.seek(SeekFrom::Start(offset.min(metadata.len())))?;
            file.take(self.chunk_bytes).read_to_end(&mut data)
        };
        read().map_err(files::naming(&path))?;
        Ok(Fields::new().with("data", Binary(data)).with("dest", name))
    }
}

/// YAML makes a number of an environment called `2024`.
fn environment(request: &Request) -> String {
    request
        .get("saltenv")
        .map_or("base".into(), |name| python::str(name).into())
}

/// Python's `os.stat`.
fn stat(Found { metadata: m, .. }: &Found) -> Value {
    let numbers: [i128; 10] = [
        m.mode().into(),
        m.ino().into(),
        m.dev().into(),
        m.nlink().into(),
        m.uid().into(),
        m.gid().into(),
        m.len().into(),
        m.atime().into(),
        m.mtime().into(),
        m.ctime().into(),
    ];
    numbers.into_iter().map(Value::Int).collect()
}
