//! The link to the store of a group of masters.
//!
//! All that passes through it is sealed with a key that comes from the masters' key pair, and is bound to
//! the group and to its place. So the store can lose, delay or repeat a value, but not read or forge one.
//! Inside its seal, a value is one byte for its version and then msgpack.

mod health;
mod logs;
mod tables;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use salt_rs_cache::group::GroupStore;
use salt_rs_cache::seal::{Keyring, OpenError};
use salt_rs_cache::{Bytes, CacheError, ErrorKind, Location};
use salt_rs_model::{Config, ConfigError, HashType};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::watch;

use health::Health;
pub use logs::{Cursor, Entries};
pub use tables::Stored;

/// The setting that names the group.
pub const SETTING: &str = "master_group";
const VERSION: u8 = 1;
const MAX_NAME_BYTES: usize = 64;

/// Reads what only the masters of the group know. An error says why it cannot.
pub type ReadSecret = dyn Fn() -> Result<Vec<u8>, String> + Send + Sync;

/// One process's way to its group's store.
pub struct Group {
    name: String,
    store: Arc<dyn GroupStore>,
    read_secret: Box<ReadSecret>,
    /// The keys, and a text that tells them from others.
    keys: OnceLock<(Keyring, String)>,
    timeout: Duration,
    health: watch::Sender<Health>,
}

/// Why a value in the store is of no use.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Unusable {
    /// It does not open.
    #[error(transparent)]
    Seal(#[from] OpenError),
    /// It opens, to something that this release does not write.
    #[error("it was written by another release of salt-rs")]
    OtherRelease,
}

/// The name of the config's group, if it has one.
pub fn name(config: &Config) -> Result<Option<String>, ConfigError> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    match config.nonempty_text(SETTING)? {
        Some(name) if name.len() > MAX_NAME_BYTES || !name.chars().all(is_plain) => {
            let problem =
                format!("expected up to {MAX_NAME_BYTES} letters, digits, '.', '_' and '-'");
            Err(config.error(SETTING, problem))
        }
        name => Ok(name),
    }
}

impl Group {
    /// Neither the store nor the secret is read yet. The store may be silent for `timeout`.
    pub fn new(
        name: String,
        store: Arc<dyn GroupStore>,
        timeout: Duration,
        read_secret: Box<ReadSecret>,
    ) -> Self {
        Self {
            name,
            store,
            read_secret,
            keys: OnceLock::new(),
            timeout,
            health: watch::Sender::default(),
        }
    }

    /// The value of `master_group`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Which store the group has.
    pub fn location(&self) -> &Location {
        self.store.location()
    }

    /// How long the store may be silent before it counts as down.
    pub fn timeout(&self) -> Duration {
        self.timeout
    }

    fn keys_and_fingerprint(&self) -> Result<&(Keyring, String), CacheError> {
        if let Some(keys) = self.keys.get() {
            return Ok(keys);
        }
        let unreadable = |cause| self.location().error(ErrorKind::Misconfigured, cause);
        let secret = (self.read_secret)().map_err(unreadable)?;
        let digest = HashType::SHA256.hex([b"fingerprint", &secret[..]].concat());
        let keys = (Keyring::new(&secret, []), digest[..16].into());
        Ok(self.keys.get_or_init(|| keys))
    }

    /// A text that is the same for masters with the same key pair. It is no secret.
    pub(crate) fn fingerprint(&self) -> Result<&str, CacheError> {
        Ok(&self.keys_and_fingerprint()?.1)
    }

    /// Seals `value` for the two names of its place.
    pub fn seal(&self, [a, b]: [&str; 2], value: &impl Serialize) -> Result<Bytes, CacheError> {
        let mut plain = vec![VERSION];
        rmp_serde::encode::write(&mut plain, value)
            .map_err(|error| self.location().error(ErrorKind::Rejected, error))?;
        Ok(self
            .keys_and_fingerprint()?
            .0
            .seal(&[&self.name, a, b], &plain))
    }

    /// Undoes [`seal`](Self::seal). The outer error is for a secret that cannot be read.
    pub fn open<T: DeserializeOwned>(
        &self,
        [a, b]: [&str; 2],
        sealed: Bytes,
    ) -> Result<Result<T, Unusable>, CacheError> {
        let opened = self
            .keys_and_fingerprint()?
            .0
            .open(&[&self.name, a, b], sealed);
        Ok(opened.map_err(Unusable::from).and_then(|plain| {
            let body = plain.strip_prefix(&[VERSION]);
            let value = body.and_then(|body| rmp_serde::from_slice(body).ok());
            value.ok_or(Unusable::OtherRelease)
        }))
    }

    /// Takes or renews `lease` for `time`, unless another holds it. Says whether `holder` has it.
    pub async fn claim(
        &self,
        lease: &str,
        holder: &str,
        time: Duration,
    ) -> Result<bool, CacheError> {
        self.call(self.store.claim(lease, holder, time)).await
    }
}
