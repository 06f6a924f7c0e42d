//! Accepting, rejecting and deleting keys, and only those that the operator saw.

use std::collections::BTreeSet;
use std::io;

use salt_rs_fleet::{FleetError, FleetErrorKind, KeyEditor, KeyState, first_few};
use salt_rs_model::MinionId;
use salt_rs_wire::PublicKey;

use super::{Action, Key, Keys, unavailable};

/// A key as it was when it was listed. A prompt can wait for hours, while minions and other
/// operators go on changing keys.
#[derive(Debug, PartialEq)]
pub struct SeenKey {
    key: Key,
    text: Option<String>,
    /// The id's other keys that a change could replace, or that decide whether it gets in.
    accepted: Option<String>,
    rejected: Option<String>,
}

impl SeenKey {
    /// Its state and its id.
    pub fn key(&self) -> &Key {
        &self.key
    }

    /// The text of its file, or nothing if that had just gone.
    pub fn text(&self) -> &str {
        self.text.as_deref().unwrap_or_default()
    }
}

/// Key files that have been changed.
#[must_use = "the daemon and the cache do not know of them yet"]
pub struct Changes {
    pub(super) action: Action,
    pub(super) changed: BTreeSet<MinionId>,
    pub(super) purged: BTreeSet<MinionId>,
}

impl Changes {
    fn none(action: Action) -> Self {
        Self {
            action,
            changed: BTreeSet::new(),
            purged: BTreeSet::new(),
        }
    }
}

impl Keys<'_> {
    /// Reads `keys`, for [`change_seen`](Self::change_seen).
    pub fn look_at(&self, keys: &[Key]) -> Result<Vec<SeenKey>, FleetError> {
        (keys.iter().map(|key| self.see(key)))
            .collect::<io::Result<_>>()
            .map_err(unavailable)
    }

    /// Acts on `keys` as they are now. See [`change_seen`](Self::change_seen).
    pub fn change(
        &self,
        action: Action,
        keys: &[Key],
        done: impl FnMut(&Key),
    ) -> (Changes, Result<(), FleetError>) {
        match self.look_at(keys) {
            Ok(seen) => self.change_seen(action, &seen, done),
            Err(error) => (Changes::none(action), Err(error)),
        }
    }

    /// Acts on `keys`, and calls `done` for each. Returns what must still be
    /// [announced](Self::announce), and whether all of it was done. An id whose keys have changed
    /// since they were seen is left alone. A key that cannot be changed ends the work.
    pub fn change_seen(
        &self,
        action: Action,
        keys: &[SeenKey],
        mut done: impl FnMut(&Key),
    ) -> (Changes, Result<(), FleetError>) {
        let mut changes = Changes::none(action);
        let mut change_all = || {
            let editor = self.store.edit()?;
            let outdated = self.outdated(keys)?;
            for seen in keys.iter().filter(|seen| !outdated.contains(&seen.key.1)) {
                let (state, id) = &seen.key;
                self.change_one(&editor, action, seen)?;
                changes.changed.insert(id.clone());
                // Data under an id that was never accepted here belongs to some other master.
                if *state == KeyState::Accepted
                    || action == Action::Accept && seen.accepted.is_some()
                {
                    changes.purged.insert(id.clone());
                }
                done(&seen.key);
            }
            editor.sync().map(|()| outdated)
        };
        let outcome = match change_all() {
            Ok(outdated) if outdated.is_empty() => Ok(()),
            Ok(outdated) => Err(FleetErrorKind::Operation.because(format!(
                "the keys of {} changed after they were listed, and are left as they are now; \
                 look at them again",
                first_few(&Vec::from_iter(outdated))
            ))),
            Err(error) => Err(unavailable(error)),
        };
        (changes, outcome)
    }

    fn see(&self, key @ (state, id): &Key) -> io::Result<SeenKey> {
        Ok(SeenKey {
            key: key.clone(),
            text: self.store.read(*state, id)?,
            accepted: self.store.read(KeyState::Accepted, id)?,
            rejected: self.store.read(KeyState::Rejected, id)?,
        })
    }

    fn outdated<'k>(&self, keys: &'k [SeenKey]) -> io::Result<BTreeSet<&'k MinionId>> {
        let mut ids = BTreeSet::new();
        for seen in keys {
            if seen.text.is_none() || self.see(&seen.key)? != *seen {
                ids.insert(&seen.key.1);
            }
        }
        Ok(ids)
    }

    fn change_one(&self, editor: &KeyEditor<'_>, action: Action, seen: &SeenKey) -> io::Result<()> {
        let (state, id) = &seen.key;
        match action {
            Action::Accept => {
                PublicKey::from_pem(seen.text()).map_err(|error| {
                    let path = self.store.path(*state, id);
                    io::Error::other(format!("{}: {error}", path.display()))
                })?;
                editor.shift(*state, KeyState::Accepted, id)?;
                // Either would keep the accepted key from working.
                editor.remove(KeyState::Pending, id)?;
                editor.remove(KeyState::Rejected, id)
            }
            Action::Reject => editor.shift(*state, KeyState::Rejected, id),
            Action::Delete => editor.remove(*state, id),
        }
    }
}
