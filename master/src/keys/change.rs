//! Accepting, rejecting and deleting keys, and only those that the operator saw.

use std::collections::{BTreeMap, BTreeSet};

use salt_rs_fleet::keys::{KeyEdit, KeyError, KeyState, Transition};
use salt_rs_fleet::{FleetError, FleetErrorKind, first_few};
use salt_rs_model::MinionId;
use salt_rs_wire::PublicKey;

use super::{Key, KeyAction, Keys, unavailable};

/// A key as it was when it was listed. A prompt can wait for hours, while minions and other
/// operators go on changing keys.
#[derive(Debug)]
pub struct SeenKey {
    key: Key,
    text: Option<String>,
    /// The id's other keys that a change could replace, or that decide whether it gets in.
    accepted: Option<String>,
    rejected: Option<String>,
}

impl SeenKey {
    /// The key's state and its id.
    pub fn key(&self) -> &Key {
        &self.key
    }

    /// The key's text, or nothing if it had just gone.
    pub fn text(&self) -> &str {
        self.text.as_deref().unwrap_or_default()
    }

    /// Whether `action` takes its id's accepted key away. Data under an id that was never accepted
    /// here belongs to some other master.
    fn loses_accepted_key(&self, action: KeyAction) -> bool {
        self.key.0 == KeyState::Accepted || action == KeyAction::Accept && self.accepted.is_some()
    }
}

/// Keys that have been changed in the store.
#[must_use = "the daemon and the cache do not know of them yet"]
pub struct Changes {
    pub(crate) action: KeyAction,
    pub(crate) changed: BTreeSet<MinionId>,
    /// The ids that have lost their accepted key, and so should lose their cached data.
    pub(crate) to_purge: BTreeSet<MinionId>,
}

impl Keys<'_> {
    /// Reads `keys`, for [`change`](Self::change).
    pub async fn look_at(&self, keys: &[Key]) -> Result<Vec<SeenKey>, FleetError> {
        let mut seen = Vec::new();
        for key in keys {
            seen.push(self.see(key).await.map_err(unavailable)?);
        }
        Ok(seen)
    }

    /// Acts on `keys`, and calls `done` for each. Returns what must still be
    /// [announced](crate::control::announce_key_changes), and whether all of it was done. An id whose
    /// keys have changed since they were seen is left alone. A key that cannot be changed ends the work.
    pub async fn change(
        &self,
        action: KeyAction,
        keys: &[SeenKey],
        done: impl FnMut(&Key),
    ) -> (Changes, Result<(), FleetError>) {
        let mut changes = Changes {
            action,
            changed: BTreeSet::new(),
            to_purge: BTreeSet::new(),
        };
        let outcome = self.change_all(keys, &mut changes, done).await;
        (changes, outcome)
    }

    /// Makes `text` the accepted key of `id`. It is `None` if the id has a key and `replaces` is not set.
    pub(crate) async fn accept_new(
        &self,
        id: &MinionId,
        text: String,
        replaces: bool,
    ) -> Result<Option<Changes>, FleetError> {
        let others = [KeyState::Pending, KeyState::Rejected];
        let mut transition = Transition::new(id, [KeyEdit::Write(KeyState::Accepted, text)]);
        transition.edits.extend(others.map(KeyEdit::Remove));
        let accepted = self
            .store
            .get(KeyState::Accepted, id)
            .await
            .map_err(unavailable)?;
        if !replaces {
            for state in others.into_iter().chain([KeyState::Accepted]) {
                transition = transition.expecting(state, None);
            }
        }
        if !self
            .store
            .transition(transition)
            .await
            .map_err(unavailable)?
        {
            return Ok(None);
        }
        self.store.sync().await.map_err(unavailable)?;
        Ok(Some(Changes {
            action: KeyAction::Accept,
            changed: [id.clone()].into(),
            to_purge: accepted.map(|_| id.clone()).into_iter().collect(),
        }))
    }

    async fn change_all(
        &self,
        keys: &[SeenKey],
        changes: &mut Changes,
        mut done: impl FnMut(&Key),
    ) -> Result<(), FleetError> {
        let mut untried = BTreeMap::<_, Vec<_>>::new();
        for seen in keys {
            untried.entry(&seen.key.1).or_default().push(seen);
        }
        let mut outdated = BTreeSet::new();
        for seen in keys {
            let id = &seen.key.1;
            if let Some(all) = untried.remove(id) {
                if !self.change_together(changes.action, id, &all).await? {
                    outdated.insert(id);
                    continue;
                }
                changes.changed.insert(id.clone());
                if all
                    .iter()
                    .any(|seen| seen.loses_accepted_key(changes.action))
                {
                    changes.to_purge.insert(id.clone());
                }
            }
            if !outdated.contains(id) {
                done(&seen.key);
            }
        }
        self.store.sync().await.map_err(unavailable)?;
        if outdated.is_empty() {
            return Ok(());
        }
        Err(FleetErrorKind::Operation.because(format!(
            "the keys of {} changed after they were listed, and are left as they are now; \
             look at them again",
            first_few(&Vec::from_iter(outdated))
        )))
    }

    /// Acts on all these keys of one id, or on none. Returns whether they were still as seen.
    async fn change_together(
        &self,
        action: KeyAction,
        id: &MinionId,
        keys: &[&SeenKey],
    ) -> Result<bool, FleetError> {
        let mut transition = Transition::new(id, []);
        for seen in keys {
            let state = seen.key.0;
            let Some(text) = &seen.text else {
                return Ok(false);
            };
            if action == KeyAction::Accept {
                PublicKey::from_pem(text).map_err(|error| {
                    let context = format!("cannot use the keys: {}/{id}", self.store.place(state));
                    FleetErrorKind::Outage.in_context(context, error)
                })?;
            }
            transition = transition
                .expecting(state, Some(text))
                .expecting(KeyState::Accepted, seen.accepted.as_deref())
                .expecting(KeyState::Rejected, seen.rejected.as_deref());
            transition.edits.extend(edits(action, state));
        }
        self.store.transition(transition).await.map_err(unavailable)
    }

    async fn see(&self, key @ (state, id): &Key) -> Result<SeenKey, KeyError> {
        Ok(SeenKey {
            key: key.clone(),
            text: self.store.get(*state, id).await?,
            accepted: self.store.get(KeyState::Accepted, id).await?,
            rejected: self.store.get(KeyState::Rejected, id).await?,
        })
    }
}

fn edits(action: KeyAction, from: KeyState) -> Vec<KeyEdit> {
    let move_to = |to| KeyEdit::Move { from, to };
    match action {
        KeyAction::Accept => vec![
            move_to(KeyState::Accepted),
            // Either would keep the accepted key from working.
            KeyEdit::Remove(KeyState::Pending),
            KeyEdit::Remove(KeyState::Rejected),
        ],
        KeyAction::Reject => vec![move_to(KeyState::Rejected)],
        KeyAction::Delete => vec![KeyEdit::Remove(from)],
    }
}
