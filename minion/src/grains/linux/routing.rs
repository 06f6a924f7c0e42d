//! The default gateways.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use salt_rs_model::{Map, Value};
use salt_rs_process::probe;

use super::read;

pub(super) fn grains() -> Map {
    let v4 = default_route("-4").unwrap_or_else(|| shown(v4_route_in_proc()));
    let v6 = default_route("-6").unwrap_or_else(|| shown(v6_route_in_proc()));
    Map::default()
        .with("ip_gw", v4.is_truthy() || v6.is_truthy())
        .with("ip4_gw", v4)
        .with("ip6_gw", v6)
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
