//! Setting up Python Salt for the daemon.

use std::path::PathBuf;
use std::sync::Arc;

use nix::unistd::Uid;
use salt_rs_fleet::{FleetError, FleetErrorKind, blocking};
use salt_rs_model::{Config, ConfigError};
use salt_rs_python::Host;
use tracing::info;

use crate::adapters::bridge::{Bridge, BridgeSocket, BridgedStores, Links};
use crate::runners::HostedRunners;
use crate::tasks::Tasks;
use crate::{control, python};

pub(super) struct DaemonPython {
    pub(super) host: Arc<Host>,
    folder: PathBuf,
    socket: PathBuf,
}

impl DaemonPython {
    /// `None` if the config has no Python Salt. Nothing is written or started yet.
    pub(super) fn new(config: &Config) -> Result<Option<Self>, ConfigError> {
        let folder = config.cachedir()?.join(".salt-rs/python");
        let socket = control::sock_dir(config)?.join("salt-rs-python.sock");
        let host = python::host(config, &folder, socket.clone(), false)?;
        Ok(host.map(|host| Self {
            host,
            folder,
            socket,
        }))
    }

    /// Fails unless a child can start.
    pub(super) async fn require(&self) -> Result<(), ConfigError> {
        let host = self.host.clone();
        let release = blocking(move || host.probe()).await?;
        info!(
            "using Salt {release}, in {}",
            self.host.interpreter().path().display()
        );
        Ok(())
    }

    /// Lets children and Salt's own programs reach the cache, git and `runners`.
    pub(super) fn serve(
        self,
        config: &Config,
        stores: BridgedStores,
        runners: Arc<HostedRunners>,
        tasks: &Tasks,
    ) -> Result<(), FleetError> {
        let bridge = Bridge::new(config, stores, runners, self.folder.join("git_pillar"))?;
        let socket = BridgeSocket::bind(self.socket, Uid::effective().as_raw())?;
        tasks.until_stopped(socket.serve(bridge, tasks.clone()));
        let links = self.host.tidy().and_then(|()| Links::create(&self.host));
        let links = links.map_err(|error| {
            FleetErrorKind::Outage.in_context("cannot install the modules for Python Salt", error)
        })?;
        tasks.until_stopped(links.keep());
        Ok(())
    }
}
