//! Which minions' latest pillar failed to render. Salt's records have no room to say so.
//!
//! Version 1 of a mark is `{version, failed}`, with the time in Unix seconds, under the minion's id in
//! the bank `salt-rs/pillar_failures`. It counts only until the minion's pillar is next written, so a
//! master that knows nothing of it, such as a Python one, ends it too.

use std::collections::{BTreeMap, HashSet};

use futures_util::TryStreamExt;
use parking_lot::Mutex;
use salt_rs_cache::{Address, Bank, CacheError, ErrorKind, Key, Record, Timestamp, bulk};
use salt_rs_model::{Fields, MinionId, Pack, View};
use tokio::sync::OnceCell;
use tracing::warn;

use super::{MinionStore, decode};
use crate::Snapshot;
use crate::report::first_few;
use crate::storage::layout::Kind;

const VERSION: u32 = 1;

/// The marks that were there at this process's first write, and those that it has made since. With
/// them at hand, a good render costs no request for a mark that is not there.
#[derive(Default)]
pub(super) struct KnownMarks(OnceCell<Mutex<HashSet<Address>>>);

pub(crate) fn bank() -> Bank {
    Bank::new("salt-rs/pillar_failures").expect("this is a valid name")
}

/// Whether a cached pillar is only the part that rendered, which is what a Python master caches.
pub(crate) fn is_incomplete(pillar: View<'_>) -> bool {
    pillar.get("_errors").is_some()
}

fn address(id: &MinionId) -> Address {
    bank().at(Key::new(id.as_str()).expect("a minion id is a valid key"))
}

fn encode(failed: Timestamp) -> Vec<u8> {
    let mark = Fields::new().with("version", VERSION);
    mark.with("failed", failed.unix_seconds()).to_msgpack()
}

fn time_in(mark: View<'_>) -> Option<Timestamp> {
    mark.get("version")?
        .as_int()
        .filter(|version: &u32| *version == VERSION)?;
    Timestamp::from_unix_seconds(mark.get("failed")?.as_int()?)
}

/// A token that was made for Salt has no rights in this bank, and so has left no marks.
fn none_if_denied<T: Default>(outcome: Result<T, CacheError>) -> Result<T, CacheError> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::Denied => Ok(T::default()),
        outcome => outcome,
    }
}

impl MinionStore {
    /// When the latest render failed, for those of `ids` whose did.
    pub(crate) async fn failed_renders(
        &self,
        ids: &[MinionId],
    ) -> Result<BTreeMap<MinionId, Timestamp>, CacheError> {
        let mut marked = ids.to_vec();
        if ids.len() > 1 {
            let listed = self.listed_marks().await?;
            marked.retain(|id| listed.contains(&address(id)));
        }
        let addresses = Vec::from_iter(marked.iter().map(address));
        let marks = none_if_denied(self.cache.fetch_many(&addresses).try_concat().await)?;
        if marks.is_empty() {
            return Ok(BTreeMap::new());
        }
        let written = self.times(&marked, Kind::Pillar).await?;
        let standing = marks.into_iter().filter_map(|(index, mark)| {
            let failed = time_in(decode(mark).ok()?.view())?;
            (written[index] <= Some(failed)).then(|| (marked[index].clone(), failed))
        });
        Ok(standing.collect())
    }

    /// The refusal that makes [`failed_renders`](Self::failed_renders) find none, if there is one.
    pub(crate) async fn refusal_of_marks(&self) -> Option<CacheError> {
        let listing = bulk::addresses(&*self.cache, &bank()).await;
        listing
            .err()
            .filter(|error| error.kind() == ErrorKind::Denied)
    }

    /// This must follow the write of the minions' records, whose times would otherwise end the marks.
    pub(crate) async fn mark_failed(&self, ids: &[MinionId]) -> Result<(), CacheError> {
        if ids.is_empty() {
            return Ok(());
        }
        let mark = encode(Timestamp::now());
        let records = Vec::from_iter(
            ids.iter()
                .map(|id| Record::new(address(id), mark.clone().into())),
        );
        // They are noted first, because a write that fails may still have been made.
        (self.known_marks().await?.lock())
            .extend(records.iter().map(|record| record.address.clone()));
        match self.cache.store_many(&records).await {
            Err(error) if matches!(error.kind(), ErrorKind::Denied | ErrorKind::Rejected) => {
                warn!(
                    "{error}; cache.status cannot show that the pillar of {} failed to render",
                    first_few(ids)
                );
                Ok(())
            }
            outcome => outcome,
        }
    }

    /// Removes the marks that are known to be there, of the minions whose snapshot has a pillar.
    pub(super) async fn mark_rendered(
        &self,
        snapshots: &[(MinionId, Snapshot)],
    ) -> Result<(), CacheError> {
        let known = self.known_marks().await?;
        let mut marked = Vec::new();
        for (id, snapshot) in snapshots {
            if snapshot.pillar.is_some() && known.lock().contains(&address(id)) {
                marked.push(id.clone());
            }
        }
        self.remove_marks(&marked).await
    }

    pub(crate) async fn remove_marks(&self, ids: &[MinionId]) -> Result<(), CacheError> {
        if ids.is_empty() {
            return Ok(());
        }
        let addresses = Vec::from_iter(ids.iter().map(address));
        none_if_denied(self.cache.flush_many(&addresses).await)?;
        if let Some(known) = self.known_marks.0.get() {
            let mut known = known.lock();
            for address in addresses.iter() {
                known.remove(address);
            }
        }
        Ok(())
    }

    async fn known_marks(&self) -> Result<&Mutex<HashSet<Address>>, CacheError> {
        let load = || async { self.listed_marks().await.map(Mutex::new) };
        self.known_marks.0.get_or_try_init(load).await
    }

    async fn listed_marks(&self) -> Result<HashSet<Address>, CacheError> {
        none_if_denied(bulk::addresses(&*self.cache, &bank()).await).map(HashSet::from_iter)
    }
}

#[cfg(test)]
mod tests {
    use salt_rs_model::Packed;

    use super::*;

    #[test]
    fn version_1_is_read_and_written_and_a_later_one_is_passed_over() {
        let read = |bytes: &'static [u8]| time_in(Packed::new(bytes).unwrap().view());
        let first = b"\x82\xa7version\x01\xa6failed\x07";
        let time = Timestamp::from_unix_seconds(7).unwrap();
        assert_eq!(encode(time), first);
        assert_eq!(read(first), Some(time));
        assert_eq!(read(b"\x82\xa7version\x02\xa6failed\x07"), None);
    }
}
