//! The keys as an operator sees and changes them, and the master's own key pairs. None of it needs
//! a daemon.

mod change;
mod explain;
mod own;
mod pair;

use std::error::Error;
use std::sync::Arc;

use salt_rs_fleet::keys::{KeyState, KeyStore};
use salt_rs_fleet::{FleetError, FleetErrorKind};
use salt_rs_model::{Config, ConfigError, HashType, MinionId};
use serde::{Deserialize, Serialize};

pub use change::{Changes, SeenKey};
pub(crate) use explain::explain_denied;
pub(crate) use own::OwnKeys;
pub use own::{generate_pair, group_secret};

/// What an operator can do to a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum KeyAction {
    /// Make the key the id's accepted one.
    Accept,
    /// Refuse the id from now on.
    Reject,
    /// Forget the key.
    Delete,
}

impl KeyAction {
    /// The action as an event names it, such as `accept`.
    pub fn verb(self) -> &'static str {
        match self {
            Self::Accept => "accept",
            Self::Reject => "reject",
            Self::Delete => "delete",
        }
    }

    /// What the action makes of a key, such as `accepted`.
    pub fn participle(self) -> &'static str {
        match self {
            Self::Accept => "accepted",
            Self::Reject => "rejected",
            Self::Delete => "deleted",
        }
    }
}

/// Names one key in the store.
pub type Key = (KeyState, MinionId);

/// The keys of one master.
pub struct Keys<'a> {
    config: &'a Config,
    store: Arc<dyn KeyStore>,
    hash: HashType,
}

fn unavailable(error: impl Into<Box<dyn Error + Send + Sync>>) -> FleetError {
    FleetErrorKind::Outage.in_context("cannot use the keys", error)
}

impl<'a> Keys<'a> {
    /// The keys in `store`. Nothing is read yet.
    pub fn new(config: &'a Config, store: Arc<dyn KeyStore>) -> Result<Self, ConfigError> {
        let hash = HashType::from_config(config)?;
        Ok(Self {
            config,
            store,
            hash,
        })
    }

    /// Why what was last read may be out of date, if it may.
    pub fn caveat(&self) -> Option<String> {
        self.store.caveat()
    }

    /// The ids in one state, sorted.
    pub async fn list(&self, state: KeyState) -> Result<Vec<MinionId>, FleetError> {
        Ok(self.store.list(state).await?)
    }

    /// The text of a key, or nothing if it has just gone.
    pub async fn text(&self, (state, id): &Key) -> Result<String, FleetError> {
        let text = self.store.get(*state, id).await.map_err(unavailable)?;
        Ok(text.unwrap_or_default())
    }

    /// The fingerprint of the key in `text`, or why it has none.
    pub fn fingerprint(&self, text: &str) -> String {
        explain::fingerprint(text, self.hash)
    }

    /// The names and texts of the master's own public keys.
    pub fn local(&self) -> Result<Vec<(String, String)>, FleetError> {
        pair::public_halves(self.config, &self.config.pki_dir()?).map_err(unavailable)
    }

    /// If `id` has keys that contradict each other, the lines that say how, and the ways out.
    pub async fn explain(&self, id: &MinionId) -> Result<Vec<String>, FleetError> {
        let explaining = explain::explain(&*self.store, self.hash, id);
        explaining.await.map_err(unavailable)
    }
}
