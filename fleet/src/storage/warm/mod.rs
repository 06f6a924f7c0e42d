//! A daemon's copy of the minions' data. Every use first asks the backend what has changed, so it
//! gives what a plain read would, without the reading.

mod bank_snapshot;
mod table;

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use salt_rs_cache::CacheError;
use salt_rs_model::{MinionId, View};
use tokio::sync::MappedMutexGuard;

use bank_snapshot::BankSnapshot;

use crate::storage::followed::Followed;
use crate::storage::layout::Kind;
use crate::storage::receipts::Receipts;
use crate::storage::{Damage, MinionStore};

/// How often a bank is read whole, whatever its signal says.
pub(crate) const LONGEST_TRUST: Duration = Duration::from_mins(10);
/// So few minions of a fleet that is over so large are read directly, because a change to any
/// other might have the whole bank read first.
const FEW: usize = 8;
const LARGE_FLEET: usize = 100;

pub(crate) struct Warm {
    /// For each kind of data.
    budget: usize,
    pub(crate) receipts: Arc<Receipts>,
    /// One for each bank of the layout.
    bank_snapshots: OnceLock<Vec<Followed<BankSnapshot>>>,
    is_over_budget: [AtomicBool; 3],
    fleet_size: AtomicUsize,
}

/// One kind of data of some minions, up to date.
pub(crate) struct Held<'a> {
    bank_snapshot: MappedMutexGuard<'a, BankSnapshot>,
    kind: Kind,
    pub(crate) rows: Vec<usize>,
}

/// What the cache lacks.
#[derive(Debug, Default)]
pub struct Audit {
    /// The accepted minions whose grains or pillar are missing, unreadable, or older than this
    /// master last wrote them. Sorted.
    pub lacking: Vec<MinionId>,
    /// Those whose mine has gone or gone back in time, since the last audit.
    pub lost_mines: Vec<MinionId>,
    /// How many records had to be read.
    pub records_read: usize,
    /// The kinds of data that are too large to keep, such as `pillar`.
    pub over_budget: Vec<&'static str>,
}

impl Warm {
    pub(crate) fn new(budget: usize) -> Self {
        Self {
            budget,
            receipts: Arc::default(),
            bank_snapshots: OnceLock::new(),
            is_over_budget: Default::default(),
            fleet_size: 0.into(),
        }
    }

    /// `None` if the backend is the better place to read it.
    pub(crate) async fn hold(
        &self,
        store: &MinionStore,
        ids: &[MinionId],
        kind: Kind,
        asked: Instant,
    ) -> Result<Option<Held<'_>>, CacheError> {
        let is_over_budget = || self.is_over_budget[kind as usize].load(Relaxed);
        if is_over_budget() || ids.len() <= FEW && self.fleet_size.load(Relaxed) > LARGE_FLEET {
            return Ok(None);
        }
        Ok(Some(self.current(store, ids, kind, asked).await?)
            .filter(|held| held.bank_snapshot.table(kind).is_whole()))
    }

    /// Brings these `kinds` of data of the accepted `ids` up to date, and says what the cache lacks.
    pub(crate) async fn audit(
        &self,
        store: &MinionStore,
        ids: &[MinionId],
        kinds: impl IntoIterator<Item = Kind>,
        asked: Instant,
    ) -> Result<Audit, CacheError> {
        let mut audit = Audit::default();
        self.fleet_size.store(ids.len(), Relaxed);
        let mut is_lacking = vec![false; ids.len()];
        for kind in kinds {
            self.bank_snapshot(store, kind)
                .await?
                .distrust_after(LONGEST_TRUST, BankSnapshot::tidy)
                .await;
            let Held {
                mut bank_snapshot,
                rows,
                ..
            } = self.current(store, ids, kind, asked).await?;
            audit.records_read += bank_snapshot.take_records_read(asked);
            if !bank_snapshot.table(kind).is_whole() {
                audit.over_budget.push(kind.name());
            }
            for ((id, row), is_lacking) in ids.iter().zip(rows).zip(&mut is_lacking) {
                if kind != Kind::Mine {
                    *is_lacking |= !bank_snapshot.table(kind).is_usable(row);
                } else if bank_snapshot.take_loss_of_mine(row, asked) {
                    audit.lost_mines.push(id.clone());
                }
            }
        }
        audit.lacking = (ids.iter().zip(is_lacking))
            .filter(|(_, lacks)| *lacks)
            .map(|(id, _)| id.clone())
            .collect();
        Ok(audit)
    }

    async fn bank_snapshot(
        &self,
        store: &MinionStore,
        kind: Kind,
    ) -> Result<&Followed<BankSnapshot>, CacheError> {
        let layout = store.layout(&[]).await?;
        let bank_snapshots = self.bank_snapshots.get_or_init(|| {
            let bank_snapshot = |bank: &salt_rs_cache::Bank| {
                Followed::new(
                    bank.clone(),
                    BankSnapshot::new(layout, bank, self.budget, self.receipts.clone()),
                    true,
                )
            };
            layout.banks().iter().map(bank_snapshot).collect()
        });
        Ok(&bank_snapshots[layout.position_of_bank(kind)])
    }

    async fn current(
        &self,
        store: &MinionStore,
        ids: &[MinionId],
        kind: Kind,
        asked: Instant,
    ) -> Result<Held<'_>, CacheError> {
        let bank_snapshot = self.bank_snapshot(store, kind).await?;
        let (bank_snapshot, rows) = bank_snapshot
            .current(store.cache(), asked, |bank_snapshot| {
                bank_snapshot.rows_of(ids)
            })
            .await?;
        self.is_over_budget[kind as usize].store(!bank_snapshot.table(kind).is_whole(), Relaxed);
        Ok(Held {
            bank_snapshot,
            kind,
            rows,
        })
    }
}

impl Held<'_> {
    pub(crate) fn index(&self) -> &salt_rs_targeting::Index {
        &self.bank_snapshot.table(self.kind).index
    }

    /// With the position of each among the minions that were asked for.
    pub(crate) fn records(&self) -> impl Iterator<Item = (usize, View<'_>)> {
        let table = self.bank_snapshot.table(self.kind);
        (self.rows.iter().enumerate())
            .filter_map(|(position, row)| Some((position, table.data(*row)?.view())))
    }

    pub(crate) fn damage(&self, ids: &[MinionId]) -> impl Iterator<Item = Damage> {
        let table = self.bank_snapshot.table(self.kind);
        let kind = self.kind;
        (ids.iter().zip(&self.rows)).filter_map(move |(id, row)| {
            Some(Damage {
                cause: table.damage(*row)?.clone(),
                id: id.clone(),
                kind,
            })
        })
    }
}
