//! Decoding the answer to a recursive read as it arrives, so that a bank is never held whole.

use std::borrow::Cow;

use base64::Engine as _;
use salt_rs_cache::Bytes;
use salt_rs_model::Packed;
use serde::Deserialize;

/// The position of a wanted key, and its value.
pub(super) type Pair = (usize, Bytes);

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Element<'a> {
    #[serde(borrow)]
    key: Cow<'a, str>,
    /// The value in base64, or null for an empty value.
    value: Option<&'a str>,
}

/// Reads a JSON array of key-value objects from chunks that may end anywhere.
#[derive(Default)]
pub(super) struct PairReader {
    unread: Vec<u8>,
    is_complete: bool,
}

impl PairReader {
    /// The wanted pairs that `chunk` completes. `None` if the text is not such an array.
    pub(super) fn feed(
        &mut self,
        chunk: &[u8],
        is_wanted: impl Fn(&str) -> Option<usize>,
    ) -> Option<Vec<Pair>> {
        self.unread.extend_from_slice(chunk);
        let mut pairs = Vec::new();
        // Without this, a large value would be parsed again for every chunk of it.
        if !chunk.iter().rev().any(|byte| matches!(byte, b'}' | b']')) {
            return (self.unread.len() <= 2 * Packed::MAX_BYTES).then_some(pairs);
        }
        let mut rest = self.unread.as_slice();
        while let Some(&next) = rest.first() {
            if next != b'{' {
                self.is_complete |= next == b']';
                rest = b"[,] \t\r\n".contains(&next).then(|| &rest[1..])?;
                continue;
            }
            let mut elements = serde_json::Deserializer::from_slice(rest).into_iter::<Element>();
            match elements.next()? {
                Err(error) if error.is_eof() => break,
                Err(_) => return None,
                Ok(element) => {
                    if let Some(position) = is_wanted(&element.key) {
                        pairs.push((position, decode(element.value.unwrap_or_default())?));
                    }
                }
            }
            rest = &rest[elements.byte_offset()..];
        }
        self.unread.drain(..self.unread.len() - rest.len());
        Some(pairs)
    }

    pub(super) fn is_complete(&self) -> bool {
        self.is_complete
    }
}

pub(super) fn decode(base64: &str) -> Option<Bytes> {
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    static ENGINE: std::sync::LazyLock<base64::engine::Simd> = std::sync::LazyLock::new(|| {
        base64::engine::Simd::standard(base64::engine::general_purpose::PAD)
    });
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    use base64::prelude::BASE64_STANDARD as ENGINE;
    ENGINE.decode(base64).ok().map(Bytes::from)
}

#[cfg(test)]
mod tests {
    use super::*;

    const ANSWER: &[u8] = br#"[ {"LockIndex":0,"Key":"a}]\u003c","Flags":0,"Value":"AQI="},
        {"Key":"other","Value":"AA=="},{"Key":"empty","Value":null,"ModifyIndex":12}]"#;

    #[test]
    fn chunks_may_end_anywhere() {
        let is_wanted = |key: &str| ["a}]<", "empty"].iter().position(|wanted| *wanted == key);
        for size in 1..=ANSWER.len() {
            let mut reader = PairReader::default();
            let mut pairs = Vec::new();
            for chunk in ANSWER.chunks(size) {
                assert!(!reader.is_complete());
                pairs.extend(reader.feed(chunk, is_wanted).unwrap());
            }
            assert!(reader.is_complete());
            assert_eq!(pairs, [(0, vec![1, 2].into()), (1, Bytes::new())]);
        }
    }

    #[test]
    fn other_text_is_refused() {
        for text in ["<html>}", r#"[{"Key":1}]"#, r#"[{"Key":"a","Value":"!"}]"#] {
            assert!(
                PairReader::default()
                    .feed(text.as_bytes(), |_| Some(0))
                    .is_none()
            );
        }
    }
}
