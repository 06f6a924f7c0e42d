//! The minion's settings, checked once at start.

use std::path::{Path, PathBuf};
use std::time::Duration;

use salt_rs_model::{Config, ConfigError, HashType};
use salt_rs_roots::Roots;
use salt_rs_targeting::Parser;

use crate::functions::Permissions;

pub(crate) struct Settings {
    pub(crate) pki_dir: PathBuf,
    pub(crate) cachedir: PathBuf,
    pub(crate) hash: HashType,
    pub(crate) parser: Parser,
    pub(crate) permissions: Permissions,

    /// With `file_client: local`.
    pub(crate) local_roots: Option<Roots>,
    pub(crate) has_master: bool,
    pub(crate) saltenv: Option<String>,
    pub(crate) pillarenv: Option<String>,

    pub(crate) most_jobs_at_once: usize,
    pub(crate) orders_multiple_returns: bool,
    pub(crate) grains_refresh: Option<Duration>,
    /// How often `mine_functions` are sent, unless they never are.
    pub(crate) mine_interval: Option<Duration>,
    pub(crate) raises_on_missing_pillar: bool,
    pub(crate) joins_pillar_lists: bool,
}

impl Settings {
    pub(crate) fn from_config(config: &Config) -> Result<Self, ConfigError> {
        let flag = |name| Ok::<_, ConfigError>(config.flag(name)?.unwrap_or(false));
        let is_local =
            config.choice("file_client", &[("remote", false), ("local", true)])? == Some(true);
        let is_disabled = config.text("master_type")?.as_deref() == Some("disable");
        let pki_dir = if cfg!(windows) {
            "conf/pki/minion"
        } else {
            "/etc/salt/pki/minion"
        };
        let most_jobs = config.number("process_count_max", -1..=i32::MAX)?;
        let minutes = config.number("grains_refresh_every", 0.0..=525_600.0)?;
        Ok(Self {
            pki_dir: config.under_root_dir("pki_dir", pki_dir)?,
            cachedir: config.under_root_dir("cachedir", "/var/cache/salt/minion")?,
            hash: HashType::from_config(config)?,
            parser: Parser::from_config(config)?,
            permissions: Permissions::from_config(config)?,

            local_roots: (is_local || is_disabled)
                .then(|| Roots::files(config))
                .transpose()?,
            has_master: !is_disabled && (!is_local || flag("use_master_when_local")?),
            saltenv: config.text("saltenv")?.or(config.text("environment")?),
            pillarenv: config.text("pillarenv")?,

            // Each job takes a few threads and files, and the connections must not run short.
            most_jobs_at_once: most_jobs
                .filter(|most| *most > 0)
                .map_or(128, |most| most as usize),
            orders_multiple_returns: flag("multifunc_ordered")?,
            grains_refresh: (minutes.filter(|minutes| *minutes > 0.0))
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

    /// For files that a Python minion on the same `cachedir` must not meet.
    pub(crate) fn own_dir(&self, name: impl AsRef<Path>) -> PathBuf {
        self.cachedir.join("salt-rs").join(name)
    }

    pub(crate) fn environment(&self) -> &str {
        self.saltenv.as_deref().unwrap_or("base")
    }
}
