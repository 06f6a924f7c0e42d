//! `salt-rs master`.

use salt_rs_backends::Registry;
use salt_rs_master::Daemon;
use salt_rs_model::Config;

use super::process::{self, Account, PidFile};
use crate::exit::{Exit, Failure};
use crate::flags::MasterFlags;
use crate::logging::Log;

/// Each does RSA or disk work. More would only add memory.
const MOST_BLOCKING_THREADS: usize = 64;

pub(super) fn run(
    config: Config,
    flags: &MasterFlags,
    backends: &Registry,
) -> Result<Exit, Failure> {
    if flags.daemon && !process::is_detached() {
        return process::detach();
    }
    let log = Log::new(&flags.log, &config, "/var/log/salt/master")?;
    let log_file = log.file().map(std::path::PathBuf::from);
    let account = Account::named(flags.user.as_deref(), &config)?;
    let pid_file = match &flags.pid_file {
        Some(path) => path.clone(),
        None => config.under_root_dir("pidfile", "/var/run/salt-master.pid")?,
    };
    log_file
        .as_deref()
        .map_or(Ok(()), |path| account.prepare_log(path))?;
    log.install();

    let cache = backends.open(&config)?;
    let daemon = Daemon::bind(config, cache)?;
    daemon
        .folders()?
        .iter()
        .try_for_each(|folder| account.prepare_folder(folder))?;
    let _pid_file = PidFile::write(pid_file);
    account.assume()?;

    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    runtime.max_blocking_threads(MOST_BLOCKING_THREADS);
    super::block_on(runtime, async {
        daemon
            .run(process::announce_ready, process::stop_signal()?)
            .await?;
        Ok(Exit::Success)
    })
}
