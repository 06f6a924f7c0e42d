//! The keys that the daemon hands out. They live in memory only: after a restart each minion's first
//! request fails, and it signs in again by itself.

mod replay;
mod session;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use salt_rs_fleet::blocking;
use salt_rs_model::{Config, ConfigError, MinionId};
use salt_rs_wire::sign_in::{MasterIdentity, SharedKey};
use salt_rs_wire::{PublicKey, WireError};
use tracing::{error, info};

pub(crate) use replay::{Freshness, History};
pub(crate) use session::Session;

#[derive(Clone, Copy)]
pub(crate) struct SessionSettings {
    /// How long a session lasts, and the key that seals jobs.
    key_lifetime: Option<Duration>,
    rotates_on_revocation: bool,
}

impl SessionSettings {
    pub(crate) fn from_config(config: &Config) -> Result<Self, ConfigError> {
        let lifetime = config
            .seconds("publish_session")?
            .unwrap_or(Duration::from_hours(24));
        Ok(Self {
            key_lifetime: Some(lifetime).filter(|time| !time.is_zero()),
            rotates_on_revocation: config.flag("rotate_aes_key")?.unwrap_or(true),
        })
    }
}

pub(crate) struct Sessions {
    settings: SessionSettings,
    identity: MasterIdentity,
    /// The key that seals jobs. Where both locks are held, this one is taken first.
    shared: Mutex<Arc<SharedKey>>,
    rotations: AtomicU64,
    /// Everyone who has been given a shared key and has not been revoked, even if the session is over.
    sessions: Mutex<HashMap<MinionId, Arc<Session>>>,
}

/// The id has a session under another key, which must be revoked first.
pub(crate) struct HeldByAnother(pub(crate) Arc<Session>);

impl Sessions {
    pub(crate) fn new(
        settings: SessionSettings,
        identity: MasterIdentity,
    ) -> Result<Self, WireError> {
        Ok(Self {
            shared: Mutex::new(SharedKey::generate(&identity.key)?.into()),
            rotations: 0.into(),
            sessions: Mutex::default(),
            settings,
            identity,
        })
    }

    /// What the master shows a minion that signs in, and signs with.
    pub(crate) fn identity(&self) -> &MasterIdentity {
        &self.identity
    }

    /// The key that seals jobs.
    pub(crate) fn shared(&self) -> Arc<SharedKey> {
        self.shared.lock().clone()
    }

    /// Tells one [shared key](Self::shared) from the next.
    pub(crate) fn key_number(&self) -> u64 {
        self.rotations.load(Ordering::SeqCst)
    }

    /// A minion's daemon and its `salt-call` sign in separately, and must end up with one session.
    pub(crate) fn start(
        &self,
        id: &MinionId,
        holder: &PublicKey,
    ) -> Result<Arc<Session>, HeldByAnother> {
        let mut sessions = self.sessions.lock();
        match sessions.get(id) {
            Some(session) if session.holder() != holder => Err(HeldByAnother(session.clone())),
            Some(session) if self.is_current(session) => Ok(session.clone()),
            _ => {
                let session = Arc::new(Session::new(holder.clone()));
                sessions.insert(id.clone(), session.clone());
                Ok(session)
            }
        }
    }

    pub(crate) fn get(&self, id: &MinionId) -> Option<Arc<Session>> {
        self.sessions.lock().get(id).cloned()
    }

    /// Whether requests may still be made under `session`.
    pub(crate) fn is_current(&self, session: &Session) -> bool {
        let lifetime = self.settings.key_lifetime;
        !session.is_spent() && lifetime.is_none_or(|most| session.age() < most)
    }

    /// Whether the key that `session` began with still has a session, this one or a later one.
    pub(crate) fn is_still_held(&self, id: &MinionId, session: &Session) -> bool {
        self.get(id)
            .is_some_and(|current| current.holder() == session.holder())
    }

    pub(crate) fn ids(&self) -> Vec<MinionId> {
        self.sessions.lock().keys().cloned().collect()
    }

    /// Ends the sessions of these keys, and returns the ids that had one. Nobody who sees a session
    /// gone can still get the shared key that it was given. This blocks.
    pub(crate) fn revoke(&self, lost: Vec<(MinionId, Arc<Session>)>) -> Vec<MinionId> {
        let mut shared = self.shared.lock();
        let mut revoked = Vec::new();
        for (id, session) in lost {
            let mut sessions = self.sessions.lock();
            if sessions
                .get(&id)
                .is_some_and(|current| current.holder() == session.holder())
            {
                sessions.remove(&id);
                revoked.push(id);
            }
        }
        if !revoked.is_empty() && self.settings.rotates_on_revocation {
            self.rotate(&mut shared, "a key was deleted, rejected or replaced");
        }
        revoked
    }

    pub(crate) async fn rotate_on_schedule(self: Arc<Self>) {
        while let Some(lifetime) = self.settings.key_lifetime {
            tokio::time::sleep(lifetime).await;
            let this = self.clone();
            blocking(move || this.rotate(&mut this.shared.lock(), "publish_session has passed"))
                .await;
        }
    }

    /// Minions find out when the next job does not open.
    fn rotate(&self, shared: &mut Arc<SharedKey>, reason: &str) {
        match SharedKey::generate(&self.identity.key) {
            Ok(key) => {
                self.rotations.fetch_add(1, Ordering::SeqCst);
                *shared = key.into();
                info!("rotated the key that seals jobs: {reason}");
            }
            Err(error) => error!("cannot rotate the key that seals jobs: {error}"),
        }
    }
}
