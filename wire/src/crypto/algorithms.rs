//! The digests that a minion may choose for RSA.

use salt_rs_model::{Config, ConfigError, Fields, View};

use crate::WireError;

/// The digest inside OAEP or a PKCS#1 v1.5 signature.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Digest {
    /// SHA-1, which is Salt's default.
    #[default]
    Sha1,
    /// SHA-224, for hosts in FIPS mode.
    Sha224,
}

type Names = [(&'static str, Digest); 2];
const ENCRYPTION: Names = [("OAEP-SHA1", Digest::Sha1), ("OAEP-SHA224", Digest::Sha224)];
const SIGNING: Names = [
    ("PKCS1v15-SHA1", Digest::Sha1),
    ("PKCS1v15-SHA224", Digest::Sha224),
];

impl Digest {
    /// The digest of the signing algorithm in the setting `name`.
    pub fn for_signing(config: &Config, name: &str) -> Result<Self, ConfigError> {
        Ok(config.choice(name, &SIGNING)?.unwrap_or_default())
    }

    pub(crate) fn signing_name(self) -> &'static str {
        SIGNING[self as usize].0
    }

    pub(crate) fn signing_in(message: View<'_>) -> Result<Self, WireError> {
        Self::named(message, "sig_algo", SIGNING).ok_or(WireError::Algorithm("sig"))
    }

    fn named(message: View<'_>, field: &str, names: Names) -> Option<Self> {
        let Some(name) = message.get(field) else {
            return Some(Self::default());
        };
        let (_, digest) = names.into_iter().find(|(known, _)| name.is_text(known))?;
        Some(digest)
    }
}

/// A minion's choice, which the master follows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Algorithms {
    /// The digest for encrypting the keys that the master hands over.
    pub encryption: Digest,
    /// The digest for the master's signatures.
    pub signing: Digest,
}

impl Algorithms {
    /// A minion's `encryption_algorithm` and `signing_algorithm`.
    pub fn from_config(config: &Config) -> Result<Self, ConfigError> {
        Ok(Self {
            encryption: config
                .choice("encryption_algorithm", &ENCRYPTION)?
                .unwrap_or_default(),
            signing: Digest::for_signing(config, "signing_algorithm")?,
        })
    }

    pub(crate) fn named_in(message: View<'_>) -> Result<Self, WireError> {
        let encryption = Digest::named(message, "enc_algo", ENCRYPTION);
        Ok(Self {
            signing: Digest::signing_in(message)?,
            encryption: encryption.ok_or(WireError::Algorithm("enc"))?,
        })
    }

    pub(crate) fn add_to(self, message: Fields) -> Fields {
        message
            .with("enc_algo", ENCRYPTION[self.encryption as usize].0)
            .with("sig_algo", self.signing.signing_name())
    }
}
