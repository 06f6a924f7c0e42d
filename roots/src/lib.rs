//! Where the files of states and pillar come from: the [`FileSource`] trait and its implementations.
//!
//! This crate is internal to salt-rs and may change in any release.
//!
//! ```no_run
//! use salt_rs_model::Config;
//! use salt_rs_roots::Backends;
//!
//! let config = Config::load_master("/etc/salt/master".as_ref())?;
//! if let Some(base) = Backends::from_config(&config)?.source().snapshot("base")? {
//!     assert!(base.stat("../../etc/shadow")?.is_none());
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod backends;
#[cfg(test)]
mod conformance;
mod disk;
pub mod git;
mod ignoring;
mod layers;
#[cfg(any(test, feature = "testing"))]
mod memory;
mod minionfs;
mod mounted;
mod name;
mod source;

use std::sync::Arc;

use salt_rs_model::{Config, ConfigError};

pub use backends::{Backend, Backends};
pub use disk::{has_pillar_folders, is_absence};
pub use layers::single_environment;
#[cfg(any(test, feature = "testing"))]
pub use memory::MemorySource;
pub use minionfs::pushed_files_folder;
pub use source::{
    ANY_ENVIRONMENT, Basis, Contents, FileInfo, FileSource, Listing, PartialListing, Snapshot,
    Stat, Version,
};

/// The folders of `pillar_roots`.
pub fn pillar_roots(config: &Config) -> Result<Arc<dyn FileSource>, ConfigError> {
    Ok(Arc::new(disk::Roots::pillar(config)?))
}
