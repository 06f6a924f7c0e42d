//! The master: it signs minions in, keeps their data, sends them jobs and serves them files.
//!
//! This crate is internal to salt-rs, and may change in any release. [`Daemon`] is the server.
//! Commands reach it through [`control::Client`], on a Unix socket. [`keys`] and most [`runners`]
//! work on the master's stores, with or without it.
//!
//! ```no_run
//! use futures_util::TryStreamExt;
//! use salt_rs_master::control::Client;
//! use salt_rs_master::jobs::{Call, JobRequest, JobUpdate, Selector};
//! use salt_rs_model::Config;
//!
//! async fn ping_all(config: &Config) -> Result<(), salt_rs_fleet::FleetError> {
//!     let client = Client::new(config)?;
//!     let mut job = client.submit(JobRequest::new(Selector::everyone(), Call::of("test.ping")));
//!     while let Some(update) = job.try_next().await? {
//!         if let JobUpdate::Returned(answer) = update {
//!             println!("{}: {:?}", answer.id, answer.value.view());
//!         }
//!     }
//!     Ok(())
//! }
//! ```

pub mod access;
mod adapters;
mod auth;
mod automation;
mod check;
mod command_python;
pub mod control;
mod daemon;
mod delivery;
pub mod events;
mod files;
mod git;
mod group;
pub mod jobs;
pub mod keys;
mod liveness;
mod metrics;
mod minion_data;
mod outbox;
mod pillar;
mod presence;
mod python;
pub mod runners;
mod sessions;
mod tasks;
#[cfg(test)]
mod tests;
mod timing;

pub use check::check;
pub use command_python::CommandPython;
pub use daemon::Daemon;
