//! Addresses and interfaces.

use std::collections::BTreeSet;
use std::net::IpAddr;

use salt_rs_model::{Map, Value};

pub(super) struct Interface {
    pub(super) name: String,
    pub(super) hardware_address: Option<String>,
}

/// Link-local ones come and go with each container, and are left out.
pub(super) fn lasting_addresses() -> Vec<IpAddr> {
    let all = if_addrs::get_if_addrs().unwrap_or_default().into_iter();
    Vec::from_iter(BTreeSet::from_iter(
        all.filter(|one| !one.is_link_local()).map(|one| one.ip()),
    ))
}

pub(super) fn sorted(addresses: &[IpAddr], is_wanted: fn(&IpAddr) -> bool) -> Value {
    let wanted = BTreeSet::from_iter(addresses.iter().filter(|address| is_wanted(address)));
    wanted.into_iter().map(IpAddr::to_string).collect()
}

/// `interfaces` includes those that have no address.
pub(super) fn grains(interfaces: Vec<Interface>) -> Map {
    let assigned = if_addrs::get_if_addrs().unwrap_or_default();
    let by_interface = |is_wanted: fn(&IpAddr) -> bool| {
        Map::from_iter(interfaces.iter().map(|Interface { name, .. }| {
            // On Linux `eth0:1` is a label for one more address of `eth0`.
            let own = assigned
                .iter()
                .filter(|one| one.name == *name || one.name.split(':').next() == Some(name));
            let mut addresses = Vec::from_iter(own.map(if_addrs::Interface::ip).filter(is_wanted));
            addresses.sort_by_key(IpAddr::is_ipv6);
            (
                name.as_str(),
                Value::from_iter(addresses.iter().map(IpAddr::to_string)),
            )
        }))
    };
    let all = Vec::from_iter(assigned.iter().map(if_addrs::Interface::ip));
    let hardware = (interfaces.iter())
        .filter_map(|one| Some((one.name.as_str(), one.hardware_address.as_deref()?)));
    Map::default()
        .with("ipv4", sorted(&all, IpAddr::is_ipv4))
        .with("ipv6", sorted(&all, IpAddr::is_ipv6))
        .with("ip_interfaces", by_interface(|_| true))
        .with("ip4_interfaces", by_interface(IpAddr::is_ipv4))
        .with("ip6_interfaces", by_interface(IpAddr::is_ipv6))
        .with("hwaddr_interfaces", Map::from_iter(hardware))
}
