//! The minion's side of the network.
//!
//! An [`Enrolment`] signs in at one master and gives a [`Remote`]. A [`Channel`] makes requests
//! of that. A daemon keeps an [`Uplink`] to each master, or to each list that it fails over along.

mod backoff;
mod channel;
mod connection;
mod enrolment;
mod error;
mod key_settings;
mod keys;
mod lane;
mod settings;
mod subscription;
mod uplink;

pub(crate) use channel::{Channel, acknowledged};
pub(crate) use enrolment::{Enrolment, Remote};
pub(crate) use error::Fault;
pub(crate) use keys::{MASTER_KEY_FILE, OWN_KEY_FILE, read_public};
pub(crate) use uplink::Uplink;
