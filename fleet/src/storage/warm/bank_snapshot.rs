//! The minions' records in one bank. Each minion that has been asked about has a row.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Instant;

use async_trait::async_trait;
use futures_util::TryStreamExt;
use salt_rs_cache::{Address, Bank, Bytes, CacheBackend, CacheError, Changes, Unreadable, bulk};
use salt_rs_model::{MinionId, Packed};

use super::LARGE_FLEET;
use super::table::Table;
use crate::storage::envelope;
use crate::storage::followed::Derived;
use crate::storage::layout::{Kind, Layout};
use crate::storage::receipts::{Digest, Receipts};
use crate::storage::{data_in, decode};

/// A row, and the first kind of data in one of its records.
type Place = (usize, Kind);

pub(super) struct BankSnapshot {
    layout: Layout,
    budget: usize,
    receipts: Arc<Receipts>,
    rows: Vec<Row>,
    row_by_id: HashMap<MinionId, usize>,
    tables: Vec<Table>,
    /// The address of each record of each row, unless rows have been added since.
    addresses: Option<Arc<[Address]>>,
    /// The rows from here on have never been read.
    first_unread: usize,
    /// Records whose meaning can change with no write: those that expire, could not be had, or are outdated.
    unsettled: BTreeSet<Place>,
    /// The most minions that were asked about at once, since it was last tidied.
    most_asked: usize,
    /// When the last update began, and how many records it read.
    last_update: Option<(Instant, usize)>,
}

struct Row {
    id: MinionId,
    seen: Seen,
    has_lost_mine: bool,
}

/// For each record of a row, the digests of its value and of the one before. No bank has more than
/// the mine and one other record for a minion.
#[derive(Default)]
struct Seen([[Option<Digest>; 2]; 2]);

impl Seen {
    fn of(&mut self, kind: Kind) -> &mut [Option<Digest>; 2] {
        &mut self.0[usize::from(kind == Kind::Mine)]
    }
}

impl BankSnapshot {
    pub(super) fn new(layout: Layout, bank: &Bank, budget: usize, receipts: Arc<Receipts>) -> Self {
        let kinds = (Kind::ALL.into_iter())
            .filter(|kind| layout.banks()[layout.position_of_bank(*kind)] == *bank);
        Self {
            tables: kinds.map(|kind| Table::new(kind, budget)).collect(),
            layout,
            budget,
            receipts,
            rows: Vec::new(),
            row_by_id: HashMap::new(),
            addresses: None,
            first_unread: 0,
            unsettled: BTreeSet::new(),
            most_asked: 0,
            last_update: None,
        }
    }

    pub(super) fn table(&self, kind: Kind) -> &Table {
        &self.tables[kind as usize - self.tables[0].kind as usize]
    }

    /// Adds the rows that are missing.
    pub(super) fn rows_of(&mut self, ids: &[MinionId]) -> Vec<usize> {
        self.most_asked = self.most_asked.max(ids.len());
        // Mostly the very same ids are asked for in the same order, which shows without reading them.
        let mut next = 0;
        let row_of = |id: &MinionId| {
            if self
                .rows
                .get(next)
                .is_none_or(|row| !std::ptr::eq(row.id.as_str(), id.as_str()))
            {
                next = *self.row_by_id.entry(id.clone()).or_insert_with(|| {
                    self.addresses = None;
                    self.rows.push(Row {
                        id: id.clone(),
                        seen: Seen::default(),
                        has_lost_mine: false,
                    });
                    self.rows.len() - 1
                });
                self.rows[next].id = id.clone();
            }
            next += 1;
            next - 1
        };
        ids.iter().map(row_of).collect()
    }

    /// Starts afresh if most rows are of minions that have gone, or to see whether all fits by now.
    pub(super) fn tidy(&mut self) {
        let is_sparse = self.rows.len() > 2 * std::mem::take(&mut self.most_asked) + LARGE_FLEET;
        if is_sparse || !self.tables.iter().all(Table::is_whole) {
            let bank = &self.layout.banks()[self.layout.position_of_bank(self.tables[0].kind)];
            *self = Self::new(self.layout, bank, self.budget, self.receipts.clone());
        }
    }

    pub(super) fn take_records_read(&mut self, since: Instant) -> usize {
        (self.last_update.take())
            .filter(|(began, _)| *began >= since)
            .map_or(0, |(_, count)| count)
    }

    /// It is told once, because a minion may have nothing to send in its place.
    pub(super) fn take_loss_of_mine(&mut self, row: usize, read: Instant) -> bool {
        let Row {
            id,
            seen,
            has_lost_mine,
        } = &mut self.rows[row];
        let has_gone = std::mem::take(has_lost_mine);
        let is_absent = seen.of(Kind::Mine)[0].is_none();
        match is_absent
            .then(|| self.receipts.binding(id, Kind::Mine, read))
            .flatten()
        {
            None => has_gone,
            Some(receipt) => {
                self.receipts.retire(id, Kind::Mine, &receipt);
                receipt.digest.is_some()
            }
        }
    }

    /// Every record of the rows from `first` on.
    fn places_from(&self, first: usize) -> impl Iterator<Item = Place> {
        let records = self
            .tables
            .chunk_by(|a, b| self.layout.shares_record(a.kind, b.kind));
        records.flat_map(move |tables| (first..self.rows.len()).map(|row| (row, tables[0].kind)))
    }

    fn address_of(&self, (row, kind): Place) -> Address {
        self.layout.address(&self.rows[row].id, kind)
    }

    fn places_to_read(&self, changes: Changes) -> Vec<Place> {
        let (first, named) = match changes {
            Changes::Any => (0, Vec::new()),
            Changes::Only(named) => (self.first_unread, named),
        };
        let named = named.iter().filter_map(|address| {
            let (id, kind) = self.layout.identify(address)?;
            Some((*self.row_by_id.get(&id)?, kind))
        });
        let unsettled = self.unsettled.iter().copied();
        let mut places = Vec::from_iter(self.places_from(first).chain(named).chain(unsettled));
        places.sort_unstable_by_key(|(row, kind)| (*kind, *row));
        places.dedup();
        places
    }

    fn set(
        &mut self,
        place @ (row, first): Place,
        digest: Option<Digest>,
        stored: Option<Result<Bytes, Unreadable>>,
    ) {
        let Row {
            seen,
            has_lost_mine,
            ..
        } = &mut self.rows[row];
        let seen = seen.of(first);
        let was_settled = !self.unsettled.remove(&place);
        let is_withheld = matches!(stored, Some(Err(_)));
        if seen[0] != digest {
            *has_lost_mine |= first == Kind::Mine && stored.is_none();
            *seen = [digest, seen[0]];
        } else if was_settled && !is_withheld {
            return;
        }
        let record = stored.map(decode).transpose();
        if is_withheld
            || matches!(&record, Ok(Some(record)) if envelope::will_expire(record.view()))
        {
            self.unsettled.insert(place);
        }
        for table in
            (self.tables.iter_mut()).filter(|table| self.layout.shares_record(first, table.kind))
        {
            let member = self.layout.member(table.kind);
            // A shared part would keep the whole record in memory.
            let part = |record: &Packed| {
                Ok(data_in(record, member)?
                    .map(|data| member.map_or_else(|| record.share(data), |_| data.into())))
            };
            table.set(
                row,
                record
                    .clone()
                    .and_then(|record| record.as_ref().map_or(Ok(None), part)),
            );
        }
    }
}

#[async_trait]
impl Derived for BankSnapshot {
    async fn update(
        &mut self,
        cache: &dyn CacheBackend,
        changes: Changes,
    ) -> Result<(), CacheError> {
        let began = Instant::now();
        let places = self.places_to_read(changes);
        if places.is_empty() {
            return Ok(());
        }
        let addresses = Vec::from_iter(places.iter().map(|place| self.address_of(*place)));
        let mut is_found = vec![false; places.len()];
        let mut not_ours = Vec::new();
        let mut batches = cache.fetch_many(&addresses);
        while let Some(batch) = batches.try_next().await? {
            for (index, stored) in batch {
                let place @ (row, kind) = places[index];
                is_found[index] = true;
                let digest = stored
                    .as_ref()
                    .ok()
                    .map(|value| self.receipts.digest(value));
                match digest.zip(self.receipts.binding(&self.rows[row].id, kind, began)) {
                    Some((digest, receipt)) if receipt.digest != Some(digest) => {
                        not_ours.push((index, digest, stored, receipt))
                    }
                    _ => self.set(place, digest, Some(stored)),
                }
            }
            // Indexing a whole fleet takes a while, and connections share this thread.
            tokio::task::yield_now().await;
        }
        for (place, _) in places
            .iter()
            .zip(&is_found)
            .filter(|(_, is_found)| !**is_found)
        {
            self.set(*place, None, None);
        }

        let doubtful = Vec::from_iter(not_ours.iter().map(|(index, ..)| addresses[*index].clone()));
        let times = if doubtful.is_empty() {
            Vec::new()
        } else {
            bulk::times(cache, &doubtful).await?
        };
        for ((index, digest, mut stored, receipt), time) in not_ours.into_iter().zip(times) {
            let place @ (row, kind) = places[index];
            let row = &mut self.rows[row];
            let is_outdated = receipt.is_newer_than(digest, time, row.seen.of(kind));
            // Unknown beats stale for a target. An old mine beats none, which could empty a load balancer.
            if is_outdated && kind != Kind::Mine {
                stored = Err(Unreadable::new(
                    "it is older than one that this master wrote, which the store has lost",
                ));
            } else {
                row.has_lost_mine |= is_outdated;
                self.receipts.retire(&row.id, kind, &receipt);
            }
            self.set(place, Some(digest), Some(stored));
        }
        self.first_unread = self.rows.len();
        self.last_update = Some((began, is_found.iter().filter(|is_found| **is_found).count()));
        Ok(())
    }

    fn interest(&mut self) -> Option<Arc<[Address]>> {
        if self.addresses.is_none() {
            let all = self.places_from(0).map(|place| self.address_of(place));
            self.addresses = Some(all.collect());
        }
        self.addresses.clone()
    }

    fn is_incomplete(&self) -> bool {
        self.first_unread < self.rows.len()
    }
}
