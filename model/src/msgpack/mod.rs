//! Msgpack as Salt stores it, checked once and then read in place.
//!
//! A grain target looks at one field of each minion's several hundred. Decoding them all would cost
//! more than reading the cache does, so documents stay packed.

mod extension;
mod scan;
mod token;
mod view;
mod write;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

pub use extension::{Constant, DateTime};
pub use scan::Scanner;
use token::Token;
pub use view::{Entries, Items, Node, View};
pub use write::{Binary, Fields, Pack};

use crate::MAX_DEPTH;

/// Why some bytes are not a document that Salt could read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "each variant's message says what it means")]
pub enum MsgpackError {
    #[error("it is empty")]
    Empty,
    #[error("its msgpack is truncated")]
    Truncated,
    #[error("it is not one msgpack value: more bytes follow the first")]
    TrailingBytes,
    #[error("it is not msgpack")]
    ReservedByte,
    #[error("a list or a map is used as a map key")]
    CollectionAsKey,
    #[error("it holds a malformed datetime or constant")]
    BadExtension,
    #[error("it is nested deeper than the limit of {MAX_DEPTH} levels")]
    TooDeep,
    #[error("it is larger than the limit of {} MiB", Packed::MAX_BYTES >> 20)]
    TooLarge,
}

/// One well-formed msgpack document. Cloning shares the bytes.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "Bytes")]
pub struct Packed(Bytes);

impl Packed {
    /// The size of the largest document.
    pub const MAX_BYTES: usize = 64 << 20;

    /// Checks the structure of the whole document, without allocating.
    pub fn new(bytes: impl Into<Bytes>) -> Result<Self, MsgpackError> {
        let bytes = bytes.into();
        check_document(&bytes, 0)?;
        Ok(Self(bytes))
    }

    /// The document `{}`.
    pub const fn empty_map() -> Self {
        Self(Bytes::from_static(&[0x80]))
    }

    /// A map of values that are already packed. They are copied byte for byte.
    pub fn map<'a>(
        entries: impl IntoIterator<Item = (View<'a>, View<'a>)>,
    ) -> Result<Self, MsgpackError> {
        Fields::from_iter(entries).packed()
    }

    /// The top-level value.
    pub fn view(&self) -> View<'_> {
        View(&self.0)
    }

    /// One value of this document, as a document that shares its bytes.
    ///
    /// # Panics
    ///
    /// If `part` is a view of another document.
    #[must_use]
    pub fn share(&self, part: View<'_>) -> Self {
        Self(self.0.slice_ref(part.packed_bytes()))
    }

    /// The same document with every `str` that is not UTF-8 retyped as `bin`.
    ///
    /// Salt's Redis and Consul drivers write binary data as `str`. Its localfs driver answers one
    /// such string by returning every string in the document as bytes. All drivers read `bin`.
    pub fn portable(&self) -> Result<Self, MsgpackError> {
        let mut rewritten = Vec::new();
        let mut copied = 0;
        let mut rest = &self.0[..];
        while !rest.is_empty() {
            let (token, after) = token::read(rest)?;
            if let Token::Str(bytes) = token
                && str::from_utf8(bytes).is_err()
            {
                rewritten.extend_from_slice(&self.0[copied..self.0.len() - rest.len()]);
                rmp::encode::write_bin(&mut rewritten, bytes)
                    .map_err(|_| MsgpackError::TooLarge)?;
                copied = self.0.len() - after.len();
            }
            rest = after;
        }
        if copied == 0 {
            return Ok(self.clone());
        }
        rewritten.extend_from_slice(&self.0[copied..]);
        Self::new(rewritten)
    }

    /// The encoded document.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// The encoded document, still shared with any clones.
    pub fn into_bytes(self) -> Bytes {
        self.0
    }
}

impl TryFrom<Bytes> for Packed {
    type Error = MsgpackError;

    fn try_from(bytes: Bytes) -> Result<Self, MsgpackError> {
        Self::new(bytes)
    }
}

/// A copy of one value, as a document of its own.
impl From<View<'_>> for Packed {
    fn from(value: View<'_>) -> Self {
        Self(Bytes::copy_from_slice(value.packed_bytes()))
    }
}

impl<'a> View<'a> {
    /// The document that `bytes` are, if they pass the checks of [`Packed::new`].
    pub fn of(bytes: &'a [u8]) -> Result<Self, MsgpackError> {
        check_document(bytes, 0).map(|()| Self(bytes))
    }
}

fn check_document(bytes: &[u8], depth: usize) -> Result<(), MsgpackError> {
    if bytes.is_empty() {
        return Err(MsgpackError::Empty);
    }
    if bytes.len() > Packed::MAX_BYTES {
        return Err(MsgpackError::TooLarge);
    }
    match check_values(bytes, 1, false, depth)? {
        [] => Ok(()),
        _ => Err(MsgpackError::TrailingBytes),
    }
}

/// Checks `count` values, which alternate between key and value `in_map`, and returns what follows.
fn check_values(
    mut bytes: &[u8],
    count: u64,
    in_map: bool,
    depth: usize,
) -> Result<&[u8], MsgpackError> {
    if depth > MAX_DEPTH {
        return Err(MsgpackError::TooDeep);
    }
    for position in 0..count {
        let (token, rest) = token::read(bytes)?;
        bytes = match token {
            Token::List(_) | Token::Map(_) if in_map && position % 2 == 0 => {
                return Err(MsgpackError::CollectionAsKey);
            }
            Token::List(items) => check_values(rest, items.into(), false, depth + 1)?,
            Token::Map(entries) => check_values(rest, 2 * u64::from(entries), true, depth + 1)?,
            Token::Ext(kind, payload) => {
                extension::check(kind, payload, depth + 1)?;
                rest
            }
            _ => rest,
        };
    }
    Ok(bytes)
}

#[cfg(test)]
mod tests;
