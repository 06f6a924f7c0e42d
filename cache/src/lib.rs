//! A store of bytes under (bank, key), as Salt's cache is.
//!
//! [`CacheBackend`], the types in its signatures and [`conformance::check`] are stable; the rest
//! ([`bulk`], [`group`], [`layers`] and [`seal`]) is internal to salt-rs, and may change in any release.
//!
//! [`CacheBackend`] states what every backend promises, [`conformance`] checks those promises, and
//! [`layers`] add behaviour around any backend. Nothing here knows what a minion is.
//!
//! ```
//! use salt_rs_cache::{Address, Bank, CacheBackend, CacheError, Key};
//!
//! async fn rename(cache: &dyn CacheBackend, from: &Address, to: &Address) -> Result<(), CacheError> {
//!     if let Some(value) = cache.fetch(from).await? {
//!         cache.store(to, value).await?;
//!         cache.flush(from).await?;
//!     }
//!     Ok(())
//! }
//!
//! assert_eq!(Bank::new("minions/web1")?.at(Key::new("data")?).to_string(), "minions/web1/data");
//! assert!(Bank::new("minions/../..").is_err());
//! # Ok::<(), salt_rs_cache::InvalidName>(())
//! ```

mod backend;
pub mod bulk;
pub mod conformance;
mod error;
pub mod group;
pub mod layers;
mod listing;
mod name;
mod record;
pub mod seal;
mod swap;
mod watch;

pub use async_trait::async_trait;
pub use backend::{Batches, CacheBackend, Capabilities, Fetched};
pub use bytes::Bytes;
pub use error::{CacheError, ErrorKind, Location, Unreadable};
pub use listing::Listing;
pub use name::{Address, Bank, InvalidName, Key};
pub use record::{Record, Timestamp};
pub use swap::{Swap, Version};
pub use watch::{Changes, Watch};
