//! How commands talk to the daemon: over a Unix socket in `sock_dir`, which only root and the master's
//! user can open. Nothing on the network can publish.

mod channel;
mod client;
mod definitions;
mod messages;
mod server;
mod shortcut;

use std::path::PathBuf;

use salt_rs_model::{Config, ConfigError};

pub use client::{Client, Updates, user_name};
pub use definitions::Definitions;
pub use messages::{
    Answer, Event, JobRequest, NoReturnReason, Selector, Standing, Update, Waiting,
};
pub(crate) use messages::{MineQuestion, Request};
pub(crate) use server::{ClientConnection, Notes, serve};
pub use shortcut::preview;
pub(crate) use shortcut::{read_mine, settings_digest};

pub(crate) const DEFAULT_SOCK_DIR: &str = "/var/run/salt/master";

pub(crate) fn sock_dir(config: &Config) -> Result<PathBuf, ConfigError> {
    config.under_root_dir("sock_dir", DEFAULT_SOCK_DIR)
}

pub(crate) fn socket_path(config: &Config) -> Result<PathBuf, ConfigError> {
    Ok(sock_dir(config)?.join("salt-rs.sock"))
}
