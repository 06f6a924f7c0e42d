//! Taking back what a minion was given, once its key is no longer in force.

use std::collections::HashMap;
use std::slice;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use salt_rs_fleet::keys::{KeyEdit, KeyError, KeyInForce, KeyState, KeyStore, Transition};
use salt_rs_fleet::{blocking, first_few};
use salt_rs_model::{Config, ConfigError, Fields, MinionId};
use tracing::{info, warn};

use super::VerifiedMinion;
use crate::delivery::Publisher;
use crate::events::{Events, Origin};
use crate::keys::KeyAction;
use crate::minion_data::MinionData;
use crate::presence::Presence;
use crate::sessions::{Session, Sessions};
use crate::tasks::every;

/// How many keys are looked at each second, for one that was overwritten.
const KEYS_PER_SECOND: usize = 200;

#[derive(Clone, Copy)]
pub(crate) struct RevocationSettings {
    minions_may_revoke: bool,
    preserves_minion_cache: bool,
}

impl RevocationSettings {
    pub(crate) fn from_config(config: &Config) -> Result<Self, ConfigError> {
        Ok(Self {
            minions_may_revoke: config.flag("allow_minion_key_revoke")?.unwrap_or(true),
            preserves_minion_cache: config.flag("preserve_minion_cache")?.unwrap_or(false),
        })
    }
}

pub(crate) struct Revocation {
    settings: RevocationSettings,
    keys: Arc<dyn KeyStore>,
    sessions: Arc<Sessions>,
    presence: Arc<Presence>,
    publisher: Arc<Publisher>,
    data: Arc<MinionData>,
    events: Arc<Events>,
    /// The accepted ids that all sessions were last compared with.
    reviewed: Mutex<Arc<[MinionId]>>,
}

/// Why a minion could not delete its own key.
#[derive(Debug, thiserror::Error)]
pub(crate) enum RevokeError {
    #[error("allow_minion_key_revoke is False")]
    NotAllowed,
    #[error("it has just been replaced or removed")]
    Replaced,
    #[error(transparent)]
    Store(#[from] KeyError),
}

/// Why the keys of some sessions are compared with the store.
#[derive(Clone, Copy, PartialEq)]
enum Reason {
    /// They may have been overwritten, which shows in no listing.
    Routine,
    /// They may have changed in any way.
    Reported,
    /// A listing has shown that they are not in force.
    Unlisted,
}

impl Revocation {
    pub(crate) fn new(
        settings: RevocationSettings,
        keys: Arc<dyn KeyStore>,
        sessions: Arc<Sessions>,
        presence: Arc<Presence>,
        publisher: Arc<Publisher>,
        data: Arc<MinionData>,
        events: Arc<Events>,
    ) -> Self {
        Self {
            settings,
            keys,
            sessions,
            presence,
            publisher,
            data,
            events,
            reviewed: Mutex::default(),
        }
    }

    /// Whether the key that `session` began with is in force. If not, the session is revoked.
    pub(super) async fn confirm(
        self: &Arc<Self>,
        id: &MinionId,
        session: &Arc<Session>,
    ) -> Result<bool, KeyError> {
        let in_force = self.keys.in_force(id).await?;
        if in_force.is_some_and(|text| session.is_held_by(&text)) {
            return Ok(true);
        }
        self.revoke(vec![(id.clone(), session.clone())]).await;
        Ok(false)
    }

    /// Revokes those of `ids` whose key is gone, or is not the one that they signed in with.
    pub(super) async fn review(self: &Arc<Self>, ids: &[MinionId]) {
        self.compare(ids, Reason::Reported).await;
    }

    /// Revokes those of `ids` whose key has been overwritten. It reads only keys that have changed.
    pub(crate) async fn review_overwritten(self: &Arc<Self>, ids: &[MinionId]) {
        self.compare(ids, Reason::Routine).await;
    }

    /// Revokes everyone who has signed in and is no longer accepted. Returns who is, sorted.
    pub(crate) async fn review_all(self: &Arc<Self>) -> Result<Arc<[MinionId]>, KeyError> {
        // A store that is gone has no keys, and a new allocation has everyone reviewed.
        let accepted = self.keys.accepted().await?.ids;
        let accepted = accepted.unwrap_or_else(|| Vec::new().into());
        if !Arc::ptr_eq(&self.reviewed.lock(), &accepted) {
            let mut unlisted = self.sessions.ids();
            unlisted.retain(|id| accepted.binary_search(id).is_err());
            self.compare(&unlisted, Reason::Unlisted).await;
            *self.reviewed.lock() = accepted.clone();
        }
        Ok(accepted)
    }

    async fn compare(self: &Arc<Self>, ids: &[MinionId], reason: Reason) {
        let with_session = |id: &MinionId| Some((id.clone(), self.sessions.get(id)?));
        let mut sessions = HashMap::<_, _>::from_iter(ids.iter().filter_map(with_session));
        if sessions.is_empty() {
            return;
        }
        let known = sessions.iter().map(|(id, session)| {
            let version = session.key_version().filter(|_| reason == Reason::Routine);
            (id.clone(), version)
        });
        let changed = self.keys.changes(known.collect()).await;
        if changed.is_empty() {
            return;
        }
        let this = self.clone();
        blocking(move || {
            let mut lost = Vec::new();
            for KeyInForce { id, text, version } in changed {
                let Some(session) = sessions.remove(&id) else {
                    continue;
                };
                match text {
                    Ok(Some(text)) if session.is_held_by(&text) => session.set_key_version(version),
                    // A key that cannot be read just now refuses requests, but is no reason to rotate.
                    Err(_) if reason != Reason::Unlisted => {}
                    _ => lost.push((id, session)),
                }
            }
            this.cut_off(lost);
        })
        .await;
    }

    /// Ends these sessions. Once begun, that is finished even if the caller leaves.
    pub(super) async fn revoke(self: &Arc<Self>, lost: Vec<(MinionId, Arc<Session>)>) {
        let this = self.clone();
        blocking(move || this.cut_off(lost)).await;
    }

    /// This blocks.
    fn cut_off(&self, lost: Vec<(MinionId, Arc<Session>)>) {
        let revoked = self.sessions.revoke(lost);
        if revoked.is_empty() {
            return;
        }
        info!("no longer accepted: {}", first_few(&revoked));
        self.data.cancel_writes(&revoked);
        self.presence.disconnect(&revoked);
        self.publisher.subscribers().disconnect(&revoked);
    }

    /// An operator has changed the keys of `ids` in the store.
    pub(crate) async fn keys_changed(self: &Arc<Self>, action: KeyAction, ids: &[MinionId]) {
        for id in ids {
            let data = Fields::new()
                .with("result", true)
                .with("act", action.verb())
                .with("id", id);
            self.events.fire(Origin::Master, "salt/key", data);
        }
        // This brings a group's keys up to date. A failure shows again below.
        let _ = self.keys.accepted().await;
        self.review(ids).await;
    }

    /// Deletes a minion's key at its own request, and its cached data unless it asks to keep that.
    pub(crate) async fn delete_own_key(
        self: &Arc<Self>,
        minion: &VerifiedMinion,
        keeps_data: bool,
    ) -> Result<(), RevokeError> {
        if !self.settings.minions_may_revoke {
            return Err(RevokeError::NotAllowed);
        }
        let id = minion.id();
        let accepted = self.keys.get(KeyState::Accepted, id).await?;
        let own = accepted.filter(|text| minion.key().is_in(text));
        let own = own.ok_or(RevokeError::Replaced)?;
        let delete = Transition::new(id, [KeyEdit::Remove(KeyState::Accepted)])
            .expecting(KeyState::Accepted, Some(&own));
        if !self.keys.transition(delete).await? {
            return Err(RevokeError::Replaced);
        }
        info!("{id} has revoked its own key");
        self.keys_changed(KeyAction::Delete, slice::from_ref(id))
            .await;
        if !keeps_data && !self.settings.preserves_minion_cache {
            self.data.queue_purge(slice::from_ref(id));
        }
        Ok(())
    }

    /// Purges the data of `id` if its key has gone, for a write that may have landed after the purge.
    /// The store is read only for a minion that has no session.
    pub(crate) async fn purge_if_key_is_lost(&self, id: &MinionId) {
        if !self.settings.preserves_minion_cache
            && self.sessions.get(id).is_none()
            && matches!(self.keys.in_force(id).await, Ok(None))
        {
            self.data.queue_purge(slice::from_ref(id));
        }
    }

    /// Notices keys that were moved or overwritten by hand, or by Python's `salt-key`.
    pub(crate) async fn keep_watching(self: Arc<Self>) {
        let mut timer = every(Duration::from_secs(1));
        for turn in 0.. {
            timer.tick().await;
            match self.review_all().await {
                Ok(accepted) => {
                    self.presence.set_accepted(accepted.clone());
                    let turns = accepted.len().div_ceil(KEYS_PER_SECOND).max(1);
                    if let Some(some) = accepted.chunks(KEYS_PER_SECOND).nth(turn % turns) {
                        self.review_overwritten(some).await;
                    }
                }
                Err(error) => warn!("{error}"),
            }
        }
    }
}
