//! Salt's key store: under `pki_dir`, a folder for each state, and in it a PEM file for each id.

use std::fs::Metadata;
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use fs_err::File;
use parking_lot::Mutex;
use salt_rs_cache::Timestamp;
use salt_rs_model::{MinionId, files, text};

use super::{
    Accepted, KeyEdit, KeyError, KeyInForce, KeyState, KeyStore, KeyVersion, Transition, can_hold,
};
use crate::blocking;
use crate::report::first_few;

/// Far more than any key takes.
const MAX_FILE_BYTES: u64 = 64 << 10;
/// A second change within one tick of the file system's clock leaves a file's time as it was.
const COARSEST_CLOCK_SECONDS: i64 = 2;
/// The states that decide who is accepted.
const DECIDING: [KeyState; 3] = [KeyState::Accepted, KeyState::Pending, KeyState::Rejected];

pub(super) struct FileKeys(Arc<Folders>);

/// The work on the files. Every method blocks.
pub(super) struct Folders {
    pki_dir: PathBuf,
    /// The last answer, and the stamps of the [`DECIDING`] folders that it was read under.
    remembered: Mutex<Option<(Vec<Option<Stamp>>, Accepted)>>,
}

/// Identifies a file or a folder as of its last change.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Stamp {
    device: u64,
    inode: u64,
    seconds: i64,
    nanoseconds: i64,
}

#[derive(Default)]
struct Listing {
    ids: Vec<MinionId>,
    /// Links, and files whose names cannot be ids.
    ignored: Vec<String>,
}

impl FileKeys {
    pub(super) fn new(pki_dir: PathBuf) -> Self {
        Self(Folders::new(pki_dir).into())
    }

    async fn with_folders<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Folders) -> T + Send + 'static,
    ) -> T {
        let folders = self.0.clone();
        blocking(move || work(&folders)).await
    }
}

#[async_trait]
impl KeyStore for FileKeys {
    fn place(&self, state: KeyState) -> String {
        self.0.folder(state).display().to_string()
    }

    async fn prepare(&self) -> Result<(), KeyError> {
        let locking = self.with_folders(|folders| folders.lock().map(drop));
        locking.await.map_err(inaccessible)
    }

    async fn get(&self, state: KeyState, id: &MinionId) -> Result<Option<String>, KeyError> {
        let id = id.clone();
        let reading = self.with_folders(move |folders| folders.read(state, &id));
        reading.await.map_err(inaccessible)
    }

    async fn list(&self, state: KeyState) -> Result<Vec<MinionId>, KeyError> {
        let listing = self.with_folders(move |folders| folders.list(state));
        Ok(listing.await?.unwrap_or_default().ids)
    }

    async fn accepted(&self) -> Result<Accepted, KeyError> {
        self.with_folders(Folders::accepted).await
    }

    async fn changes(&self, known: Vec<(MinionId, Option<KeyVersion>)>) -> Vec<KeyInForce> {
        self.with_folders(|folders| {
            let known = known.into_iter();
            known
                .filter_map(|(id, version)| folders.read_if_changed(id, version))
                .collect()
        })
        .await
    }

    async fn transition(&self, transition: Transition) -> Result<bool, KeyError> {
        let applying = self.with_folders(move |folders| folders.apply(&transition));
        applying.await.map_err(inaccessible)
    }

    async fn sync(&self) -> Result<(), KeyError> {
        self.with_folders(Folders::sync).await.map_err(inaccessible)
    }
}

impl Folders {
    pub(super) fn new(pki_dir: PathBuf) -> Self {
        Self {
            pki_dir,
            remembered: Mutex::default(),
        }
    }

    /// The ids in one state, sorted, or `None` if it has no folder.
    pub(super) fn ids(&self, state: KeyState) -> Result<Option<Vec<MinionId>>, KeyError> {
        Ok(self.list(state)?.map(|listing| listing.ids))
    }

    pub(super) fn folder(&self, state: KeyState) -> PathBuf {
        self.pki_dir.join(state.folder())
    }

    fn path(&self, state: KeyState, id: &MinionId) -> PathBuf {
        self.folder(state).join(id.as_str())
    }

    /// `None` if there is no such key. A link is none.
    pub(super) fn metadata(&self, state: KeyState, id: &MinionId) -> io::Result<Option<Metadata>> {
        let metadata = files::if_present(fs_err::symlink_metadata(self.path(state, id)))?;
        Ok(metadata.filter(|metadata| can_hold(id) && metadata.is_file()))
    }

    pub(super) fn read(&self, state: KeyState, id: &MinionId) -> io::Result<Option<String>> {
        match self.metadata(state, id)? {
            Some(_) => read_text(&self.path(state, id)),
            None => Ok(None),
        }
    }

    fn read_if_changed(&self, id: MinionId, known: Option<KeyVersion>) -> Option<KeyInForce> {
        // The stamp is taken before the text, so that a write between the two is noticed next time.
        let metadata = self.metadata(KeyState::Accepted, &id);
        let stamp = metadata
            .as_ref()
            .ok()
            .and_then(Option::as_ref)
            .map(Stamp::of);
        let version = stamp.filter(Stamp::has_settled).map(Stamp::version);
        if known.is_some() && version == known {
            return None;
        }
        let text = match metadata {
            Ok(Some(_)) => self.read_unless_overruled(&id),
            Ok(None) => Ok(None),
            Err(error) => Err(error),
        };
        Some(KeyInForce {
            id,
            text: text.map_err(inaccessible),
            version,
        })
    }

    fn read_unless_overruled(&self, id: &MinionId) -> io::Result<Option<String>> {
        for state in KeyState::OVERRULING {
            if self.metadata(state, id)?.is_some() {
                return Ok(None);
            }
        }
        read_text(&self.path(KeyState::Accepted, id))
    }

    /// `None` if the state has no folder.
    fn list(&self, state: KeyState) -> Result<Option<Listing>, KeyError> {
        list_folder(&self.folder(state)).map_err(|error| self.unlistable(state, error))
    }

    fn unlistable(&self, state: KeyState, error: io::Error) -> KeyError {
        KeyError::List {
            place: self.folder(state).display().to_string(),
            source: error.into(),
        }
    }

    /// Lists the folders again only if one of them has changed.
    fn accepted(&self) -> Result<Accepted, KeyError> {
        let mut stamps = Vec::new();
        for state in DECIDING {
            let metadata = files::if_present(self.folder(state).metadata())
                .map_err(|error| self.unlistable(state, error))?;
            stamps.push(metadata.as_ref().map(Stamp::of));
        }
        if let Some((known, accepted)) = &*self.remembered.lock()
            && *known == stamps
        {
            return Ok(accepted.clone());
        }
        let has_settled = stamps.iter().flatten().all(Stamp::has_settled);
        let accepted = self.list_accepted()?;
        *self.remembered.lock() = has_settled.then(|| (stamps, accepted.clone()));
        Ok(accepted)
    }

    fn list_accepted(&self) -> Result<Accepted, KeyError> {
        let Some(Listing { mut ids, ignored }) = self.list(KeyState::Accepted)? else {
            return Ok(Accepted::default());
        };
        let mut notes = Vec::new();
        if !ignored.is_empty() {
            notes.push(format!(
                "links and invalid ids in {} are not keys: {}",
                self.folder(KeyState::Accepted).display(),
                first_few(&ignored)
            ));
        }
        for state in KeyState::OVERRULING {
            let others = self.list(state)?.unwrap_or_default().ids;
            let both = Vec::from_iter(ids.extract_if(.., |id| others.binary_search(id).is_ok()));
            if !both.is_empty() {
                notes.push(format!(
                    "left out, as both accepted and {}: {}",
                    state.name(),
                    first_few(&both)
                ));
            }
        }
        Ok(Accepted {
            ids: Some(ids.into()),
            notes,
        })
    }

    /// Keeps other salt-rs processes from changing keys, until the result is dropped. Without that,
    /// a minion that asks again while its key is being accepted could end up in two states.
    fn lock(&self) -> io::Result<File> {
        for state in KeyState::ALL {
            files::create_dirs(&self.folder(state))?;
        }
        let lock = File::open(&self.pki_dir)?;
        lock.lock()?;
        Ok(lock)
    }

    pub(super) fn apply(&self, transition: &Transition) -> io::Result<bool> {
        let id = &transition.id;
        let _lock = self.lock()?;
        for (state, text) in &transition.expected {
            if self.read(*state, id)? != *text {
                return Ok(false);
            }
        }
        for edit in &transition.edits {
            match edit {
                KeyEdit::Write(state, text) => {
                    files::replace(&self.path(*state, id), text.as_bytes(), 0o644)?;
                }
                KeyEdit::Move { from, to } => {
                    fs_err::rename(self.path(*from, id), self.path(*to, id))?;
                }
                KeyEdit::Remove(state) => {
                    files::if_present(fs_err::remove_file(self.path(*state, id)))?;
                }
            }
        }
        Ok(true)
    }

    pub(super) fn sync(&self) -> io::Result<()> {
        for state in KeyState::ALL {
            if let Some(folder) = files::if_present(File::open(self.folder(state)))? {
                folder.sync_all()?;
            }
        }
        Ok(())
    }
}

impl Stamp {
    pub(super) fn of(metadata: &Metadata) -> Self {
        Self {
            device: metadata.dev(),
            inode: metadata.ino(),
            seconds: metadata.ctime(),
            nanoseconds: metadata.ctime_nsec(),
        }
    }

    /// Whether any later change would give another stamp.
    pub(super) fn has_settled(&self) -> bool {
        self.seconds < Timestamp::now().unix_seconds() - COARSEST_CLOCK_SECONDS
    }

    fn version(self) -> KeyVersion {
        KeyVersion([self.inode, self.seconds as u64, self.nanoseconds as u64])
    }
}

pub(super) fn inaccessible(error: io::Error) -> KeyError {
    KeyError::Access(error.into())
}

fn read_text(path: &Path) -> io::Result<Option<String>> {
    let Some(file) = files::if_present(File::open(path))? else {
        return Ok(None);
    };
    let mut bytes = Vec::new();
    file.take(MAX_FILE_BYTES).read_to_end(&mut bytes)?;
    // A damaged file must still be listed and deleted, and whoever needs a key finds none in it.
    let text = text::decode(&bytes).unwrap_or_else(|_| String::from_utf8_lossy(&bytes));
    Ok(Some(text.into()))
}

fn list_folder(path: &Path) -> io::Result<Option<Listing>> {
    let Some(entries) = files::if_present(path.read_dir())? else {
        return Ok(None);
    };
    let mut listing = Listing::default();
    for entry in entries {
        let entry = entry?;
        let name = entry.file_name();
        let file_type = entry.file_type()?;
        // Salt passes over hidden files, such as its own `.key_cache`.
        if name.as_encoded_bytes().starts_with(b".") || file_type.is_dir() {
            continue;
        }
        match name.to_str().map(MinionId::new) {
            Some(Ok(id)) if file_type.is_file() => listing.ids.push(id),
            _ => listing.ignored.push(name.to_string_lossy().into()),
        }
    }
    listing.ids.sort_unstable();
    Ok(Some(listing))
}
