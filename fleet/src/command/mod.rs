//! What one command works with, and what a runner takes and returns.

mod arguments;
mod explain;
mod outcome;

use std::sync::Arc;

use async_trait::async_trait;
use salt_rs_cache::CacheBackend;
use salt_rs_model::{Config, ConfigError, MinionId};
use salt_rs_targeting::{Parser, Target};
use serde::{Deserialize, Serialize};

pub use arguments::{Arguments, Signature};
pub use explain::{Count, Reasons};
pub(crate) use outcome::pack;
pub use outcome::{Outcome, Shape, Status};

use crate::keys::KeyState;
use crate::selection::Lookup;
use crate::{Drivers, FleetError, Minions, Reporter, Selection, Unknowns};

/// Is told whose data an operator is about to clear, so that a daemon does not ask for it again.
#[async_trait]
pub trait ClearingListener: Sync {
    /// The data is cleared once this returns.
    async fn will_clear(&self, what: Cleared, ids: &[MinionId]);
}

/// Which of a minion's data is cleared.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Cleared {
    /// Its grains, its pillar or both.
    GrainsOrPillar,
    /// Its mine, or a part of that.
    Mine,
}

/// The minions of one master, for the length of one command.
pub struct Fleet<'a> {
    pub(crate) config: &'a Config,
    pub(crate) drivers: &'a dyn Drivers,
    pub(crate) reporter: &'a dyn Reporter,
    pub(crate) clearing_listener: Option<&'a dyn ClearingListener>,
    pub(crate) minions: Arc<Minions>,
    pub(crate) comparisons: &'a [String],
    knows_aliases: bool,
}

impl<'a> Fleet<'a> {
    /// Checks the settings. Neither the keys nor the cache are read yet.
    pub fn new(
        config: &'a Config,
        drivers: &'a dyn Drivers,
        reporter: &'a dyn Reporter,
    ) -> Result<Self, ConfigError> {
        let minions = Minions::open(config, drivers)?;
        Ok(Self::of(minions.into(), config, drivers, reporter))
    }

    /// Like [`new`](Self::new), for `minions` that were made from `config` already.
    pub fn of(
        minions: Arc<Minions>,
        config: &'a Config,
        drivers: &'a dyn Drivers,
        reporter: &'a dyn Reporter,
    ) -> Self {
        Self {
            config,
            drivers,
            reporter,
            clearing_listener: None,
            minions,
            comparisons: &[],
            knows_aliases: true,
        }
    }

    /// Has the runners that clear data tell `listener` first.
    #[must_use]
    pub fn with_clearing_listener(mut self, listener: &'a dyn ClearingListener) -> Self {
        self.clearing_listener = Some(listener);
        self
    }

    /// Has targets read without `target_aliases`, because they were written for Salt.
    #[must_use]
    pub fn without_aliases(mut self) -> Self {
        self.knows_aliases = false;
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

    /// The parser for this command's targets.
    pub fn parser(&self) -> &Parser {
        if self.knows_aliases {
            self.minions.parser()
        } else {
            self.minions.plain_parser()
        }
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
        let keys = &self.minions.keys;
        let Some(ids) = keys.accepted_ids(self.reporter).await? else {
            let dir = keys.place(KeyState::Accepted);
            let problem = format!("{dir} does not exist, so no minion is this master's to change");
            return Err(self.config.error("pki_dir", problem).into());
        };
        Ok(ids.to_vec())
    }

    /// The minions to ask `cache` about by name, since its listings may leave out what is forbidden.
    pub(crate) async fn may_be_hidden_in(
        &self,
        cache: &dyn CacheBackend,
    ) -> Result<Vec<MinionId>, FleetError> {
        if !cache.capabilities().may_hide_entries {
            return Ok(Vec::new());
        }
        let accepted = self.minions.keys.accepted_ids(&()).await?;
        Ok(accepted.unwrap_or_default().to_vec())
    }

    pub(crate) async fn select_own(&self, target: &Target) -> Result<Vec<MinionId>, FleetError> {
        self.lookup()
            .select_among(&self.own_ids().await?, target)
            .await
    }
}
