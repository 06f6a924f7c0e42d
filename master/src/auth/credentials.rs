//! The keys that the daemon hands out. They live in memory only: after a restart each minion's first
//! request fails, and it signs in again by itself.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use salt_rs_fleet::{FleetError, FleetErrorKind, KeyStore};
use salt_rs_model::{Config, MinionId};
use salt_rs_wire::request::Token;
use salt_rs_wire::sign_in::{MasterIdentity, SharedKey};
use salt_rs_wire::{PublicKey, SealKey};
use tracing::{error, info};

use super::identity;
use super::replay::ReplayGuard;
use super::revocation::FileStamp;
use crate::settings::Settings;

pub(crate) struct Credentials {
    pub(crate) identity: MasterIdentity,
    lifetime: Option<Duration>,
    shared: Mutex<Arc<SharedKey>>,
    /// Everyone who has been given a shared key and has not been revoked, even if the session is over.
    sessions: Mutex<HashMap<MinionId, Arc<Session>>>,
    /// The accepted ids that all sessions were last compared with.
    pub(super) reviewed: Mutex<Arc<[MinionId]>>,
}

pub(super) struct Session {
    pub(super) key: SealKey,
    /// The key that it was encrypted to.
    pub(super) holder: Arc<PublicKey>,
    started: Instant,
    pub(super) checks: Mutex<Checks>,
}

/// What earlier requests have shown.
#[derive(Default)]
pub(super) struct Checks {
    /// The text of the key file when it was last found to be the holder's.
    pub(super) key_file: Option<String>,
    /// The file's state then, if it had not been changed for a while.
    pub(super) key_stamp: Option<FileStamp>,
    pub(super) token: Option<Token>,
    pub(super) replay: ReplayGuard,
    pub(super) is_spent: bool,
}

impl Credentials {
    pub(crate) fn load(
        config: &Config,
        settings: &Settings,
        keys: &KeyStore,
    ) -> Result<Self, FleetError> {
        // This makes the folders, and shows now whether keys can be stored.
        let _editor = keys
            .edit()
            .map_err(|error| FleetErrorKind::Outage.because(error))?;
        let identity = identity::load(config, keys.dir(), settings.publish_port)?;
        let shared = SharedKey::generate(&identity.key)
            .map_err(|error| FleetErrorKind::Config.because(error))?;
        Ok(Self {
            identity,
            lifetime: settings.key_lifetime,
            shared: Mutex::new(shared.into()),
            sessions: Mutex::default(),
            reviewed: Mutex::default(),
        })
    }

    pub(crate) fn shared(&self) -> Arc<SharedKey> {
        self.shared.lock().clone()
    }

    /// Minions find out when the next job does not open. This blocks.
    pub(super) fn rotate(&self, reason: &str) {
        match SharedKey::generate(&self.identity.key) {
            Ok(key) => {
                *self.shared.lock() = key.into();
                info!("rotated the key that seals jobs: {reason}");
            }
            Err(error) => error!("cannot rotate the key that seals jobs: {error}"),
        }
    }

    /// A minion's daemon and its `salt-call` sign in separately, and must end up with one key.
    pub(super) fn start_session(&self, id: &MinionId, holder: &PublicKey) -> Arc<Session> {
        let mut sessions = self.sessions.lock();
        if let Some(session) = sessions
            .get(id)
            .filter(|s| *s.holder == *holder && self.is_current(s))
        {
            return session.clone();
        }
        let session = Arc::new(Session {
            key: SealKey::generate(),
            holder: holder.clone().into(),
            started: Instant::now(),
            checks: Mutex::default(),
        });
        sessions.insert(id.clone(), session.clone());
        session
    }

    pub(super) fn session(&self, id: &MinionId) -> Option<Arc<Session>> {
        self.sessions.lock().get(id).cloned()
    }

    pub(super) fn is_current(&self, session: &Session) -> bool {
        !session.checks.lock().is_spent
            && self
                .lifetime
                .is_none_or(|most| session.started.elapsed() < most)
    }

    pub(super) fn signed_in(&self) -> Vec<MinionId> {
        self.sessions.lock().keys().cloned().collect()
    }

    /// Returns whether there was one.
    pub(super) fn end_session(&self, id: &MinionId) -> bool {
        self.sessions.lock().remove(id).is_some()
    }
}
