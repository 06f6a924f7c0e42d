//! Guards on disk, so that they still hold if what sets them is broken after a restart.
//!
//! The file is a msgpack map of `format` and `guards`, which is a list of maps. Where there is
//! no guard there is no file.

use std::io;
use std::path::PathBuf;

use salt_rs_model::{Fields, Pack, Packed, View, files};

use super::Guards;

const FORMAT: u32 = 1;

pub(crate) struct SavedGuards(pub(crate) PathBuf);

impl SavedGuards {
    pub(crate) fn load(&self) -> io::Result<Vec<Guards>> {
        match files::if_present(fs_err::read(&self.0))? {
            Some(bytes) => parse(bytes).map_err(|error| files::error_at(&self.0, error)),
            None => Ok(Vec::new()),
        }
    }

    /// Saves `guards`, unless the file already holds them.
    pub(crate) fn save(&self, guards: &[Guards]) -> io::Result<()> {
        if self.load().is_ok_and(|saved| saved == guards) {
            return Ok(());
        }
        let record = Fields::new()
            .with("format", FORMAT)
            .with("guards", Vec::from_iter(guards.iter().map(|set| &set.0)));
        match guards {
            [] => fs_err::remove_file(&self.0),
            _ => files::replace_durably(&self.0, &record.to_msgpack(), 0o600),
        }
    }
}

fn parse(bytes: Vec<u8>) -> io::Result<Vec<Guards>> {
    let record = Packed::new(bytes).map_err(io::Error::other)?;
    let field = |name| record.view().get(name);
    match (
        field("format").and_then(View::as_int),
        field("guards").and_then(View::as_list),
    ) {
        (Some(FORMAT), Some(sets)) => Ok(sets.filter_map(Guards::in_pillar).collect()),
        _ => Err(io::Error::other(format!("it is not in format {FORMAT}"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_1_opens() {
        let record = b"\x82\xa6format\x01\xa6guards\x91\x81\xafminion_blackout\xc3";
        let guards = parse(record.into()).unwrap();
        assert!(guards.len() == 1 && guards[0].blacks_out("cmd.run"));
    }
}
