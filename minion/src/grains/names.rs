//! The host's names. DNS is asked on a thread of its own, and is given only a moment: a late answer
//! changes the grains when it comes.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use dns_lookup::{AddrInfoHints, SockType};
use parking_lot::{Condvar, Mutex};
use salt_rs_model::{Config, ConfigError, Map, Value};

use super::network;

/// `AI_CANONNAME`, which has this value everywhere.
const CANONICAL_NAME: i32 = 2;

pub(crate) struct HostNames {
    shared: Arc<(Mutex<State>, Condvar)>,
    resolves_addresses: bool,
    /// How long grains wait for DNS.
    pub(super) patience: Duration,
}

#[derive(Default)]
struct State {
    names: Option<Names>,
    is_asking: bool,
}

#[derive(Clone)]
pub(crate) struct Names {
    pub(crate) short: String,
    pub(crate) fqdn: String,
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
            patience: Duration::from_millis(200),
        })
    }

    pub(crate) fn within(&self, patience: Duration) -> Names {
        if self.shared.0.lock().names.is_none() {
            self.look_up_again();
        }
        let (state, answered) = &*self.shared;
        answered.wait_while_for(&mut state.lock(), |state| state.is_asking, patience);
        self.latest()
    }

    pub(super) fn latest(&self) -> Names {
        self.shared
            .0
            .lock()
            .names
            .clone()
            .unwrap_or_else(Names::without_dns)
    }

    pub(super) fn look_up_again(&self) {
        let (shared, resolves_addresses) = (self.shared.clone(), self.resolves_addresses);
        let ask = move || {
            let mut names = Names::from_dns();
            let before = shared.0.lock().names.clone();
            names.others = before.map(|before| before.others).unwrap_or_default();
            shared.0.lock().names = Some(names.clone());
            if resolves_addresses {
                names.others = names_of_addresses();
            }
            *shared.0.lock() = State {
                names: Some(names),
                is_asking: false,
            };
            shared.1.notify_all();
        };
        let mut state = self.shared.0.lock();
        state.is_asking = state.is_asking || std::thread::Builder::new().spawn(ask).is_ok();
    }
}

impl Names {
    fn without_dns() -> Self {
        Self {
            short: short_name(),
            fqdn: short_name(),
            fqdn_addresses: Vec::new(),
            others: Vec::new(),
        }
    }

    fn from_dns() -> Self {
        let hints = AddrInfoHints {
            flags: CANONICAL_NAME,
            socktype: SockType::Stream.into(),
            ..AddrInfoHints::default()
        };
        let mut names = Self::without_dns();
        for answer in dns_lookup::getaddrinfo(Some(&names.short), None, Some(hints))
            .into_iter()
            .flatten()
            .flatten()
        {
            names.fqdn = answer
                .canonname
                .filter(|name| !name.is_empty())
                .unwrap_or(names.fqdn);
            names.fqdn_addresses.push(answer.sockaddr.ip());
        }
        names
    }

    pub(super) fn grains(self) -> Map {
        let (host, domain) = self.fqdn.split_once('.').unwrap_or((&self.fqdn, ""));
        (Map::default()
            .with("localhost", self.short.as_str())
            .with("fqdn", self.fqdn.as_str()))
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

fn names_of_addresses() -> Vec<String> {
    let addresses = network::lasting_addresses()
        .into_iter()
        .filter(|address| !address.is_loopback());
    let mut names =
        Vec::from_iter(addresses.filter_map(|address| dns_lookup::lookup_addr(&address).ok()));
    names.retain(|name| name.parse::<IpAddr>().is_err());
    names.sort_unstable();
    names.dedup();
    names
}
