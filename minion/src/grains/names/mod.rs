//! The host's names. DNS is asked on a thread of its own, and a start gives it only a moment. Until
//! it answers, its last answer stands.

mod lookup;
mod saved;

use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use salt_rs_model::{Config, ConfigError, Map, Value};
use tracing::warn;

use super::network;

/// How long grains wait for DNS, unless one of these is asked for by name.
const GRAINS_TIMEOUT: Duration = Duration::from_millis(200);
/// How long a call waits for an id that it will not save.
const ID_TIMEOUT: Duration = Duration::from_secs(1);
const GRAINS: [&str; 6] = ["fqdn", "host", "domain", "fqdn_ip4", "fqdn_ip6", "fqdns"];

pub(crate) struct HostNames {
    shared: Arc<(Mutex<State>, Condvar)>,
    resolves_addresses: bool,
    file: Option<PathBuf>,
}

#[derive(Default)]
struct State {
    names: Option<Names>,
    /// Whether `names` has a whole answer, from this start or an earlier.
    is_known: bool,
    is_asking: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Names {
    short: String,
    fqdn: String,
    fqdn_addresses: Vec<IpAddr>,
    /// The names of the host's addresses.
    others: Vec<String>,
}

pub(super) fn short_name() -> String {
    dns_lookup::get_hostname().unwrap_or_else(|_| "localhost".into())
}

impl HostNames {
    pub(crate) fn from_config(config: &Config) -> Result<Self, ConfigError> {
        Ok(Self {
            shared: Arc::default(),
            resolves_addresses: config
                .flag("enable_fqdns_grains")?
                .unwrap_or(!cfg!(windows)),
            file: None,
        })
    }

    /// Keeps each answer in `file`, and starts from the one that is there.
    pub(crate) fn remember_in(&mut self, file: PathBuf) {
        let mut state = self.shared.0.lock();
        state.names = saved::load(&file).filter(|names| names.short == short_name());
        state.is_known = state.names.is_some();
        self.file = Some(file);
    }

    /// Whether `grain` comes from DNS.
    pub(crate) fn gives_grain(grain: &str) -> bool {
        GRAINS.contains(&grain)
    }

    /// The name that Salt would take for an id. It waits for DNS.
    pub(crate) fn id(&self) -> String {
        lookup::id(&short_name())
    }

    /// The [id](Self::id) if DNS is quick, and else the short name.
    pub(crate) fn quick_id(&self) -> String {
        let (sender, answer) = std::sync::mpsc::channel();
        let asking =
            std::thread::Builder::new().spawn(move || sender.send(lookup::id(&short_name())));
        asking
            .ok()
            .and_then(|_| answer.recv_timeout(ID_TIMEOUT).ok())
            .unwrap_or_else(|| {
                warn!("DNS has not answered yet, so the id is the host's short name");
                short_name()
            })
    }

    pub(crate) fn are_known(&self) -> bool {
        self.shared.0.lock().is_known
    }

    /// The names, once DNS has answered or a short wait has passed.
    pub(super) fn after_short_wait(&self) -> Names {
        let (state, answered) = &*self.shared;
        answered.wait_while_for(&mut state.lock(), |state| state.is_asking, GRAINS_TIMEOUT);
        self.latest()
    }

    pub(super) fn wait_until_known(&self) {
        let (state, answered) = &*self.shared;
        answered.wait_while(&mut state.lock(), |state| {
            state.is_asking && !state.is_known
        });
    }

    pub(super) fn latest(&self) -> Names {
        let names = self.shared.0.lock().names.clone();
        names.unwrap_or_else(|| Names::without_dns(short_name()))
    }

    pub(super) fn look_up_again(&self) {
        let shared = self.shared.clone();
        let resolves_addresses = self.resolves_addresses;
        let file = self.file.clone();
        let ask = move || {
            let (state, answered) = &*shared;
            let short = short_name();
            let before = state
                .lock()
                .names
                .clone()
                .filter(|names| names.short == short);
            let mut names = before.unwrap_or_else(|| Names::without_dns(short));
            let is_answered = lookup::update_fqdn(&mut names);
            // The names of addresses can take far longer.
            state.lock().names = Some(names.clone());
            if resolves_addresses {
                lookup::update_others(&mut names)
            } else {
                names.others.clear()
            }
            if let Some(file) = file.filter(|_| is_answered) {
                saved::save(&file, &names);
            }
            *state.lock() = State {
                names: Some(names),
                is_known: true,
                is_asking: false,
            };
            answered.notify_all();
        };
        let mut state = self.shared.0.lock();
        if !state.is_asking {
            state.is_asking = std::thread::Builder::new().spawn(ask).is_ok();
        }
    }
}

impl Names {
    fn without_dns(short: String) -> Self {
        Self {
            fqdn: short.clone(),
            short,
            fqdn_addresses: Vec::new(),
            others: Vec::new(),
        }
    }

    pub(super) fn grains(self) -> Map {
        let (host, domain) = self.fqdn.split_once('.').unwrap_or((&self.fqdn, ""));
        Map::default()
            .with("localhost", self.short.as_str())
            .with("fqdn", self.fqdn.as_str())
            .with("host", host)
            .with("domain", domain)
            .with(
                "fqdn_ip4",
                network::sorted(&self.fqdn_addresses, IpAddr::is_ipv4),
            )
            .with(
                "fqdn_ip6",
                network::sorted(&self.fqdn_addresses, IpAddr::is_ipv6),
            )
            .with("fqdns", Value::from_iter(self.others))
    }
}
