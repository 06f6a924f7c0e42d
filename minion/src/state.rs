//! What a minion's jobs share.

use std::sync::Arc;

use salt_rs_model::{Config, MinionId, Packed};

use crate::MinionError;
use crate::extensions::Extensions;
use crate::grains::{Grains, HostNames};
use crate::id::Id;
use crate::jobs::Running;
use crate::pillar::PillarSlot;
use crate::python::Python;
use crate::settings::Settings;

pub(crate) struct Minion {
    pub(crate) config: Config,
    pub(crate) settings: Settings,
    pub(crate) names: HostNames,
    pub(crate) grains: Grains,
    pub(crate) extensions: Extensions,
    pub(crate) python: Option<Python>,
    pub(crate) running: Arc<Running>,
    /// The pillar of a call that has no master.
    pub(crate) masterless_pillar: PillarSlot,
    id: Id,
}

impl Minion {
    /// Checks the config. Only the `minion_id` and `grains` files are read yet.
    pub(crate) fn new(config: Config) -> Result<Self, MinionError> {
        let id = Id::from_config(&config)?;
        let mut names = HostNames::from_config(&config)?;
        let settings = Settings::from_config(&config, || id.settled(&names))?;
        names.remember_in(settings.own_dir("names"));
        Ok(Self {
            grains: Grains::from_config(&config)?,
            extensions: Extensions::new(&config, &settings)?,
            python: Python::from_config(&config, &settings)?,
            running: Arc::default(),
            masterless_pillar: PillarSlot::default(),
            id,
            names,
            settings,
            config,
        })
    }

    pub(crate) fn id(&self) -> &MinionId {
        self.id.get(&self.names)
    }

    /// The id, kept from now on.
    pub(crate) fn settled_id(&self) -> &MinionId {
        self.id.settled(&self.names)
    }

    /// The minion's grains. The first use collects them, and so blocks.
    pub(crate) fn grains(&self) -> Packed {
        self.grains.get(self)
    }
}
