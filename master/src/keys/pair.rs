//! Key pairs on disk: `NAME.pem` and `NAME.pub`.

use std::error::Error;
use std::io;
use std::path::{Path, PathBuf};

use salt_rs_fleet::{FleetError, FleetErrorKind};
use salt_rs_model::{Config, ConfigError, files, text};
use salt_rs_wire::{InvalidKey, PrivateKey, PublicKey};
use tracing::warn;

/// The setting that holds the passphrase of the master's key.
pub(super) const KEY_PASS: &str = "key_pass";
/// The setting that holds the passphrase of the key that signs the master's.
pub(super) const SIGNING_KEY_PASS: &str = "signing_key_pass";

/// The files of one pair, whether or not they exist.
pub(super) struct Pair {
    pub(super) private: PathBuf,
    public: PathBuf,
}

/// How a private key is protected on disk.
pub(super) struct Protection {
    setting: &'static str,
    passphrase: Option<String>,
}

impl Protection {
    pub(super) const NONE: Self = Self {
        setting: KEY_PASS,
        passphrase: None,
    };

    pub(super) fn from_config(config: &Config, setting: &'static str) -> Result<Self, ConfigError> {
        let passphrase = config.text(setting)?.filter(|text| !text.is_empty());
        Ok(Self {
            setting,
            passphrase,
        })
    }

    fn open(&self, pem: &str) -> Result<PrivateKey, InvalidKey> {
        match &self.passphrase {
            Some(passphrase) => PrivateKey::from_encrypted_pem(pem, passphrase),
            None => PrivateKey::from_pem(pem),
        }
    }

    fn seal(&self, key: &PrivateKey) -> Result<String, InvalidKey> {
        match &self.passphrase {
            Some(passphrase) => key.to_encrypted_pem(passphrase),
            None => key.to_pem(),
        }
    }

    fn explain(&self, error: InvalidKey) -> String {
        let setting = self.setting;
        match (error, &self.passphrase) {
            (InvalidKey::Encrypted, _) => format!("it has a passphrase, and {setting} is not set"),
            (_, Some(_)) => format!("{setting} is set, and {error}"),
            (_, None) => error.to_string(),
        }
    }
}

impl Pair {
    pub(super) fn new(dir: &Path, name: &str) -> Self {
        Self {
            private: dir.join(format!("{name}.pem")),
            public: dir.join(format!("{name}.pub")),
        }
    }

    /// Whether there is any sign of the pair. A broken link or a lone public half is one.
    pub(super) fn has_trace(&self) -> Result<bool, FleetError> {
        Ok(is_there(&self.private)? || is_there(&self.public)?)
    }

    pub(super) fn read(&self, protection: &Protection) -> Result<PrivateKey, FleetError> {
        let path = &self.private;
        let pem = text::read(path).map_err(|error| unusable(path, error))?;
        (protection.open(&pem)).map_err(|error| unusable(path, protection.explain(error)))
    }

    /// Writes the public half if it is missing. One that belongs to another key is left alone.
    pub(super) fn complete(&self, key: &PublicKey) -> Result<(), FleetError> {
        let path = &self.public;
        match text::read_if_present(path).map_err(|error| unusable(path, error))? {
            Some(text) if key.is_in(&text) => {}
            Some(_) => warn!(
                "{} is not the public half of {}, and is not used",
                path.display(),
                self.private.display()
            ),
            None => self
                .write_public(key)
                .map_err(|error| unusable(path, error))?,
        }
        Ok(())
    }

    /// Writes a new pair. It never replaces a private key.
    pub(super) fn generate(
        &self,
        bits: usize,
        protection: &Protection,
    ) -> Result<PrivateKey, FleetError> {
        let key =
            PrivateKey::generate(bits).map_err(|error| FleetErrorKind::Call.because(error))?;
        let pem = (protection.seal(&key))
            .map_err(|error| unusable(&self.private, protection.explain(error)))?;
        let write = || {
            // Minions pin the public half, so the private one must outlive a power cut.
            files::create_durably(&self.private, pem.as_bytes(), 0o400)?;
            self.write_public(key.public())
        };
        write().map_err(|error| {
            FleetErrorKind::Operation.in_context("cannot write a new key", error)
        })?;
        Ok(key)
    }

    fn write_public(&self, key: &PublicKey) -> io::Result<()> {
        files::replace(&self.public, key.to_pem().as_bytes(), 0o644)
    }
}

/// Whether `path` names anything, a broken link included.
fn is_there(path: &Path) -> Result<bool, FleetError> {
    let found = files::if_present(path.symlink_metadata());
    Ok(found.map_err(|error| unusable(path, error))?.is_some())
}

pub(super) fn unusable(
    path: &Path,
    problem: impl Into<Box<dyn Error + Send + Sync>>,
) -> FleetError {
    FleetErrorKind::Config.in_context(format!("cannot use the key in {}", path.display()), problem)
}

/// The names of the files directly in `dir`, sorted.
pub(super) fn file_names(dir: &Path) -> io::Result<Vec<String>> {
    let entries = files::if_present(fs_err::read_dir(dir))?;
    let mut names = Vec::new();
    for entry in entries.into_iter().flatten() {
        let entry = entry?;
        if !entry.path().is_dir() {
            names.push(entry.file_name().to_string_lossy().into_owned());
        }
    }
    names.sort_unstable();
    Ok(names)
}

/// Each key file directly in `dir`, by name. A private key stands for its public half.
pub(super) fn public_halves(config: &Config, dir: &Path) -> io::Result<Vec<(String, String)>> {
    // A passphrase that cannot be read costs one fingerprint, and not the whole listing.
    let protections = Vec::from_iter(
        [KEY_PASS, SIGNING_KEY_PASS]
            .into_iter()
            .filter_map(|setting| Protection::from_config(config, setting).ok()),
    );
    let public_half = |pem: &str| {
        let opened = protections.iter().map(|protection| protection.open(pem));
        let key = opened
            .chain([PrivateKey::from_pem(pem)])
            .find_map(Result::ok);
        key.map(|key| key.public().to_pem()).unwrap_or_default()
    };
    let mut found = Vec::new();
    for name in file_names(dir)? {
        let path = dir.join(&name);
        let is_private = name.ends_with(".pem");
        if (is_private || name.ends_with(".pub")) && path.is_file() {
            let text = text::read(&path)?;
            found.push((name, if is_private { public_half(&text) } else { text }));
        }
    }
    Ok(found)
}
