//! RSA keys. A private-key operation can take milliseconds, so callers keep it off their async threads.

use std::fmt;
use std::ops::RangeInclusive;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use rsa::BoxedUint;
use rsa::pkcs1::{DecodeRsaPrivateKey, DecodeRsaPublicKey, EncodeRsaPrivateKey};
use rsa::pkcs8::{DecodePrivateKey, DecodePublicKey, EncodePublicKey};
use rsa::traits::{PrivateKeyParts, PublicKeyParts};
use salt_rs_model::HashType;

use super::{engine, passphrase};
use crate::{Digest, WireError};

/// The sizes that a key may have. A key string does not fit in a smaller block, and with a larger
/// key a stranger could waste our time.
const BITS: RangeInclusive<usize> = 1024..=8192;

/// Why some text is not a usable key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "each variant's message says what it means")]
pub enum InvalidKey {
    #[error("it is not an RSA key in PEM form")]
    NotAKey,
    #[error("it has a passphrase; 'openssl rsa' removes one")]
    Encrypted,
    #[error("it has no passphrase; 'openssl rsa -aes256' adds one")]
    NotEncrypted,
    #[error("the passphrase does not open it")]
    WrongPassphrase,
    #[error("a passphrase needs a build with the 'openssl' feature")]
    NoCipher,
    #[error("an RSA key must have {} to {} bits", BITS.start(), BITS.end())]
    Size,
}

/// The public half of a key pair. Two are equal if their numbers are, however they were saved.
#[derive(Clone, Debug)]
pub struct PublicKey(Arc<Public>);

#[derive(Debug)]
struct Public {
    key: rsa::PublicKey,
    der: Vec<u8>,
    engine: engine::Public,
}

impl PartialEq for PublicKey {
    fn eq(&self, other: &Self) -> bool {
        self.0.der == other.0.der
    }
}

impl Eq for PublicKey {}

/// A key pair. Cloning shares it.
#[derive(Clone)]
pub struct PrivateKey(Arc<Private>);

struct Private {
    key: rsa::PrivateKey,
    public: PublicKey,
    engine: engine::Private,
}

impl PublicKey {
    /// Reads `PUBLIC KEY` or `RSA PUBLIC KEY`, with any line ends, indent or surrounding text.
    pub fn from_pem(text: &str) -> Result<Self, InvalidKey> {
        let der = pem_to_der(text)?;
        let key = rsa::PublicKey::from_public_key_der(&der).ok();
        let key = key.or_else(|| rsa::PublicKey::from_pkcs1_der(&der).ok());
        Self::new(key.ok_or(InvalidKey::NotAKey)?)
    }

    fn new(key: rsa::PublicKey) -> Result<Self, InvalidKey> {
        if !BITS.contains(&(key.n().bit_width() as usize)) {
            return Err(InvalidKey::Size);
        }
        let der = key.to_public_key_der().map_err(|_| InvalidKey::NotAKey)?;
        let engine = engine::Public::new(&key).ok_or(InvalidKey::NotAKey)?;
        Ok(Self(Arc::new(Public {
            key,
            der: der.into_vec(),
            engine,
        })))
    }

    /// Whether `text` is this key. That is quick if it was saved in the usual form.
    pub fn is_in(&self, text: &str) -> bool {
        pem_to_der(text).is_ok_and(|der| der == self.0.der)
            || Self::from_pem(text).as_ref() == Ok(self)
    }

    /// The form that Salt writes, with a final newline.
    pub fn to_pem(&self) -> String {
        der_to_pem("PUBLIC KEY", &self.0.der)
    }

    /// What `key.finger` shows on a minion: the digest of the PEM's base64 lines.
    pub fn fingerprint(&self, hash: HashType) -> String {
        let digest = hash.hex(base64_lines(&self.0.der));
        Vec::from_iter((0..digest.len()).step_by(2).map(|at| &digest[at..at + 2])).join(":")
    }

    /// Checks a PKCS#1 v1.5 signature.
    pub fn verify(
        &self,
        digest: Digest,
        message: &[u8],
        signature: &[u8],
    ) -> Result<(), WireError> {
        self.0
            .engine
            .verify(digest, message, signature)
            .ok_or(WireError::BadSignature)
    }

    pub(crate) fn encrypt(&self, digest: Digest, secret: &[u8]) -> Result<Vec<u8>, WireError> {
        self.0.engine.encrypt(digest, secret).ok_or(WireError::Rsa)
    }

    pub(crate) fn verify_x931(&self, message: &[u8], signature: &[u8]) -> Result<(), WireError> {
        let recover = || {
            let power = number(
                &self.0.key,
                &self.0.engine.raise(&to_block(
                    &number(&self.0.key, signature)?,
                    self.0.key.size(),
                ))?,
            )?;
            let block = number(&self.0.key, &self.x931_block(message)?)?;
            (power == block || self.0.key.n().wrapping_sub(&power) == block).then_some(())
        };
        recover().ok_or(WireError::BadSignature)
    }

    /// ANSI X9.31 padding as Salt uses it: around the message itself, with no digest.
    fn x931_block(&self, message: &[u8]) -> Option<Vec<u8>> {
        let filler = vec![0xbb; self.0.key.size().checked_sub(message.len() + 3)?];
        Some([&[0x6b], &filler[..], &[0xba], message, &[0xcc]].concat())
    }
}

/// `bytes` as a number, if that is below the modulus.
pub(super) fn number(key: &rsa::PublicKey, bytes: &[u8]) -> Option<BoxedUint> {
    let number = BoxedUint::from_be_slice(bytes, key.n_bits_precision()).ok()?;
    (number < **key.n()).then_some(number)
}

pub(super) fn to_block(number: &BoxedUint, size: usize) -> Vec<u8> {
    let bytes = number.to_be_bytes();
    bytes[bytes.len() - size..].to_vec()
}

impl PrivateKey {
    /// A new pair with a modulus of `bits`.
    pub fn generate(bits: usize) -> Result<Self, InvalidKey> {
        if !BITS.contains(&bits) {
            return Err(InvalidKey::Size);
        }
        let key = rsa::PrivateKey::new(&mut rand::rng(), bits).map_err(|_| InvalidKey::Size)?;
        Self::new(key)
    }

    /// Reads PKCS#1 or PKCS#8.
    pub fn from_pem(text: &str) -> Result<Self, InvalidKey> {
        if is_encrypted(text) {
            Err(InvalidKey::Encrypted)
        } else {
            Self::from_der(&pem_to_der(text)?)
        }
    }

    /// Reads a key that is protected by `passphrase`. One that is in clear is an error, as in Salt.
    pub fn from_encrypted_pem(text: &str, passphrase: &str) -> Result<Self, InvalidKey> {
        if is_encrypted(text) {
            Self::from_der(&passphrase::decrypt(text, passphrase)?)
        } else {
            Self::from_pem(text).and(Err(InvalidKey::NotEncrypted))
        }
    }

    fn from_der(der: &[u8]) -> Result<Self, InvalidKey> {
        let key = rsa::PrivateKey::from_pkcs1_der(der).ok();
        let key = key.or_else(|| rsa::PrivateKey::from_pkcs8_der(der).ok());
        Self::new(key.ok_or(InvalidKey::NotAKey)?)
    }

    fn new(key: rsa::PrivateKey) -> Result<Self, InvalidKey> {
        let public = PublicKey::new(key.to_public_key())?;
        let engine = engine::Private::new(&key).ok_or(InvalidKey::NotAKey)?;
        Ok(Self(Arc::new(Private {
            key,
            public,
            engine,
        })))
    }

    /// The key in PKCS#1, as Salt writes it.
    pub fn to_pem(&self) -> Result<String, InvalidKey> {
        let der = self.0.key.to_pkcs1_der().map_err(|_| InvalidKey::NotAKey)?;
        Ok(der_to_pem("RSA PRIVATE KEY", der.as_bytes()))
    }

    /// PKCS#8, protected by `passphrase`.
    pub fn to_encrypted_pem(&self, passphrase: &str) -> Result<String, InvalidKey> {
        let der = self.0.key.to_pkcs1_der().map_err(|_| InvalidKey::NotAKey)?;
        passphrase::encrypt(der.as_bytes(), passphrase)
    }

    /// Bytes that only a holder of this key knows, and that do not depend on how it was saved.
    pub fn secret(&self) -> Vec<u8> {
        let primes = self.0.key.primes().iter();
        let mut primes = Vec::from_iter(primes.map(|prime| prime.to_be_bytes_trimmed_vartime()));
        primes.sort_unstable();
        primes.concat()
    }

    /// The public half.
    pub fn public(&self) -> &PublicKey {
        &self.0.public
    }

    /// Makes a PKCS#1 v1.5 signature.
    pub fn sign(&self, digest: Digest, message: &[u8]) -> Result<Vec<u8>, WireError> {
        self.0.engine.sign(digest, message).ok_or(WireError::Rsa)
    }

    pub(crate) fn decrypt(&self, digest: Digest, sealed: &[u8]) -> Result<Vec<u8>, WireError> {
        self.0
            .engine
            .decrypt(digest, sealed)
            .ok_or(WireError::WrongKey)
    }

    pub(crate) fn sign_x931(&self, message: &[u8]) -> Result<Vec<u8>, WireError> {
        let public = self.public();
        let power = public
            .x931_block(message)
            .and_then(|block| number(&public.0.key, &self.0.engine.raise(&block)?));
        let power = power.ok_or(WireError::Rsa)?;
        Ok(to_block(
            &public.0.key.n().wrapping_sub(&power).min(power),
            public.0.key.size(),
        ))
    }
}

impl fmt::Debug for PrivateKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("PrivateKey(..)")
    }
}

fn is_encrypted(text: &str) -> bool {
    text.contains("BEGIN ENCRYPTED") || text.contains("Proc-Type: 4,ENCRYPTED")
}

/// Key files pass through editors, templates and pillar, so this is laxer than a PEM parser.
fn pem_to_der(text: &str) -> Result<Vec<u8>, InvalidKey> {
    let decode = || {
        let (_, labelled) = text.split_once("-----BEGIN ")?;
        let (body, _) = labelled.split_once("-----")?.1.split_once("-----END ")?;
        BASE64_STANDARD
            .decode(String::from_iter(body.split_whitespace()))
            .ok()
    };
    decode().ok_or(InvalidKey::NotAKey)
}

fn der_to_pem(label: &str, der: &[u8]) -> String {
    format!(
        "-----BEGIN {label}-----\n{}-----END {label}-----\n",
        base64_lines(der)
    )
}

fn base64_lines(der: &[u8]) -> String {
    der.chunks(48)
        .map(|line| BASE64_STANDARD.encode(line) + "\n")
        .collect()
}
