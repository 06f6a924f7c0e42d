//! Salt's folders of keys, kept equal to the group's, since Python Salt reads and writes nothing else.
//!
//! A note says which version of each key its file was given. A file that differs from that version was
//! changed by hand or by `salt-key`, and the change goes to the group. Any other file is overwritten.
//! Version 1 of the note is JSON: `[1, {id: [version of each state]}]`.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use salt_rs_model::{MinionId, files};
use tracing::{debug, info};

use super::GroupKeys;
use super::record::{Record, Records};
use crate::blocking;
use crate::keys::files::{Folders, Stamp, inaccessible};
use crate::keys::{KeyEdit, KeyError, KeyState, KeyStore, Transition};

const NOTE_VERSION: u32 = 1;
const STATES: usize = KeyState::ALL.len();
const LOOK_PERIOD: Duration = Duration::from_secs(1);
/// A file that is overwritten in place leaves its folder's time as it was.
const RESCAN_PERIOD: Duration = Duration::from_secs(30);
/// Stands for a file that is lost, and so has no version.
const LOST: u64 = u64::MAX;

type Written = BTreeMap<MinionId, [u64; STATES]>;

/// Every method blocks.
pub(super) struct Mirror {
    folders: Folders,
    note: PathBuf,
    /// `None` until the note has been read.
    written: Option<Written>,
    seen: [Seen; STATES],
    looked: Option<Instant>,
    /// The ids whose files may differ from their records.
    doubtful: BTreeSet<MinionId>,
}

/// One folder, as of its last scan.
#[derive(Default)]
struct Seen {
    /// The folder's stamp and the time of the scan, if nothing in it could still change unnoticed.
    settled: Option<(Stamp, Instant)>,
    /// A file that may still be being written has no stamp.
    files: BTreeMap<MinionId, Option<Stamp>>,
}

impl GroupKeys {
    pub(super) async fn mirror_folders(&self) -> Result<(), KeyError> {
        let (mirror, records) = (self.mirror.clone(), self.records.clone());
        for edit in blocking(move || mirror.lock().pass(&records)).await? {
            let id = edit.id.clone();
            match self.transition(edit).await {
                Ok(true) => {
                    info!("the key files of {id} were changed, and the group has taken that over")
                }
                Ok(false) => {}
                Err(error) => {
                    debug!("the key files of {id} were changed, and wait for the store: {error}")
                }
            }
        }
        Ok(())
    }
}

impl Mirror {
    pub(super) fn new(pki_dir: PathBuf, note: PathBuf) -> Self {
        Self {
            folders: Folders::new(pki_dir),
            note,
            written: None,
            seen: Default::default(),
            looked: None,
            doubtful: BTreeSet::new(),
        }
    }

    pub(super) fn remove_note(&self) -> io::Result<()> {
        files::if_present(fs_err::remove_file(&self.note)).map(drop)
    }

    /// Without the note, only a key that the group has never heard of counts as a change by hand.
    fn read_note(&self) -> io::Result<Written> {
        let text = files::if_present(fs_err::read(&self.note))?.unwrap_or_default();
        Ok(match serde_json::from_slice(&text) {
            Ok((NOTE_VERSION, written)) => written,
            _ => Written::new(),
        })
    }

    /// Writes the files that are behind the group, and gives the changes that were made by hand.
    fn pass(&mut self, records: &Mutex<Records>) -> Result<Vec<Transition>, KeyError> {
        let mut written = match self.written.take() {
            Some(written) => written,
            None => self.read_note().map_err(inaccessible)?,
        };
        self.doubtful.append(&mut records.lock().changed);
        if self.looked.is_none_or(|at| at.elapsed() >= LOOK_PERIOD) {
            for state in KeyState::ALL {
                self.scan(state, &mut written)?;
            }
            self.looked = Some(Instant::now());
        }
        let mut by_hand = Vec::new();
        let mut is_note_stale = false;
        for id in self.doubtful.clone() {
            let record = records.lock().get(&id);
            let known = written.get(&id).copied().unwrap_or_default();
            let edit = self.compare(&id, &record, known).map_err(inaccessible)?;
            if known != record.versions() {
                written.insert(id.clone(), record.versions());
                is_note_stale = true;
            }
            if edit.edits.is_empty() {
                self.doubtful.remove(&id);
            } else {
                by_hand.push(edit);
            }
        }
        if is_note_stale {
            // A removal that a power cut undid must not look like a key that was put back by hand.
            self.folders.sync().map_err(inaccessible)?;
            let note = serde_json::to_vec(&(NOTE_VERSION, &written)).map_err(io::Error::from);
            (note.and_then(|note| files::replace(&self.note, &note, 0o600)))
                .map_err(inaccessible)?;
        }
        self.written = Some(written);
        Ok(by_hand)
    }

    /// Doubts each id whose file in `state` has come, gone or changed.
    fn scan(&mut self, state: KeyState, written: &mut Written) -> Result<(), KeyError> {
        let seen = &mut self.seen[state as usize];
        let folder =
            files::if_present(self.folders.folder(state).metadata()).map_err(inaccessible)?;
        let folder = folder.as_ref().map(Stamp::of);
        let is_same =
            |(known, at): (Stamp, Instant)| Some(known) == folder && at.elapsed() < RESCAN_PERIOD;
        if seen.settled.is_some_and(is_same) {
            return Ok(());
        }
        let ids = self.folders.ids(state)?;
        // A folder that has gone, or is empty at a start, is more likely a lost disk than a wish.
        if ids
            .as_ref()
            .is_none_or(|ids| ids.is_empty() && self.looked.is_none())
        {
            for (id, versions) in written.iter_mut().filter(|(_, it)| it[state as usize] != 0) {
                versions[state as usize] = LOST;
                self.doubtful.insert(id.clone());
            }
        }
        let mut files = BTreeMap::new();
        for id in ids.unwrap_or_default() {
            let metadata = self.folders.metadata(state, &id).map_err(inaccessible)?;
            let stamp = metadata.as_ref().map(Stamp::of).filter(Stamp::has_settled);
            if seen
                .files
                .remove(&id)
                .flatten()
                .is_none_or(|known| Some(known) != stamp)
            {
                self.doubtful.insert(id.clone());
            }
            files.insert(id, stamp);
        }
        let is_settled =
            |folder: &Stamp| folder.has_settled() && files.values().all(Option::is_some);
        seen.settled = folder.filter(is_settled).map(|it| (it, Instant::now()));
        let gone = std::mem::replace(&mut seen.files, files);
        self.doubtful.extend(gone.into_keys());
        Ok(())
    }

    /// Brings the files of `id` up to date. The result has an edit for each that was changed by hand.
    fn compare(
        &self,
        id: &MinionId,
        record: &Record,
        written: [u64; STATES],
    ) -> io::Result<Transition> {
        let mut by_hand = Transition::new(id, []);
        let mut update = Transition::new(id, []);
        for state in KeyState::ALL {
            let wanted = record.text(state);
            let found = self.folders.read(state, id)?;
            by_hand = by_hand.expecting(state, wanted);
            let edit = |text: Option<&str>| match text {
                Some(text) => KeyEdit::Write(state, text.into()),
                None => KeyEdit::Remove(state),
            };
            let is_current = written[state as usize] == record.versions()[state as usize];
            // A power cut can leave a file empty, and `cp` makes it so for a moment.
            let is_key = found.as_ref().is_none_or(|text| text.contains("-----END"));
            if found.as_deref() == wanted {
                continue;
            }
            if is_current && is_key {
                by_hand.edits.push(edit(found.as_deref()));
            } else if !is_current || wanted.is_some() && self.has_settled(state, id)? {
                update.edits.push(edit(wanted));
            }
        }
        if !update.edits.is_empty() {
            self.folders.apply(&update)?;
        }
        Ok(by_hand)
    }

    fn has_settled(&self, state: KeyState, id: &MinionId) -> io::Result<bool> {
        let metadata = self.folders.metadata(state, id)?;
        Ok(metadata.is_some_and(|it| Stamp::of(&it).has_settled()))
    }
}
