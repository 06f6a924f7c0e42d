//! Finding where a document ends in a stream that has no length prefixes.

use super::token::{self, Token};
use super::{MsgpackError, Packed};

/// Looks at each byte once, however the stream is cut up.
#[derive(Debug, Default)]
pub struct Scanner {
    scanned: usize,
    /// How many values must follow the one at `scanned`.
    pending: usize,
}

impl Scanner {
    /// The length of the document at the start of `bytes`, once all of it is there.
    ///
    /// Until then, each call must pass the same bytes and more. A header that promises more than
    /// [`Packed::MAX_BYTES`] is refused at once.
    pub fn scan(&mut self, bytes: &[u8]) -> Result<Option<usize>, MsgpackError> {
        loop {
            let rest = bytes.get(self.scanned..).unwrap_or_default();
            let (members, after) = match token::read(rest) {
                Ok((Token::List(items), after)) => (items as usize, after),
                Ok((Token::Map(entries), after)) => ((entries as usize).saturating_mul(2), after),
                Ok((_, after)) => (0, after),
                Err(MsgpackError::Truncated) => {
                    return self.check(promised(rest).max(rest.len())).map(|()| None);
                }
                Err(error) => return Err(error),
            };
            self.scanned = bytes.len() - after.len();
            self.pending = self.pending.saturating_add(members);
            self.check(0)?;
            match self.pending.checked_sub(1) {
                Some(pending) => self.pending = pending,
                None => return Ok(Some(std::mem::take(self).scanned)),
            }
        }
    }

    /// Every value takes at least a byte.
    fn check(&self, coming: usize) -> Result<(), MsgpackError> {
        match self
            .scanned
            .saturating_add(self.pending)
            .saturating_add(coming)
        {
            ..=Packed::MAX_BYTES => Ok(()),
            _ => Err(MsgpackError::TooLarge),
        }
    }
}

/// The length in an unfinished `bin 32`, `ext 32` or `str 32`.
fn promised(token: &[u8]) -> usize {
    match *token {
        [0xc6 | 0xc9 | 0xdb, a, b, c, d, ..] => u32::from_be_bytes([a, b, c, d]) as usize,
        _ => 0,
    }
}
