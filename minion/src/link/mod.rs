//! The minion's side of the network.
//!
//! An [`Authenticator`] signs in at one master and gives a [`Remote`]. A [`Channel`] makes requests
//! of a `Remote`. A daemon keeps a [`MasterLink`] to each master, or to each list
//! that it fails over along.

mod authenticator;
mod backoff;
mod channel;
mod connection;
mod error;
mod key_settings;
mod keys;
mod master_link;
mod remote;
mod settings;
mod subscription;

pub(crate) use authenticator::Authenticator;
pub(crate) use channel::{Channel, acknowledged};
pub(crate) use error::LinkError;
pub(crate) use keys::{MASTER_KEY_FILE, OWN_KEY_FILE, read_public};
pub(crate) use master_link::MasterLink;
pub(crate) use remote::Remote;
