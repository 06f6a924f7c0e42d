//! `salt-rs master`.

use salt_rs_backends::Registry;
use salt_rs_master::Daemon;
use salt_rs_model::Config;

use crate::commands::process::{self, Service};
use crate::commands::{Role, block_on};
use crate::exit::{Exit, Failure};
use crate::flags::DaemonFlags;

/// Each does RSA or disk work. More would only add memory.
const MOST_BLOCKING_THREADS: usize = 64;

pub(super) fn run(
    config: Config,
    flags: &DaemonFlags,
    backends: &Registry,
) -> Result<Exit, Failure> {
    if flags.daemon && !process::is_detached() {
        return process::detach();
    }
    let service = Service::start(Role::Master, flags, &config)?;
    let daemon = Daemon::bind(config, &super::Registered(backends))?;
    let _pid_file = service.settle_in(&daemon.folders()?)?;

    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    runtime.max_blocking_threads(MOST_BLOCKING_THREADS);
    block_on(runtime, async {
        #[cfg(all(target_os = "linux", target_env = "gnu"))]
        tokio::spawn(super::heap::keep_trimmed());
        let stop = process::stop_signal()?;
        daemon
            .run(process::announce_ready, async { _ = stop.await })
            .await?;
        Ok(Exit::Success)
    })
}
