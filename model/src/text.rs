//! Text files as people save them: UTF-8, or whatever a byte order mark names.

mod stream;

use std::borrow::Cow;
use std::io::{self, ErrorKind};
use std::path::Path;

pub use stream::Reader;

use crate::files;

/// The text in `bytes`, without its byte order mark. Bytes that do not decode are an error.
pub fn decode(bytes: &[u8]) -> io::Result<Cow<'_, str>> {
    match encoding_rs::UTF_8.decode(bytes) {
        (text, _, false) => Ok(text),
        (_, encoding, true) => Err(malformed(encoding)),
    }
}

fn malformed(encoding: &'static encoding_rs::Encoding) -> io::Error {
    let problem = format!("it is not valid {}; save it as UTF-8", encoding.name());
    io::Error::new(ErrorKind::InvalidData, problem)
}

/// Reads the file at `path`, and [decodes](decode) it. A NUL is an error, because UTF-16 with no
/// mark before it decodes as UTF-8, to text that nobody meant.
///
/// An error starts with `path`.
pub fn read(path: &Path) -> io::Result<String> {
    files::at_path(path, || {
        let text = decode(&std::fs::read(path)?)?.into_owned();
        if text.contains('\0') {
            return Err(has_nul());
        }
        Ok(text)
    })
}

fn has_nul() -> io::Error {
    let problem = "it has a NUL, as UTF-32 and unmarked UTF-16 do; save it as UTF-8";
    io::Error::new(ErrorKind::InvalidData, problem)
}

/// Like [`read`], or `None` if nothing is at `path`. A link that leads nowhere is an error.
pub fn read_if_present(path: &Path) -> io::Result<Option<String>> {
    match path.symlink_metadata() {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        _ => read(path).map(Some),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_byte_order_mark_names_the_encoding_and_is_dropped() {
        let marked = "\u{feff}é: 1";
        let little = Vec::from_iter(marked.encode_utf16().flat_map(u16::to_le_bytes));
        let big = Vec::from_iter(marked.encode_utf16().flat_map(u16::to_be_bytes));
        for bytes in ["é: 1".as_bytes(), marked.as_bytes(), &little, &big] {
            assert_eq!(decode(bytes).unwrap(), "é: 1");
        }
    }

    #[test]
    fn bytes_that_do_not_decode_are_an_error() {
        let problem = |bytes| decode(bytes).unwrap_err().to_string();
        assert!(problem(b"caf\xe9").contains("not valid UTF-8"));
        assert!(problem(b"\xff\xfea\0b").contains("not valid UTF-16LE"));
    }
}
