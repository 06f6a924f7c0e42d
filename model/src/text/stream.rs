//! Decoding text that may be too large to hold.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use encoding_rs::{Decoder, DecoderResult, UTF_8};

const CHUNK: usize = 64 << 10;

/// Gives as UTF-8 what [`read`](super::read) would make of its input, with the same errors,
/// except that they name no file.
pub struct Reader<R> {
    input: BufReader<R>,
    decoder: Decoder,
    ready: Cursor<Vec<u8>>,
    state: State,
}

enum State {
    Reading,
    Ended,
    Malformed,
}

impl<R: Read> Reader<R> {
    /// Decodes `input` as it is read.
    pub fn new(input: R) -> Self {
        Self {
            input: BufReader::with_capacity(CHUNK, input),
            decoder: UTF_8.new_decoder(),
            ready: Cursor::default(),
            state: State::Reading,
        }
    }

    fn decode_more(&mut self) -> io::Result<()> {
        let bytes = self.input.fill_buf()?;
        let is_last = bytes.is_empty();
        let mut text = vec![0; CHUNK];
        let (result, read, written) = self
            .decoder
            .decode_to_utf8_without_replacement(bytes, &mut text, is_last);
        self.input.consume(read);
        text.truncate(written);
        if text.contains(&0) {
            return Err(super::has_nul());
        }
        self.ready = Cursor::new(text);
        self.state = match result {
            DecoderResult::Malformed(..) => State::Malformed,
            DecoderResult::InputEmpty if is_last => State::Ended,
            _ => State::Reading,
        };
        Ok(())
    }
}

impl<R: Read> Read for Reader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.ready.fill_buf()?.is_empty() {
            match self.state {
                State::Reading => self.decode_more()?,
                State::Ended => break,
                State::Malformed => return Err(super::malformed(self.decoder.encoding())),
            }
        }
        self.ready.read(buffer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_character_may_be_split_between_reads() {
        let text = "é€😀".repeat(CHUNK / 4);
        let marked = format!("\u{feff}{text}");
        let wide = Vec::from_iter(marked.encode_utf16().flat_map(u16::to_be_bytes));
        for bytes in [text.as_bytes(), marked.as_bytes(), &wide] {
            let in_two = bytes[..1].chain(&bytes[1..]);
            assert!(io::read_to_string(Reader::new(in_two)).unwrap() == text);
            let cut_short = io::read_to_string(Reader::new(&bytes[..bytes.len() - 1]));
            assert!(
                cut_short
                    .unwrap_err()
                    .to_string()
                    .contains("not valid UTF-")
            );
        }
    }
}
