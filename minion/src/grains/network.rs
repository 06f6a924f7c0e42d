//! Addresses and interfaces.

use std::collections::BTreeSet;
use std::io;
use std::net::IpAddr;

use if_addrs::IfAddr;
use salt_rs_model::{Map, Value};

pub(super) struct Interface {
    pub(super) name: String,
    pub(super) hardware_address: Option<String>,
}

pub(super) fn all_addresses() -> Vec<IpAddr> {
    let all = if_addrs::get_if_addrs().unwrap_or_default();
    all.iter().map(if_addrs::Interface::ip).collect()
}

/// Link-local ones come and go with each container, and are left out.
pub(super) fn stable_addresses() -> Vec<IpAddr> {
    let all = if_addrs::get_if_addrs().unwrap_or_default().into_iter();
    Vec::from_iter(BTreeSet::from_iter(
        all.filter(|one| !one.is_link_local()).map(|one| one.ip()),
    ))
}

pub(super) fn sorted(addresses: &[IpAddr], is_wanted: fn(&IpAddr) -> bool) -> Value {
    let wanted = BTreeSet::from_iter(addresses.iter().filter(|address| is_wanted(address)));
    wanted.into_iter().map(IpAddr::to_string).collect()
}

/// The interface that has `address`. On Linux `eth0:1` is only a label for one more address of `eth0`.
pub(crate) fn interface_name(address: &if_addrs::Interface) -> &str {
    match address.name.split_once(':') {
        Some((name, _)) if cfg!(unix) => name,
        _ => &address.name,
    }
}

/// The addresses of one interface in Salt's order: IPv4, IPv6, and then each IPv4 address that is
/// not the first in its subnet. Those last are marked.
fn addresses_of<'a>(
    name: &str,
    assigned: &'a [if_addrs::Interface],
) -> Vec<(bool, &'a if_addrs::Interface)> {
    let mut subnets = BTreeSet::new();
    let mut own = Vec::new();
    for one in assigned.iter().filter(|one| interface_name(one) == name) {
        let is_secondary = match &one.addr {
            IfAddr::V4(v4) => cfg!(unix) && !subnets.insert((v4.ip & v4.netmask, v4.prefixlen)),
            IfAddr::V6(_) => false,
        };
        own.push((is_secondary, one));
    }
    own.sort_by_key(|(is_secondary, one)| (*is_secondary, one.ip().is_ipv6()));
    own
}

/// What `network.interfaces` gives.
pub(crate) fn describe_interfaces() -> io::Result<Map> {
    let assigned = if_addrs::get_if_addrs()?;
    let describe = |Interface {
                        name,
                        hardware_address,
                    }| {
        let addresses = addresses_of(&name, &assigned);
        let mut described =
            Map::default().with("up", is_up(&name).unwrap_or(!addresses.is_empty()));
        described.extend(hardware_address.map(|address| ("hwaddr", address)));
        let all = Vec::from_iter(addresses.into_iter().map(describe_address));
        for family in all.chunk_by(|a, b| a.0 == b.0) {
            described.insert(
                family[0].0,
                Value::from_iter(family.iter().map(|(_, address)| address.clone())),
            );
        }
        (name, described)
    };
    Ok(super::platform::interfaces()
        .into_iter()
        .map(describe)
        .collect())
}

/// Linux's flag `IFF_UP`.
fn is_up(interface: &str) -> Option<bool> {
    let flags = std::fs::read_to_string(format!("/sys/class/net/{interface}/flags")).ok()?;
    Some(u32::from_str_radix(flags.trim().strip_prefix("0x")?, 16).ok()? & 1 == 1)
}

/// The list that an address goes in, and its entry there.
fn describe_address((is_secondary, one): (bool, &if_addrs::Interface)) -> (&'static str, Map) {
    let entry = Map::default().with("address", one.ip().to_string());
    match &one.addr {
        IfAddr::V4(v4) => {
            let broadcast = v4
                .broadcast
                .filter(|address| !address.is_unspecified() && *address != v4.ip);
            let entry = entry
                .with("netmask", v4.netmask.to_string())
                .with("broadcast", broadcast.map(|address| address.to_string()))
                .with("label", one.name.as_str());
            if is_secondary {
                ("secondary", entry.with("type", "inet"))
            } else {
                ("inet", entry)
            }
        }
        IfAddr::V6(v6) => {
            let scope = match v6.ip {
                address if address.is_loopback() => "host",
                address if address.is_unicast_link_local() => "link",
                _ => "global",
            };
            (
                "inet6",
                entry
                    .with("prefixlen", v6.prefixlen.to_string())
                    .with("scope", scope),
            )
        }
    }
}

/// The grains of addresses and interfaces. `interfaces` includes those that have no address.
pub(super) fn grains(interfaces: Vec<Interface>) -> io::Result<Map> {
    let assigned = if_addrs::get_if_addrs()?;
    let by_interface = |is_wanted: fn(&IpAddr) -> bool| {
        Map::from_iter(interfaces.iter().map(|Interface { name, .. }| {
            let addresses = addresses_of(name, &assigned)
                .into_iter()
                .map(|(_, one)| one.ip())
                .filter(is_wanted);
            (
                name.as_str(),
                Value::from_iter(addresses.map(|address| address.to_string())),
            )
        }))
    };
    let all = Vec::from_iter(assigned.iter().map(if_addrs::Interface::ip));
    let hardware = interfaces
        .iter()
        .filter_map(|one| Some((one.name.as_str(), one.hardware_address.as_deref()?)));
    Ok(Map::default()
        .with("ipv4", sorted(&all, IpAddr::is_ipv4))
        .with("ipv6", sorted(&all, IpAddr::is_ipv6))
        .with("ip_interfaces", by_interface(|_| true))
        .with("ip4_interfaces", by_interface(IpAddr::is_ipv4))
        .with("ip6_interfaces", by_interface(IpAddr::is_ipv6))
        .with("hwaddr_interfaces", Map::from_iter(hardware)))
}
