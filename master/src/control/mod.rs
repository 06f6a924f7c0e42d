//! The protocol of the control socket, and a command's end of it. It is a Unix socket in `sock_dir`,
//! so the kernel says which user is at the other end.

mod channel;
mod client;
mod key_changes;
mod messages;
mod shortcut;

use std::path::PathBuf;

use salt_rs_model::{Config, ConfigError};

pub(crate) use channel::{Channel, VERSION};
pub use client::Client;
pub use key_changes::announce_key_changes;
pub(crate) use messages::{DaemonStatus, Item, Message, MineQuestion, Question, Reply, Request};
pub use shortcut::preview;
pub(crate) use shortcut::{read_mine, settings_digest};

const DEFAULT_SOCK_DIR: &str = "/var/run/salt/master";

pub(crate) fn sock_dir(config: &Config) -> Result<PathBuf, ConfigError> {
    config.under_root_dir("sock_dir", DEFAULT_SOCK_DIR)
}

pub(crate) fn socket_path(config: &Config) -> Result<PathBuf, ConfigError> {
    Ok(sock_dir(config)?.join("salt-rs.sock"))
}
