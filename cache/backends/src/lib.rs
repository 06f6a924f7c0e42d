//! The caches that a master config can name: `localfs`, `consul`, `redis` and `sqlite`.
//!
//! The first three store exactly what Python Salt's drivers store, so both can use one cache.
//!
//! ```
//! use salt_rs_backends::Registry;
//! use salt_rs_model::Config;
//!
//! let mut config = Config::default();
//! config.set("cache", "redis");
//! let cache = Registry::builtin().open(&config)?;
//! assert_eq!(cache.location().to_string(), "redis cache at localhost:6379");
//! # Ok::<(), salt_rs_model::ConfigError>(())
//! ```

mod blocking;
mod consul;
mod endpoint;
mod file_lock;
mod flat_key;
mod forget;
mod links;
mod localfs;
mod redis;
mod registry;
mod sqlite;
mod stamp;
mod tls;

pub use registry::Registry;
