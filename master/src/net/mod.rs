//! The two ports, and one task for each connection.

mod limiter;
mod peer;
mod requests;
mod subscriber;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use salt_rs_fleet::{FleetError, FleetErrorKind};
use salt_rs_wire::Role;
use socket2::{Domain, SockRef, Socket, TcpKeepalive, Type};
use tokio::net::{TcpListener, TcpStream};
use tracing::{debug, warn};

pub(crate) use limiter::ConnectionLimiter;
use peer::{Fault, Peer};

use crate::daemon::Tasks;
use crate::settings::Settings;
use crate::state::Master;

/// The kernel lowers this to `net.core.somaxconn`.
const BACKLOG: i32 = 65_535;

/// A port that is taken, before there is a runtime.
pub(crate) struct Port(std::net::TcpListener, Role);

pub(crate) struct Listener(TcpListener, Role);

impl Port {
    pub(crate) fn bind_both(settings: &Settings) -> Result<[Self; 2], FleetError> {
        let bind = |setting, port, role| {
            bind(setting, SocketAddr::new(settings.interface, port))
                .map(|socket| Self(socket, role))
        };
        Ok([
            bind("publish_port", settings.publish_port, Role::Publisher)?,
            bind("ret_port", settings.request_port, Role::Replier)?,
        ])
    }

    pub(crate) fn listen(self) -> Result<Listener, FleetError> {
        let listener =
            TcpListener::from_std(self.0).map_err(|error| FleetErrorKind::Outage.because(error))?;
        Ok(Listener(listener, self.1))
    }
}

pub(crate) fn bind(
    setting: &str,
    address: SocketAddr,
) -> Result<std::net::TcpListener, FleetError> {
    listen_on(address).map_err(|error| {
        let advice = match error.kind() {
            io::ErrorKind::AddrInUse => ". Is another master running?",
            _ => "",
        };
        FleetErrorKind::Outage.because(format!(
            "cannot listen on {address} ({setting}): {error}{advice}"
        ))
    })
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

pub(crate) async fn accept(listener: &TcpListener) -> (TcpStream, SocketAddr) {
    loop {
        match listener.accept().await {
            Ok(connection) => return connection,
            Err(error) => warn!("cannot accept a connection: {error}"),
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

impl Listener {
    pub(crate) async fn serve(self, master: Arc<Master>, tasks: Tasks) {
        loop {
            let (stream, address) = accept(&self.0).await;
            tasks.tracker.spawn(converse(
                stream,
                address,
                self.1,
                master.clone(),
                tasks.clone(),
            ));
            // At the limit, a flood must not take the spare files before the limiter has seen it.
            if master.limiter.is_nearly_full() {
                tokio::task::yield_now().await;
            }
        }
    }
}

async fn converse(
    stream: TcpStream,
    from: SocketAddr,
    role: Role,
    master: Arc<Master>,
    tasks: Tasks,
) {
    let address = from.ip().to_canonical();
    let slot = master.limiter.admit(address, tasks.stop.child_token());
    let conversation = async {
        keep_alive(&stream, &master.settings)?;
        let mut peer = Peer::greet(stream, role, slot, &master.settings).await?;
        match role {
            Role::Publisher => subscriber::serve(&mut peer, &master).await,
            _ => requests::serve(&mut peer, &master).await,
        }
    };
    let Err(fault) = conversation.await;
    match fault {
        Fault::Closed | Fault::Io(_) => debug!("the connection from {address} ended: {fault}"),
        _ => warn!("dropped a connection from {address}: {fault}"),
    }
}

/// The probes hold an idle connection open through NAT, and end one that is cut off.
fn keep_alive(stream: &TcpStream, settings: &Settings) -> io::Result<()> {
    let period = settings.heartbeat().max(Duration::from_secs(1));
    let probes = TcpKeepalive::new()
        .with_time(period)
        .with_interval(period)
        .with_retries(2);
    let socket = SockRef::from(stream);
    socket.set_tcp_keepalive(&probes)?;
    // Probes stop while data waits to be acknowledged.
    #[cfg(target_os = "linux")]
    socket.set_tcp_user_timeout(Some(period * 3))?;
    socket.set_tcp_nodelay(true)
}
