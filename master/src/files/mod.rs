//! The file server: what minions fetch as `salt://NAME`. Every method blocks.

mod listings;
mod settings;
#[cfg(test)]
mod tests;
mod uploads;

use std::io::{self, Read, Seek, SeekFrom};
use std::sync::Arc;
use std::time::{Duration, Instant};

use moka::sync::Cache;
use salt_rs_model::{Fields, HashType, Value};
use salt_rs_roots::{FileInfo, FileSource, Listing, Version};

use listings::Listings;
pub(crate) use listings::SharedListing;
pub(crate) use settings::FileSettings;
pub(crate) use uploads::{Upload, UploadError, Uploads};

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

/// Serves the files of one source.
pub(crate) struct FileServer {
    settings: FileSettings,
    source: Arc<dyn FileSource>,
    /// By the file's description and version.
    digests: Cache<(String, Version), String>,
    listings: Listings,
}

impl FileServer {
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
        let listing = self.listings.current(environment, prefix, list);
        listing.map_err(FileError::List)
    }

    pub(crate) fn stat(
        &self,
        environment: &str,
        name: &str,
    ) -> Result<Option<FileInfo>, FileError> {
        let stat = || match self.source.snapshot(environment)? {
            Some(snapshot) => snapshot.stat(name),
            None => Ok(None),
        };
        stat().map_err(FileError::Lookup)
    }

    pub(crate) fn hash(
        &self,
        environment: &str,
        name: &str,
    ) -> Result<Option<HashedFile>, FileError> {
        let Some(file) = self.stat_settled(environment, name)? else {
            return Ok(None);
        };
        let digest = self.digest(&file).map_err(FileError::Read)?;
        Ok(Some(HashedFile { file, digest }))
    }

    /// The part of a file that starts `offset` bytes in.
    pub(crate) fn chunk(
        &self,
        environment: &str,
        name: &str,
        offset: u64,
    ) -> Result<Option<Chunk>, FileError> {
        let Some(file) = self.stat(environment, name)? else {
            return Ok(None);
        };
        let data = self.read_chunk(&file, offset).map_err(FileError::Read)?;
        Ok(Some(Chunk {
            name: file.name,
            data,
        }))
    }

    fn stat_settled(&self, environment: &str, name: &str) -> Result<Option<FileInfo>, FileError> {
        let start = Instant::now();
        loop {
            let found = self.stat(environment, name)?;
            let is_worth_a_wait =
                |file: &FileInfo| file.version.is_none() && file.size > LARGEST_HASHED_AT_ONCE;
            if !found.as_ref().is_some_and(is_worth_a_wait)
                || start.elapsed() > LONGEST_WAIT_FOR_VERSION
            {
                return Ok(found);
            }
            std::thread::sleep(VERSION_POLL);
        }
    }

    /// Callers that ask for one version at once wait for one reading of it.
    fn digest(&self, file: &FileInfo) -> io::Result<String> {
        let hash = || self.hash_type().hex_of_stream(file.open()?);
        let Some(version) = file.version.clone() else {
            return hash();
        };
        let digest = self
            .digests
            .try_get_with((file.description.clone(), version), hash);
        digest.map_err(|error| io::Error::new(error.kind(), error))
    }

    fn read_chunk(&self, file: &FileInfo, offset: u64) -> io::Result<Vec<u8>> {
        let mut contents = file.open()?;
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
