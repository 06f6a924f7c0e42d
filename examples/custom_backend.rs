//! salt-rs with a fifth backend, written against the public API alone.
//!
//! Put `cache: flatdir` and `flatdir.path: /some/dir` in a master config, then:
//!
//! ```text
//! cargo run --example custom_backend -- -c CONFIG_DIR run cache.migrate dst_driver=flatdir
//! cargo run --example custom_backend -- -c CONFIG_DIR -G 'os:Ubuntu'
//! ```

use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};
use salt_rs::Registry;
use salt_rs_cache::{
    Address, Bank, Bytes, CacheBackend, CacheError, Capabilities, ErrorKind, Listing, Location,
    Timestamp, async_trait,
};
use salt_rs_model::{Config, ConfigError};

fn main() -> ExitCode {
    salt_rs::main(&Registry::builtin().with("flatdir", FlatDir::from_config))
}

const ESCAPED: &AsciiSet = &CONTROLS.add(b'%').add(b'/').add(b',');

/// Every entry is the file `<bank>,<key>` in one directory.
///
/// It has only the required methods, and it blocks, to stay short. Timeouts and retries come from
/// the registry.
struct FlatDir {
    dir: PathBuf,
    location: Location,
}

impl FlatDir {
    fn from_config(config: &Config) -> Result<Self, ConfigError> {
        let dir = config.text("flatdir.path")?;
        let dir = dir.ok_or_else(|| config.error("flatdir.path", "is required"))?;
        Ok(Self {
            location: Location::new("flatdir", &dir),
            dir: dir.into(),
        })
    }

    fn path(&self, address: &Address) -> PathBuf {
        let [bank, key] = [address.bank().as_str(), address.key().as_str()]
            .map(|name| utf8_percent_encode(name, ESCAPED));
        self.dir.join(format!("{bank},{key}"))
    }

    fn addresses(&self) -> Result<Vec<Address>, CacheError> {
        let files = fs::read_dir(&self.dir).and_then(Iterator::collect::<io::Result<Vec<_>>>);
        let files = self.unless_absent(files)?.unwrap_or_default();
        let addresses = files.iter().filter_map(|file| {
            let name = file.file_name().into_string().ok()?;
            let (bank, key) = name.split_once(',')?;
            let [bank, key] = [bank, key].map(|name| percent_decode_str(name).decode_utf8_lossy());
            Address::new(&bank, &key).ok()
        });
        Ok(addresses.collect())
    }

    fn unless_absent<T>(&self, result: io::Result<T>) -> Result<Option<T>, CacheError> {
        use io::ErrorKind::{InvalidFilename, NotFound};
        match result {
            Err(error) if matches!(error.kind(), NotFound | InvalidFilename) => Ok(None),
            result => result.map(Some).map_err(|error| self.error(&error)),
        }
    }

    fn error(&self, error: &io::Error) -> CacheError {
        match error.kind() {
            io::ErrorKind::InvalidFilename => self.location.error(ErrorKind::Rejected, error),
            _ => self.location.error(ErrorKind::Other, error),
        }
    }
}

#[async_trait]
impl CacheBackend for FlatDir {
    fn location(&self) -> &Location {
        &self.location
    }

    fn capabilities(&self) -> Capabilities {
        let mut capabilities = Capabilities::default();
        // The bank shares the 255 bytes of a file name.
        capabilities.max_key_bytes = Some(200);
        capabilities
    }

    async fn store(&self, address: &Address, value: Bytes) -> Result<(), CacheError> {
        let write = || {
            if Some(address.key().as_str().len()) > self.capabilities().max_key_bytes {
                return Err(io::ErrorKind::InvalidFilename.into());
            }
            fs::create_dir_all(&self.dir)?;
            let mut file = tempfile::NamedTempFile::new_in(&self.dir)?;
            file.write_all(&value)?;
            file.persist(self.path(address))?;
            Ok(())
        };
        write().map_err(|error| self.error(&error))
    }

    async fn fetch(&self, address: &Address) -> Result<Option<Bytes>, CacheError> {
        self.unless_absent(fs::read(self.path(address)).map(Bytes::from))
    }

    async fn updated(&self, address: &Address) -> Result<Option<Timestamp>, CacheError> {
        let modified = fs::metadata(self.path(address)).and_then(|file| file.modified());
        Ok(self
            .unless_absent(modified)?
            .and_then(Timestamp::from_system_time))
    }

    async fn flush(&self, address: &Address) -> Result<bool, CacheError> {
        Ok(self
            .unless_absent(fs::remove_file(self.path(address)))?
            .is_some())
    }

    async fn flush_bank(&self, bank: &Bank) -> Result<bool, CacheError> {
        let mut doomed = self.addresses()?;
        doomed.retain(|address| address.bank().is_within(bank));
        self.flush_many(&doomed).await?;
        Ok(!doomed.is_empty())
    }

    async fn list(&self, bank: Option<&Bank>) -> Result<Listing, CacheError> {
        Ok(Listing::of(bank, self.addresses()?))
    }
}

#[tokio::test]
async fn it_keeps_every_promise() {
    let dir = tempfile::tempdir().unwrap();
    let mut config = Config::default();
    config.set("flatdir.path", dir.path().to_str().unwrap());
    let cache = FlatDir::from_config(&config).unwrap();
    salt_rs_cache::conformance::check(&cache).await.unwrap();
}
