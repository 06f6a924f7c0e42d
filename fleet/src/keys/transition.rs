//! A change to one id's keys that is made only if they are still as its author saw them.

use salt_rs_model::MinionId;

use super::KeyState;

/// What to check and what to change, for [`KeyStore::transition`](super::KeyStore::transition).
#[derive(Clone, Debug)]
pub struct Transition {
    /// Whose keys change.
    pub id: MinionId,
    /// The text that the id must have in each of these states, or `None` for no key there.
    pub expected: Vec<(KeyState, Option<String>)>,
    /// The edits, in order.
    pub edits: Vec<KeyEdit>,
}

/// One step of a [`Transition`].
#[derive(Clone, Debug)]
pub enum KeyEdit {
    /// Stores this text in that state, in place of any key there.
    Write(KeyState, String),
    /// Moves a key, in place of any in its new state. It is an error if there is none to move.
    Move {
        /// The state that the key leaves.
        from: KeyState,
        /// The state that it enters.
        to: KeyState,
    },
    /// Removes the key in this state, if there is one.
    Remove(KeyState),
}

impl Transition {
    /// A transition that expects nothing.
    pub fn new(id: &MinionId, edits: impl Into<Vec<KeyEdit>>) -> Self {
        Self {
            id: id.clone(),
            expected: Vec::new(),
            edits: edits.into(),
        }
    }

    /// Adds the condition that the id has `text` in `state`.
    #[must_use]
    pub fn expecting(mut self, state: KeyState, text: Option<&str>) -> Self {
        self.expected.push((state, text.map(String::from)));
        self
    }
}
