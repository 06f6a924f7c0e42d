//! The master: it signs minions in, keeps their data, sends them jobs and serves them files.
//!
//! [`Daemon`] is the server. Commands reach it through [`control::Client`], on a Unix socket.
//! [`keys`] and some [`runners`] work on the master's files, with or without it.
//!
//! ```no_run
//! use salt_rs_master::control::{Client, JobRequest, Selector, Update};
//! use salt_rs_model::Config;
//! use salt_rs_targeting::TargetKind;
//!
//! async fn ping_all(config: &Config) -> Result<(), salt_rs_fleet::FleetError> {
//!     let ping = JobRequest::simple(Selector::new(TargetKind::Glob, "*"), "test.ping");
//!     let mut job = Client::new(config)?.send(ping).await?;
//!     while let Some(update) = job.next().await? {
//!         if let Update::Returned(answer) = update {
//!             println!("{}: {:?}", answer.id, answer.value.view());
//!         }
//!     }
//!     Ok(())
//! }
//! ```

mod auth;
pub mod control;
mod daemon;
mod events;
mod files;
mod jobs;
pub mod keys;
mod local_socket;
mod metrics;
mod net;
mod outbox;
mod pillar;
mod presence;
mod records;
pub mod runners;
mod serve;
mod settings;
mod state;
mod unsupported;

pub use daemon::Daemon;
