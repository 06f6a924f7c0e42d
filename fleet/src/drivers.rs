//! The way from a config to its stores. This crate never picks one itself.

use std::sync::Arc;

use salt_rs_cache::CacheBackend;
use salt_rs_cache::layers::Sealed;
use salt_rs_model::{Config, ConfigError};

use crate::group::Group;

/// Opens the stores that a config names. None of its methods contacts one.
pub trait Drivers: Sync {
    /// The cache.
    fn cache(&self, config: &Config) -> Result<Arc<dyn CacheBackend>, ConfigError>;

    /// Each store of the cache, in its layer of encryption. The last one holds pillar.
    fn stores(&self, config: &Config) -> Result<Vec<Arc<Sealed>>, ConfigError>;

    /// Whether a backend has this name.
    fn has(&self, name: &str) -> bool;

    /// The group of masters, if the config names one.
    fn group(&self, config: &Config) -> Result<Option<Arc<Group>>, ConfigError>;
}

/// For a runner inside the daemon or a template, which has only the stores that are open already.
pub struct NoDrivers;

fn refusal(config: &Config) -> ConfigError {
    config.error("cache", "only the command line can open another store")
}

impl Drivers for NoDrivers {
    fn cache(&self, config: &Config) -> Result<Arc<dyn CacheBackend>, ConfigError> {
        Err(refusal(config))
    }

    fn stores(&self, _: &Config) -> Result<Vec<Arc<Sealed>>, ConfigError> {
        Ok(Vec::new())
    }

    fn has(&self, _: &str) -> bool {
        false
    }

    fn group(&self, config: &Config) -> Result<Option<Arc<Group>>, ConfigError> {
        Err(refusal(config))
    }
}
