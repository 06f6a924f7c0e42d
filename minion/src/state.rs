//! What a minion's jobs share.

use std::sync::Arc;

use parking_lot::Mutex;
use salt_rs_model::{Config, ConfigError, MinionId, Packed};

use crate::extensions::Extensions;
use crate::grains::{Grains, HostNames};
use crate::id::Id;
use crate::jobs::Running;
use crate::settings::Settings;

pub(crate) struct Minion {
    pub(crate) config: Config,
    pub(crate) settings: Settings,
    pub(crate) names: HostNames,
    pub(crate) grains: Grains,
    pub(crate) extensions: Extensions,
    pub(crate) running: Arc<Running>,
    id: Id,
    pillar: Mutex<Option<Packed>>,
}

impl Minion {
    /// It reads the `minion_id` file, and nothing else yet.
    pub(crate) fn new(config: Config) -> Result<Self, ConfigError> {
        let settings = Settings::from_config(&config)?;
        Ok(Self {
            names: HostNames::from_config(&config)?,
            grains: Grains::from_config(&config)?,
            extensions: Extensions::new(&config, &settings)?,
            running: Arc::default(),
            id: Id::from_config(&config)?,
            pillar: Mutex::default(),
            settings,
            config,
        })
    }

    pub(crate) fn id(&self) -> &MinionId {
        self.id.get(&self.names)
    }

    /// The id, kept from now on.
    pub(crate) fn settled_id(&self) -> &MinionId {
        self.id.settle(&self.names);
        self.id()
    }

    /// The first use collects them, and so blocks.
    pub(crate) fn grains(&self) -> Packed {
        self.grains.get(self)
    }

    /// The last that was fetched.
    pub(crate) fn pillar(&self) -> Option<Packed> {
        self.pillar.lock().clone()
    }

    pub(crate) fn set_pillar(&self, pillar: Packed) {
        *self.pillar.lock() = Some(pillar);
    }
}

/// Runs work that blocks, off the thread that serves the network.
pub(crate) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await {
        Ok(result) => result,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        // The runtime is shutting down, and is about to drop this task too.
        Err(_) => std::future::pending().await,
    }
}
