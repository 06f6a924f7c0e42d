//! The default gateways and the resolver's settings.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::Ipv4Net;
use salt_rs_model::{Map, Value};

use super::read;
use salt_rs_process::probe;

pub(super) fn grains() -> Map {
    let v4 = default_route("-4").unwrap_or_else(|| shown(v4_route_in_proc()));
    let v6 = default_route("-6").unwrap_or_else(|| shown(v6_route_in_proc()));
    let mut grains = Map::default()
        .with("ip_gw", v4.is_truthy() || v6.is_truthy())
        .with("ip4_gw", v4)
        .with("ip6_gw", v6);
    let settings = read("/run/systemd/resolve/resolv.conf").or_else(|| read("/etc/resolv.conf"));
    grains.extend(settings.map(|text| ("dns", resolver(&text))));
    grains
}

/// The gateway, or else whether there is a default route. `None` if `ip` is not there to ask.
fn default_route(family: &str) -> Option<Value> {
    let routes = probe(&["ip", family, "route", "show", "default"])?;
    let route = routes.lines().find(|line| line.starts_with("default"));
    Some(
        match Vec::from_iter(route.unwrap_or_default().split_whitespace())[..] {
            [_, "via", gateway, ..] => gateway.into(),
            _ => route.is_some().into(),
        },
    )
}

fn shown(gateway: Option<IpAddr>) -> Value {
    match gateway {
        Some(address) if !address.is_unspecified() => address.to_string().into(),
        route => Value::Bool(route.is_some()),
    }
}

fn v4_route_in_proc() -> Option<IpAddr> {
    read("/proc/net/route")?.lines().find_map(|line| {
        match Vec::from_iter(line.split_whitespace())[..] {
            [interface, "00000000", gateway, _, _, _, _, "00000000", ..] if interface != "*" => {
                Some(Ipv4Addr::from(u32::from_str_radix(gateway, 16).ok()?.to_ne_bytes()).into())
            }
            _ => None,
        }
    })
}

fn v6_route_in_proc() -> Option<IpAddr> {
    read("/proc/net/ipv6_route")?.lines().find_map(|line| {
        match Vec::from_iter(line.split_whitespace())[..] {
            [_, "00", _, _, gateway, .., interface] if interface != "lo" => {
                Some(Ipv6Addr::from(u128::from_str_radix(gateway, 16).ok()?).into())
            }
            _ => None,
        }
    })
}

/// An entry of `sortlist` as `address/netmask`. One without a mask gets that of its class.
fn with_netmask(entry: &str) -> Option<String> {
    let (address, mask) = entry.split_once('/').unwrap_or((entry, ""));
    let address: Ipv4Addr = address.parse().ok()?;
    let of_length = |bits| Some(Ipv4Net::new(address, bits).ok()?.netmask());
    let netmask = match (mask, address.octets()[0]) {
        ("", 192..) => of_length(24),
        ("", 128..) => of_length(16),
        ("", _) => of_length(8),
        _ => mask.parse().ok().or_else(|| of_length(mask.parse().ok()?)),
    }?;
    (mask.is_empty() || address & netmask == address)
        .then(|| format!("{}/{netmask}", address & netmask))
}

fn resolver(text: &str) -> Map {
    // The arguments of each line that starts with `keyword`.
    let lines = |keyword: &'static str| {
        text.lines().filter_map(move |line| {
            let mut words = line
                .split_whitespace()
                .take_while(|word| !word.starts_with(['#', ';']));
            words
                .next()?
                .eq_ignore_ascii_case(keyword)
                .then(|| Vec::from_iter(words))
        })
    };
    let firsts = |keyword| {
        let mut found = Vec::new();
        for word in lines(keyword).filter_map(|words| words.first().copied()) {
            found.extend((!found.contains(&word)).then_some(word));
        }
        found
    };
    let servers = |is_wanted: fn(&IpAddr) -> bool| {
        // A link-local one is followed by its interface, as in `fe80::1%eth0`.
        let server = |word: &str| {
            let (address, zone) = word.split_at(word.find('%').unwrap_or(word.len()));
            Some(format!("{}{zone}", address.parse().ok().filter(is_wanted)?))
        };
        Value::from_iter(firsts("nameserver").into_iter().filter_map(server))
    };
    Map::default()
        .with("nameservers", servers(|_| true))
        .with("ip4_nameservers", servers(IpAddr::is_ipv4))
        .with("ip6_nameservers", servers(IpAddr::is_ipv6))
        .with(
            "sortlist",
            Value::from_iter(lines("sortlist").flatten().filter_map(with_netmask)),
        )
        .with("domain", firsts("domain").pop().unwrap_or_default())
        .with(
            "search",
            Value::from_iter(lines("search").next_back().unwrap_or_default()),
        )
        .with("options", Value::from_iter(firsts("options")))
}
