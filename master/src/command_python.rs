//! Python Salt for one command, which needs no daemon.

use std::os::unix::fs::{PermissionsExt, lchown};
use std::sync::Arc;

use nix::unistd::{Uid, User};
use salt_rs_fleet::{Drivers, FleetError, FleetErrorKind, Minions, keys};
use salt_rs_model::{Config, Fields, Map};
use salt_rs_python::{Call, Host, Interpreter};
use tempfile::TempDir;

use crate::adapters::bridge::{Bridge, BridgeSocket, BridgedStores};
use crate::jobs::store;
use crate::python;
use crate::runners::HostedRunners;
use crate::tasks::{Tasks, on_own_thread};

/// The children of a command, and the socket through which they reach its cache and git remotes.
pub struct CommandPython {
    /// What starts them.
    pub host: Arc<Host>,
    tasks: Tasks,
    _folder: TempDir,
}

impl CommandPython {
    /// `None` if `config` has no Python Salt. No child starts yet. This must be called inside a runtime.
    pub fn new(config: &Config, drivers: &dyn Drivers) -> Result<Option<Self>, FleetError> {
        if Interpreter::from_config(config)?.is_none() {
            return Ok(None);
        }
        let failed =
            |error| FleetErrorKind::Outage.in_context("cannot make a folder for Python", error);
        let configured = config
            .nonempty_text("user")?
            .filter(|_| Uid::effective().is_root());
        let user = configured
            .and_then(|name| User::from_name(&name).ok()?)
            .map(|user| user.uid);
        let uid = user.unwrap_or_else(Uid::effective).as_raw();
        let folder = tempfile::Builder::new()
            .prefix("salt-rs-")
            .permissions(PermissionsExt::from_mode(0o700))
            .tempdir();
        let folder = folder.map_err(failed)?;
        lchown(&folder, Some(uid), None).map_err(failed)?;
        let path = folder.path().join("socket");
        let Some(host) = python::host(config, folder.path(), path.clone(), user.is_some())? else {
            return Ok(None);
        };
        let group = drivers.group(config)?;
        let stores = BridgedStores {
            cache: drivers.cache(config)?,
            jobs: store::open(config, group.clone())?,
            group: group.clone(),
            membership: None,
        };
        let minions = Minions::new(config, stores.cache.clone(), keys::open(config, group)?)?;
        let runners = HostedRunners::new(
            config.clone(),
            minions.into(),
            stores.jobs.clone(),
            Arc::default(),
            None,
            None,
        );
        let bridge = Bridge::new(
            config,
            stores,
            runners.into(),
            folder.path().join("git_pillar"),
        )?;
        let tasks = Tasks::default();
        tasks.until_stopped(BridgeSocket::bind(path, uid)?.serve(bridge, tasks.clone()));
        Ok(Some(Self {
            host,
            tasks,
            _folder: folder,
        }))
    }

    /// Runs a runner as `salt-run` does, with its `words` and with `flags` as settings. It prints by
    /// itself, and the result is its exit status.
    pub async fn run(&self, name: &str, words: &[String], flags: Map) -> Result<i64, FleetError> {
        let arguments = Fields::new()
            .with("name", name)
            .with("words", words)
            .with("flags", flags);
        let host = self.host.clone();
        let running = on_own_thread(move || {
            let mut child = host
                .start_in_terminal()
                .map_err(|error| FleetErrorKind::Config.because(error))?;
            let answer = child.call(Call::new("runners.command", arguments));
            let answer = answer.map_err(|error| FleetErrorKind::Operation.because(error))?;
            child.dismiss();
            let status = answer.view().as_int();
            status.ok_or_else(|| {
                FleetErrorKind::Call.because(answer.view().as_str().unwrap_or_default())
            })
        });
        running
            .await
            .map_err(|error| FleetErrorKind::Operation.because(error))?
    }
}

impl Drop for CommandPython {
    fn drop(&mut self) {
        self.tasks.stop.cancel();
    }
}
