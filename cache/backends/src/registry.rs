//! From the name in a config to a backend inside its layers.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use salt_rs_cache::group::GroupStore;
use salt_rs_cache::layers::{Memoized, Retry, Routed, Sealed, Timeout};
use salt_rs_cache::{Bank, CacheBackend};
use salt_rs_model::{Config, ConfigError};

use crate::key_file::KeyFile;

const PILLAR_DRIVER: &str = "pillar.cache_driver";
const GROUP_DRIVER: &str = "master_group_store";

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
        #[cfg(feature = "mysql")]
        let registry = registry.with("mysql", crate::mysql::Mysql::from_config);
        #[cfg(feature = "postgres")]
        let registry = registry.with("postgres", crate::postgres::Postgres::from_config);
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
        let (main, of_pillar) = self.open_stores(config)?;
        let main = memoized(config, main)?;
        let Some(apart) = of_pillar else {
            return Ok(main);
        };
        let bank = Bank::new("pillar").expect("this is a valid name");
        Ok(Arc::new(Routed::new(main, bank, memoized(config, apart)?)))
    }

    /// The stores that [`open`](Self::open) joins: the main one, and that of pillar if it has its own.
    #[doc(hidden)]
    pub fn open_stores(
        &self,
        config: &Config,
    ) -> Result<(Arc<Sealed>, Option<Arc<Sealed>>), ConfigError> {
        let name = cache_name(config)?;
        let main = self.open_named(config, "cache", &name)?;
        let of_pillar = config.nonempty_text(PILLAR_DRIVER)?;
        let of_pillar = of_pillar.filter(|other| *other != name);
        let apart = of_pillar.map(|other| self.open_named(config, PILLAR_DRIVER, &other));
        Ok((main, apart.transpose()?))
    }

    /// Whether a backend has this name.
    #[doc(hidden)]
    pub fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    /// The store of the group of masters `group`. Nothing is contacted.
    #[doc(hidden)]
    pub fn open_group(config: &Config, group: &str) -> Result<Arc<dyn GroupStore>, ConfigError> {
        let named = config.nonempty_text(GROUP_DRIVER)?;
        let setting = named.as_ref().map_or("master_group", |_| GROUP_DRIVER);
        match named.map_or_else(|| cache_name(config), Ok)?.as_str() {
            #[cfg(feature = "postgres")]
            "postgres" => Ok(Arc::new(crate::postgres::PostgresGroup::new(
                config, group,
            )?)),
            #[cfg(feature = "redis")]
            "redis" => Ok(Arc::new(crate::redis::RedisGroup::new(config, group)?)),
            _ => Err(config.error(
                setting,
                format!("the group {group} needs a store; set {GROUP_DRIVER} to redis or postgres"),
            )),
        }
    }

    fn open_named(
        &self,
        config: &Config,
        setting: &str,
        name: &str,
    ) -> Result<Arc<Sealed>, ConfigError> {
        let constructor = self.0.get(name).ok_or_else(|| {
            let known = Vec::from_iter(self.0.keys().map(String::as_str)).join(", ");
            let name = name.split_whitespace().next().unwrap_or_default();
            let problem = format!(
                "no backend is called '{name}'; there are {known}. \
                 cache.migrate copies the data of any driver of Salt's to one of them"
            );
            config.error(setting, problem)
        })?;
        let retries = config.number("cache.retries", 0..=100)?.unwrap_or(2);
        let retrying = Arc::new(Retry::new(constructor(config)?, retries));
        let timed = Arc::new(Timeout::new(retrying, timeout(config)?));
        let keys = KeyFile::from_config(config, timed.location())?;
        Ok(Sealed::new(timed, Box::new(keys)).into())
    }
}

fn cache_name(config: &Config) -> Result<String, ConfigError> {
    Ok(config.text("cache")?.unwrap_or_else(|| "localfs".into()))
}

fn memoized(config: &Config, store: Arc<Sealed>) -> Opened {
    let lifetime = config.number("memcache_expire_seconds", 0..=u32::MAX)?;
    let max_entries = config.number("memcache_max_items", 0..=u32::MAX)?;
    Ok(match lifetime {
        None | Some(0) => store,
        Some(seconds) => Arc::new(Memoized::new(
            store,
            Duration::from_secs(seconds.into()),
            max_entries.unwrap_or(1024).into(),
        )),
    })
}

/// How long a backend may stay silent.
#[doc(hidden)]
pub fn timeout(config: &Config) -> Result<Duration, ConfigError> {
    let seconds = config.number("cache.timeout", 0.1..=3600.0)?;
    Ok(Duration::from_secs_f64(seconds.unwrap_or(5.0)))
}
