//! The adapters. Each turns one kind of connection into calls on the services, and decides nothing
//! that another adapter would have to decide too.

pub(crate) mod bridge;
pub(crate) mod control_socket;
pub(crate) mod event_bus;
pub(crate) mod group_messages;
mod listen;
pub(crate) mod local_clients;
mod local_socket;
pub(crate) mod metrics_endpoint;
pub(crate) mod ports;
pub(crate) mod requests;
