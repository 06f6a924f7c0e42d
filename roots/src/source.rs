//! The traits that every source of files implements, and the values that they return.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::io::{self, Read, Seek};
use std::sync::Arc;

/// The environment that stands for every one which is not named.
pub const ANY_ENVIRONMENT: &str = "__env__";

/// Files, by environment and name.
///
/// Every source, with its [snapshots](Snapshot), makes these promises:
///
/// - **Absence is an answer, and failure is not.** `None` and a short listing mean that nothing is
///   there. Whatever cannot be read is an error, and its message says what that was.
/// - **No name leads outside.** Names and environments come from minions. One that is absolute, or
///   holds `..` or a NUL, finds nothing.
/// - **Names are relative**, with `/` between their parts. A `.` part or a doubled `/` is ignored.
/// - **Nothing is written.** Any method may block.
pub trait FileSource: Send + Sync {
    /// The names of the environments, in the order that pillar is merged in.
    /// [`ANY_ENVIRONMENT`] may be among them.
    fn environments(&self) -> io::Result<Vec<String>>;

    /// The files of `environment`, or `None` if there is no such environment.
    fn snapshot(&self, environment: &str) -> io::Result<Option<Arc<dyn Snapshot>>>;
}

/// The files of one environment.
///
/// A snapshot is never older than the call that made it. It shows one revision if the source has
/// revisions. Folders on a disk have none, so there it shows later edits too.
pub trait Snapshot: Send + Sync {
    /// The regular file called `name`. A folder gives `None`.
    fn stat(&self, name: &str) -> io::Result<Option<FileInfo>>;

    /// The names that start with the text `prefix`, less any `/` at its ends.
    fn list(&self, prefix: &str) -> Result<Listing, PartialListing>;

    /// A description of each place that the files come from, in the order that they are searched.
    fn origins(&self) -> Vec<String>;
}

/// An open file.
pub trait Contents: Read + Seek + Send {}

impl<T: Read + Seek + Send> Contents for T {}

/// What a source knows of a regular file.
#[derive(Clone, Debug)]
pub struct FileInfo {
    /// The name in its environment, with no `.` part or doubled `/`.
    pub name: String,
    /// Where an operator would find the file. This is text to show or match, and not to open.
    pub description: String,
    /// The length in bytes.
    pub size: u64,
    /// `None` if the source could miss the next change, so that nothing may be cached.
    pub version: Option<Version>,
    /// What a minion is told about the file.
    pub stat: Stat,
    pub(crate) address: Arc<dyn Address>,
}

impl FileInfo {
    /// The contents of the file.
    pub fn open(&self) -> io::Result<Box<dyn Contents>> {
        self.address.open()
    }
}

/// How a source finds the contents of a file again.
pub(crate) trait Address: Debug + Send + Sync {
    fn open(&self) -> io::Result<Box<dyn Contents>>;
}

/// Two files with the same description and the same version have the same contents.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Version(pub(crate) Vec<u8>);

/// The numbers of Python's `os.stat`, less the size. One that a source does not have is 0.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[expect(missing_docs, reason = "the fields are those of `os.stat`")]
pub struct Stat {
    pub mode: u32,
    pub ino: u64,
    pub dev: u64,
    pub nlink: u64,
    pub uid: u32,
    pub gid: u32,
    pub atime: i64,
    pub mtime: i64,
    pub ctime: i64,
}

impl Stat {
    /// A regular file that anyone may read.
    #[cfg(any(test, feature = "testing", not(unix)))]
    pub(crate) fn regular_file() -> Self {
        Self {
            mode: 0o100644,
            nlink: 1,
            ..Self::default()
        }
    }
}

/// The names in an environment.
#[derive(Debug, Default)]
pub struct Listing {
    /// Everything that is not a folder.
    pub files: BTreeSet<String>,
    /// Every folder.
    pub folders: BTreeSet<String>,
    /// The folders with nothing inside.
    pub empty_folders: BTreeSet<String>,
    /// The links that a minion can make again, with their targets.
    pub links: BTreeMap<String, String>,
    /// A description of each link that was left out, because it leads out of the source.
    pub escaping_links: Vec<String>,
    /// `None` if the source cannot tell whether the listing is still right.
    pub basis: Option<Box<dyn Basis>>,
}

/// What a [`Listing`] was made from.
pub trait Basis: Debug + Send + Sync {
    /// Whether a new snapshot would give the same listing. In doubt it is `false`. This may block.
    fn still_holds(&self) -> bool;
}

/// The basis of a listing that no change can alter.
#[derive(Debug)]
pub(crate) struct Unchanging;

impl Basis for Unchanging {
    fn still_holds(&self) -> bool {
        true
    }
}

/// A listing of which some part could not be read.
#[derive(Debug)]
pub struct PartialListing {
    /// The names that could be read.
    pub readable: Box<Listing>,
    /// An error for each part that could not.
    pub errors: Vec<io::Error>,
}

impl Listing {
    /// Adds the names of a source that is searched after this one's. Its basis is returned.
    pub(crate) fn add(&mut self, later: Self) -> Option<Box<dyn Basis>> {
        for (name, target) in later.links {
            if !self.files.contains(&name) {
                self.links.entry(name).or_insert(target);
            }
        }
        self.files.extend(later.files);
        self.folders.extend(later.folders);
        self.empty_folders.extend(later.empty_folders);
        self.escaping_links.extend(later.escaping_links);
        later.basis
    }

    /// Keeps the names for which `rename` gives one, under that.
    pub(crate) fn renamed(self, rename: impl Fn(String) -> Option<String>) -> Self {
        let all = |names: BTreeSet<String>| names.into_iter().filter_map(&rename).collect();
        let link = |(name, target)| Some((rename(name)?, target));
        Self {
            files: all(self.files),
            folders: all(self.folders),
            empty_folders: all(self.empty_folders),
            links: self.links.into_iter().filter_map(link).collect(),
            ..self
        }
    }

    /// What could be read of the `result` of a listing, and the errors for the rest.
    pub(crate) fn with_errors(result: Result<Self, PartialListing>) -> (Self, Vec<io::Error>) {
        match result {
            Ok(listing) => (listing, Vec::new()),
            Err(partial) => (*partial.readable, partial.errors),
        }
    }

    /// The result of a listing that met `errors`.
    pub(crate) fn unless(self, errors: Vec<io::Error>) -> Result<Self, PartialListing> {
        if errors.is_empty() {
            return Ok(self);
        }
        Err(PartialListing {
            readable: Box::new(self),
            errors,
        })
    }
}

/// A listing of which nothing could be read.
impl From<io::Error> for PartialListing {
    fn from(error: io::Error) -> Self {
        Self {
            readable: Box::default(),
            errors: vec![error],
        }
    }
}

/// Keeps the first error.
impl From<PartialListing> for io::Error {
    fn from(partial: PartialListing) -> Self {
        let first = partial.errors.into_iter().next();
        first.unwrap_or_else(|| Self::other("the listing is incomplete"))
    }
}
