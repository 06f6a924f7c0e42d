//! What `salt-rs key` does. It works on the files, and tells the daemon if there is one.

mod change;
mod explain;
mod own;
mod pair;

use std::io;

use salt_rs_fleet::{FleetError, FleetErrorKind, KeyState, KeyStore, Minions, OpenCache, Reporter};
use salt_rs_model::{Config, ConfigError, HashType, MinionId};
use serde::{Deserialize, Serialize};

pub use change::{Changes, SeenKey};
pub(crate) use explain::explain_denied;
pub(crate) use own::OwnKeys;
pub use own::generate_pair;

use crate::control::{Client, Request, Update};

/// What an operator can do to a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Action {
    /// Make it the id's accepted key.
    Accept,
    /// Refuse the id from now on.
    Reject,
    /// Forget it.
    Delete,
}

impl Action {
    /// Such as `accept`.
    pub fn verb(self) -> &'static str {
        ["accept", "reject", "delete"][self as usize]
    }

    /// Such as `accepted`.
    pub fn participle(self) -> &'static str {
        ["accepted", "rejected", "deleted"][self as usize]
    }
}

/// One key file.
pub type Key = (KeyState, MinionId);

/// The keys of one master.
pub struct Keys<'a> {
    config: &'a Config,
    store: KeyStore,
    hash: HashType,
}

fn unavailable(error: io::Error) -> FleetError {
    FleetError::Keys(format!("cannot use the keys: {error}"))
}

impl<'a> Keys<'a> {
    /// Nothing is read yet.
    pub fn new(config: &'a Config) -> Result<Self, ConfigError> {
        Ok(Self {
            config,
            store: KeyStore::from_config(config)?,
            hash: HashType::from_config(config)?,
        })
    }

    /// The ids in one state, sorted.
    pub fn list(&self, state: KeyState) -> Result<Vec<MinionId>, FleetError> {
        self.store.list(state).map_err(unavailable)
    }

    /// The text of a key's file, or nothing if it has just gone.
    pub fn text(&self, (state, id): &Key) -> Result<String, FleetError> {
        Ok(self
            .store
            .read(*state, id)
            .map_err(unavailable)?
            .unwrap_or_default())
    }

    /// The fingerprint of the key in `text`, or why it has none.
    pub fn fingerprint(&self, text: &str) -> String {
        explain::fingerprint(text, self.hash)
    }

    /// The names and texts of the master's own public keys.
    pub fn local(&self) -> Result<Vec<(String, String)>, FleetError> {
        pair::public_halves(self.config, self.store.dir()).map_err(unavailable)
    }

    /// If `id` has keys that contradict each other, the lines that say how, and the ways out.
    pub fn explain(&self, id: &MinionId) -> Result<Vec<String>, FleetError> {
        explain::explain(&self.store, self.hash, id).map_err(unavailable)
    }

    /// Has the daemon revoke what the old keys were given, and purges the data of minions that lost
    /// their accepted key, unless another master needs it. With no daemon, that is done from here.
    pub async fn announce(
        &self,
        changes: Changes,
        open_cache: &OpenCache<'_>,
        reporter: &dyn Reporter,
    ) -> Result<(), FleetError> {
        let Changes {
            action,
            changed,
            mut purged,
        } = changes;
        if self.config.flag("preserve_minion_cache")?.unwrap_or(false) {
            purged.clear();
        }
        let changed = Vec::from_iter(changed);
        let purged = Vec::from_iter(purged);
        let request = Request::KeysChanged {
            action,
            changed,
            purged: purged.clone(),
        };
        match Client::new(self.config)?.ask_if_running(request).await {
            Ok(Some(mut updates)) => {
                while let Some(update) = updates.next().await? {
                    if let Update::Note(note) = update {
                        reporter.note(&note);
                    }
                }
                return Ok(());
            }
            Ok(None) => {}
            Err(error) => reporter.note(&format!("{error}; it will notice the change by itself")),
        }
        if purged.is_empty() {
            return Ok(());
        }
        let purging = Minions::new(self.config, open_cache(self.config)?)?
            .release(&purged)
            .await;
        purging
            .map(|notes| notes.iter().for_each(|note| reporter.note(note)))
            .map_err(|error| {
                FleetErrorKind::Outage.because(format!(
                    "the keys are changed, but their cached data remains: {error}"
                ))
            })
    }
}
