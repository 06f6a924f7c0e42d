//! The msgpack wire format, one marker at a time.

use super::MsgpackError;

/// A scalar, or the header of a collection whose members follow.
pub(super) enum Token<'a> {
    Nil,
    Bool(bool),
    Unsigned(u64),
    Signed(i64),
    Float(f64),
    Str(&'a [u8]),
    Bin(&'a [u8]),
    Ext(u8, &'a [u8]),
    List(u32),
    Map(u32),
}

/// Reads one token and returns what follows it.
// Inlined so that a caller which only skips values does not pay for building them.
#[inline(always)]
pub(super) fn read(bytes: &[u8]) -> Result<(Token<'_>, &[u8]), MsgpackError> {
    let mut input = Input(bytes);
    let [marker] = input.array()?;
    // Most of any grains record is short strings, and a test is cheaper than the jump table.
    if marker & 0xe0 == 0xa0 {
        return Ok((Token::Str(input.take((marker & 0x1f).into())?), input.0));
    }
    let token = match marker {
        0x00..=0x7f => Token::Unsigned(marker.into()),
        0x80..=0x8f => Token::Map((marker & 0x0f).into()),
        0x90..=0x9f => Token::List((marker & 0x0f).into()),
        0xc0 => Token::Nil,
        0xc2 | 0xc3 => Token::Bool(marker == 0xc3),
        0xc4..=0xc6 => {
            let length = input.length(marker - 0xc4)?;
            Token::Bin(input.take(length)?)
        }
        0xc7..=0xc9 => {
            let length = input.length(marker - 0xc7)?;
            input.extension(length)?
        }
        0xca => Token::Float(f32::from_be_bytes(input.array()?).into()),
        0xcb => Token::Float(f64::from_be_bytes(input.array()?)),
        0xcc..=0xce => Token::Unsigned(input.length(marker - 0xcc)?.into()),
        0xcf => Token::Unsigned(u64::from_be_bytes(input.array()?)),
        0xd0 => Token::Signed(i8::from_be_bytes(input.array()?).into()),
        0xd1 => Token::Signed(i16::from_be_bytes(input.array()?).into()),
        0xd2 => Token::Signed(i32::from_be_bytes(input.array()?).into()),
        0xd3 => Token::Signed(i64::from_be_bytes(input.array()?)),
        0xd4..=0xd8 => input.extension(1 << (marker - 0xd4))?,
        0xd9..=0xdb => {
            let length = input.length(marker - 0xd9)?;
            Token::Str(input.take(length)?)
        }
        0xdc | 0xdd => Token::List(input.length(marker - 0xdb)?),
        0xde | 0xdf => Token::Map(input.length(marker - 0xdd)?),
        0xe0..=0xff => Token::Signed(marker.cast_signed().into()),
        _ => return Err(MsgpackError::ReservedByte),
    };
    Ok((token, input.0))
}

/// What follows the first value in `bytes`, which have been checked.
pub(super) fn skip(mut bytes: &[u8]) -> &[u8] {
    let mut pending = 1u64;
    while pending > 0 {
        let Ok((token, rest)) = read(bytes) else {
            return &[];
        };
        bytes = rest;
        pending -= 1;
        match token {
            Token::List(items) => pending += u64::from(items),
            Token::Map(entries) => pending += 2 * u64::from(entries),
            _ => {}
        }
    }
    bytes
}

struct Input<'a>(&'a [u8]);

impl<'a> Input<'a> {
    #[inline(always)]
    fn array<const N: usize>(&mut self) -> Result<[u8; N], MsgpackError> {
        let (head, rest) = self.0.split_first_chunk().ok_or(MsgpackError::Truncated)?;
        self.0 = rest;
        Ok(*head)
    }

    #[inline(always)]
    fn take(&mut self, length: u32) -> Result<&'a [u8], MsgpackError> {
        let taken = self.0.split_off(..length as usize);
        taken.ok_or(MsgpackError::Truncated)
    }

    /// A big-endian number of `1 << width` bytes.
    #[inline(always)]
    fn length(&mut self, width: u8) -> Result<u32, MsgpackError> {
        Ok(match width {
            0 => u8::from_be_bytes(self.array()?).into(),
            1 => u16::from_be_bytes(self.array()?).into(),
            _ => u32::from_be_bytes(self.array()?),
        })
    }

    #[inline(always)]
    fn extension(&mut self, length: u32) -> Result<Token<'a>, MsgpackError> {
        let [kind] = self.array()?;
        Ok(Token::Ext(kind, self.take(length)?))
    }
}
