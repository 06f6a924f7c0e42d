//! The file server: what minions fetch as `salt://NAME`. Every method blocks, and none writes.

mod listings;
mod settings;
#[cfg(test)]
mod tests;

use std::io::{self, Read, Seek, SeekFrom};
use std::sync::Arc;
use std::time::{Duration, Instant};

use moka::sync::Cache;
use salt_rs_model::{Config, ConfigError, Fields, HashType, Value};
use salt_rs_roots::{FileInfo, FileSource, Listing, Purpose, Snapshot, Version};

use listings::Listings;
pub(crate) use listings::SharedListing;
pub(crate) use settings::FileSettings;

const MAX_HASHES: u64 = 100_000;
/// A file that has just changed has no version yet, so its hash cannot be shared. If it is larger than
/// this, waiting for one is cheaper than hashing it for every minion.
const LARGEST_HASHED_AT_ONCE: u64 = 8 << 20;
const LONGEST_WAIT_FOR_VERSION: Duration = Duration::from_millis(3200);
const VERSION_POLL: Duration = Duration::from_millis(100);

/// Why the file server has no answer. The source's message says what could not be read.
#[derive(Debug, thiserror::Error)]
pub(crate) enum FileError {
    /// It is unknown whether a file or an environment exists.
    #[error(transparent)]
    Lookup(io::Error),
    /// A listing is missing, in whole or in part.
    #[error(transparent)]
    List(Arc<io::Error>),
    /// A file exists, and its contents cannot be read.
    #[error(transparent)]
    Read(io::Error),
}

/// A file, with the digest of its contents.
#[derive(Debug)]
pub(crate) struct HashedFile {
    pub(crate) file: FileInfo,
    /// In hexadecimal, of the server's [`hash_type`](FileServer::hash_type).
    pub(crate) digest: String,
}

/// Up to `file_buffer_size` bytes of a file.
#[derive(Debug)]
pub(crate) struct Chunk {
    pub(crate) name: String,
    /// Empty past the end of the file.
    pub(crate) data: Vec<u8>,
}

/// Serves the files of one source, less those that `file_ignore_glob` and `file_ignore_regex` hide.
pub(crate) struct FileServer {
    settings: FileSettings,
    source: Arc<dyn FileSource>,
    /// By the file's description and version.
    digests: Cache<(String, Version), String>,
    listings: Listings,
}

/// A file that may be served, and the snapshot that can open it.
struct Found {
    snapshot: Arc<dyn Snapshot>,
    file: FileInfo,
}

impl FileServer {
    pub(crate) fn from_config(config: &Config) -> Result<Self, ConfigError> {
        let settings = FileSettings::from_config(config)?;
        let source = salt_rs_roots::source_from_config(config, Purpose::Files)?;
        Ok(Self::new(settings, source))
    }

    pub(crate) fn new(settings: FileSettings, source: Arc<dyn FileSource>) -> Self {
        Self {
            settings,
            source,
            digests: Cache::new(MAX_HASHES),
            listings: Listings::new(),
        }
    }

    pub(crate) fn hash_type(&self) -> HashType {
        self.settings.hash_type
    }

    pub(crate) fn environments(&self) -> Result<Vec<String>, FileError> {
        self.source.environments().map_err(FileError::Lookup)
    }

    /// The master's settings that shape a state run. Their `file_roots` names no folders.
    pub(crate) fn state_settings(&self) -> Result<Fields, FileError> {
        let environments = self.environments()?.into_iter();
        let roots = Fields::from_iter(environments.map(|name| (name, Value::List(Vec::new()))));
        Ok(self.settings.for_states.clone().with("file_roots", roots))
    }

    /// The names that start with the text `prefix`.
    pub(crate) fn list(
        &self,
        environment: &str,
        prefix: &str,
    ) -> Result<Arc<SharedListing>, FileError> {
        let list = || match self.source.snapshot(environment)? {
            Some(snapshot) => Ok(snapshot.list(prefix)?),
            None => Ok(Listing::default()),
        };
        let listing = self
            .listings
            .current(environment, prefix, &self.settings, list);
        listing.map_err(FileError::List)
    }

    pub(crate) fn stat(
        &self,
        environment: &str,
        name: &str,
    ) -> Result<Option<FileInfo>, FileError> {
        Ok(self.find(environment, name)?.map(|found| found.file))
    }

    pub(crate) fn hash(
        &self,
        environment: &str,
        name: &str,
    ) -> Result<Option<HashedFile>, FileError> {
        let Some(found) = self.find_settled(environment, name)? else {
            return Ok(None);
        };
        let digest = self.digest(&found).map_err(FileError::Read)?;
        Ok(Some(HashedFile {
            file: found.file,
            digest,
        }))
    }

    /// The part of a file that starts `offset` bytes in.
    pub(crate) fn chunk(
        &self,
        environment: &str,
        name: &str,
        offset: u64,
    ) -> Result<Option<Chunk>, FileError> {
        let Some(found) = self.find(environment, name)? else {
            return Ok(None);
        };
        let data = self.read_chunk(&found, offset).map_err(FileError::Read)?;
        Ok(Some(Chunk {
            name: found.file.name,
            data,
        }))
    }

    fn snapshot(&self, environment: &str) -> Result<Option<Arc<dyn Snapshot>>, FileError> {
        self.source.snapshot(environment).map_err(FileError::Lookup)
    }

    fn find(&self, environment: &str, name: &str) -> Result<Option<Found>, FileError> {
        let Some(snapshot) = self.snapshot(environment)? else {
            return Ok(None);
        };
        let Some(file) = snapshot.stat(name).map_err(FileError::Lookup)? else {
            return Ok(None);
        };
        // The description has links resolved, so a link cannot expose an ignored file.
        if self.settings.ignores(&file.name) || self.settings.ignores(&file.description) {
            return Ok(None);
        }
        Ok(Some(Found { snapshot, file }))
    }

    fn find_settled(&self, environment: &str, name: &str) -> Result<Option<Found>, FileError> {
        let start = Instant::now();
        loop {
            let found = self.find(environment, name)?;
            let is_worth_a_wait = |Found { file, .. }: &Found| {
                file.version.is_none() && file.size > LARGEST_HASHED_AT_ONCE
            };
            if !found.as_ref().is_some_and(is_worth_a_wait)
                || start.elapsed() > LONGEST_WAIT_FOR_VERSION
            {
                return Ok(found);
            }
            std::thread::sleep(VERSION_POLL);
        }
    }

    /// Callers that ask for one version at once wait for one reading of it.
    fn digest(&self, Found { snapshot, file }: &Found) -> io::Result<String> {
        let hash = || self.hash_type().hex_of_stream(snapshot.open(file)?);
        let Some(version) = file.version.clone() else {
            return hash();
        };
        let digest = self
            .digests
            .try_get_with((file.description.clone(), version), hash);
        digest.map_err(|error| io::Error::new(error.kind(), error))
    }

    fn read_chunk(&self, Found { snapshot, file }: &Found, offset: u64) -> io::Result<Vec<u8>> {
        let mut contents = snapshot.open(file)?;
        contents.seek(SeekFrom::Start(offset.min(file.size)))?;
        let expected = file
            .size
            .saturating_sub(offset)
            .min(self.settings.chunk_bytes);
        let mut data = Vec::with_capacity(expected as usize);
        contents
            .take(self.settings.chunk_bytes)
            .read_to_end(&mut data)?;
        Ok(data)
    }
}
