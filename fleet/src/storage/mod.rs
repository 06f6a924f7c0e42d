//! The minion store: grains, pillar and mine by minion, on any backend and in either layout.

pub(crate) mod age;
mod clear;
pub(crate) mod envelope;
mod failures;
pub(crate) mod followed;
pub(crate) mod layout;
mod receipts;
mod rewrite;
pub(crate) mod warm;
mod write;

use std::collections::BTreeSet;
use std::sync::Arc;

use futures_util::TryStreamExt;
use salt_rs_cache::{
    Bytes, CacheBackend, CacheError, ErrorKind, Location, Timestamp, Unreadable, bulk,
};
use salt_rs_model::{MinionId, Node, Packed, View};
use tokio::sync::OnceCell;

pub(crate) use clear::Untouched;
use failures::KnownMarks;
pub(crate) use failures::{bank as failure_bank, is_incomplete};
pub(crate) use rewrite::{Edit, rewrite};

use crate::FleetError;
use crate::storage::layout::{Kind, Layout, PILLAR_NEEDS_3008};
use crate::storage::receipts::Receipts;

pub(crate) struct MinionStore {
    cache: Arc<dyn CacheBackend>,
    layout: OnceCell<Layout>,
    known_marks: KnownMarks,
    /// Whether pillar has a store of its own, which rules out the 3006 layout.
    pub(crate) keeps_pillar_apart: bool,
    /// The layout that the site's Python Salt reads.
    pub(crate) layout_of_python: Option<Layout>,
    /// Where a daemon notes what it has written.
    pub(crate) receipts: Option<Arc<Receipts>>,
}

/// What a minion has just reported, and what it was given.
#[derive(Clone)]
pub struct Snapshot {
    /// The minion's grains, as a map.
    pub grains: Packed,
    /// Its pillar, as a map. On the way into the cache, `None` means that it failed to render: the minion keeps its
    /// last good pillar, and is marked until its next. On the way out, it means that none is cached.
    pub pillar: Option<Packed>,
}

/// A minion whose data is there but cannot be used.
#[derive(Debug)]
pub(crate) struct Damage {
    pub(crate) id: MinionId,
    pub(crate) kind: Kind,
    pub(crate) cause: Unreadable,
}

impl MinionStore {
    /// Without a `layout`, the cache is asked for it when it is first needed.
    pub(crate) fn new(cache: Arc<dyn CacheBackend>, layout: Option<Layout>) -> Self {
        let layout = OnceCell::new_with(layout);
        Self {
            cache,
            layout,
            known_marks: KnownMarks::default(),
            keeps_pillar_apart: false,
            layout_of_python: None,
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
        let detect = || Layout::detect(&*self.cache, ids.first(), self.layout_of_python);
        match *self.layout.get_or_try_init(detect).await? {
            Layout::Salt3006 if self.keeps_pillar_apart => Err(self
                .location()
                .error(ErrorKind::Misconfigured, PILLAR_NEEDS_3008)),
            layout => Ok(layout),
        }
    }

    pub(crate) async fn describe(&self) -> Result<String, CacheError> {
        let layout = self.layout(&[]).await?;
        let location = self.location();
        Ok(match self.cache.format().await? {
            Some(format) => format!("{location}, in the {layout} layout and the {format} format"),
            None => format!("{location}, in the {layout} layout"),
        })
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
                let position = index % ids.len();
                let record = decode(stored);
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
