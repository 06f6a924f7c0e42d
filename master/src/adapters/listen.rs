//! Listening on a TCP port.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use salt_rs_fleet::{FleetError, FleetErrorKind};
use salt_rs_model::{Config, ConfigError};
use socket2::{Domain, Socket, Type};
use tokio::net::{TcpListener, TcpStream};
use tracing::warn;

/// The kernel lowers this to `net.core.somaxconn`.
const BACKLOG: i32 = 65_535;

/// A port that has been taken. That needs no runtime, so it can be done before root is given up.
pub(super) struct BoundPort(std::net::TcpListener);

pub(super) struct Listener(TcpListener);

#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {address} ({setting}): {source}{}", advice(.source))]
struct BindError {
    address: SocketAddr,
    setting: &'static str,
    source: io::Error,
}

fn advice(error: &io::Error) -> &'static str {
    match error.kind() {
        io::ErrorKind::AddrInUse => ". Is another master running?",
        _ => "",
    }
}

impl BoundPort {
    /// `setting` is where the port's number came from.
    pub(super) fn bind(setting: &'static str, address: SocketAddr) -> Result<Self, FleetError> {
        let socket = listen_on(address).map_err(|source| BindError {
            address,
            setting,
            source,
        });
        socket
            .map(Self)
            .map_err(|error| FleetErrorKind::Outage.because(error))
    }

    /// This must be called inside the runtime.
    pub(super) fn into_listener(self) -> Result<Listener, FleetError> {
        let listener = TcpListener::from_std(self.0);
        listener
            .map(Listener)
            .map_err(|error| FleetErrorKind::Outage.because(error))
    }
}

impl Listener {
    pub(super) async fn accept(&self) -> (TcpStream, SocketAddr) {
        loop {
            match self.0.accept().await {
                Ok(connection) => return connection,
                Err(error) => warn!("cannot accept a connection: {error}"),
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }
}

fn listen_on(address: SocketAddr) -> io::Result<std::net::TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    Ok(socket.into())
}

/// The IP address that the setting `name` gives.
pub(super) fn address_setting(
    config: &Config,
    name: &str,
    default: &str,
) -> Result<IpAddr, ConfigError> {
    let text = config.text(name)?.unwrap_or_else(|| default.into());
    let address = text.trim().trim_matches(['[', ']']).parse();
    address.map_err(|_| config.error(name, "expected an IP address"))
}
