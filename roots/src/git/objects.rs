//! Reading git's objects by id, from one `git cat-file` that is kept running.

use std::collections::BTreeMap;
use std::fmt;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read, Seek, SeekFrom, Write};
use std::path::PathBuf;
use std::process::{Child, ChildStdin, ChildStdout, Stdio};
use std::sync::Arc;
use std::time::Duration;

use moka::policy::EvictionPolicy;
use moka::sync::Cache;
use parking_lot::Mutex;

use super::program;
use crate::Contents;
use crate::source::Address;

/// The memory for the objects of one repository.
const KEPT_BYTES: u64 = 128 << 20;
const KEPT_TIME: Duration = Duration::from_mins(10);
/// A larger file is kept in a temporary file, and counts as this much. That bounds the open ones.
const LARGEST_IN_MEMORY: u64 = 1 << 20;

/// The id of an object, or its start, in hex digits. So git can take it for nothing else.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct ObjectId(Arc<str>);

impl ObjectId {
    pub(super) fn new(text: &str) -> Option<Self> {
        let is_hex = text.bytes().all(|byte| byte.is_ascii_hexdigit());
        (is_hex && (4..=64).contains(&text.len())).then(|| Self(text.into()))
    }

    pub(super) fn as_str(&self) -> &str {
        &self.0
    }
}

/// The entries of one folder, by name. Those whose names are not text are left out.
pub(super) type Folder = BTreeMap<String, Entry>;

#[derive(Clone, Debug)]
pub(super) struct Entry {
    pub(super) mode: u32,
    pub(super) id: ObjectId,
}

/// The contents of a file.
#[derive(Clone)]
pub(super) enum Blob {
    Small(Arc<[u8]>),
    Large { file: Arc<Mutex<File>>, size: u64 },
}

#[derive(Clone)]
enum Object {
    Folder(Arc<Folder>),
    Blob(Blob),
}

pub(super) struct Objects {
    git_dir: PathBuf,
    reader: Mutex<Option<Reader>>,
    /// The folder under the id of a commit or a tag is its top one.
    kept: Cache<ObjectId, Object>,
}

impl Objects {
    pub(super) fn new(git_dir: PathBuf) -> Self {
        let kept = Cache::builder()
            .max_capacity(KEPT_BYTES)
            // A large file must be let in at once, or each of its chunks would read all of it.
            .eviction_policy(EvictionPolicy::lru())
            .weigher(|_, object: &Object| object.weight())
            .time_to_idle(KEPT_TIME);
        Self {
            git_dir,
            reader: Mutex::new(None),
            kept: kept.build(),
        }
    }

    /// The folder `id`, or the top folder of that commit or tag. `None` if there is no such thing.
    pub(super) fn folder(&self, id: &ObjectId) -> io::Result<Option<Arc<Folder>>> {
        Ok(match self.get(id, "tree")? {
            Some(Object::Folder(folder)) => Some(folder),
            _ => None,
        })
    }

    /// The whole id of the commit that `start` is the start of, if there is just one.
    pub(super) fn commit(&self, start: &ObjectId) -> io::Result<Option<ObjectId>> {
        with_reader(&mut self.reader.lock(), self, |reader| {
            reader.read(start, "commit", |header, contents| {
                io::copy(contents, &mut io::sink())?;
                Ok(header.id)
            })
        })
    }

    pub(super) fn blob(&self, id: &ObjectId) -> io::Result<Blob> {
        match self.get(id, "blob")? {
            Some(Object::Blob(blob)) => Ok(blob),
            _ => Err(self.lacks(id)),
        }
    }

    /// The error for an object that must be there, and is not.
    pub(super) fn lacks(&self, id: &ObjectId) -> io::Error {
        io::Error::other(format!(
            "{} lacks the object {}; fileserver.clear_cache fetches it anew",
            self.git_dir.display(),
            id.0
        ))
    }

    /// Ends the reader until it is next needed, and frees what has not been used for long.
    pub(super) fn rest(&self) {
        *self.reader.lock() = None;
        self.kept.run_pending_tasks();
    }

    fn get(&self, id: &ObjectId, kind: &str) -> io::Result<Option<Object>> {
        if let Some(object) = self.kept.get(id) {
            return Ok(Some(object));
        }
        let mut reader = self.reader.lock();
        // Whoever had the reader may have been after the same object.
        if let Some(object) = self.kept.get(id) {
            return Ok(Some(object));
        }
        let decode = |header: Header, contents: &mut dyn Read| match kind {
            "tree" => read_folder(&header, contents),
            _ => self.read_blob(&header, contents),
        };
        let object = with_reader(&mut reader, self, |reader| reader.read(id, kind, decode))?;
        if let Some(object) = &object {
            self.kept.insert(id.clone(), object.clone());
        }
        Ok(object)
    }

    fn read_blob(&self, header: &Header, contents: &mut dyn Read) -> io::Result<Object> {
        let size = header.size;
        if size <= LARGEST_IN_MEMORY {
            let mut bytes = vec![0; size as usize];
            contents.read_exact(&mut bytes)?;
            return Ok(Object::Blob(Blob::Small(bytes.into())));
        }
        let mut file = tempfile::tempfile_in(&self.git_dir)?;
        io::copy(contents, &mut file)?;
        let file = Arc::new(file.into());
        Ok(Object::Blob(Blob::Large { file, size }))
    }
}

/// Does `work` with the kept reader. If that fails, as after it was killed, a new one has a try.
fn with_reader<T>(
    slot: &mut Option<Reader>,
    objects: &Objects,
    work: impl Fn(&mut Reader) -> io::Result<T>,
) -> io::Result<T> {
    if let Some(Ok(result)) = slot.as_mut().map(&work) {
        return Ok(result);
    }
    *slot = None;
    let attempt = Reader::start(objects).and_then(|mut reader| Ok((work(&mut reader)?, reader)));
    let (result, reader) = attempt.map_err(|error| {
        io::Error::other(format!(
            "cannot read {}: {error}",
            objects.git_dir.display()
        ))
    })?;
    *slot = Some(reader);
    Ok(result)
}

impl Object {
    fn weight(&self) -> u32 {
        /// About what an entry or an object takes beside its contents.
        const OVERHEAD: u64 = 200;
        let bytes = match self {
            Self::Folder(folder) => folder.len() as u64 * OVERHEAD,
            Self::Blob(blob) => blob.size(),
        };
        (OVERHEAD + bytes.min(LARGEST_IN_MEMORY * 4)) as u32
    }
}

/// Each entry is a mode in octal, a space, a name, a NUL and an id in binary.
fn read_folder(header: &Header, contents: &mut dyn Read) -> io::Result<Object> {
    let mut contents = BufReader::new(contents);
    let mut folder = Folder::new();
    let mut label = Vec::new();
    let mut id = vec![0; header.id.0.len() / 2];
    while contents.read_until(0, &mut label)? > 0 {
        contents.read_exact(&mut id)?;
        label.pop();
        if let Some((mode, name)) = str::from_utf8(&label).ok().and_then(|l| l.split_once(' ')) {
            let entry = Entry {
                mode: u32::from_str_radix(mode, 8).map_err(io::Error::other)?,
                id: ObjectId(hex::encode(&id).into()),
            };
            // Git itself would check none of these out.
            if !matches!(name, "" | "." | "..") && !name.contains('/') {
                folder.insert(name.into(), entry);
            }
        }
        label.clear();
    }
    Ok(Object::Folder(folder.into()))
}

struct Header {
    id: ObjectId,
    size: u64,
}

struct Reader {
    process: Child,
    requests: ChildStdin,
    answers: BufReader<ChildStdout>,
}

impl Reader {
    fn start(objects: &Objects) -> io::Result<Self> {
        let mut process = program::git(&objects.git_dir)?
            .args(["cat-file", "--batch"])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()?;
        Ok(Self {
            requests: process.stdin.take().expect("it is piped"),
            answers: BufReader::new(process.stdout.take().expect("it is piped")),
            process,
        })
    }

    /// Follows `id` to an object of `kind`, which `decode` must read to its end.
    fn read<T>(
        &mut self,
        id: &ObjectId,
        kind: &str,
        decode: impl FnOnce(Header, &mut dyn Read) -> io::Result<T>,
    ) -> io::Result<Option<T>> {
        self.requests
            .write_all(format!("{}^{{{kind}}}\n", id.0).as_bytes())?;
        let mut line = String::new();
        self.answers.read_line(&mut line)?;
        let header = match Vec::from_iter(line.split_whitespace())[..] {
            [_, "missing" | "ambiguous"] => return Ok(None),
            [id, _, size] => ObjectId::new(id).zip(size.parse().ok()),
            _ => None,
        };
        let (id, size) = header.ok_or_else(|| io::Error::other("git cat-file has stopped"))?;
        let decoded = decode(Header { id, size }, &mut (&mut self.answers).take(size))?;
        // The newline after the contents shows that they were not cut short.
        self.answers.read_exact(&mut [0])?;
        Ok(Some(decoded))
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

impl Blob {
    pub(super) fn size(&self) -> u64 {
        match self {
            Self::Small(bytes) => bytes.len() as u64,
            Self::Large { size, .. } => *size,
        }
    }
}

impl Address for Blob {
    fn open(&self) -> io::Result<Box<dyn Contents>> {
        Ok(match self {
            Self::Small(bytes) => Box::new(Cursor::new(bytes.clone())),
            Self::Large { file, .. } => Box::new(SharedFile {
                file: file.clone(),
                position: 0,
            }),
        })
    }
}

/// The contents stay out, because they may be pillar.
impl fmt::Debug for Blob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Blob({} bytes)", self.size())
    }
}

/// One of several readers of an open file, with a position of its own.
struct SharedFile {
    file: Arc<Mutex<File>>,
    position: u64,
}

impl SharedFile {
    fn in_turn<T>(&mut self, work: impl FnOnce(&mut File) -> io::Result<T>) -> io::Result<T> {
        let mut file = self.file.lock();
        file.seek(SeekFrom::Start(self.position))?;
        let result = work(&mut file)?;
        self.position = file.stream_position()?;
        Ok(result)
    }
}

impl Read for SharedFile {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.in_turn(|file| file.read(buffer))
    }
}

impl Seek for SharedFile {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.in_turn(|file| file.seek(to))
    }
}
