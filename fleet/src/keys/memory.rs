//! A key store in memory, for tests.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use salt_rs_model::MinionId;

use super::{Accepted, KeyEdit, KeyError, KeyInForce, KeyState, KeyStore, KeyVersion, Transition};

/// A [`KeyStore`] that lives in memory, and fails or lags on request.
#[derive(Default)]
pub struct MemoryKeys(Mutex<State>);

#[derive(Default)]
struct State {
    keys: BTreeMap<(KeyState, MinionId), (String, KeyVersion)>,
    /// `None` until the store is prepared or written to.
    accepted: Option<Arc<[MinionId]>>,
    writes: u64,
    is_down: bool,
    latency: Duration,
}

impl MemoryKeys {
    /// While the store is down, every call fails.
    pub fn set_down(&self, is_down: bool) {
        self.0.lock().is_down = is_down;
    }

    /// Each call is answered this long after it has been carried out.
    pub fn set_latency(&self, latency: Duration) {
        self.0.lock().latency = latency;
    }

    async fn call<T>(
        &self,
        work: impl FnOnce(&mut State) -> Result<T, KeyError>,
    ) -> Result<T, KeyError> {
        let (outcome, latency) = {
            let mut state = self.0.lock();
            let outcome = if state.is_down {
                Err(down())
            } else {
                work(&mut state)
            };
            (outcome, state.latency)
        };
        if !latency.is_zero() {
            tokio::time::sleep(latency).await;
        }
        outcome
    }
}

fn down() -> KeyError {
    KeyError::Access("the key store is down".into())
}

impl State {
    fn text(&self, state: KeyState, id: &MinionId) -> Option<&String> {
        self.keys.get(&(state, id.clone())).map(|(text, _)| text)
    }

    fn in_force(&self, id: &MinionId) -> Option<&String> {
        let is_overruled = KeyState::OVERRULING
            .into_iter()
            .any(|state| self.text(state, id).is_some());
        self.text(KeyState::Accepted, id).filter(|_| !is_overruled)
    }

    fn ids(&self, wanted: KeyState) -> impl Iterator<Item = &MinionId> {
        let keys = self.keys.keys().filter(move |(state, _)| *state == wanted);
        keys.map(|(_, id)| id)
    }

    fn write(&mut self, state: KeyState, id: &MinionId, text: String) {
        self.writes += 1;
        let version = KeyVersion([self.writes, 0, 0]);
        self.keys.insert((state, id.clone()), (text, version));
    }

    fn remove(&mut self, state: KeyState, id: &MinionId) -> Option<String> {
        self.keys.remove(&(state, id.clone())).map(|(text, _)| text)
    }

    fn edit(&mut self, id: &MinionId, edit: KeyEdit) -> Result<(), KeyError> {
        match edit {
            KeyEdit::Write(state, text) => self.write(state, id, text),
            KeyEdit::Move { from, to } => {
                let missing = || KeyError::Access("there is no key to move".into());
                let text = self.remove(from, id).ok_or_else(missing)?;
                self.write(to, id, text);
            }
            KeyEdit::Remove(state) => drop(self.remove(state, id)),
        }
        self.list_accepted();
        Ok(())
    }

    fn list_accepted(&mut self) {
        let in_force = self
            .ids(KeyState::Accepted)
            .filter(|id| self.in_force(id).is_some());
        self.accepted = Some(in_force.cloned().collect());
    }

    fn read_if_changed(&self, id: &MinionId, known: Option<KeyVersion>) -> Option<KeyInForce> {
        let stored = self.keys.get(&(KeyState::Accepted, id.clone()));
        let version = stored.map(|(_, version)| *version);
        (known.is_none() || version != known).then(|| KeyInForce {
            id: id.clone(),
            text: Ok(self.in_force(id).cloned()),
            version,
        })
    }

    fn apply(&mut self, transition: Transition) -> Result<bool, KeyError> {
        let id = &transition.id;
        let mut expected = transition.expected.iter();
        if !expected.all(|(state, text)| self.text(*state, id) == text.as_ref()) {
            return Ok(false);
        }
        for edit in transition.edits {
            self.edit(id, edit)?;
        }
        Ok(true)
    }
}

#[async_trait]
impl KeyStore for MemoryKeys {
    fn place(&self, state: KeyState) -> String {
        format!("memory/{}", state.folder())
    }

    async fn prepare(&self) -> Result<(), KeyError> {
        self.call(|keys| {
            keys.list_accepted();
            Ok(())
        })
        .await
    }

    async fn get(&self, state: KeyState, id: &MinionId) -> Result<Option<String>, KeyError> {
        self.call(|keys| Ok(keys.text(state, id).cloned())).await
    }

    async fn list(&self, state: KeyState) -> Result<Vec<MinionId>, KeyError> {
        self.call(|keys| Ok(keys.ids(state).cloned().collect()))
            .await
    }

    async fn accepted(&self) -> Result<Accepted, KeyError> {
        let ids = self.call(|keys| Ok(keys.accepted.clone())).await?;
        let notes = Vec::new();
        Ok(Accepted { ids, notes })
    }

    async fn changes(&self, known: Vec<(MinionId, Option<KeyVersion>)>) -> Vec<KeyInForce> {
        let read = self.call(|keys| {
            let changed = known
                .iter()
                .filter_map(|(id, version)| keys.read_if_changed(id, *version));
            Ok(changed.collect())
        });
        let unreadable = |(id, _): &(MinionId, _)| KeyInForce {
            id: id.clone(),
            text: Err(down()),
            version: None,
        };
        read.await
            .unwrap_or_else(|_| known.iter().map(unreadable).collect())
    }

    async fn transition(&self, transition: Transition) -> Result<bool, KeyError> {
        self.call(|keys| keys.apply(transition)).await
    }

    async fn sync(&self) -> Result<(), KeyError> {
        self.call(|_| Ok(())).await
    }
}
