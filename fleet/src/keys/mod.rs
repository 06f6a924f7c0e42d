//! The minions' keys: the [`KeyStore`] trait, and the choice of its implementation.

#[cfg(test)]
mod conformance;
mod files;
mod group;
#[cfg(any(test, feature = "testing"))]
mod memory;
mod transition;

use std::error::Error;
use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use salt_rs_model::{Config, ConfigError, MinionId};

use files::FileKeys;
pub use group::{GroupKeys, Joined};
#[cfg(any(test, feature = "testing"))]
pub use memory::MemoryKeys;
pub use transition::{KeyEdit, Transition};

use crate::group::Group;
use crate::{FleetError, FleetErrorKind, Reporter};

/// The key store of a master with this config, which is in `group` or alone. Nothing is read yet.
pub fn open(config: &Config, group: Option<Arc<Group>>) -> Result<Arc<dyn KeyStore>, ConfigError> {
    Ok(match group {
        Some(group) => GroupKeys::new(config, group)?,
        None => Arc::new(FileKeys::new(folder(config)?)),
    })
}

/// The folder that has one for each state.
fn folder(config: &Config) -> Result<PathBuf, ConfigError> {
    // Any other driver keeps the keys elsewhere, and what is left in the folder is stale.
    config.choice("keys.cache_driver", &[("localfs_key", ())])?;
    config.pki_dir()
}

/// Holds the text of at most one key for each id in each [`KeyState`].
///
/// A key that is not there is `None`, and a store that cannot be read is an error. Other programs
/// may change the keys at any time, and every answer includes what they finished before the call.
#[async_trait]
pub trait KeyStore: Send + Sync {
    /// Where the keys of one state are kept, for messages.
    fn place(&self, state: KeyState) -> String;

    /// Creates whatever the store needs, and fails if keys could not be stored in it.
    async fn prepare(&self) -> Result<(), KeyError>;

    /// The text of one key. It need not be a valid key.
    async fn get(&self, state: KeyState, id: &MinionId) -> Result<Option<String>, KeyError>;

    /// The ids that have a key in `state`, sorted.
    async fn list(&self, state: KeyState) -> Result<Vec<MinionId>, KeyError>;

    /// The ids whose key is [in force](KeyInForce). It is cheap while no key changes its state.
    async fn accepted(&self) -> Result<Accepted, KeyError>;

    /// Reads the key in force of each id whose accepted key may no longer be at the given version,
    /// and of each that is given with none. An id is left out only if that key has not been touched.
    ///
    /// Each request of a minion calls this. So a store on a network may answer as of its last other call.
    async fn changes(&self, known: Vec<(MinionId, Option<KeyVersion>)>) -> Vec<KeyInForce>;

    /// Makes the transition's edits if its expectations hold, and tells whether they did. No other
    /// transition comes between the check and the edits.
    async fn transition(&self, transition: Transition) -> Result<bool, KeyError>;

    /// Makes the transitions so far outlive a power cut, which must not bring back a key.
    async fn sync(&self) -> Result<(), KeyError>;

    /// Why the last answer may have been out of date, if it may.
    fn caveat(&self) -> Option<String> {
        None
    }
}

impl dyn KeyStore {
    /// The text of the key that `id` may sign in with.
    pub async fn in_force(&self, id: &MinionId) -> Result<Option<String>, KeyError> {
        let mut read = self.changes(vec![(id.clone(), None)]).await;
        read.pop().map_or(Ok(None), |key| key.text)
    }

    /// The [accepted](Accepted::ids) ids, after telling `reporter` what was left out.
    pub async fn accepted_ids(
        &self,
        reporter: &dyn Reporter,
    ) -> Result<Option<Arc<[MinionId]>>, KeyError> {
        let Accepted { ids, notes } = self.accepted().await?;
        for note in &notes {
            reporter.note(note);
        }
        Ok(ids)
    }

    /// Whether `name` is an id with an accepted key, even one that is not in force.
    pub(crate) async fn has_accepted(&self, name: &str) -> Result<bool, KeyError> {
        match MinionId::new(name) {
            Ok(id) => Ok(self.get(KeyState::Accepted, &id).await?.is_some()),
            Err(_) => Ok(false),
        }
    }
}

/// Whether a key store can hold a key for `id`. Salt passes over hidden files.
pub fn can_hold(id: &MinionId) -> bool {
    !id.as_str().starts_with('.')
}

/// Where a key stands. The states are in the order that Salt lists them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum KeyState {
    /// The key's minion may sign in.
    Accepted,
    /// The key was offered for an id that has another.
    Denied,
    /// The key waits for an operator.
    Pending,
    /// An operator or a rule refused the key.
    Rejected,
}

impl KeyState {
    /// Every state.
    pub const ALL: [Self; 4] = [Self::Accepted, Self::Denied, Self::Pending, Self::Rejected];
    /// As in Salt 3008, a key in one of these states keeps the id's accepted key from working.
    const OVERRULING: [Self; 2] = [Self::Pending, Self::Rejected];

    /// Salt's name for the state's folder, which is also its heading in `salt-key`'s JSON.
    pub fn folder(self) -> &'static str {
        match self {
            Self::Accepted => "minions",
            Self::Denied => "minions_denied",
            Self::Pending => "minions_pre",
            Self::Rejected => "minions_rejected",
        }
    }

    /// The state as messages name it, such as `pending`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Accepted => "accepted",
            Self::Denied => "denied",
            Self::Pending => "pending",
            Self::Rejected => "rejected",
        }
    }
}

/// The minions that may sign in.
#[derive(Clone, Debug, Default)]
pub struct Accepted {
    /// The ids, sorted, or `None` if the store has never been prepared. If two calls give one
    /// allocation, no key has changed its state between them.
    pub ids: Option<Arc<[MinionId]>>,
    /// What looks like an accepted key and was left out, and why.
    pub notes: Vec<String>,
}

/// The key that an id may sign in with: its accepted one, unless it is also pending or rejected.
#[derive(Debug)]
pub struct KeyInForce {
    /// Whose key it is.
    pub id: MinionId,
    /// The key's text, or `None` if the id has no key in force.
    pub text: Result<Option<String>, KeyError>,
    /// `None` if the store could not tell a later change from this state.
    pub version: Option<KeyVersion>,
}

/// Differs after each write of an accepted key. Only the store that gave it knows what it means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KeyVersion(pub [u64; 3]);

/// Why keys cannot be read or changed.
#[derive(Debug, thiserror::Error)]
pub enum KeyError {
    /// The ids in one state cannot be listed.
    #[error("cannot read the keys in {place}: {source}")]
    List {
        /// The [place](KeyStore::place) of that state.
        place: String,
        /// The cause.
        source: Box<dyn Error + Send + Sync>,
    },
    /// One key cannot be read or written. The cause says which.
    #[error("{0}")]
    Access(#[source] Box<dyn Error + Send + Sync>),
    /// The master's own files do not fit its group.
    #[error("{0}")]
    Misfit(String),
}

impl From<KeyError> for FleetError {
    fn from(error: KeyError) -> Self {
        match error {
            KeyError::Misfit(_) => FleetErrorKind::Config.because(error),
            _ => FleetErrorKind::Outage.because(error),
        }
    }
}
