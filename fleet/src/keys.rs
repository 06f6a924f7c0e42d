//! The key store: one PEM file for each id, in a folder for each state.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use salt_rs_model::{Config, ConfigError, MinionId, files, text};

use crate::accepted::Accepted;

/// Far more than any key takes.
const MAX_FILE_BYTES: u64 = 64 << 10;

/// Where a key stands. They are in the order that Salt lists them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum KeyState {
    /// Its minion may sign in.
    Accepted,
    /// It was offered for an id that has another key.
    Denied,
    /// It waits for an operator.
    Pending,
    /// An operator or a rule refused it.
    Rejected,
}

impl KeyState {
    /// All four.
    pub const ALL: [Self; 4] = [Self::Accepted, Self::Denied, Self::Pending, Self::Rejected];

    /// Its folder under `pki_dir`.
    pub fn folder(self) -> &'static str {
        [
            "minions",
            "minions_denied",
            "minions_pre",
            "minions_rejected",
        ][self as usize]
    }

    /// The word for it.
    pub fn name(self) -> &'static str {
        ["accepted", "denied", "pending", "rejected"][self as usize]
    }
}

/// The minions' keys under `pki_dir`. Its methods block, and its errors name the file.
#[derive(Clone, Debug)]
pub struct KeyStore {
    pki_dir: PathBuf,
    pub(crate) remembered: Arc<Mutex<Option<Accepted>>>,
}

#[derive(Default)]
pub(crate) struct Folder {
    pub(crate) ids: Vec<MinionId>,
    /// Links, and files whose names cannot be ids.
    pub(crate) ignored: Vec<String>,
}

impl KeyStore {
    /// Nothing is read yet.
    pub fn from_config(config: &Config) -> Result<Self, ConfigError> {
        // Any other driver keeps the keys elsewhere, and what is left in the folder is stale.
        config.choice("keys.cache_driver", &[("localfs_key", ())])?;
        let pki_dir = config.pki_dir()?;
        Ok(Self {
            pki_dir,
            remembered: Arc::default(),
        })
    }

    /// `pki_dir` itself.
    pub fn dir(&self) -> &Path {
        &self.pki_dir
    }

    /// The folder of one state.
    pub fn folder(&self, state: KeyState) -> PathBuf {
        self.pki_dir.join(state.folder())
    }

    /// The file of one key, whether or not it exists.
    pub fn path(&self, state: KeyState, id: &MinionId) -> PathBuf {
        self.folder(state).join(id.as_str())
    }

    /// Whether a key of this id would show in listings. Salt passes over hidden files.
    pub fn can_hold(id: &MinionId) -> bool {
        !id.as_str().starts_with('.')
    }

    /// The ids in one state, sorted.
    pub fn list(&self, state: KeyState) -> io::Result<Vec<MinionId>> {
        let path = self.folder(state);
        Ok((read_folder(&path).map_err(files::naming(&path))?)
            .unwrap_or_default()
            .ids)
    }

    /// Whether there is such a key. A link is none.
    pub fn has(&self, state: KeyState, id: &MinionId) -> io::Result<bool> {
        let path = self.path(state, id);
        let metadata = files::if_present(path.symlink_metadata()).map_err(files::naming(&path))?;
        Ok(Self::can_hold(id) && metadata.is_some_and(|metadata| metadata.is_file()))
    }

    /// The text of one key.
    pub fn read(&self, state: KeyState, id: &MinionId) -> io::Result<Option<String>> {
        if !self.has(state, id)? {
            return Ok(None);
        }
        let path = self.path(state, id);
        let mut bytes = Vec::new();
        let reading =
            File::open(&path).and_then(|f| f.take(MAX_FILE_BYTES).read_to_end(&mut bytes));
        let read = files::if_present(reading).map_err(files::naming(&path))?;
        // A damaged file must still be listed and deleted, and whoever needs a key finds none in it.
        let decode = |_| text::decode(&bytes).unwrap_or_else(|_| String::from_utf8_lossy(&bytes));
        Ok(read.map(decode).map(String::from))
    }

    /// The text of the accepted key. As in Salt 3008, an id that is also pending or rejected has none.
    pub fn read_accepted(&self, id: &MinionId) -> io::Result<Option<String>> {
        match self.has(KeyState::Pending, id)? || self.has(KeyState::Rejected, id)? {
            true => Ok(None),
            false => self.read(KeyState::Accepted, id),
        }
    }

    /// Waits until no other process of ours is changing keys, and keeps them waiting in turn.
    /// Without that, a minion that asks again while its key is being accepted could end up in two states.
    pub fn edit(&self) -> io::Result<KeyEditor<'_>> {
        let lock = || {
            (KeyState::ALL.iter())
                .try_for_each(|state| files::create_dirs(&self.folder(*state)))?;
            let lock = File::open(&self.pki_dir)?;
            lock.lock().map(|()| lock)
        };
        let _lock = lock().map_err(files::naming(&self.pki_dir))?;
        Ok(KeyEditor { store: self, _lock })
    }

    pub(crate) fn is_accepted(&self, id: &str) -> bool {
        MinionId::new(id).is_ok_and(|id| self.path(KeyState::Accepted, &id).is_file())
    }
}

/// The right to change keys, until it is dropped.
#[derive(Debug)]
pub struct KeyEditor<'a> {
    store: &'a KeyStore,
    _lock: File,
}

impl KeyEditor<'_> {
    /// Stores a key, in place of any that the id has in that state.
    pub fn write(&self, state: KeyState, id: &MinionId, pem: &str) -> io::Result<()> {
        let path = self.store.path(state, id);
        files::replace(&path, pem.as_bytes(), 0o644).map_err(files::naming(&path))
    }

    /// Moves a key to another state, in place of any that the id has there.
    pub fn shift(&self, from: KeyState, to: KeyState, id: &MinionId) -> io::Result<()> {
        let path = self.store.path(from, id);
        fs::rename(&path, self.store.path(to, id)).map_err(files::naming(&path))
    }

    /// Removes a key, if it is there.
    pub fn remove(&self, state: KeyState, id: &MinionId) -> io::Result<()> {
        let path = self.store.path(state, id);
        (files::if_present(fs::remove_file(&path)).map(drop)).map_err(files::naming(&path))
    }

    /// Makes the moves and removals so far outlive a power cut, which must not bring back a key.
    pub fn sync(&self) -> io::Result<()> {
        KeyState::ALL.into_iter().try_for_each(|state| {
            let folder = self.store.folder(state);
            (File::open(&folder).and_then(|folder| folder.sync_all()))
                .map_err(files::naming(&folder))
        })
    }
}

pub(crate) fn read_folder(path: &Path) -> io::Result<Option<Folder>> {
    let Some(entries) = files::if_present(fs::read_dir(path))? else {
        return Ok(None);
    };
    let mut folder = Folder::default();
    for entry in entries {
        let entry = entry?;
        let name = entry.file_name();
        let file_type = entry.file_type()?;
        // Salt passes over hidden files, such as its own `.key_cache`.
        if name.as_encoded_bytes().starts_with(b".") || file_type.is_dir() {
            continue;
        }
        match name.to_str().map(MinionId::new) {
            Some(Ok(id)) if file_type.is_file() => folder.ids.push(id),
            _ => folder.ignored.push(name.to_string_lossy().into()),
        }
    }
    folder.ids.sort_unstable();
    Ok(Some(folder))
}
