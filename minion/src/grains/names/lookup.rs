//! The questions for the resolver. Each blocks for as long as that takes.

use std::net::IpAddr;

use dns_lookup::{AddrFamily, AddrInfo, AddrInfoHints, LookupError, LookupErrorKind, SockType};

use super::Names;
use crate::grains::network;

/// `AI_CANONNAME`, which has this value everywhere.
const CANONICAL_NAME: i32 = 2;

/// Whether `error` is an outage, and not the answer that there is no such name.
fn is_temporary(error: &LookupError) -> bool {
    matches!(error.kind(), LookupErrorKind::Again)
}

/// `None` in an outage.
fn resolve(name: &str, family: Option<AddrFamily>) -> Option<Vec<AddrInfo>> {
    let hints = AddrInfoHints {
        flags: CANONICAL_NAME,
        address: family.map_or(0, Into::into),
        socktype: SockType::Stream.into(),
        ..AddrInfoHints::default()
    };
    match dns_lookup::getaddrinfo(Some(name), None, Some(hints)) {
        Ok(answers) => Some(answers.flatten().collect()),
        Err(error) if is_temporary(&error) => None,
        Err(_) => Some(Vec::new()),
    }
}

/// Returns whether DNS has answered. In an outage the names stay as they are.
pub(super) fn update_fqdn(names: &mut Names) -> bool {
    let Some(answers) = resolve(&names.short, None) else {
        return false;
    };
    let canonical = answers
        .into_iter()
        .find_map(|answer| answer.canonname.filter(|name| !name.is_empty()));
    names.fqdn = canonical.unwrap_or_else(|| names.short.clone());
    let own = network::all_addresses();
    for (family, is_ipv6) in [(AddrFamily::Inet, false), (AddrFamily::Inet6, true)] {
        let is_of_family = |address: &IpAddr| address.is_ipv6() == is_ipv6;
        // Salt does not ask about a family that the host has no address of.
        let answers = if own.iter().any(is_of_family) {
            resolve(&names.fqdn, Some(family))
        } else {
            Some(Vec::new())
        };
        if let Some(answers) = answers {
            names
                .fqdn_addresses
                .retain(|address| !is_of_family(address));
            names
                .fqdn_addresses
                .extend(answers.iter().map(|answer| answer.sockaddr.ip()));
        }
    }
    names.fqdn_addresses.sort_unstable();
    true
}

/// Looks up the names of the host's addresses. In an outage, names are added and none is removed.
pub(super) fn update_others(names: &mut Names) {
    let mut found = Vec::new();
    let addresses = network::stable_addresses();
    for address in addresses.iter().filter(|address| !address.is_loopback()) {
        match dns_lookup::lookup_addr(address) {
            Ok(name) if name.parse::<IpAddr>().is_err() => found.push(with_dot(address, name)),
            Err(error) if is_temporary(&error) => found.append(&mut names.others),
            _ => {}
        }
    }
    found.sort_unstable();
    found.dedup();
    names.others = found;
}

/// Python's `getfqdn` prefers an alias with a dot to a `name` without one. Only `getent` shows aliases.
fn with_dot(address: &IpAddr, name: String) -> String {
    if name.contains('.') {
        return name;
    }
    let entry =
        salt_rs_process::probe(&["getent", "hosts", &address.to_string()]).unwrap_or_default();
    let mut aliases = entry
        .lines()
        .flat_map(|line| line.split_whitespace().skip(1));
    aliases
        .find(|alias| alias.contains('.'))
        .map_or(name, String::from)
}

/// The first that is no name for loopback, of the name of the host's address, `short`, and its addresses.
pub(super) fn id(short: &str) -> String {
    let address = resolve(short, None).and_then(|answers| Some(answers.first()?.sockaddr.ip()));
    let full = address
        .and_then(|address| Some(with_dot(&address, dns_lookup::lookup_addr(&address).ok()?)));
    let addresses = network::stable_addresses().into_iter();
    let addresses = addresses.filter(|address| address.is_ipv4() && !address.is_loopback());
    let is_loopback = |name: &String| {
        ["localhost", "ip6-", "ipv6-", "127.", "::1"]
            .iter()
            .any(|start| name.starts_with(start))
    };
    full.into_iter()
        .chain([short.to_owned()])
        .chain(addresses.map(|address| address.to_string()))
        .find(|name| !is_loopback(name))
        .unwrap_or_else(|| "localhost".into())
}
