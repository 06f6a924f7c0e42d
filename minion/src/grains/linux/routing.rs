//! The default gateways and the resolver's settings.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use salt_rs_model::{Map, Value};

use super::read;

pub(super) fn grains() -> Map {
    let table = |path| read(path).unwrap_or_default();
    let v4 = table("/proc/net/route").lines().find_map(|line| {
        match Vec::from_iter(line.split_whitespace())[..] {
            [_, "00000000", gateway, _, _, _, _, "00000000", ..] => {
                Some(Ipv4Addr::from(u32::from_str_radix(gateway, 16).ok()?.to_ne_bytes()).into())
            }
            _ => None,
        }
    });
    let v6 = table("/proc/net/ipv6_route").lines().find_map(|line| {
        match Vec::from_iter(line.split_whitespace())[..] {
            [_, "00", _, _, gateway, .., interface] if interface != "lo" => {
                Some(Ipv6Addr::from(u128::from_str_radix(gateway, 16).ok()?).into())
            }
            _ => None,
        }
    });
    // A default route with no gateway is `True`.
    let shown = |gateway: Option<IpAddr>| match gateway {
        Some(address) if !address.is_unspecified() => address.to_string().into(),
        route => Value::Bool(route.is_some()),
    };
    let mut grains = Map::default()
        .with("ip_gw", v4.or(v6).is_some())
        .with("ip4_gw", shown(v4))
        .with("ip6_gw", shown(v6));
    let settings = read("/run/systemd/resolve/resolv.conf").or_else(|| read("/etc/resolv.conf"));
    grains.extend(settings.map(|text| ("dns", resolver(&text))));
    grains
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
        let addresses = firsts("nameserver")
            .into_iter()
            .filter_map(|word| word.parse().ok());
        Value::from_iter(
            addresses
                .filter(is_wanted)
                .map(|address| address.to_string()),
        )
    };
    Map::default()
        .with("nameservers", servers(|_| true))
        .with("ip4_nameservers", servers(IpAddr::is_ipv4))
        .with("ip6_nameservers", servers(IpAddr::is_ipv6))
        .with("sortlist", Value::from_iter(lines("sortlist").flatten()))
        .with("domain", firsts("domain").pop().unwrap_or_default())
        .with(
            "search",
            Value::from_iter(lines("search").next_back().unwrap_or_default()),
        )
        .with("options", Value::from_iter(firsts("options")))
}
