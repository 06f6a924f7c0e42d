//! The `dns` grain, from the resolver's settings.

use std::net::{IpAddr, Ipv4Addr};

use ipnet::Ipv4Net;
use salt_rs_model::{Map, Value};

use super::read;

pub(super) fn grains() -> Map {
    let settings = read("/run/systemd/resolve/resolv.conf").or_else(|| read("/etc/resolv.conf"));
    match settings {
        Some(text) => Map::default().with("dns", parse(&text)),
        None => Map::default(),
    }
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

fn parse(text: &str) -> Map {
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
            if !found.contains(&word) {
                found.push(word);
            }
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
