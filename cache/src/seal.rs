//! Sealing a value, so that only a holder of the key can read it, change it or move it.
//!
//! Version 1 is one msgpack `ext 32` of type 83, so that whatever copies msgpack can copy it. That holds
//! the version, 8 bytes that name the key, 16 random bytes, and the value under AES-256-GCM. Each value
//! has an AES key of its own, derived from the random bytes, so no count of writes wears a key out.

use bytes::Bytes;
use ring::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use ring::hmac;
use ring::rand::{SecureRandom, SystemRandom};

const EXT_32: u8 = 0xc9;
const EXT_TYPE: u8 = b'S';
/// The marker, the length and the type.
const EXT_BYTES: usize = 6;
const VERSION: u8 = 1;
const ID_BYTES: usize = 8;
const RANDOM_BYTES: usize = 16;
const HEADER_BYTES: usize = EXT_BYTES + 1 + ID_BYTES + RANDOM_BYTES;
const TAG_BYTES: usize = 16;

/// How much longer a value is once it is sealed.
pub const OVERHEAD: usize = HEADER_BYTES + TAG_BYTES;

/// One or more keys. The newest seals, and any opens.
pub struct Keyring {
    newest: SealingKey,
    older: Vec<SealingKey>,
}

struct SealingKey {
    id: [u8; ID_BYTES],
    root: hmac::Key,
}

/// Why a value does not open.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum OpenError {
    /// It has never been sealed.
    #[error("it is not sealed")]
    Plain,
    /// None of the keys sealed it.
    #[error("it is sealed with another key")]
    OtherKey,
    /// Its format is not known.
    #[error("it was sealed by a later release of salt-rs")]
    LaterVersion,
    /// It has been changed, or was sealed for another place.
    #[error("its seal is broken, or was made for another record")]
    Broken,
}

/// Whether `value` has the form of a sealed one.
pub fn is_sealed(value: &[u8]) -> bool {
    value.len() >= OVERHEAD && value[0] == EXT_32 && value[EXT_BYTES - 1] == EXT_TYPE
}

impl SealingKey {
    fn new(secret: &[u8]) -> Self {
        let root = hmac::Key::new(hmac::HMAC_SHA256, secret);
        let mut id = [0; ID_BYTES];
        id.copy_from_slice(&hmac::sign(&root, b"salt-rs key id").as_ref()[..ID_BYTES]);
        Self { id, root }
    }

    fn has_sealed(&self, value: &[u8]) -> bool {
        value[EXT_BYTES + 1..][..ID_BYTES] == self.id
    }

    /// The key of the one value that has this header. So its nonce can be a constant.
    fn cipher(&self, header: &[u8]) -> (LessSafeKey, Nonce) {
        let key = UnboundKey::new(&AES_256_GCM, hmac::sign(&self.root, header).as_ref());
        (
            LessSafeKey::new(key.expect("SHA-256 gives 32 bytes")),
            Nonce::assume_unique_for_key([0; 12]),
        )
    }
}

/// No name holds a NUL, so two places never give the same bytes.
fn bound_to(place: &[&str]) -> Aad<String> {
    Aad::from(place.join("\0"))
}

impl Keyring {
    /// Each secret must be at least 32 bytes that nobody can guess.
    pub fn new<'a>(newest: &[u8], older: impl IntoIterator<Item = &'a [u8]>) -> Self {
        Self {
            newest: SealingKey::new(newest),
            older: older.into_iter().map(SealingKey::new).collect(),
        }
    }

    /// Seals `value`, so that it opens only under the names in `place`.
    pub fn seal(&self, place: &[&str], value: &[u8]) -> Bytes {
        let length = u32::try_from(value.len() + OVERHEAD - EXT_BYTES).unwrap_or(u32::MAX);
        let mut random = [0; RANDOM_BYTES];
        (SystemRandom::new().fill(&mut random)).expect("the system gives random bytes");
        let mut sealed = Vec::with_capacity(value.len() + OVERHEAD);
        sealed.push(EXT_32);
        sealed.extend(length.to_be_bytes());
        sealed.extend([EXT_TYPE, VERSION]);
        sealed.extend(self.newest.id);
        sealed.extend(random);
        sealed.extend_from_slice(value);
        let (header, body) = sealed.split_at_mut(HEADER_BYTES);
        let (key, nonce) = self.newest.cipher(header);
        let tag = key.seal_in_place_separate_tag(nonce, bound_to(place), body);
        sealed.extend(tag.expect("no value comes near 64 GiB").as_ref());
        sealed.into()
    }

    /// The value that was sealed for `place`.
    pub fn open(&self, place: &[&str], sealed: Bytes) -> Result<Bytes, OpenError> {
        let key = self.key_of(&sealed)?;
        let mut buffer = Vec::from(sealed);
        let (header, body) = buffer.split_at_mut(HEADER_BYTES);
        let (key, nonce) = key.cipher(header);
        let opened = key.open_in_place(nonce, bound_to(place), body);
        let length = opened.map_err(|_| OpenError::Broken)?.len();
        buffer.truncate(HEADER_BYTES + length);
        Ok(Bytes::from(buffer).split_off(HEADER_BYTES))
    }

    /// Whether `value` names one of the keys as its own.
    pub fn has_key_of(&self, value: &[u8]) -> bool {
        self.key_of(value).is_ok()
    }

    /// Whether `value` names the newest key as its own.
    pub fn is_under_newest(&self, value: &[u8]) -> bool {
        is_sealed(value) && self.newest.has_sealed(value)
    }

    fn key_of(&self, value: &[u8]) -> Result<&SealingKey, OpenError> {
        if !is_sealed(value) {
            return Err(OpenError::Plain);
        }
        if value[EXT_BYTES] != VERSION {
            return Err(OpenError::LaterVersion);
        }
        let mut keys = std::iter::once(&self.newest).chain(&self.older);
        keys.find(|key| key.has_sealed(value))
            .ok_or(OpenError::OtherKey)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PLACE: [&str; 2] = ["pillar", "web1"];

    fn keys(newest: u8, older: Option<u8>) -> Keyring {
        let older = older.map(|byte| [byte; 32]);
        Keyring::new(&[newest; 32], older.iter().map(|key| &key[..]))
    }

    #[test]
    fn a_value_opens_only_in_its_place_and_with_its_key() {
        let sealed = keys(1, None).seal(&PLACE, b"secret");
        assert_eq!(sealed.len(), 6 + OVERHEAD);
        assert_ne!(sealed, keys(1, None).seal(&PLACE, b"secret"));
        let open = |keys: Keyring, place| keys.open(place, sealed.clone());
        assert_eq!(open(keys(2, Some(1)), &PLACE).unwrap(), "secret");
        assert_eq!(open(keys(2, None), &PLACE), Err(OpenError::OtherKey));
        for other in [
            &["pillar", "web2"],
            &["pillarw", "eb1"],
            &["grains", "web1"],
        ] {
            assert_eq!(open(keys(1, None), other), Err(OpenError::Broken));
        }
    }

    #[test]
    fn no_changed_bit_and_no_cut_goes_unnoticed() {
        let keys = keys(1, None);
        let sealed = keys.seal(&PLACE, b"secret");
        for bit in 0..sealed.len() * 8 {
            let mut changed = sealed.to_vec();
            changed[bit / 8] ^= 1 << (bit % 8);
            keys.open(&PLACE, changed.into()).unwrap_err();
            keys.open(&PLACE, sealed.slice(..bit / 8)).unwrap_err();
        }
    }

    /// Python's `cryptography` made this value, from the description of the format.
    #[test]
    fn version_1_opens() {
        let stored =
            b"\xc9\x00\x00\x00\x2f\x53\x01\x06\xe8\x52\xf3\xfa\x35\xfe\xfe\x00\x01\x02\x03\x04\
            \x05\x06\x07\x08\x09\x0a\x0b\x0c\x0d\x0e\x0f\xf4\x71\x7c\x85\xa9\xee\x20\x81\x7a\
            \x47\x8c\xe5\xa7\xc2\x78\x10\xb3\x36\x18\xa5\xfd\xfd";
        let opened = keys(1, None).open(&PLACE, Bytes::from_static(stored));
        assert_eq!(opened.unwrap(), "secret");
    }
}
