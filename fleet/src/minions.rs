//! The keys and the cached data of one master's minions. A daemon keeps one for its whole life.

use std::sync::Arc;

use salt_rs_cache::{CacheBackend, CacheError, Timestamp};
use salt_rs_model::{Config, ConfigError, MinionId, Packed};
use salt_rs_targeting::{Parser, Target};

use crate::layout::{self, Kind, Layout};
use crate::masters::Masters;
use crate::mine::Mine;
use crate::select::Lookup;
use crate::store::MinionStore;
use crate::warm::Warm;
use crate::{FleetError, KeyStore, Reporter, Selection, Unknowns};

/// Who is accepted, and what is cached about them. The layout is decided once, when first needed.
pub struct Minions {
    pub(crate) keys: KeyStore,
    pub(crate) store: MinionStore,
    parser: Parser,
    pub(crate) mine: Mine,
    pub(crate) masters: Masters,
    pub(crate) warm: Option<Warm>,
    caches_minion_data: bool,
    enforces_mine_cache: bool,
}

/// What a minion has just reported, and what it was given.
#[derive(Clone)]
pub struct Snapshot {
    /// A map.
    pub grains: Packed,
    /// A map. On the way into the cache, `None` means that it failed to render: the minion keeps its
    /// last good pillar, and is marked until its next. On the way out, it means that none is cached.
    pub pillar: Option<Packed>,
}

impl Minions {
    /// Checks the settings. Neither the keys nor the cache are read yet.
    pub fn new(config: &Config, cache: Arc<dyn CacheBackend>) -> Result<Self, ConfigError> {
        Self::with(config, cache, None)
    }

    /// Prepares this for a daemon. It keeps the minions' data in memory, and reads only what the backend
    /// says has changed.
    pub fn warmed(config: &Config, cache: Arc<dyn CacheBackend>) -> Result<Self, ConfigError> {
        let mebibytes = config
            .number("cache.warm_mib", 0..=1usize << 20)?
            .unwrap_or(128);
        let warm = Warm::new(mebibytes.saturating_mul(1 << 20));
        Self::with(config, cache, Some(warm))
    }

    fn with(
        config: &Config,
        cache: Arc<dyn CacheBackend>,
        warm: Option<Warm>,
    ) -> Result<Self, ConfigError> {
        let mut store = MinionStore::new(cache, Layout::from_config(config)?);
        store.keeps_pillar_apart = layout::keeps_pillar_apart(config)?;
        store.receipts = warm.as_ref().map(|warm| warm.receipts.clone());
        Ok(Self {
            keys: KeyStore::from_config(config)?,
            store,
            parser: Parser::from_config(config)?.with_aliases(config)?,
            mine: Mine::from_config(config)?,
            masters: Masters::from_config(config, warm.is_some())?,
            warm,
            caches_minion_data: config.flag("minion_data_cache")?.unwrap_or(true),
            enforces_mine_cache: config.flag("enforce_mine_cache")?.unwrap_or(false),
        })
    }

    /// Which store it reads.
    pub fn location(&self) -> &salt_rs_cache::Location {
        self.store.location()
    }

    /// Reads the targets of commands and runners, with the master's nodegroups and aliases.
    pub fn parser(&self) -> &Parser {
        &self.parser
    }

    /// A parser without aliases, for targets that are written for Salt.
    pub fn plain_parser(&self) -> &Parser {
        &self.mine.parser
    }

    /// The minions' keys.
    pub fn keys(&self) -> &KeyStore {
        &self.keys
    }

    /// The `minion_data_cache` setting.
    pub fn caches_minion_data(&self) -> bool {
        self.caches_minion_data
    }

    /// Whom `target` selects among the accepted minions or, with no key directory, the cached ones.
    ///
    /// Unknown minions, unreadable records and hints go to the reporter. With
    /// `minion_data_cache: False` nothing is known, so unknown minions are always included.
    pub async fn select(
        &self,
        target: &Target,
        unknowns: Unknowns,
        reporter: &dyn Reporter,
    ) -> Result<Selection, FleetError> {
        Lookup::new(self, reporter).select(target, unknowns).await
    }

    /// Decides the layout and the format now, and describes the store.
    pub async fn settle(&self) -> Result<String, CacheError> {
        self.store.describe().await
    }

    /// Caches each snapshot. Returns those that the store will never take; their older records are
    /// removed, because unknown is better than stale. A minion may have two: one with a pillar, and
    /// after it one without.
    pub async fn record(
        &self,
        snapshots: &[(MinionId, Snapshot)],
    ) -> Result<Vec<(MinionId, CacheError)>, CacheError> {
        self.store.write(snapshots).await
    }

    /// The cached grains of the minions that `target` selects, sorted.
    pub async fn grains(
        &self,
        target: &Target,
        reporter: &dyn Reporter,
    ) -> Result<Vec<(MinionId, Option<Packed>)>, FleetError> {
        Lookup::new(self, reporter)
            .gather(target, Kind::Grains, |grains| Ok(grains.into()))
            .await
    }

    /// What is cached about each of `ids`. Without grains, that is `None`.
    pub async fn snapshots(&self, ids: &[MinionId]) -> Result<Vec<Option<Snapshot>>, FleetError> {
        let mut found = vec![(None, None); ids.len()];
        let reading = self.store.read(
            ids,
            &[Kind::Grains, Kind::Pillar],
            |position, kind, data| {
                let (grains, pillar) = &mut found[position];
                *if kind == Kind::Grains { grains } else { pillar } = Some(Packed::from(data));
                Ok(())
            },
        );
        reading.await?;
        Ok(found
            .into_iter()
            .map(|(grains, pillar)| {
                Some(Snapshot {
                    grains: grains?,
                    pillar,
                })
            })
            .collect())
    }

    /// When the grains of each of `ids` were written, if the store knows.
    pub async fn times_of_grains(
        &self,
        ids: &[MinionId],
    ) -> Result<Vec<Option<Timestamp>>, CacheError> {
        self.store.times(ids, Kind::Grains).await
    }

    /// Removes all that is cached about `ids`, mine included, and nothing about anyone else.
    pub async fn purge(&self, ids: &[MinionId]) -> Result<(), CacheError> {
        let clearing = self
            .store
            .clear(ids, &Kind::ALL, |id| self.keys.is_accepted(id));
        clearing.await.map(drop)
    }

    /// Whether the master keeps this kind of data up to date. If not, what is stored is stale.
    pub(crate) fn caches(&self, kind: Kind) -> bool {
        self.caches_minion_data || kind == Kind::Mine && self.enforces_mine_cache
    }
}
