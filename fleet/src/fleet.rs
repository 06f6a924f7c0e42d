//! Everything that a command needs to ask about minions, built from one config.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use salt_rs_cache::CacheBackend;
use salt_rs_model::{Config, ConfigError, MinionId};
use salt_rs_targeting::{Parser, Target};

use crate::select::Lookup;
use crate::{FleetError, KeyState, Minions, Reporter, Selection, Unknowns};

/// Turns a config into its backend. This crate never picks one itself.
pub type OpenCache<'a> = dyn Fn(&Config) -> Result<Arc<dyn CacheBackend>, ConfigError> + Sync + 'a;

/// Told whose data an operator is about to clear.
pub type BeforeClearing<'a> = dyn Fn(Vec<MinionId>) -> BoxFuture<'a, ()> + Sync + 'a;

/// The minions of one master, for the length of one command.
pub struct Fleet<'a> {
    pub(crate) config: &'a Config,
    pub(crate) open_cache: &'a OpenCache<'a>,
    pub(crate) reporter: &'a dyn Reporter,
    pub(crate) before_clearing: Option<&'a BeforeClearing<'a>>,
    pub(crate) before_clearing_mine: Option<&'a BeforeClearing<'a>>,
    pub(crate) minions: Minions,
    pub(crate) comparisons: &'a [String],
}

impl<'a> Fleet<'a> {
    /// Checks the settings. Neither the keys nor the cache are read yet.
    pub fn new(
        config: &'a Config,
        open_cache: &'a OpenCache<'a>,
        reporter: &'a dyn Reporter,
    ) -> Result<Self, ConfigError> {
        let minions = Minions::new(config, open_cache(config)?)?;
        Ok(Self {
            config,
            open_cache,
            reporter,
            before_clearing: None,
            before_clearing_mine: None,
            minions,
            comparisons: &[],
        })
    }

    /// Has the runners that clear grains or pillar call `hook` first, so that a daemon does not undo their work.
    #[must_use]
    pub fn before_clearing(mut self, hook: &'a BeforeClearing<'a>) -> Self {
        self.before_clearing = Some(hook);
        self
    }

    /// Sets what runners call before they clear the mine, or a part of it.
    #[must_use]
    pub fn before_clearing_mine(mut self, hook: &'a BeforeClearing<'a>) -> Self {
        self.before_clearing_mine = Some(hook);
        self
    }

    /// Has the runners [narrow](Target::narrowed) their targets.
    #[must_use]
    pub fn narrowed(self, comparisons: &'a [String]) -> Self {
        Self {
            comparisons,
            ..self
        }
    }

    /// See [`Minions::parser`].
    pub fn parser(&self) -> &Parser {
        self.minions.parser()
    }

    /// See [`Minions::location`].
    pub fn location(&self) -> &salt_rs_cache::Location {
        self.minions.location()
    }

    /// See [`Minions::select`].
    pub async fn select(
        &self,
        target: &Target,
        unknowns: Unknowns,
    ) -> Result<Selection, FleetError> {
        self.lookup().select(target, unknowns).await
    }

    pub(crate) fn lookup(&self) -> Lookup<'_> {
        Lookup::new(&self.minions, self.reporter)
    }

    /// Whose data a command may change. That takes a key: other masters may share the cache.
    pub(crate) async fn own_ids(&self) -> Result<Vec<MinionId>, FleetError> {
        self.minions
            .keys
            .accepted(self.reporter)
            .await?
            .ok_or_else(|| {
                let dir = self.minions.keys.folder(KeyState::Accepted);
                let problem = format!(
                    "{} does not exist, so no minion is this master's to change",
                    dir.display()
                );
                self.config.error("pki_dir", problem).into()
            })
    }

    /// The minions to ask `cache` about by name, since its listings may leave out what is forbidden.
    pub(crate) async fn may_be_hidden_in(
        &self,
        cache: &dyn CacheBackend,
    ) -> Result<Vec<MinionId>, FleetError> {
        if !cache.capabilities().may_hide_entries {
            return Ok(Vec::new());
        }
        Ok(self.minions.keys.accepted(&()).await?.unwrap_or_default())
    }

    pub(crate) async fn select_own(&self, target: &Target) -> Result<Vec<MinionId>, FleetError> {
        self.lookup()
            .select_among(&self.own_ids().await?, target)
            .await
    }
}
