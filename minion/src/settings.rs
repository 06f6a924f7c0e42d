//! The minion's settings, checked once at start.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use salt_rs_model::{Config, ConfigError, HashType, MinionId};
use salt_rs_roots::{Backend, Backends, FileSource};
use salt_rs_targeting::Parser;

use crate::guards::AllowedModules;
use crate::private;

const APPEND_ID: &str = "append_minionid_config_dirs";

pub(crate) struct Settings {
    pub(crate) pki_dir: PathBuf,
    pub(crate) cachedir: PathBuf,
    /// Whether the pid file is in a folder that is named by the id.
    pub(crate) has_pid_file_by_id: bool,
    /// The same for the event sockets.
    pub(crate) has_sockets_by_id: bool,
    pub(crate) hash: HashType,
    pub(crate) parser: Parser,
    pub(crate) modules: AllowedModules,
    /// Whether a command that another function runs gets no shell unless it asks.
    pub(crate) is_cmd_safe: bool,

    /// The files that `salt://` means with `file_client: local`.
    pub(crate) local_roots: Option<Arc<dyn FileSource>>,
    pub(crate) has_master: bool,
    pub(crate) saltenv: Option<String>,
    pub(crate) pillarenv: Option<String>,
    pub(crate) takes_pillarenv_from_saltenv: bool,

    pub(crate) max_jobs_at_once: usize,
    pub(crate) sends_returns: bool,
    pub(crate) orders_multiple_returns: bool,
    pub(crate) grains_refresh: Option<Duration>,
    /// How often `mine_functions` are sent, unless they never are.
    pub(crate) mine_interval: Option<Duration>,
    pub(crate) raises_on_missing_pillar: bool,
    pub(crate) joins_pillar_lists: bool,
}

impl Settings {
    /// `id` is called only if a folder is named by it.
    pub(crate) fn from_config<'a>(
        config: &Config,
        id: impl Fn() -> &'a MinionId,
    ) -> Result<Self, ConfigError> {
        let flag = |name| Ok::<_, ConfigError>(config.flag(name)?.unwrap_or(false));
        let is_local =
            config.choice("file_client", &[("remote", false), ("local", true)])? == Some(true);
        let is_disabled = config.text("master_type")?.as_deref() == Some("disable");
        let pki_dir = if cfg!(windows) {
            "conf/pki/minion"
        } else {
            "/etc/salt/pki/minion"
        };
        let max_jobs = config.number("process_count_max", -1..=i32::MAX)?;
        let minutes = config.number("grains_refresh_every", 0.0..=525_600.0)?;
        let by_id = config.texts(APPEND_ID)?;
        let is_by_id = |setting| by_id.iter().any(|name| name == setting);
        if is_by_id("default_include") {
            return Err(config.error(APPEND_ID, "salt-rs does not support default_include here"));
        }
        let folder = |setting, default| {
            let mut folder = config.under_root_dir(setting, default)?;
            if is_by_id(setting) && !config.is_override(setting) {
                folder.push(id().as_str());
            }
            Ok::<_, ConfigError>(folder)
        };
        Ok(Self {
            pki_dir: folder("pki_dir", pki_dir)?,
            cachedir: folder("cachedir", "/var/cache/salt/minion")?,
            has_pid_file_by_id: is_by_id("pidfile"),
            has_sockets_by_id: is_by_id("sock_dir"),
            hash: HashType::from_config(config)?,
            parser: Parser::from_config(config)?,
            modules: AllowedModules::from_config(config)?,
            is_cmd_safe: config.flag("cmd_safe")?.unwrap_or(true),

            local_roots: (is_local || is_disabled)
                .then(|| Backends::of(&[Backend::Roots], config).map(|roots| roots.source()))
                .transpose()?,
            has_master: !is_disabled && (!is_local || flag("use_master_when_local")?),
            saltenv: config.text("saltenv")?.or(config.text("environment")?),
            pillarenv: config.text("pillarenv")?,
            takes_pillarenv_from_saltenv: flag("pillarenv_from_saltenv")?,

            // Each job takes a few threads and files, and the connections must not run short.
            max_jobs_at_once: max_jobs
                .filter(|most| *most > 0)
                .map_or(128, |most| most as usize),
            sends_returns: config.flag("pub_ret")?.unwrap_or(true),
            orders_multiple_returns: flag("multifunc_ordered")?,
            grains_refresh: minutes
                .filter(|minutes| *minutes > 0.0)
                .map(|minutes| Duration::from_secs_f64(minutes * 60.0)),
            mine_interval: (config.flag("mine_enabled")? != Some(false)).then_some(
                Duration::from_secs_f64(
                    60.0 * config
                        .number("mine_interval", 0.01..=525_600.0)?
                        .unwrap_or(60.0),
                ),
            ),
            raises_on_missing_pillar: flag("pillar_raise_on_missing")?,
            joins_pillar_lists: flag("pillar_merge_lists")?,
        })
    }

    /// A path under `cachedir` for files that a Python minion on the same `cachedir` must not meet.
    pub(crate) fn own_dir(&self, name: impl AsRef<Path>) -> PathBuf {
        self.cachedir.join("salt-rs").join(name)
    }

    /// Creates the folder that [`own_dir`](Self::own_dir) leads into, and keeps other users from
    /// changing what is in it.
    pub(crate) fn create_own_dir(&self) -> io::Result<()> {
        private::create_dir(&self.cachedir.join("salt-rs"))
    }

    /// The file that a running daemon holds a lock on.
    pub(crate) fn lock_file(&self) -> PathBuf {
        self.own_dir("lock")
    }

    pub(crate) fn environment(&self) -> &str {
        self.saltenv.as_deref().unwrap_or("base")
    }
}
