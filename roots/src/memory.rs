//! A source for tests, which touches no disk.

use std::collections::BTreeMap;
use std::io::{self, Cursor};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use indexmap::IndexMap;
use parking_lot::Mutex;

use crate::name::normalised;
use crate::source::Address;
use crate::{
    Basis, Contents, FileInfo, FileSource, Listing, PartialListing, Snapshot, Stat, Version,
};

/// Files in memory. The default has no environments.
#[derive(Default)]
pub struct MemorySource {
    environments: Mutex<IndexMap<String, BTreeMap<String, Entry>>>,
    writes: Arc<AtomicUsize>,
    opens: Arc<AtomicUsize>,
}

#[derive(Clone)]
enum Entry {
    File {
        contents: Arc<[u8]>,
        version: Version,
    },
    Unreadable,
}

impl MemorySource {
    /// Adds or replaces a file. Earlier snapshots do not see it.
    pub fn write(&self, environment: &str, name: &str, contents: impl AsRef<[u8]>) {
        let serial = self.writes.load(Ordering::Relaxed);
        let file = Entry::File {
            contents: contents.as_ref().into(),
            version: Version(serial.to_le_bytes().into()),
        };
        self.insert(environment, name, file);
    }

    /// Makes it an error to look `name` up or to list it.
    pub fn make_unreadable(&self, environment: &str, name: &str) {
        self.insert(environment, name, Entry::Unreadable);
    }

    /// How many times a file has been opened.
    pub fn opens(&self) -> usize {
        self.opens.load(Ordering::Relaxed)
    }

    fn insert(&self, environment: &str, name: &str, entry: Entry) {
        let mut environments = self.environments.lock();
        let entries = environments.entry(environment.into()).or_default();
        entries.insert(name.into(), entry);
        self.writes.fetch_add(1, Ordering::Relaxed);
    }
}

impl FileSource for MemorySource {
    fn environments(&self) -> io::Result<Vec<String>> {
        Ok(self.environments.lock().keys().cloned().collect())
    }

    fn snapshot(&self, environment: &str) -> io::Result<Option<Arc<dyn Snapshot>>> {
        let revision = Revision {
            seen: self.writes.load(Ordering::Relaxed),
            writes: self.writes.clone(),
        };
        let Some(entries) = self.environments.lock().get(environment).cloned() else {
            return Ok(None);
        };
        Ok(Some(Arc::new(MemorySnapshot {
            origin: format!("memory:{environment}"),
            entries,
            revision,
            opens: self.opens.clone(),
        })))
    }
}

#[derive(Clone, Debug)]
struct Revision {
    seen: usize,
    writes: Arc<AtomicUsize>,
}

impl Basis for Revision {
    fn still_holds(&self) -> bool {
        self.writes.load(Ordering::Relaxed) == self.seen
    }
}

struct MemorySnapshot {
    revision: Revision,
    origin: String,
    entries: BTreeMap<String, Entry>,
    opens: Arc<AtomicUsize>,
}

impl MemorySnapshot {
    fn describe(&self, name: &str) -> String {
        format!("{}/{name}", self.origin)
    }

    fn unreadable(&self, name: &str) -> io::Error {
        io::Error::other(format!("{}: it cannot be read", self.describe(name)))
    }
}

#[derive(Debug)]
struct Counted {
    contents: Arc<[u8]>,
    opens: Arc<AtomicUsize>,
}

impl Address for Counted {
    fn open(&self) -> io::Result<Box<dyn Contents>> {
        self.opens.fetch_add(1, Ordering::Relaxed);
        Ok(Box::new(Cursor::new(self.contents.clone())))
    }
}

impl Snapshot for MemorySnapshot {
    fn stat(&self, name: &str) -> io::Result<Option<FileInfo>> {
        let Some(name) = normalised(name) else {
            return Ok(None);
        };
        match self.entries.get(&name) {
            None => Ok(None),
            Some(Entry::Unreadable) => Err(self.unreadable(&name)),
            Some(Entry::File { contents, version }) => Ok(Some(FileInfo {
                description: self.describe(&name),
                size: contents.len() as u64,
                version: Some(version.clone()),
                stat: Stat::regular_file(),
                address: Arc::new(Counted {
                    contents: contents.clone(),
                    opens: self.opens.clone(),
                }),
                name,
            })),
        }
    }

    fn list(&self, prefix: &str) -> Result<Listing, PartialListing> {
        let prefix = prefix.trim_matches('/');
        let mut listing = Listing::default();
        let mut errors = Vec::new();
        for (name, entry) in &self.entries {
            if !name.starts_with(prefix) {
                continue;
            }
            if matches!(entry, Entry::Unreadable) {
                errors.push(self.unreadable(name));
                continue;
            }
            listing.files.insert(name.clone());
            for (end, _) in name.match_indices('/') {
                if end >= prefix.len() {
                    listing.folders.insert(name[..end].into());
                }
            }
        }
        listing.basis = Some(Box::new(self.revision.clone()));
        listing.unless(errors)
    }

    fn origins(&self) -> Vec<String> {
        vec![self.origin.clone()]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::conformance::{self, Fixture};

    impl Fixture for MemorySource {
        fn write(&self, environment: &str, name: &str, contents: &str) {
            Self::write(self, environment, name, contents);
        }

        fn make_unreadable(&self, environment: &str, name: &str) {
            Self::make_unreadable(self, environment, name);
        }

        fn source(&self) -> &dyn FileSource {
            self
        }
    }

    conformance::suite!(MemorySource::default());
}
