//! Where the files of states and pillar come from: the [`FileSource`] trait and its implementations.
//!
//! This crate is internal to salt-rs and may change in any release.
//!
//! ```no_run
//! use salt_rs_model::Config;
//! use salt_rs_roots::{Purpose, source_from_config};
//!
//! let config = Config::load_master("/etc/salt/master".as_ref())?;
//! let source = source_from_config(&config, Purpose::Files)?;
//! if let Some(base) = source.snapshot("base")? {
//!     assert!(base.stat("../../etc/shadow")?.is_none());
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#[cfg(test)]
mod conformance;
mod disk;
#[cfg(any(test, feature = "testing"))]
mod memory;
mod name;
mod source;

use std::sync::Arc;

use salt_rs_model::{Config, ConfigError};

pub use disk::{has_pillar_folders, is_absence};
#[cfg(any(test, feature = "testing"))]
pub use memory::MemorySource;
pub use source::{
    ANY_ENVIRONMENT, Basis, Contents, FileInfo, FileSource, Listing, PartialListing, Snapshot,
    Stat, Version,
};

/// Which of Salt's two trees of files is wanted.
#[derive(Clone, Copy, Debug)]
pub enum Purpose {
    /// What minions fetch as `salt://NAME`.
    Files,
    /// What pillar is compiled from.
    Pillar,
}

/// The source that `config` chooses for `purpose`.
pub fn source_from_config(
    config: &Config,
    purpose: Purpose,
) -> Result<Arc<dyn FileSource>, ConfigError> {
    let roots = match purpose {
        Purpose::Files => disk::Roots::files(config)?,
        Purpose::Pillar => disk::Roots::pillar(config)?,
    };
    Ok(Arc::new(roots))
}
