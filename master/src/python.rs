//! The master's children in Python Salt.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use salt_rs_model::{Config, ConfigError, Fields, Packed, Value};
use salt_rs_python::{Call, Host, Interpreter, Module, Pool, PythonError, Role};
use salt_rs_roots::Backend;
use salt_rs_settings::{Program, value_for_python};
use tokio::sync::Semaphore;

use crate::tasks::on_own_thread;

/// What starts the children, if the config has Python Salt. Their code goes into `folder`, and they
/// reach the cache and git through `socket`.
pub(crate) fn host(
    config: &Config,
    folder: &Path,
    socket: PathBuf,
    switches_user: bool,
) -> Result<Option<Arc<Host>>, ConfigError> {
    let Some(interpreter) = Interpreter::from_config(config)? else {
        return Ok(None);
    };
    let role = Role::Master {
        modules: modules(config)?,
        socket,
        switches_user,
    };
    Ok(Some(Host::new(interpreter, config, role, folder)?.into()))
}

/// Whether the config gives the cache a key.
pub(crate) fn seals_cache(config: &Config) -> Result<bool, ConfigError> {
    Ok(config.nonempty_text("cache.encryption_key_file")?.is_some())
}

/// Python Salt can read localfs in clear, and folders, by itself. It lacks other drivers, and nothing
/// fetches its own copies of git remotes.
fn modules(config: &Config) -> Result<Vec<Module>, ConfigError> {
    let main = config
        .nonempty_text("cache")?
        .unwrap_or_else(|| "localfs".into());
    let mut drivers = Vec::from_iter(
        [main]
            .into_iter()
            .chain(config.nonempty_text("pillar.cache_driver")?),
    );
    drivers.dedup();
    if !seals_cache(config)? {
        drivers.retain(|name| name != "localfs");
    }
    let mut modules = Vec::from_iter(drivers.into_iter().map(Module::Cache));
    if salt_rs_fleet::group::name(config)?.is_some() {
        modules.push(Module::JobCache);
    }
    if Backend::configured(config).contains(&Backend::Gitfs) {
        modules.push(Module::Gitfs);
    }
    let mut sources = config
        .value("ext_pillar")
        .map_or(&[][..], Value::members)
        .iter();
    if sources.any(|source| {
        source
            .as_map()
            .is_some_and(|source| source.at("git").is_some())
    }) {
        modules.extend([Module::GitPillar, Module::GitPillarRunner]);
    }
    Ok(modules)
}

/// The setting `name`, if Python Salt is to carry it out.
pub(crate) fn setting<'a>(config: &'a Config, name: &str) -> Option<&'a Value> {
    value_for_python(config, Program::Master, name)
}

/// The names in the setting `name`, which is one or a list, if Python Salt is to carry it out.
pub(crate) fn names(config: &Config, name: &str) -> Result<Vec<String>, ConfigError> {
    setting(config, name).map_or(Ok(Vec::new()), |_| config.texts(name))
}

/// How many children may serve minions at once.
pub(crate) fn worker_count(config: &Config) -> Result<usize, ConfigError> {
    Ok(config
        .number("worker_threads", 0..=1024)?
        .unwrap_or(5)
        .max(1))
}

/// A pool of children for async code. A call waits for its turn without a thread.
pub(crate) struct Workers {
    pub(crate) host: Arc<Host>,
    pool: Arc<Pool>,
    turns: Arc<Semaphore>,
}

impl Workers {
    pub(crate) fn new(host: &Arc<Host>, size: usize) -> Self {
        Self {
            host: host.clone(),
            pool: Pool::new(host.clone(), size),
            turns: Semaphore::new(size).into(),
        }
    }

    /// A call that must end within `python_timeout`.
    pub(crate) fn quick(&self, function: &'static str, arguments: Fields) -> Call<'static> {
        Call::new(function, arguments).within(self.host.timeout)
    }

    /// Once the call has begun, it goes on if this is dropped.
    pub(crate) async fn call(&self, call: Call<'static>) -> Result<Packed, PythonError> {
        let turn = self.turns.clone().acquire_owned().await;
        let pool = self.pool.clone();
        let work = move || {
            let _turn = turn;
            pool.call(call)
        };
        on_own_thread(work).await.map_err(PythonError::Io)?
    }

    pub(crate) async fn ask(
        &self,
        function: &'static str,
        arguments: Fields,
    ) -> Result<Packed, PythonError> {
        self.call(self.quick(function, arguments)).await
    }
}
