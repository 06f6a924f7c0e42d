//! The minion store: grains, pillar and mine by minion, on any backend and in either layout.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use futures_util::TryStreamExt;
use salt_rs_cache::{
    Address, Bytes, CacheBackend, CacheError, ErrorKind, Location, Record, Timestamp, Unreadable,
    bulk,
};
use salt_rs_model::{Fields, MinionId, Node, Pack, Packed, View};
use tokio::sync::OnceCell;

use crate::layout::{Kind, Layout};
use crate::warm::Receipts;
use crate::{FleetError, Snapshot, envelope};

/// Each one that fails is another master's change that went through.
const MOST_MINE_ATTEMPTS: usize = 100;

pub(crate) struct MinionStore {
    cache: Arc<dyn CacheBackend>,
    layout: OnceCell<Layout>,
    /// Where a daemon notes what it has written.
    pub(crate) receipts: Option<Arc<Receipts>>,
}

/// A minion whose data is there but cannot be used.
#[derive(Debug)]
pub(crate) struct Damage {
    pub(crate) id: MinionId,
    pub(crate) kind: Kind,
    pub(crate) cause: Unreadable,
}

/// Records that should have lost one part, but could not be read and so were left whole.
pub(crate) type Untouched = Vec<(Address, Unreadable)>;

impl MinionStore {
    /// Without a `layout`, the cache is asked for it when it is first needed.
    pub(crate) fn new(cache: Arc<dyn CacheBackend>, layout: Option<Layout>) -> Self {
        let layout = OnceCell::new_with(layout);
        Self {
            cache,
            layout,
            receipts: None,
        }
    }

    pub(crate) fn cache(&self) -> &dyn CacheBackend {
        &*self.cache
    }

    pub(crate) fn in_layout(&self, layout: Layout) -> Self {
        Self::new(self.cache.clone(), Some(layout))
    }

    /// When one kind of the data of each of `ids` was written.
    pub(crate) async fn times(
        &self,
        ids: &[MinionId],
        kind: Kind,
    ) -> Result<Vec<Option<Timestamp>>, CacheError> {
        let layout = self.layout(ids).await?;
        bulk::times(
            &*self.cache,
            &Vec::from_iter(ids.iter().map(|id| layout.address(id, kind))),
        )
        .await
    }

    pub(crate) fn location(&self) -> &Location {
        self.cache.location()
    }

    /// `ids` are minions that probably have data, which makes the answer cheaper to find.
    pub(crate) async fn layout(&self, ids: &[MinionId]) -> Result<Layout, CacheError> {
        let detect = || Layout::detect(&*self.cache, ids.first());
        self.layout.get_or_try_init(detect).await.copied()
    }

    pub(crate) async fn describe(&self) -> Result<String, CacheError> {
        let (layout, location) = (self.layout(&[]).await?, self.location());
        Ok(match self.cache.format().await? {
            Some(format) => format!("{location}, in the {layout} layout and the {format} format"),
            None => format!("{location}, in the {layout} layout"),
        })
    }

    /// Returns the minions whose data the store refused, after removing what it had of theirs.
    pub(crate) async fn write(
        &self,
        snapshots: &[(MinionId, Snapshot)],
    ) -> Result<Vec<(MinionId, CacheError)>, CacheError> {
        let is_refusal = |error: &CacheError| error.kind() == ErrorKind::Rejected;
        let layout = self.layout(&[]).await?;
        match self.write_all(layout, snapshots).await {
            Err(error) if is_refusal(&error) => {}
            outcome => return outcome.map(|()| Vec::new()),
        }
        let mut refused = Vec::new();
        for one in snapshots {
            match self.write_all(layout, std::slice::from_ref(one)).await {
                Err(error) if is_refusal(&error) => {
                    let stale =
                        [Kind::Grains, Kind::Pillar].map(|kind| layout.address(&one.0, kind));
                    match self.cache.flush_many(&stale).await {
                        Err(error) if !is_refusal(&error) => return Err(error),
                        _ => refused.push((one.0.clone(), error)),
                    }
                }
                outcome => outcome?,
            }
        }
        Ok(refused)
    }

    async fn write_all(
        &self,
        layout: Layout,
        snapshots: &[(MinionId, Snapshot)],
    ) -> Result<(), CacheError> {
        let (mut records, mut gone, mut written) = (Vec::new(), Vec::new(), Vec::new());
        let now = Timestamp::now();
        for (id, Snapshot { grains, pillar }) in snapshots {
            let values = match layout.member(Kind::Grains).zip(layout.member(Kind::Pillar)) {
                Some(members) => {
                    let both = Fields::new().with(members.0, grains);
                    vec![(
                        Kind::Grains,
                        Some(both.with_some(members.1, pillar.as_ref()).packed()),
                    )]
                }
                None => vec![
                    (Kind::Grains, Some(Ok(grains.clone()))),
                    (Kind::Pillar, pillar.clone().map(Ok)),
                ],
            };
            for (kind, value) in values {
                let address = layout.address(id, kind);
                let value = value.map(|value| value?.portable()).transpose();
                let value =
                    value.map_err(|error| self.location().error(ErrorKind::Rejected, error))?;
                match &value {
                    Some(value) => {
                        records.push(Record::dated(address, value.clone().into_bytes(), now))
                    }
                    None => gone.push(address),
                }
                written.push((id, kind, value));
            }
        }
        self.cache.store_many(&records).await?;
        self.cache.flush_many(&gone).await?;
        written
            .iter()
            .for_each(|(id, kind, value)| self.note(id, *kind, value.as_ref(), now));
        Ok(())
    }

    fn note(&self, id: &MinionId, kind: Kind, value: Option<&Packed>, time: Timestamp) {
        if let Some(receipts) = &self.receipts {
            receipts.note(id, kind, value.map(Packed::as_bytes), time);
        }
    }

    /// Replaces a minion's mine with what `change` makes of it. An unreadable one counts as empty.
    /// If another master changes it meanwhile, `change` is called again.
    pub(crate) async fn change_mine(
        &self,
        id: &MinionId,
        change: impl Fn(Option<View<'_>>) -> Option<Fields>,
    ) -> Result<(), CacheError> {
        let address = [self.layout(&[]).await?.address(id, Kind::Mine)];
        for _ in 0..MOST_MINE_ATTEMPTS {
            // A bulk read never comes from memory.
            let stored = self.cache.fetch_many(&address).try_concat().await?.pop();
            let stored = stored.map(|(_, bytes)| bytes).transpose();
            let old = stored
                .clone()
                .ok()
                .flatten()
                .and_then(|bytes| Packed::new(bytes).ok());
            let Some(new) = change(old.as_ref().and_then(|old| data_in(old, None).ok()?)) else {
                return Ok(());
            };
            let new = (new.packed().and_then(|new| new.portable()))
                .map_err(|error| self.location().error(ErrorKind::Rejected, error))?;
            let (now, value) = (Timestamp::now(), new.clone().into_bytes());
            let is_stored = match stored {
                Ok(expected) => {
                    self.cache
                        .store_if(&address[0], expected.as_deref(), value)
                        .await?
                }
                Err(_) => self.cache.store(&address[0], value).await.map(|()| true)?,
            };
            if is_stored {
                self.note(id, Kind::Mine, Some(&new), now);
                return Ok(());
            }
        }
        let cause = format!("other masters keep changing the mine of {id}");
        Err(self.location().error(ErrorKind::Unavailable, cause))
    }

    pub(crate) async fn flush_mine(&self, id: &MinionId) -> Result<(), CacheError> {
        let now = Timestamp::now();
        self.clear(std::slice::from_ref(id), &[Kind::Mine], |_| true)
            .await?;
        self.note(id, Kind::Mine, None, now);
        Ok(())
    }

    /// Every minion that has any data, sorted.
    pub(crate) async fn ids(&self) -> Result<Vec<MinionId>, CacheError> {
        let layout = self.layout(&[]).await?;
        let records = layout.records(&*self.cache).await?;
        let own =
            (records.iter()).filter(|at| layout.pillarenv_owners(at, &records).next().is_none());
        let ids = own.filter_map(|address| Some(layout.identify(address)?.0));
        Ok(Vec::from_iter(BTreeSet::from_iter(ids)))
    }

    /// Shows `visit` the `kinds` of data of each of `ids` that has them, by position, in one bulk
    /// read. No record outlives its visit. Returns what was unreadable.
    pub(crate) async fn read(
        &self,
        ids: &[MinionId],
        kinds: &[Kind],
        mut visit: impl FnMut(usize, Kind, View<'_>) -> Result<(), FleetError>,
    ) -> Result<Vec<Damage>, FleetError> {
        let layout = self.layout(ids).await?;
        let by_record: Vec<_> = kinds
            .chunk_by(|a, b| layout.shares_record(*a, *b))
            .collect();
        let addresses =
            (by_record.iter()).flat_map(|kinds| ids.iter().map(|id| layout.address(id, kinds[0])));
        let addresses: Vec<_> = addresses.collect();

        let mut damage = Vec::new();
        let mut batches = self.cache.fetch_many(&addresses);
        while let Some(batch) = batches.try_next().await? {
            for (index, stored) in batch {
                let (position, record) = (index % ids.len(), decode(stored));
                for &kind in by_record[index / ids.len()] {
                    let record = record.as_ref().map_err(Unreadable::clone);
                    match record.and_then(|record| data_in(record, layout.member(kind))) {
                        Ok(None) => {}
                        Ok(Some(data)) => visit(position, kind, data)?,
                        Err(cause) => {
                            let id = ids[position].clone();
                            damage.push(Damage { id, kind, cause });
                        }
                    }
                }
            }
        }
        Ok(damage)
    }

    /// Removes the `kinds` of data of `ids` from both layouts, so that a leftover cannot come back.
    /// `is_minion` tells an id with a colon from the pillar of a `pillarenv`.
    pub(crate) async fn clear(
        &self,
        ids: &[MinionId],
        kinds: &[Kind],
        is_minion: impl Fn(&str) -> bool,
    ) -> Result<Untouched, CacheError> {
        let mut untouched = Untouched::new();
        for layout in self.layouts_to_clear(ids).await? {
            let mut doomed = Vec::new();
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
                    _ => doomed.extend(addresses),
                }
            }
            if layout == Layout::Salt3008 && kinds.contains(&Kind::Pillar) {
                let scoped = self.pillarenv_records(layout, ids).await?.into_iter();
                doomed.extend(scoped.filter(|address| !is_minion(address.key().as_str())));
            }
            self.cache.flush_many(&doomed).await?;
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
        let records = layout.records(&*self.cache).await?;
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
        let times = bulk::times(&*self.cache, &addresses).await?;
        let mut untouched = Untouched::new();
        let mut batches = self.cache.fetch_many(&addresses);
        while let Some(batch) = batches.try_next().await? {
            let (mut rewritten, mut emptied) = (Vec::new(), Vec::new());
            for (index, stored) in batch {
                let address = addresses[index].clone();
                match decode(stored).and_then(|record| without(&record, member)) {
                    Err(cause) => untouched.push((address, cause)),
                    Ok(None) => {}
                    Ok(Some(rest)) if flush_if_emptied && rest == Packed::empty_map() => {
                        emptied.push(address);
                    }
                    Ok(Some(rest)) => {
                        let time = times[index].unwrap_or_else(Timestamp::now);
                        rewritten.push(Record::dated(address, rest.into_bytes(), time));
                    }
                }
            }
            self.cache.store_many(&rewritten).await?;
            self.cache.flush_many(&emptied).await?;
        }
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

pub(crate) fn decode(stored: Result<Bytes, Unreadable>) -> Result<Packed, Unreadable> {
    Packed::new(stored?).map_err(Unreadable::new)
}

/// The map that `record` is, or that it has as `member`. `None` if that was cleared or has expired.
pub(crate) fn data_in<'a>(
    record: &'a Packed,
    member: Option<&str>,
) -> Result<Option<View<'a>>, Unreadable> {
    let as_map = |value: View<'a>| match value.as_map() {
        Some(_) => Ok(value),
        None => Err(Unreadable::new("it is not a map")),
    };
    let whole = envelope::open(record.view()).map(as_map).transpose()?;
    let Some(member) = member else {
        return Ok(whole);
    };
    let data = whole.and_then(|whole| whole.get(member));
    (data
        .filter(|data| !matches!(data.node(), Node::Null))
        .map(as_map))
    .transpose()
}
