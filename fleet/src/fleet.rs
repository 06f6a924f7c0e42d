//! Everything that a command needs to ask about minions, built from one config.

use std::sync::Arc;

use salt_rs_cache::CacheBackend;
use salt_rs_model::{Config, ConfigError};
use salt_rs_targeting::Parser;

use crate::Reporter;
use crate::keys::KeyStore;
use crate::layout::{Kind, Layout};
use crate::store::MinionStore;

/// Turns a config into its backend. This crate never picks one itself.
pub type OpenCache<'a> = dyn Fn(&Config) -> Result<Arc<dyn CacheBackend>, ConfigError> + Sync + 'a;

/// The minions of one master.
pub struct Fleet<'a> {
    pub(crate) config: &'a Config,
    pub(crate) open_cache: &'a OpenCache<'a>,
    pub(crate) reporter: &'a dyn Reporter,
    pub(crate) keys: KeyStore,
    pub(crate) store: MinionStore,
    parser: Parser,
    caches_minion_data: bool,
    enforces_mine_cache: bool,
}

impl<'a> Fleet<'a> {
    /// Checks the settings. Neither the keys nor the cache are read yet.
    pub fn new(
        config: &'a Config,
        open_cache: &'a OpenCache<'a>,
        reporter: &'a dyn Reporter,
    ) -> Result<Self, ConfigError> {
        Ok(Self {
            config,
            open_cache,
            reporter,
            keys: KeyStore::from_config(config)?,
            store: MinionStore::new(open_cache(config)?, Layout::from_config(config)?),
            parser: Parser::from_config(config)?.with_aliases(config)?,
            caches_minion_data: config.flag("minion_data_cache")?.unwrap_or(true),
            enforces_mine_cache: config.flag("enforce_mine_cache")?.unwrap_or(false),
        })
    }

    /// Reads the targets of commands and runners, with the master's nodegroups and aliases.
    pub fn parser(&self) -> &Parser {
        &self.parser
    }

    /// Whether the master keeps this kind of data up to date. If not, what is stored is stale.
    pub(crate) fn caches(&self, kind: Kind) -> bool {
        self.caches_minion_data || kind == Kind::Mine && self.enforces_mine_cache
    }
}
