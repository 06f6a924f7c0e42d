//! The digests that the `hash_type` setting can name.

use std::io::{self, Read};

use sha2::digest::DynDigest;

use crate::{Config, ConfigError};

/// A digest, for file hashes, fingerprints and the folders of the job cache.
#[derive(Clone, Copy, Debug)]
pub struct HashType {
    name: &'static str,
    start: fn() -> Box<dyn DynDigest>,
}

impl HashType {
    /// SHA-1, which the protocol uses for topics.
    pub const SHA1: Self = Self::of::<sha1::Sha1>("sha1");
    /// SHA-256, which is Salt's default.
    pub const SHA256: Self = Self::of::<sha2::Sha256>("sha256");
    const ALL: [Self; 6] = [
        Self::of::<md5::Md5>("md5"),
        Self::SHA1,
        Self::of::<sha2::Sha224>("sha224"),
        Self::SHA256,
        Self::of::<sha2::Sha384>("sha384"),
        Self::of::<sha2::Sha512>("sha512"),
    ];

    const fn of<D: DynDigest + Default + 'static>(name: &'static str) -> Self {
        let start = || Box::new(D::default()) as Box<dyn DynDigest>;
        Self { name, start }
    }

    /// The digest that the setting `hash_type` names.
    pub fn from_config(config: &Config) -> Result<Self, ConfigError> {
        let Some(name) = config.text("hash_type")? else {
            return Ok(Self::SHA256);
        };
        Self::from_name(&name).ok_or_else(|| {
            let names = Self::ALL.map(Self::name).join(", ");
            config.error("hash_type", format!("expected one of {names}"))
        })
    }

    /// The digest that Python's `hashlib` calls `name`, in any case.
    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL
            .into_iter()
            .find(|hash| hash.name.eq_ignore_ascii_case(name))
    }

    /// The digest's name, such as `sha256`.
    pub fn name(self) -> &'static str {
        self.name
    }

    /// The digest of `bytes`, in lower-case hex.
    pub fn hex(self, bytes: impl AsRef<[u8]>) -> String {
        let mut digest = (self.start)();
        digest.update(bytes.as_ref());
        hex::encode(digest.finalize())
    }

    /// The digest of a stream of any length, in hex.
    pub fn hex_of_stream(self, mut stream: impl Read) -> io::Result<String> {
        let mut digest = (self.start)();
        let mut buffer = vec![0; 64 << 10];
        loop {
            match stream.read(&mut buffer)? {
                0 => return Ok(hex::encode(digest.finalize())),
                length => digest.update(&buffer[..length]),
            }
        }
    }
}
