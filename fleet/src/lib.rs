//! A master's minions: who is accepted, what is cached about them, and whom a target selects.
//!
//! This crate is internal to salt-rs, and may change in any release. Each folder uses only those
//! above it:
//!
//! | Folder | Job |
//! |---|---|
//! | [`group`] | The link to the store of a group of masters |
//! | [`keys`] | The minions' keys, behind [`KeyStore`](keys::KeyStore) |
//! | `storage` | Grains, pillar and mine by minion, in either layout, and a daemon's copy of them |
//! | `register` | The other masters that share the cache |
//! | `selection` | From a target to minions, and the mine |
//! | `command` | What one command works with, and a runner's arguments and outcome |
//! | `migrate` | Copying, exporting and importing a cache |
//! | [`runners`] | The functions behind the `cache.*` runners |
//!
//! ```no_run
//! use salt_rs_fleet::{Fleet, FleetError, Unknowns};
//! use salt_rs_targeting::TargetKind;
//!
//! async fn debian_hosts(fleet: &Fleet<'_>) -> Result<usize, FleetError> {
//!     let target = fleet.parser().parse(TargetKind::Grain, "os:Debian")?;
//!     Ok(fleet.select(&target, Unknowns::Exclude).await?.selected.len())
//! }
//! ```

mod blocking;
mod command;
mod drivers;
mod error;
pub mod group;
pub mod keys;
mod migrate;
mod register;
mod report;
pub mod runners;
mod selection;
mod storage;

pub use blocking::blocking;
pub use command::{
    Arguments, Cleared, ClearingListener, Count, Fleet, Outcome, Reasons, Shape, Signature, Status,
};
pub use drivers::{Drivers, NoDrivers};
pub use error::{FleetError, FleetErrorKind};
pub use register::Masters;
pub use report::{Notes, Reporter, counted, first_few};
pub use selection::{MineAnswer, MineChange, MineQuery, Minions, Selection, Unknowns};
pub use storage::Snapshot;
pub use storage::layout::Kind;
pub use storage::warm::Audit;
