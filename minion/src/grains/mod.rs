//! The minion's grains. Each layer outranks those before it: those that only Python Salt finds, what the
//! host shows, the modules and programs from `_grains/`, the `grains` file, and `grains` in the config.

mod names;
mod network;
#[cfg_attr(unix, path = "linux/mod.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod platform;
mod static_grains;

use std::net::IpAddr;

use parking_lot::Mutex;
use salt_rs_model::{Config, HashType, Map, Pack, Packed, SALT_VERSION, Value};
use salt_rs_targeting::NamePattern;
use tracing::error;

pub(crate) use names::HostNames;
pub(crate) use network::{describe_interfaces, interface_name};
use static_grains::{StaticGrains, StaticGrainsError};

use crate::MinionError;
use crate::extensions::ProgramGrains;
use crate::python::{PythonGrains, Wanted};
use crate::state::Minion;

pub(crate) struct Grains {
    /// The merged grains. They have a lock of their own, so that reading never waits for a refresh.
    current: Mutex<Option<Packed>>,
    layers: Mutex<Layers>,
    /// A lock that is held through a refresh, so that an older refresh cannot finish last.
    refreshing: Mutex<()>,
    merges_deeply: bool,
    hidden: Vec<NamePattern>,
}

struct Layers {
    collected: Option<Collected>,
    static_grains: StaticGrains,
}

/// What takes time to find out.
struct Collected {
    identity: Identity,
    host: Map,
    network: Map,
    programs: ProgramGrains,
    python: Option<PythonGrains>,
}

/// What can change under a running minion, and is cheap to watch.
#[derive(PartialEq)]
struct Identity {
    name: String,
    addresses: Vec<IpAddr>,
}

impl Identity {
    fn now() -> Self {
        Self {
            name: names::short_name(),
            addresses: network::stable_addresses(),
        }
    }
}

impl Grains {
    pub(crate) fn from_config(config: &Config) -> Result<Self, MinionError> {
        Ok(Self {
            current: Mutex::default(),
            layers: Mutex::new(Layers {
                collected: None,
                static_grains: StaticGrains::new(config)?,
            }),
            refreshing: Mutex::default(),
            merges_deeply: config.flag("grains_deep_merge")?.unwrap_or(false),
            hidden: config
                .texts("grains_blacklist")?
                .iter()
                .map(|name| NamePattern::glob_or_regex(name))
                .collect(),
        })
    }

    pub(crate) fn get(&self, minion: &Minion) -> Packed {
        if self.current.lock().is_none() {
            self.collect(minion, Wanted::Any);
        }
        self.current.lock().clone().unwrap_or(Packed::empty_map())
    }

    /// The grains, after a wait for DNS if that has never answered.
    pub(crate) fn with_names(&self, minion: &Minion) -> Packed {
        self.get(minion);
        minion.names.wait_until_known();
        self.reread(minion);
        self.get(minion)
    }

    /// Finds everything out again.
    pub(crate) fn refresh(&self, minion: &Minion) {
        self.collect(minion, Wanted::Fresh);
    }

    /// Adds the grains of Python Salt, which its modules count on. They stay from now on.
    pub(crate) fn include_python(&self, minion: &Minion) {
        self.get(minion);
        if !self.has_python() {
            self.collect(minion, Wanted::OfPython);
        }
    }

    fn has_python(&self) -> bool {
        let layers = self.layers.lock();
        layers
            .collected
            .as_ref()
            .is_some_and(|collected| collected.python.is_some())
    }

    fn collect(&self, minion: &Minion, wanted: Wanted) {
        let _lock = self.refreshing.lock();
        match wanted {
            Wanted::Any if self.current.lock().is_some() => return,
            Wanted::OfPython if self.has_python() => return,
            _ => {}
        }
        minion.names.look_up_again();
        let identity = Identity::now();
        let host = of_host(minion);
        let mut earlier_network = Map::default();
        let mut earlier_programs = ProgramGrains::new();
        if let Some(earlier) = &self.layers.lock().collected {
            earlier_network = earlier.network.clone();
            earlier_programs = earlier.programs.clone();
        }
        let network = network::grains(platform::interfaces()).unwrap_or_else(|error| {
            error!("cannot list the host's addresses, so their grains stay as they were: {error}");
            earlier_network
        });
        let mut given = host.clone();
        given.extend(network.iter());
        given.extend(minion.names.after_short_wait().grains());
        let programs = minion.extensions.grains(&given, earlier_programs);
        let python = minion
            .python
            .as_ref()
            .and_then(|python| python.grains(minion, &given, wanted));
        self.layers.lock().collected = Some(Collected {
            python,
            identity,
            host,
            network,
            programs,
        });
        self.reread(minion);
    }

    /// Whether the host's name or addresses have changed since the last refresh, or there has been none.
    pub(crate) fn is_host_changed(&self) -> bool {
        let now = Identity::now();
        self.layers
            .lock()
            .collected
            .as_ref()
            .is_none_or(|collected| collected.identity != now)
    }

    /// Takes up any edit of the files, and any late answer from DNS.
    pub(crate) fn reread(&self, minion: &Minion) {
        let Layers {
            collected,
            static_grains,
        } = &mut *self.layers.lock();
        let Some(collected) = collected else { return };
        let mut grains = collected.host.clone();
        grains.extend(collected.network.iter());
        grains.extend(minion.names.latest().grains());
        static_grains.reread();
        if let Some(python) = &collected.python {
            python.fill_in(&mut grains);
        }
        let custom = collected.python.iter().flat_map(PythonGrains::custom);
        for layer in custom
            .chain(collected.programs.values())
            .chain([static_grains.of_file()])
        {
            if self.merges_deeply {
                grains.merge(layer.clone(), false)
            } else {
                grains.extend(layer.iter())
            }
        }
        let is_hidden = |name: &str| self.hidden.iter().any(|pattern| pattern.matches(name));
        let shown = grains
            .into_iter()
            .filter(|(name, _)| !name.as_str().is_some_and(is_hidden));
        let mut grains = Map::from_iter(shown);
        // As in Salt, those of the config are neither merged nor hidden.
        grains.extend(static_grains.of_config().iter());
        match grains.packed() {
            Ok(grains) => *self.current.lock() = Some(grains),
            Err(error) => error!("cannot use the new grains: {error}"),
        }
    }

    /// Sets each grain in the `grains` file, or with `None` removes it.
    pub(crate) fn write(
        &self,
        minion: &Minion,
        changes: Vec<(Value, Option<Value>)>,
    ) -> Result<(), StaticGrainsError> {
        self.layers.lock().static_grains.change(changes)?;
        self.reread(minion);
        Ok(())
    }
}

fn of_host(minion: &Minion) -> Map {
    let id = minion.id().as_str();
    let path = std::env::var_os("PATH").unwrap_or_default();
    let text = |path: std::path::PathBuf| path.to_string_lossy().into_owned();
    // Salt takes the digest of the id as a number, modulo 2^31.
    let server_id =
        usize::from_str_radix(&HashType::SHA256.hex(id)[56..], 16).unwrap_or(0) & 0x7fff_ffff;
    let mut grains = Map::default()
        .with("id", id)
        .with("server_id", server_id)
        .with(
            "master",
            minion
                .config
                .value("master")
                .cloned()
                .unwrap_or_else(|| "salt".into()),
        )
        .with("saltversion", SALT_VERSION)
        .with("saltversioninfo", version_info(SALT_VERSION))
        .with("saltrsversion", env!("CARGO_PKG_VERSION"))
        .with("cwd", std::env::current_dir().ok().map(text))
        .with("path", text(path.clone().into()))
        .with(
            "systempath",
            Value::from_iter(std::env::split_paths(&path).map(text)),
        )
        .with("shell", salt_rs_process::default_shell())
        .with("pid", std::process::id() as usize);
    if let Some(domain) = minion.config.value("append_domain") {
        grains.insert("append_domain", domain);
    }
    grains.extend(platform::grains());
    grains
}

/// The parts of a release, as numbers where they are all digits.
fn version_info(release: &str) -> Value {
    let part = |part: &str| {
        if part.bytes().all(|byte| byte.is_ascii_digit()) {
            part.parse().map_or_else(|_| part.into(), Value::Int)
        } else {
            part.into()
        }
    };
    release.split('.').map(part).collect()
}
