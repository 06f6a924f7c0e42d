//! The caches that a master config can name: `localfs`, `consul`, `redis`, `sqlite`, `postgres` and `mysql`.
//!
//! [`Registry`] is stable; the backends are internal to salt-rs, and are reached only through it.
//!
//! `localfs`, `consul`, `redis` and `mysql` store exactly what Python Salt's drivers store, so both can
//! use one cache. Each backend has a Cargo feature of its name, which is on by default.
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

// Backends share helpers, of which one alone need not use all.
#![cfg_attr(
    not(all(
        feature = "consul",
        feature = "localfs",
        feature = "mysql",
        feature = "postgres",
        feature = "redis",
        feature = "sqlite"
    )),
    allow(dead_code)
)]

mod batching;
#[cfg(any(feature = "localfs", feature = "sqlite"))]
mod blocking;
#[cfg(feature = "consul")]
mod consul;
mod endpoint;
#[cfg(any(feature = "localfs", feature = "sqlite"))]
mod file_lock;
#[cfg(any(feature = "consul", feature = "localfs"))]
mod flat_key;
#[cfg(any(feature = "consul", feature = "redis"))]
mod forget;
mod key_file;
#[cfg(any(feature = "localfs", feature = "sqlite"))]
mod links;
#[cfg(feature = "localfs")]
mod localfs;
#[cfg(feature = "mysql")]
mod mysql;
#[cfg(any(feature = "mysql", feature = "postgres"))]
mod pool;
#[cfg(feature = "postgres")]
mod postgres;
#[cfg(feature = "redis")]
mod redis;
mod registry;
#[cfg(feature = "sqlite")]
mod sqlite;
#[cfg(any(feature = "consul", feature = "redis"))]
mod stamp;
#[cfg(any(
    feature = "consul",
    feature = "mysql",
    feature = "postgres",
    feature = "redis"
))]
mod tls;

pub use registry::{Registry, timeout};
