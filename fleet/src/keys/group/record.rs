//! The keys of one id, in a form that any two masters can merge.
//!
//! Each state has a version of its own, which a removal keeps. So a deleted key outranks every older copy
//! of it, and a master that changes one state on stale knowledge brings nothing back in another.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::SystemTime;

use salt_rs_model::{HashType, MinionId};
use serde::{Deserialize, Serialize};

use crate::keys::{KeyEdit, KeyError, KeyState, KeyVersion, Transition};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Record([Slot; KeyState::ALL.len()]);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Slot {
    /// The time of the change in microseconds, or one more than the last if that is later. 0 is never.
    version: u64,
    text: Option<String>,
}

impl Slot {
    fn renew(&mut self) {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        self.version = self.version.saturating_add(1).max(now.as_micros() as u64);
    }

    /// In a tie, a removal wins.
    fn rank(&self) -> (u64, bool, &Option<String>) {
        (self.version, self.text.is_none(), &self.text)
    }
}

impl Record {
    pub(super) fn text(&self, state: KeyState) -> Option<&str> {
        self.0[state as usize].text.as_deref()
    }

    pub(super) fn versions(&self) -> [u64; KeyState::ALL.len()] {
        self.0.each_ref().map(|slot| slot.version)
    }

    pub(super) fn in_force(&self) -> Option<&str> {
        let is_overruled = KeyState::OVERRULING
            .iter()
            .any(|it| self.text(*it).is_some());
        self.text(KeyState::Accepted).filter(|_| !is_overruled)
    }

    pub(super) fn version_in_force(&self) -> KeyVersion {
        let deciding = [KeyState::Accepted, KeyState::Pending, KeyState::Rejected];
        KeyVersion(deciding.map(|state| self.0[state as usize].version))
    }

    fn set(&mut self, state: KeyState, text: Option<String>) {
        let slot = &mut self.0[state as usize];
        if slot.text != text {
            slot.renew();
            slot.text = text;
        }
    }

    /// The record after `transition`, or `None` if that expects another.
    pub(super) fn after(&self, transition: &Transition) -> Result<Option<Self>, KeyError> {
        let mut expected = transition.expected.iter();
        if !expected.all(|(state, text)| self.text(*state) == text.as_deref()) {
            return Ok(None);
        }
        let mut next = self.clone();
        for edit in &transition.edits {
            match edit {
                KeyEdit::Write(state, text) => next.set(*state, Some(text.clone())),
                KeyEdit::Remove(state) => next.set(*state, None),
                KeyEdit::Move { from, to } => {
                    let missing = || format!("{} has no {} key", transition.id, from.name());
                    let text = next.text(*from).map(String::from);
                    let text = text.ok_or_else(|| KeyError::Access(missing().into()))?;
                    next.set(*from, None);
                    next.set(*to, Some(text));
                }
            }
        }
        Ok(Some(next))
    }

    /// Whether the step from `earlier` lets no key in, and so can be at odds with no other master's.
    pub(super) fn only_shuts_out_since(&self, earlier: &Self) -> bool {
        let is_new = |state| self.text(state).is_some() && self.text(state) != earlier.text(state);
        let admits = self.in_force().is_some() && earlier.in_force().is_none();
        !admits
            && ![KeyState::Accepted, KeyState::Pending, KeyState::Denied]
                .into_iter()
                .any(is_new)
    }

    /// If the id has no key left, has that outrank an acceptance that this master has not heard of.
    pub(super) fn confirm_deletion(&mut self) {
        if self.0.iter().all(|slot| slot.text.is_none()) {
            self.0[KeyState::Accepted as usize].renew();
        }
    }

    /// Takes each state in which `other` is newer, and says whether there was one.
    fn merge(&mut self, other: &Self) -> bool {
        let mut has_changed = false;
        for (own, other) in self.0.iter_mut().zip(&other.0) {
            if other.rank() > own.rank() {
                own.clone_from(other);
                has_changed = true;
            }
        }
        has_changed
    }

    fn digest(&self, id: &MinionId) -> u64 {
        let hex = HashType::SHA256.hex(format!("{id}/{:?}", self.versions()));
        u64::from_str_radix(&hex[..16], 16).expect("these are 16 hex digits")
    }
}

/// The newest that one process knows of every id.
#[derive(Default)]
pub(super) struct Records {
    all: BTreeMap<MinionId, Record>,
    accepted: Option<Arc<[MinionId]>>,
    /// The ids that have changed since they were last taken.
    pub(super) changed: BTreeSet<MinionId>,
    /// The sum of the digests of all that is not in `undigested`.
    digest: u64,
    /// A command never asks for the digest, and should not pay for it.
    undigested: BTreeSet<MinionId>,
}

impl Records {
    pub(super) fn all(&self) -> &BTreeMap<MinionId, Record> {
        &self.all
    }

    pub(super) fn get(&self, id: &MinionId) -> Record {
        self.all.get(id).cloned().unwrap_or_default()
    }

    /// Says whether `record` had anything new.
    pub(super) fn merge(&mut self, id: &MinionId, record: &Record) -> bool {
        if self.all.get(id) == Some(record) {
            return false;
        }
        if self.undigested.insert(id.clone())
            && let Some(known) = self.all.get(id)
        {
            self.digest = self.digest.wrapping_sub(known.digest(id));
        }
        let known = self.all.entry(id.clone()).or_default();
        let was_in_force = known.in_force().is_some();
        let is_new = known.merge(record);
        if was_in_force != known.in_force().is_some() {
            self.accepted = None;
        }
        if is_new {
            self.changed.insert(id.clone());
        }
        is_new
    }

    pub(super) fn accepted(&mut self) -> Arc<[MinionId]> {
        let in_force = self.all.iter().filter(|(_, it)| it.in_force().is_some());
        let list = || in_force.map(|(id, _)| id.clone()).collect();
        self.accepted.get_or_insert_with(list).clone()
    }

    /// A number that is equal for two masters that know the same.
    pub(super) fn digest(&mut self) -> u64 {
        for id in std::mem::take(&mut self.undigested) {
            self.digest = self.digest.wrapping_add(self.all[&id].digest(&id));
        }
        self.digest
    }
}
