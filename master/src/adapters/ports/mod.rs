//! The minions' two ports, and one task for each connection.

mod connection;
mod limiter;
mod publish_port;
mod request_port;

use std::io;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use salt_rs_fleet::FleetError;
use salt_rs_model::{Config, ConfigError};
use salt_rs_wire::{Role, Transport};
use socket2::{SockRef, TcpKeepalive};
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tracing::{debug, warn};

use connection::{Connection, Disconnection};
pub(crate) use limiter::ConnectionLimiter;

use super::listen::{BoundPort, Listener, address_setting};
use super::local_clients::LocalClients;
use super::requests::Requests;
use crate::delivery::Publisher;
use crate::presence::Presence;
use crate::tasks::Tasks;
use crate::timing::Timing;

#[derive(Clone, Copy)]
pub(crate) struct PortSettings {
    pub(crate) interface: IpAddr,
    pub(crate) request_port: u16,
    pub(crate) publish_port: u16,
    pub(crate) transport: Transport,
    pub(crate) max_open_files: u64,
    timing: Timing,
}

impl PortSettings {
    pub(crate) fn from_config(config: &Config) -> Result<Self, ConfigError> {
        let mut interface = address_setting(config, "interface", "0.0.0.0")?;
        if interface.is_unspecified() && config.flag("ipv6")?.unwrap_or(false) {
            interface = Ipv6Addr::UNSPECIFIED.into();
        }
        Ok(Self {
            interface,
            request_port: config.number("ret_port", 1..=u16::MAX)?.unwrap_or(4506),
            publish_port: config.number("publish_port", 1..=u16::MAX)?.unwrap_or(4505),
            transport: Transport::from_config(config)?,
            max_open_files: config
                .number("max_open_files", 64..=u64::MAX)?
                .unwrap_or(100_000),
            timing: Timing::from_config(config)?,
        })
    }
}

/// Both ports, taken and not yet served.
pub(crate) struct BoundPorts {
    publish: BoundPort,
    request: BoundPort,
}

impl BoundPorts {
    pub(crate) fn bind(settings: &PortSettings) -> Result<Self, FleetError> {
        let address = |port| SocketAddr::new(settings.interface, port);
        Ok(Self {
            publish: BoundPort::bind("publish_port", address(settings.publish_port))?,
            request: BoundPort::bind("ret_port", address(settings.request_port))?,
        })
    }
}

pub(crate) struct MinionPorts {
    pub(crate) settings: PortSettings,
    pub(crate) limiter: Arc<ConnectionLimiter>,
    pub(crate) requests: Arc<Requests>,
    /// `None` if the setting `local_clients` is off.
    pub(crate) local_clients: Option<LocalClients>,
    pub(crate) presence: Arc<Presence>,
    pub(crate) publisher: Arc<Publisher>,
}

impl MinionPorts {
    /// Connections are accepted until the result is shut down, and served until `tasks` are stopped.
    pub(crate) fn serve(self, ports: BoundPorts, tasks: &Tasks) -> Result<JoinSet<()>, FleetError> {
        let this = Arc::new(self);
        let mut listeners = JoinSet::new();
        for (port, role) in [
            (ports.publish, Role::Publisher),
            (ports.request, Role::Replier),
        ] {
            listeners.spawn(
                this.clone()
                    .accept_all(port.into_listener()?, role, tasks.clone()),
            );
        }
        Ok(listeners)
    }

    async fn accept_all(self: Arc<Self>, listener: Listener, role: Role, tasks: Tasks) {
        loop {
            let (stream, from) = listener.accept().await;
            let address = from.ip().to_canonical();
            let close = tasks.stop.child_token();
            tasks
                .tracker
                .spawn(self.clone().serve_connection(stream, address, role, close));
            // At the limit, a flood must not take the spare files before the limiter has seen it.
            if self.limiter.is_nearly_full() {
                tokio::task::yield_now().await;
            }
        }
    }

    async fn serve_connection(
        self: Arc<Self>,
        stream: TcpStream,
        address: IpAddr,
        role: Role,
        close: CancellationToken,
    ) {
        let slot = self.limiter.admit(address, close);
        let serving = async {
            keep_alive(&stream, self.settings.timing)?;
            let mut connection = Connection::greet(stream, role, slot, &self.settings).await?;
            match role {
                Role::Publisher => self.serve_subscriber(&mut connection).await,
                _ => self.serve_requests(&mut connection).await,
            }
        };
        let Err(why) = serving.await;
        match why {
            Disconnection::Closed | Disconnection::Io(_) => {
                debug!("the connection from {address} ended: {why}")
            }
            _ => warn!("dropped a connection from {address}: {why}"),
        }
    }
}

/// The probes hold an idle connection open through NAT, and end one that is cut off.
fn keep_alive(stream: &TcpStream, timing: Timing) -> io::Result<()> {
    let period = timing.heartbeat().max(Duration::from_secs(1));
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
