//! Salt strips white space from the end of any output, then adds a newline unless nothing is left.

use std::io::{self, Write};

pub(super) struct TrimEnd<'a> {
    sink: &'a mut dyn Write,
    /// White space that is written only if something else follows it.
    held: Vec<u8>,
    has_written: bool,
}

impl<'a> TrimEnd<'a> {
    pub(super) fn new(sink: &'a mut dyn Write) -> Self {
        Self {
            sink,
            held: Vec::new(),
            has_written: false,
        }
    }

    pub(super) fn finish(self) -> io::Result<()> {
        if self.has_written {
            self.sink.write_all(b"\n")?;
        }
        self.sink.flush()
    }
}

impl Write for TrimEnd<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let (body, tail) = bytes.split_at(bytes.trim_ascii_end().len());
        if !body.is_empty() {
            self.sink.write_all(&std::mem::take(&mut self.held))?;
            self.sink.write_all(body)?;
            self.has_written = true;
        }
        self.held.extend_from_slice(tail);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.sink.flush()
    }
}
