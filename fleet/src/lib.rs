//! A master's minions: who is accepted, what is cached about them, and whom a target selects.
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

mod accepted;
mod envelope;
mod error;
mod explain;
mod fleet;
mod followed;
mod keys;
mod layout;
mod masters;
mod migrate;
mod mine;
mod minions;
mod report;
pub mod runners;
mod select;
mod store;
mod warm;

pub use error::{FleetError, FleetErrorKind};
pub use explain::{Count, Reasons};
pub use fleet::{BeforeClearing, Fleet, OpenCache};
pub use keys::{KeyEditor, KeyState, KeyStore};
pub use mine::{MineAnswer, MineChange, MineQuery};
pub use minions::{Minions, Snapshot};
pub use report::{Reporter, counted, first_few};
pub use select::{Selection, Unknowns};
pub use warm::Audit;
