//! From the name in a config to a backend inside its layers.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use salt_rs_cache::layers::{Memoized, Retry, Routed, Timeout};
use salt_rs_cache::{Bank, CacheBackend};
use salt_rs_model::{Config, ConfigError};

const PILLAR_DRIVER: &str = "pillar.cache_driver";

type Opened = Result<Arc<dyn CacheBackend>, ConfigError>;
type Constructor = dyn Fn(&Config) -> Opened + Send + Sync;

/// The backends that the `cache` setting can name.
pub struct Registry(BTreeMap<String, Box<Constructor>>);

impl Registry {
    /// A registry of the backends that come with salt-rs, and whose Cargo features are on.
    pub fn builtin() -> Self {
        let registry = Self(BTreeMap::new());
        #[cfg(feature = "consul")]
        let registry = registry.with("consul", crate::consul::Consul::from_config);
        #[cfg(feature = "localfs")]
        let registry = registry.with("localfs", crate::localfs::LocalFs::from_config);
        #[cfg(feature = "redis")]
        let registry = registry.with("redis", crate::redis::Redis::from_config);
        #[cfg(feature = "sqlite")]
        let registry = registry.with("sqlite", crate::sqlite::Sqlite::from_config);
        registry
    }

    /// Adds a backend, or replaces the one of that name. The constructor checks its own settings.
    pub fn with<B: CacheBackend + 'static>(
        mut self,
        name: &str,
        constructor: impl Fn(&Config) -> Result<B, ConfigError> + Send + Sync + 'static,
    ) -> Self {
        let erased = move |config: &Config| -> Opened { Ok(Arc::new(constructor(config)?)) };
        self.0.insert(name.into(), Box::new(erased));
        self
    }

    /// The backend that `config` names, inside the layers that it asks for. Nothing is contacted.
    ///
    /// If `pillar.cache_driver` names another backend, the bank `pillar` is kept in that one.
    pub fn open(&self, config: &Config) -> Result<Arc<dyn CacheBackend>, ConfigError> {
        let name = config.text("cache")?.unwrap_or_else(|| "localfs".into());
        let main = self.open_named(config, "cache", &name)?;
        let of_pillar = config.text(PILLAR_DRIVER)?;
        let Some(of_pillar) = of_pillar.filter(|other| !other.is_empty() && *other != name) else {
            return Ok(main);
        };
        let apart = self.open_named(config, PILLAR_DRIVER, &of_pillar)?;
        let bank = Bank::new("pillar").expect("this is a valid name");
        Ok(Arc::new(Routed::new(main, bank, apart)))
    }

    fn open_named(&self, config: &Config, setting: &str, name: &str) -> Opened {
        let constructor = self.0.get(name).ok_or_else(|| {
            let known = Vec::from_iter(self.0.keys().map(String::as_str)).join(", ");
            let name = name.split_whitespace().next().unwrap_or_default();
            config.error(
                setting,
                format!("no backend is called '{name}'; there are {known}"),
            )
        })?;
        let retries = config.number("cache.retries", 0..=100)?.unwrap_or(2);
        let retrying = Arc::new(Retry::new(constructor(config)?, retries));
        let timed = Arc::new(Timeout::new(retrying, timeout(config)?));

        let lifetime = config.number("memcache_expire_seconds", 0..=u32::MAX)?;
        let max_entries = config.number("memcache_max_items", 0..=u32::MAX)?;
        Ok(match lifetime {
            None | Some(0) => timed,
            Some(seconds) => {
                let lifetime = Duration::from_secs(seconds.into());
                Arc::new(Memoized::new(
                    timed,
                    lifetime,
                    max_entries.unwrap_or(1024).into(),
                ))
            }
        })
    }
}

/// How long a backend may stay silent.
pub(crate) fn timeout(config: &Config) -> Result<Duration, ConfigError> {
    let seconds = config.number("cache.timeout", 0.1..=3600.0)?;
    Ok(Duration::from_secs_f64(seconds.unwrap_or(5.0)))
}
