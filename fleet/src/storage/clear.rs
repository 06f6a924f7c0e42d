//! Removing minions' data, or a part of it.

use std::collections::HashSet;

use salt_rs_cache::{Address, CacheError, ErrorKind, Timestamp, Unreadable};
use salt_rs_model::{MinionId, Packed};

use super::{Edit, MinionStore, data_in, decode, rewrite};
use crate::FleetError;
use crate::keys::KeyStore;
use crate::storage::layout::{Kind, Layout};

/// Records that should have lost one part, but could not be read and so were left whole.
pub(crate) type Untouched = Vec<(Address, Unreadable)>;

impl MinionStore {
    /// Removes the `kinds` of data of `ids` from both layouts, so that a leftover cannot come back.
    /// `keys` tells an id with a colon from the pillar of a `pillarenv`.
    pub(crate) async fn clear(
        &self,
        ids: &[MinionId],
        kinds: &[Kind],
        keys: &(dyn KeyStore + 'static),
    ) -> Result<Untouched, FleetError> {
        let layout = Layout::Salt3008;
        if kinds.contains(&Kind::Pillar) && self.layouts_to_clear(ids).await?.contains(&layout) {
            let mut to_remove = Vec::new();
            for address in self.pillarenv_records(layout, ids).await? {
                if !keys.has_accepted(address.key().as_str()).await? {
                    to_remove.push(address);
                }
            }
            self.cache.flush_many(&to_remove).await?;
        }
        Ok(self.clear_usual_records(ids, kinds).await?)
    }

    /// Like [`clear`](Self::clear), but the pillar of a `pillarenv` stays.
    pub(super) async fn clear_usual_records(
        &self,
        ids: &[MinionId],
        kinds: &[Kind],
    ) -> Result<Untouched, CacheError> {
        let mut untouched = Untouched::new();
        for layout in self.layouts_to_clear(ids).await? {
            let mut to_remove = Vec::new();
            for group in Kind::ALL.chunk_by(|a, b| layout.shares_record(*a, *b)) {
                let addresses = ids.iter().map(|id| layout.address(id, group[0]));
                let cleared: Vec<_> = group.iter().filter(|kind| kinds.contains(kind)).collect();
                match cleared[..] {
                    [] => {}
                    [only] if group.len() > 1 => {
                        untouched.extend(
                            self.remove_member(addresses.collect(), only.name(), true)
                                .await?,
                        );
                    }
                    _ => to_remove.extend(addresses),
                }
            }
            self.cache.flush_many(&to_remove).await?;
        }
        if kinds.contains(&Kind::Pillar) {
            self.remove_marks(ids).await?;
        }
        Ok(untouched)
    }

    /// Removes one function's result from the mine of each of `ids`.
    pub(crate) async fn clear_mine_function(
        &self,
        ids: &[MinionId],
        function: &str,
    ) -> Result<Untouched, CacheError> {
        let mut untouched = Untouched::new();
        for layout in self.layouts_to_clear(ids).await? {
            let addresses = ids.iter().map(|id| layout.address(id, Kind::Mine));
            untouched.extend(
                self.remove_member(addresses.collect(), function, false)
                    .await?,
            );
        }
        Ok(untouched)
    }

    /// Both, if both are there: a minion can be cleared even before the operator picks one.
    async fn layouts_to_clear(&self, ids: &[MinionId]) -> Result<Vec<Layout>, CacheError> {
        let in_force = match self.layout(ids).await {
            Err(error) if error.kind() == ErrorKind::Misconfigured => Layout::Salt3008,
            layout => layout?,
        };
        Ok(match in_force.other().seems_used(&*self.cache).await {
            Ok(true) => vec![in_force, in_force.other()],
            Err(error) if error.kind() != ErrorKind::Denied => return Err(error),
            _ => vec![in_force],
        })
    }

    async fn pillarenv_records(
        &self,
        layout: Layout,
        ids: &[MinionId],
    ) -> Result<Vec<Address>, CacheError> {
        let ids: HashSet<_> = ids.iter().map(MinionId::as_str).collect();
        let records = layout.addresses(&*self.cache).await?;
        let is_theirs = |at: &&Address| {
            layout
                .pillarenv_owners(at, &records)
                .any(|id| ids.contains(id))
        };
        Ok(records.iter().filter(is_theirs).cloned().collect())
    }

    /// Rewrites each map at `addresses` without `member`. What remains keeps its bytes and its age.
    async fn remove_member(
        &self,
        addresses: Vec<Address>,
        member: &str,
        flush_if_emptied: bool,
    ) -> Result<Untouched, CacheError> {
        let mut untouched = Untouched::new();
        let edit = |position: usize, stored, time: Option<Timestamp>| {
            let Some(stored) = stored else {
                return Ok(Edit::Keep);
            };
            Ok(
                match decode(stored).and_then(|record| without(&record, member)) {
                    Err(cause) => {
                        untouched.push((addresses[position].clone(), cause));
                        Edit::Keep
                    }
                    Ok(None) => Edit::Keep,
                    Ok(Some(rest)) if flush_if_emptied && rest == Packed::empty_map() => {
                        Edit::Remove
                    }
                    Ok(Some(rest)) => Edit::Write(rest, time.unwrap_or_else(Timestamp::now)),
                },
            )
        };
        rewrite(&*self.cache, &addresses, edit).await?;
        Ok(untouched)
    }
}

/// The map in `record` less `member`, or `None` if it has no such member.
fn without(record: &Packed, member: &str) -> Result<Option<Packed>, Unreadable> {
    let Some(map) = data_in(record, None)?.filter(|map| map.get(member).is_some()) else {
        return Ok(None);
    };
    let kept = map
        .as_map()
        .into_iter()
        .flatten()
        .filter(|(key, _)| !key.is_text(member));
    Packed::map(kept).map(Some).map_err(Unreadable::new)
}
