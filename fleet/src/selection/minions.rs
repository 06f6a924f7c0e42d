//! The keys and the cached data of one master's minions. A daemon keeps one for its whole life.

use std::sync::Arc;
use std::time::Instant;

use salt_rs_cache::{CacheBackend, CacheError, Timestamp};
use salt_rs_model::{Config, ConfigError, MinionId, Packed};
use salt_rs_targeting::{Parser, Target};

use super::mine::Mine;
use crate::keys::{self, KeyStore};
use crate::register::Masters;
use crate::selection::Lookup;
use crate::storage::MinionStore;
use crate::storage::layout::{self, Kind, Layout};
use crate::storage::warm::{Audit, Warm};
use crate::{Drivers, FleetError, Reporter, Selection, Snapshot, Unknowns};

/// Who is accepted, and what is cached about them. The layout is decided once, when first needed.
pub struct Minions {
    pub(crate) keys: Arc<dyn KeyStore>,
    pub(crate) store: Arc<MinionStore>,
    parser: Parser,
    pub(crate) mine: Mine,
    pub(crate) masters: Masters,
    pub(crate) warm: Option<Warm>,
    caches_minion_data: bool,
    enforces_mine_cache: bool,
}

impl Minions {
    /// Checks the settings. Neither the keys nor the cache are read yet.
    pub fn open(config: &Config, drivers: &dyn Drivers) -> Result<Self, ConfigError> {
        let keys = keys::open(config, drivers.group(config)?)?;
        Self::new(config, drivers.cache(config)?, keys)
    }

    /// Like [`open`](Self::open), on stores that are open already.
    pub fn new(
        config: &Config,
        cache: Arc<dyn CacheBackend>,
        keys: Arc<dyn KeyStore>,
    ) -> Result<Self, ConfigError> {
        Self::with(config, cache, keys, None)
    }

    /// Like [`new`](Self::new), for a daemon. It keeps the minions' data in memory, and reads only what the backend
    /// says has changed.
    pub fn warmed(
        config: &Config,
        cache: Arc<dyn CacheBackend>,
        keys: Arc<dyn KeyStore>,
    ) -> Result<Self, ConfigError> {
        let mebibytes = config
            .number("cache.warm_mib", 0..=1usize << 20)?
            .unwrap_or(512);
        let warm = Warm::new(mebibytes.saturating_mul(1 << 20));
        Self::with(config, cache, keys, Some(warm))
    }

    fn with(
        config: &Config,
        cache: Arc<dyn CacheBackend>,
        keys: Arc<dyn KeyStore>,
        warm: Option<Warm>,
    ) -> Result<Self, ConfigError> {
        let mut store = MinionStore::new(cache, Layout::from_config(config)?);
        store.keeps_pillar_apart = layout::keeps_pillar_apart(config)?;
        store.layout_of_python = Layout::of_python(config).filter(|_| !store.keeps_pillar_apart);
        store.receipts = warm.as_ref().map(|warm| warm.receipts.clone());
        let store = Arc::new(store);
        Ok(Self {
            parser: Parser::from_config(config)?.with_aliases(config)?,
            mine: Mine::from_config(config)?,
            masters: Masters::new(config, store.clone(), keys.clone(), warm.is_some())?,
            keys,
            store,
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
    pub fn keys(&self) -> &Arc<dyn KeyStore> {
        &self.keys
    }

    /// The masters that share the cache.
    pub fn masters(&self) -> &Masters {
        &self.masters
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

    /// Says so if the site's Python Salt looks for minions' data in another layout than the cache has.
    pub async fn misfit_with_python(&self) -> Option<String> {
        let wanted = self.store.layout_of_python?;
        let found = self
            .store
            .layout(&[])
            .await
            .ok()
            .filter(|found| *found != wanted)?;
        Some(format!(
            "the cache has the {found} layout, so Python Salt finds no grains, pillar or mine in it; run cache.migrate dst_layout={wanted}"
        ))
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

    /// Brings the [copy in memory](Self::warmed) up to date, and says what the cache lacks.
    ///
    /// Only the sorted `connected` are expected to have what this master last wrote for them. Others
    /// may have moved to another master, and could not be asked again anyway.
    pub async fn audit(&self, connected: &[MinionId]) -> Result<Audit, FleetError> {
        let asked = Instant::now();
        let (Some(warm), Some(ids)) = (&self.warm, self.keys.accepted_ids(&()).await?) else {
            return Ok(Audit::default());
        };
        warm.receipts.keep_only(connected);
        let kinds = Vec::from_iter(Kind::ALL.into_iter().filter(|kind| self.caches(*kind)));
        Ok(warm.audit(&self.store, &ids, kinds, asked).await?)
    }

    /// An operator is about to remove or rewrite data of `ids`, which is then no loss.
    pub fn expect_clearing(&self, ids: &[MinionId]) {
        if let Some(warm) = &self.warm {
            warm.receipts.forget(ids);
        }
    }

    /// Whether the master keeps this kind of data up to date. If not, what is stored is stale.
    pub(crate) fn caches(&self, kind: Kind) -> bool {
        self.caches_minion_data || kind == Kind::Mine && self.enforces_mine_cache
    }
}
