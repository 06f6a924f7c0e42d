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
/// not the first in its subnet.
fn addresses_of(name: &str, assigned: &[if_addrs::Interface]) -> Vec<IpAddr> {
    let mut subnets = BTreeSet::new();
    let mut own = Vec::new();
    for one in assigned.iter().filter(|one| interface_name(one) == name) {
        let is_secondary = match &one.addr {
            IfAddr::V4(v4) => cfg!(unix) && !subnets.insert((v4.ip & v4.netmask, v4.prefixlen)),
            IfAddr::V6(_) => false,
        };
        own.push((is_secondary, one.ip()));
    }
    own.sort_by_key(|(is_secondary, address)| (*is_secondary, address.is_ipv6()));
    own.into_iter().map(|(_, address)| address).collect()
}

/// The grains of addresses and interfaces. `interfaces` includes those that have no address.
pub(super) fn grains(interfaces: Vec<Interface>) -> io::Result<Map> {
    let assigned = if_addrs::get_if_addrs()?;
    let by_interface = |is_wanted: fn(&IpAddr) -> bool| {
        Map::from_iter(interfaces.iter().map(|Interface { name, .. }| {
            let addresses = addresses_of(name, &assigned).into_iter().filter(is_wanted);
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
