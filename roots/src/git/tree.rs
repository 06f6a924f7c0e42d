//! The files of one commit.

use std::fmt::Display;
use std::io;
use std::sync::Arc;

use super::Remote;
use super::objects::{Entry, Folder, ObjectId, Objects};
use crate::name::normalised;
use crate::source::{Address, Unchanging};
use crate::{FileInfo, Listing, PartialListing, Snapshot, Stat, Version};

const KIND_BITS: u32 = 0o170000;
const FOLDER: u32 = 0o040000;
const FILE: u32 = 0o100000;
const LINK: u32 = 0o120000;

/// How many links one name may lead through.
const MAX_LINKS: usize = 100;
const MAX_LINK_BYTES: u64 = 4096;
/// A few folders that hold each other many times can multiply without end.
const MAX_ENTRIES: usize = 1_000_000;

/// What is under `root` in a commit. Links are followed within the whole commit, and submodules are
/// passed over.
pub(super) struct Tree {
    pub(super) remote: Remote,
    /// The ref that led to the commit, for messages.
    pub(super) label: String,
    pub(super) commit: ObjectId,
    /// A [folder name](crate::name::folder).
    pub(super) root: String,
}

impl Tree {
    fn objects(&self) -> &Objects {
        &self.remote.repository.objects
    }

    fn folder(&self, id: &ObjectId) -> io::Result<Arc<Folder>> {
        let objects = self.objects();
        objects.folder(id)?.ok_or_else(|| objects.lacks(id))
    }

    fn describe(&self, name: &str) -> String {
        let separator = if self.root.is_empty() { "" } else { "/" };
        let Self { label, root, .. } = self;
        format!("{} ({label}):{root}{separator}{name}", self.remote.url())
    }

    /// `None` if it is not text, or too long to be a path.
    fn target_of(&self, link: &Entry) -> io::Result<Option<String>> {
        let blob = self.objects().blob(&link.id)?;
        if blob.size() > MAX_LINK_BYTES {
            return Ok(None);
        }
        Ok(io::read_to_string(blob.open()?).ok())
    }

    /// What `name` is under the root, with every link followed. `None` if that is nothing in the commit.
    fn find(&self, name: &str) -> io::Result<Option<Entry>> {
        let top = Entry {
            mode: FOLDER,
            id: self.commit.clone(),
        };
        let parts = self.root.split('/').chain(name.split('/'));
        let mut remaining = Vec::from_iter(parts.rev().map(String::from));
        let mut path = vec![top];
        let mut links = 0;
        while let Some(part) = remaining.pop() {
            let Some(parent) = path.last().filter(|last| last.mode & KIND_BITS == FOLDER) else {
                return Ok(None);
            };
            let entry = match &*part {
                "" | "." => continue,
                ".." => {
                    path.pop();
                    continue;
                }
                name => self.folder(&parent.id)?.get(name).cloned(),
            };
            match entry {
                None => return Ok(None),
                Some(link) if link.mode & KIND_BITS == LINK => {
                    links += 1;
                    match self.target_of(&link)? {
                        Some(target) if links <= MAX_LINKS && !target.starts_with('/') => {
                            remaining.extend(target.rsplit('/').map(String::from))
                        }
                        _ => return Ok(None),
                    }
                }
                Some(entry) => path.push(entry),
            }
        }
        Ok(path.pop())
    }

    /// The root folder, if the commit has it.
    pub(super) fn root_folder(&self) -> io::Result<Option<ObjectId>> {
        let found = self.find("")?;
        let folder = found.filter(|entry| entry.mode & KIND_BITS == FOLDER);
        Ok(folder.map(|entry| entry.id))
    }

    /// An error about the file or the folder `name`.
    fn error_at(&self, name: &str, error: impl Display) -> io::Error {
        io::Error::other(format!("{}: {error}", self.describe(name)))
    }
}

/// One listing of a tree. Only the folders that can hold a wanted name are read.
struct Walk<'a> {
    tree: &'a Tree,
    prefix: &'a str,
    /// Each folder, with what goes before the names in it.
    unvisited: Vec<(String, ObjectId)>,
    listing: Listing,
    errors: Vec<io::Error>,
}

impl Walk<'_> {
    fn run(mut self) -> Result<Listing, PartialListing> {
        let mut seen = 0;
        while let Some((lead, id)) = self.unvisited.pop() {
            match self.tree.folder(&id) {
                Ok(folder) if seen + folder.len() > MAX_ENTRIES => {
                    let problem = format!("past the limit of {MAX_ENTRIES} files in one listing");
                    return Err(self.tree.error_at(&lead, problem).into());
                }
                Ok(folder) => {
                    seen += folder.len();
                    for (name, entry) in &*folder {
                        self.visit(lead.clone() + name, entry);
                    }
                }
                Err(error) => self.errors.push(self.tree.error_at(&lead, error)),
            }
        }
        self.listing.unless(self.errors)
    }

    fn visit(&mut self, name: String, entry: &Entry) {
        let is_listed = name.starts_with(self.prefix);
        match entry.mode & KIND_BITS {
            FOLDER => {
                let lead = format!("{name}/");
                if is_listed || self.prefix.starts_with(&lead) {
                    self.unvisited.push((lead, entry.id.clone()));
                }
                if is_listed {
                    self.listing.folders.insert(name);
                }
            }
            FILE if is_listed => _ = self.listing.files.insert(name),
            LINK if is_listed => match self.tree.target_of(entry) {
                Ok(target) => {
                    (self.listing.links).extend(target.map(|target| (name.clone(), target)));
                    self.listing.files.insert(name);
                }
                Err(error) => self.errors.push(self.tree.error_at(&name, error)),
            },
            _ => {}
        }
    }
}

impl Snapshot for Tree {
    fn stat(&self, name: &str) -> io::Result<Option<FileInfo>> {
        let Some(name) = normalised(name) else {
            return Ok(None);
        };
        let about = |error: io::Error| self.error_at(&name, error);
        let found = self.find(&name).map_err(about)?;
        let Some(Entry { mode, id }) = found.filter(|entry| entry.mode & KIND_BITS == FILE) else {
            return Ok(None);
        };
        let blob = self.objects().blob(&id).map_err(about)?;
        Ok(Some(FileInfo {
            description: self.describe(&name),
            name,
            size: blob.size(),
            version: Some(Version(id.as_str().into())),
            stat: Stat {
                mode,
                nlink: 1,
                ..Stat::default()
            },
            address: Arc::new(blob),
        }))
    }

    fn list(&self, prefix: &str) -> Result<Listing, PartialListing> {
        let walk = Walk {
            tree: self,
            prefix: prefix.trim_matches('/'),
            unvisited: Vec::from_iter(self.root_folder()?.map(|id| (String::new(), id))),
            listing: Listing {
                basis: Some(Box::new(Unchanging)),
                ..Listing::default()
            },
            errors: Vec::new(),
        };
        walk.run()
    }

    fn origins(&self) -> Vec<String> {
        vec![self.describe("")]
    }
}

/// Stands for the files of a remote that has never been fetched. Any of them may exist.
pub(super) struct Unfetched(pub(super) Remote);

impl Snapshot for Unfetched {
    fn stat(&self, _: &str) -> io::Result<Option<FileInfo>> {
        Err(self.0.never_fetched())
    }

    fn list(&self, _: &str) -> Result<Listing, PartialListing> {
        Err(self.0.never_fetched().into())
    }

    fn origins(&self) -> Vec<String> {
        vec![self.0.url().into()]
    }
}
