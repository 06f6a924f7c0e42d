//! The one place where a config's names turn into stores.

use std::sync::Arc;

use salt_rs_backends::Registry;
use salt_rs_cache::CacheBackend;
use salt_rs_cache::layers::Sealed;
use salt_rs_fleet::Drivers;
use salt_rs_fleet::group::{self, Group};
use salt_rs_master::keys::group_secret;
use salt_rs_model::{Config, ConfigError};

pub(super) struct Registered<'a>(pub(super) &'a Registry);

impl Drivers for Registered<'_> {
    fn cache(&self, config: &Config) -> Result<Arc<dyn CacheBackend>, ConfigError> {
        self.0.open(config)
    }

    fn stores(&self, config: &Config) -> Result<Vec<Arc<Sealed>>, ConfigError> {
        let (main, of_pillar) = self.0.open_stores(config)?;
        Ok([main].into_iter().chain(of_pillar).collect())
    }

    fn has(&self, name: &str) -> bool {
        self.0.has(name)
    }

    fn group(&self, config: &Config) -> Result<Option<Arc<Group>>, ConfigError> {
        let Some(name) = group::name(config)? else {
            return Ok(None);
        };
        let store = Registry::open_group(config, &name)?;
        let timeout = salt_rs_backends::timeout(config)?;
        let config = config.clone();
        let read_secret = move || group_secret(&config).map_err(|error| error.to_string());
        Ok(Some(
            Group::new(name, store, timeout, Box::new(read_secret)).into(),
        ))
    }
}
