//! What one minion was given when it signed in, and what its requests have shown since.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use salt_rs_fleet::keys::KeyVersion;
use salt_rs_wire::request::Token;
use salt_rs_wire::{Nonce, PublicKey, SealKey};
use tokio::time::Instant;

use super::replay::{Freshness, History, ReplayGuard};

pub(crate) struct Session {
    key: SealKey,
    holder: PublicKey,
    started: Instant,
    checks: Mutex<Checks>,
}

/// The outcomes of earlier checks, which spare later requests the RSA work.
#[derive(Default)]
struct Checks {
    /// The text of the stored key when it was last found to be the holder's.
    key_text: Option<String>,
    key_version: Option<KeyVersion>,
    token: Option<Token>,
    replay: ReplayGuard,
    is_spent: bool,
}

impl Session {
    pub(super) fn new(holder: PublicKey) -> Self {
        Self {
            key: SealKey::generate(),
            holder,
            started: Instant::now(),
            checks: Mutex::default(),
        }
    }

    /// The key that seals the minion's requests.
    pub(crate) fn key(&self) -> &SealKey {
        &self.key
    }

    /// The minion's public key, which the session's key was encrypted to.
    pub(crate) fn holder(&self) -> &PublicKey {
        &self.holder
    }

    pub(super) fn age(&self) -> Duration {
        self.started.elapsed()
    }

    pub(super) fn is_spent(&self) -> bool {
        self.checks.lock().is_spent
    }

    /// Whether the stored key `text` is the holder's.
    pub(crate) fn is_held_by(&self, text: &str) -> bool {
        let mut checks = self.checks.lock();
        if checks.key_text.as_deref() == Some(text) {
            return true;
        }
        let is_holder = self.holder.is_in(text);
        if is_holder {
            checks.key_text = Some(text.into());
        }
        is_holder
    }

    /// The version of the stored key when it was last found to be the holder's.
    pub(crate) fn key_version(&self) -> Option<KeyVersion> {
        self.checks.lock().key_version
    }

    pub(crate) fn set_key_version(&self, version: Option<KeyVersion>) {
        self.checks.lock().key_version = version;
    }

    /// Whether the holder's private key made `token`.
    pub(crate) fn has_made(&self, token: &Token) -> bool {
        let mut checks = self.checks.lock();
        if checks.token.as_ref() == Some(token) {
            return true;
        }
        let is_holders = token.is_from(&self.holder);
        if is_holders {
            checks.token = Some(token.clone());
        }
        is_holders
    }

    /// Whether a request has been seen before. Both times are in Unix seconds.
    pub(crate) fn check_freshness(&self, nonce: Nonce, sent_at: i64, now: i64) -> Freshness {
        let mut checks = self.checks.lock();
        let freshness = checks.replay.check(nonce, sent_at, now);
        // Under a new session nothing from before can be replayed, and the clock is read afresh.
        checks.is_spent |= freshness == Freshness::Unknowable;
        freshness
    }

    /// What the request with this nonce shares with its repeats.
    pub(crate) fn history(&self, nonce: Nonce, arrived: Instant) -> Arc<History> {
        self.checks.lock().replay.history(nonce, arrived)
    }
}
