//! Salt's sealed load: AES-192-CBC, then HMAC-SHA256 over the IV and the ciphertext.

use std::fmt;

use aes::Aes192;
use aes::cipher::block_padding::Pkcs7;
use aes::cipher::{BlockModeDecrypt, BlockModeEncrypt, KeyIvInit};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use hmac::{Hmac, KeyInit, Mac};
use salt_rs_model::{Pack, Packed};
use sha2::Sha256;

use crate::WireError;

/// A fixed tag. Nothing is pickled.
const PREFIX: &[u8] = b"pickle::";
const BLOCK_BYTES: usize = 16;

/// A random value that ties an answer to its request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Nonce([u8; 32]);

impl Nonce {
    /// 128 random bits, in hex.
    pub fn generate() -> Self {
        Self(std::array::from_fn(|_| {
            b"0123456789abcdef"[rand::random_range(0..16)]
        }))
    }

    pub(crate) fn from_text(text: &str) -> Option<Self> {
        text.as_bytes().try_into().ok().map(Self)
    }
}

impl Pack for Nonce {
    fn pack_into(&self, out: &mut Vec<u8>) {
        String::from_utf8_lossy(&self.0).pack_into(out);
    }
}

/// A symmetric key: the one that all minions share, a session key, or a pillar's.
#[derive(Clone)]
pub struct SealKey {
    cipher: [u8; 24],
    mac: [u8; 32],
}

impl SealKey {
    /// Makes a random key.
    pub fn generate() -> Self {
        Self {
            cipher: rand::random(),
            mac: rand::random(),
        }
    }

    /// The base64 form, in which keys travel.
    pub(crate) fn to_text(&self) -> String {
        BASE64_STANDARD.encode([&self.cipher[..], &self.mac].concat())
    }

    pub(crate) fn from_text(text: &[u8]) -> Option<Self> {
        let bytes = BASE64_STANDARD.decode(text).ok()?;
        let (cipher, mac) = bytes.split_first_chunk()?;
        Some(Self {
            cipher: *cipher,
            mac: mac.try_into().ok()?,
        })
    }

    /// Encrypts and authenticates `value`. Only answers to ordinary requests have a `nonce`.
    pub(crate) fn seal(&self, nonce: Option<Nonce>, value: &impl Pack) -> Vec<u8> {
        self.seal_with(rand::random(), nonce, value)
    }

    fn seal_with(&self, iv: [u8; 16], nonce: Option<Nonce>, value: &impl Pack) -> Vec<u8> {
        let mut sealed = [&iv[..], PREFIX].concat();
        if let Some(Nonce(nonce)) = nonce {
            sealed.extend(nonce);
        }
        value.pack_into(&mut sealed);
        // In place, because a listing of files can be megabytes long.
        let length = sealed.len() - iv.len();
        sealed.resize(iv.len() + (length + 1).next_multiple_of(BLOCK_BYTES), 0);
        cbc::Encryptor::<Aes192>::new(&self.cipher.into(), &iv.into())
            .encrypt_padded::<Pkcs7>(&mut sealed[iv.len()..], length)
            .expect("there is room for the padding");
        sealed.extend(self.mac_of(&sealed).finalize().into_bytes());
        sealed
    }

    pub(crate) fn open(&self, nonce: Option<Nonce>, sealed: &[u8]) -> Result<Packed, WireError> {
        let decrypt = || {
            let (signed, tag) = sealed.split_last_chunk::<32>()?;
            self.mac_of(signed).verify_slice(tag).ok()?;
            let (iv, ciphertext) = signed.split_first_chunk::<16>()?;
            let cipher = cbc::Decryptor::<Aes192>::new(&self.cipher.into(), iv.into());
            cipher.decrypt_padded_vec::<Pkcs7>(ciphertext).ok()
        };
        let plain = Bytes::from(decrypt().ok_or(WireError::WrongKey)?);
        let mut value = plain.strip_prefix(PREFIX).ok_or(WireError::WrongKey)?;
        if let Some(Nonce(nonce)) = nonce {
            value = value.strip_prefix(&nonce).ok_or(WireError::WrongNonce)?;
        }
        Ok(Packed::new(plain.slice_ref(value))?)
    }

    fn mac_of(&self, bytes: &[u8]) -> Hmac<Sha256> {
        let mac = Hmac::new_from_slice(&self.mac).expect("HMAC takes a key of any length");
        Mac::chain_update(mac, bytes)
    }
}

impl fmt::Debug for SealKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("SealKey(..)")
    }
}

#[cfg(test)]
mod tests {
    use salt_rs_model::Fields;

    use super::*;

    #[test]
    fn seals_as_salt_does_and_notices_any_change() {
        let text = BASE64_STANDARD.encode(Vec::from_iter(0..56u8));
        let key = SealKey::from_text(text.as_bytes()).unwrap();
        let value = Fields::new().with("a", 1);
        let sealed = key.seal_with([0; 16], None, &value);
        assert_eq!(
            hex::encode(&sealed[16..]),
            "3022078b3f845122a2dc322ce723eb99\
             6f924acbbfa669a898ac3a80591e006f96fd6df811c5aca4bb7c04507c4f217e"
        );
        assert_eq!(key.open(None, &sealed), Ok(value.packed().unwrap()));
        for position in 0..sealed.len() {
            let mut changed = sealed.clone();
            changed[position] ^= 1;
            assert_eq!(key.open(None, &changed), Err(WireError::WrongKey));
            assert_eq!(
                key.open(None, &sealed[..position]),
                Err(WireError::WrongKey)
            );
        }
    }
}
