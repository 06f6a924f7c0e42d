//! Taking a master's keys into its group, and out again.

use std::collections::BTreeSet;

use salt_rs_cache::seal::OpenError;
use salt_rs_model::{MinionId, files};
use tracing::error;

use super::record::Record;
use super::{Failure, GroupKeys};
use crate::blocking;
use crate::group::Unusable;
use crate::keys::files::{Folders, inaccessible};
use crate::keys::{KeyEdit, KeyError, KeyState, KeyStore, Transition};

/// A table and a row that only the group's key pair opens.
const ABOUT: &str = "about";
/// In `pki_dir`, for the keys that the group would not take.
const LEFT_OUT: &str = "left_out_of_group";

/// What became of a master's own keys.
#[derive(Debug, Default)]
pub struct Joined {
    /// How many the group has taken.
    pub added: usize,
    /// How many it had already.
    pub known: usize,
    /// How many minions the group accepts that it did not.
    pub gained: usize,
    /// Where each was put that the group has otherwise, or has deleted.
    pub left_out: Vec<String>,
}

enum Fit {
    New,
    Known,
    Conflict,
}

/// How the key `text`, which a master has in `state`, fits what the group has for its id.
fn fit(record: &Record, state: KeyState, text: &str) -> Fit {
    let is_same = |state| {
        record
            .text(state)
            .is_some_and(|own| own.split_whitespace().eq(text.split_whitespace()))
    };
    let has = |state| record.text(state).is_some();
    let is_untouched = record.versions()[state as usize] == 0;
    match state {
        _ if is_same(state) => Fit::Known,
        KeyState::Pending if is_same(KeyState::Accepted) || is_same(KeyState::Rejected) => {
            Fit::Known
        }
        _ if !is_untouched => Fit::Conflict,
        KeyState::Accepted if has(KeyState::Rejected) => Fit::Conflict,
        KeyState::Pending | KeyState::Rejected if has(KeyState::Accepted) => Fit::Conflict,
        _ => Fit::New,
    }
}

impl GroupKeys {
    /// Reads on in the journal. A master that has none gets one, unless it has keys of its own.
    pub(super) async fn open_journal(&self) -> Result<(), KeyError> {
        if self.read_journal().await? {
            return Ok(());
        }
        if !self.own_keys().await?.is_empty() {
            return Err(KeyError::Misfit(format!(
                "{} has minions' keys from outside the group {}; run 'salt-rs run group.join' to move them in",
                self.pki_dir.display(),
                self.group.name()
            )));
        }
        self.check_key_pair().await?;
        self.with_journal(|journal, key_pair| journal.create(key_pair))
            .await
    }

    /// The keys in Salt's folders. Of an id's keys, those come first that keep the others from working.
    async fn own_keys(&self) -> Result<Vec<(KeyState, MinionId, String)>, KeyError> {
        let folders = Folders::new(self.pki_dir.clone());
        blocking(move || {
            let mut keys = Vec::new();
            for state in [
                KeyState::Rejected,
                KeyState::Accepted,
                KeyState::Pending,
                KeyState::Denied,
            ] {
                for id in folders.ids(state)?.unwrap_or_default() {
                    let text = folders.read(state, &id).map_err(inaccessible)?;
                    keys.extend(text.map(|text| (state, id, text)));
                }
            }
            Ok(keys)
        })
        .await
    }

    /// Says in the store whose it is, unless that is said. Gives whether another key pair has said it.
    async fn is_held_by_another_pair(&self) -> Result<bool, Failure> {
        let group = &self.group;
        group.insert(&[group.row(ABOUT, ABOUT, &())?]).await?;
        let about = group.get::<()>(ABOUT, ABOUT).await?;
        Ok(about.is_some_and(|row| row.value == Err(Unusable::Seal(OpenError::OtherKey))))
    }

    /// A stranger that found the store empty must not keep the group's new masters out for good.
    pub(super) async fn announce_key_pair(&self) -> Result<(), Failure> {
        if self.is_held_by_another_pair().await? {
            let name = self.group.name();
            error!("a master with another key pair has used the name of the group {name}; stop it");
            self.group.put(self.group.row(ABOUT, ABOUT, &())?).await?;
        }
        Ok(())
    }

    async fn check_key_pair(&self) -> Result<(), KeyError> {
        if !self.is_held_by_another_pair().await? {
            return Ok(());
        }
        Err(KeyError::Misfit(format!(
            "the group {} has another key pair; copy that to {} as master.pem and master.pub, \
             and move away any pair that is named after this master",
            self.group.name(),
            self.pki_dir.display()
        )))
    }

    /// Adds the keys in Salt's folders to the group's. It overrules nothing, and can be run again.
    pub async fn join(&self) -> Result<Joined, KeyError> {
        let mut joined = Joined::default();
        self.check_key_pair().await?;
        let own = self.own_keys().await?;
        self.with_journal(|journal, key_pair| journal.create(key_pair))
            .await?;
        self.refresh_from_store().await?;
        let own_accepted = own
            .iter()
            .filter(|(state, ..)| *state == KeyState::Accepted);
        let own_accepted = BTreeSet::from_iter(own_accepted.map(|(_, id, _)| id));
        let accepted = self.records.lock().accepted();
        joined.gained = accepted
            .iter()
            .filter(|id| !own_accepted.contains(id))
            .count();
        for (state, id, text) in own {
            loop {
                let record = self.records.lock().get(&id);
                match fit(&record, state, &text) {
                    Fit::New if !self.add(&record, state, &id, &text).await? => continue,
                    Fit::New => joined.added += 1,
                    Fit::Known if record.text(state).is_some() => joined.known += 1,
                    Fit::Known => {
                        self.remove_file(state, &id, None).await?;
                        joined.known += 1;
                    }
                    Fit::Conflict => {
                        let name = format!("{LEFT_OUT}/{}/{id}", state.folder());
                        self.remove_file(state, &id, Some((&name, &text))).await?;
                        joined.left_out.push(name);
                    }
                }
                break;
            }
        }
        self.sync().await?;
        self.mirror_folders().await?;
        Ok(joined)
    }

    async fn add(
        &self,
        record: &Record,
        state: KeyState,
        id: &MinionId,
        text: &str,
    ) -> Result<bool, KeyError> {
        let mut transition = Transition::new(id, [KeyEdit::Write(state, text.into())]);
        for state in KeyState::ALL {
            transition = transition.expecting(state, record.text(state));
        }
        if matches!(state, KeyState::Accepted | KeyState::Rejected) {
            transition.edits.push(KeyEdit::Remove(KeyState::Pending));
        }
        self.transition(transition).await
    }

    /// `copy` is a name in `pki_dir` and a text, which are written first.
    async fn remove_file(
        &self,
        state: KeyState,
        id: &MinionId,
        copy: Option<(&str, &str)>,
    ) -> Result<(), KeyError> {
        let folders = Folders::new(self.pki_dir.clone());
        let copy = copy.map(|(name, text)| (self.pki_dir.join(name), text.to_owned()));
        let removal = Transition::new(id, [KeyEdit::Remove(state)]);
        let work = blocking(move || {
            if let Some((path, text)) = copy {
                files::replace_durably(&path, text.as_bytes(), 0o644)?;
            }
            folders.apply(&removal)
        });
        work.await.map(drop).map_err(inaccessible)
    }

    /// Leaves the group's keys in Salt's folders, and forgets the group. Gives how many are accepted.
    pub async fn leave(&self) -> Result<usize, KeyError> {
        self.refresh_from_store().await?;
        self.mirror_folders().await?;
        self.repair().await?;
        self.mirror_folders().await?;
        self.with_journal(|journal, _| journal.remove()).await?;
        self.mirror.lock().remove_note().map_err(inaccessible)?;
        Ok(self.records.lock().accepted().len())
    }

    async fn refresh_from_store(&self) -> Result<(), KeyError> {
        self.refresh().await?;
        let outage = self.outage.lock().clone();
        outage.map_or(Ok(()), |error| Err(KeyError::Access(error.into())))
    }
}
