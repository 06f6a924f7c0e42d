//! What can go wrong between a minion and a master.

use std::io;
use std::time::Duration;

use salt_rs_wire::WireError;

use crate::MinionError;

/// Why a connection or a request to a master has failed.
#[derive(Debug, thiserror::Error)]
pub(crate) enum LinkError {
    #[error("it closed the connection")]
    Closed,
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Wire(#[from] WireError),
    #[error("it was silent for {0:.0?}")]
    Silent(Duration),
    #[error("DNS does not answer")]
    DnsTimeout,
    #[error("on its publish port, {port}: {source}")]
    PublishPort { port: u16, source: Box<Self> },
    #[error("no pillar: {0}")]
    NoPillar(#[source] io::Error),
    #[error("it refuses the request even after a new sign-in; its log says why")]
    Rejected,
    #[error("it did not store what it was sent; its log says why")]
    NotStored,
    #[error(transparent)]
    SignIn(#[from] MinionError),
}
