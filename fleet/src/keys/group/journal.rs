//! A master's own copy of the group's keys. With it the master serves through an outage, and mends a store
//! that has come back empty or older.
//!
//! Version 1 is lines of JSON: a header, and then an id and its record on each. Lines are only added, by
//! the daemon and by commands, and their order does not matter. Every method blocks.

use std::fs::{File, TryLockError};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use salt_rs_model::{MinionId, files};
use serde::{Deserialize, Serialize};

use super::record::Record;
use crate::keys::KeyError;
use crate::keys::files::inaccessible;

const VERSION: u32 = 1;

pub(super) type Lines = Vec<(MinionId, Record)>;

#[derive(PartialEq, Serialize, Deserialize)]
struct Header {
    #[serde(rename = "salt-rs-group-keys")]
    version: u32,
    /// The fingerprint of the group's secret.
    key_pair: String,
}

pub(super) struct Journal {
    path: PathBuf,
    /// The file that was last read, and how far. It is kept open, so that no other gets its inode.
    reader: Option<(File, u64)>,
    lines: usize,
    is_synced: bool,
}

fn encode(text: &mut Vec<u8>, lines: &[(MinionId, Record)]) -> io::Result<()> {
    for line in lines {
        serde_json::to_writer(&mut *text, line)?;
        text.push(b'\n');
    }
    Ok(())
}

fn header(key_pair: &str) -> Header {
    Header {
        version: VERSION,
        key_pair: key_pair.into(),
    }
}

fn whole_file(key_pair: &str, lines: &[(MinionId, Record)]) -> io::Result<Vec<u8>> {
    let mut text = serde_json::to_vec(&header(key_pair))?;
    text.push(b'\n');
    encode(&mut text, lines).map(|()| text)
}

impl Journal {
    pub(super) fn new(path: PathBuf) -> Self {
        Self {
            path,
            reader: None,
            lines: 0,
            is_synced: true,
        }
    }

    fn failed(&self, error: io::Error) -> KeyError {
        inaccessible(files::error_at(&self.path, error))
    }

    /// Makes the file, unless it is there.
    pub(super) fn create(&self, key_pair: &str) -> Result<(), KeyError> {
        let text = whole_file(key_pair, &[]).map_err(inaccessible)?;
        match files::create_durably(&self.path, &text, 0o600) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
            outcome => outcome.map_err(inaccessible),
        }
    }

    /// The lines that have been added since the last call, or `None` if there is no file.
    pub(super) fn read_on(&mut self, key_pair: &str) -> Result<Option<Lines>, KeyError> {
        let Some((start, text)) = self.new_text().map_err(|error| self.failed(error))? else {
            return Ok(None);
        };
        let mut lines = text.split(|byte| *byte == b'\n');
        if start == 0 {
            let found = lines
                .next()
                .and_then(|it| serde_json::from_slice::<Header>(it).ok());
            if found != Some(header(key_pair)) {
                self.reader = None;
                let why = match found {
                    Some(found) if found.version == VERSION => "was written under another key pair",
                    _ => "is damaged, or of a later release",
                };
                return Err(KeyError::Misfit(format!("{} {why}", self.path.display())));
            }
            self.lines = 0;
        }
        // A line that a crash has cut short was never acknowledged.
        let lines = Lines::from_iter(lines.flat_map(serde_json::from_slice));
        self.lines += lines.len();
        Ok(Some(lines))
    }

    /// The whole lines that have not been read, and where they start.
    fn new_text(&mut self) -> io::Result<Option<(u64, Vec<u8>)>> {
        let Some(current) = files::if_present(self.path.metadata())? else {
            return Ok(None);
        };
        let is_current =
            |(file, _): &(File, u64)| file.metadata().is_ok_and(|it| it.ino() == current.ino());
        let (file, offset) = match self.reader.take().filter(is_current) {
            Some(reader) => self.reader.insert(reader),
            None => self.reader.insert((File::open(&self.path)?, 0)),
        };
        let start = *offset;
        let mut text = Vec::new();
        if current.len() > start {
            file.seek(SeekFrom::Start(start))?;
            file.read_to_end(&mut text)?;
            text.truncate(
                text.iter()
                    .rposition(|byte| *byte == b'\n')
                    .map_or(0, |at| at + 1),
            );
            *offset += text.len() as u64;
        }
        Ok(Some((start, text)))
    }

    /// The file, once no other process is replacing it.
    fn open_for_adding(&self) -> io::Result<File> {
        loop {
            let file = File::options().append(true).open(&self.path)?;
            file.lock_shared()?;
            if file.metadata()?.ino() == self.path.metadata()?.ino() {
                return Ok(file);
            }
        }
    }

    pub(super) fn add(&mut self, lines: &[(MinionId, Record)]) -> Result<(), KeyError> {
        // This ends any line that a crash has cut short.
        let mut text = vec![b'\n'];
        self.is_synced = false;
        let adding =
            encode(&mut text, lines).and_then(|()| self.open_for_adding()?.write_all(&text));
        adding.map_err(|error| self.failed(error))
    }

    pub(super) fn sync(&mut self) -> Result<(), KeyError> {
        if !self.is_synced {
            let syncing = self.open_for_adding().and_then(|file| file.sync_data());
            syncing.map_err(|error| self.failed(error))?;
            self.is_synced = true;
        }
        Ok(())
    }

    /// Whether most of its lines are outdated, given that there are `records`.
    pub(super) fn is_bloated(&self, records: usize) -> bool {
        self.lines > 3 * records + 1000
    }

    /// Replaces the file with `all`, unless it has lines that have not been read, or is getting one.
    pub(super) fn compact(
        &self,
        key_pair: &str,
        all: &[(MinionId, Record)],
    ) -> Result<(), KeyError> {
        let compact = || {
            let file = File::open(&self.path)?;
            match file.try_lock() {
                Err(TryLockError::WouldBlock) => return Ok(()),
                locking => locking?,
            }
            let length = file.metadata()?.len();
            if self
                .reader
                .as_ref()
                .is_some_and(|(_, read)| *read == length)
            {
                files::replace_durably(&self.path, &whole_file(key_pair, all)?, 0o600)?;
            }
            Ok(())
        };
        compact().map_err(|error| self.failed(error))
    }

    pub(super) fn remove(&self) -> Result<(), KeyError> {
        std::fs::remove_file(&self.path).map_err(|error| self.failed(error))
    }
}
