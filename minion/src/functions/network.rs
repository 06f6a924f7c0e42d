//! `network.*`: the addresses that mine functions usually ask for.

use std::collections::BTreeSet;
use std::net::IpAddr;

use salt_rs_model::Value;
use salt_rs_targeting::{NamePattern, in_subnet, is_private};

use super::{Arguments, Call, Function, Outcome, function, reply};
use crate::grains::{describe_interfaces, interface_name};

const V4: &str = "interface? include_loopback? cidr? type?";
const V6: &str = "interface? include_loopback? cidr?";

pub(super) const FUNCTIONS: &[Function] = &[
    function(
        "network.interfaces",
        "",
        "Each interface, with its state and addresses.",
        |_| reply(describe_interfaces()?),
    ),
    function(
        "network.ip_addrs",
        V4,
        "The IPv4 addresses, sorted.",
        |call| addresses(call, IpAddr::is_ipv4),
    )
    .instant(),
    function("network.ipaddrs", V4, "The same.", |call| {
        addresses(call, IpAddr::is_ipv4)
    })
    .instant(),
    function(
        "network.ip_addrs6",
        V6,
        "The IPv6 addresses, sorted.",
        |call| addresses(call, IpAddr::is_ipv6),
    )
    .instant(),
    function("network.ipaddrs6", V6, "The same.", |call| {
        addresses(call, IpAddr::is_ipv6)
    })
    .instant(),
];

fn addresses(call: &Call<'_>, is_of_family: fn(&IpAddr) -> bool) -> Outcome {
    let network = call.args.nonempty_text("cidr")?;
    if network
        .as_deref()
        .is_some_and(|network| !is_network(network))
    {
        return Err(Arguments::invalid(
            "cidr",
            "a network with no host bits set, such as 10.0.0.0/8",
        ));
    }
    let has_loopback = call.args.flag("include_loopback", false)?;
    let wants_private = match call
        .args
        .text("type")?
        .as_deref()
        .filter(|_| network.is_none())
    {
        None => None,
        Some(kind @ ("public" | "private")) => Some(kind == "private"),
        Some(_) => return Err(Arguments::invalid("type", "public or private")),
    };
    let fold = |name: &str| {
        if cfg!(windows) {
            name.to_lowercase()
        } else {
            name.to_owned()
        }
    };
    let globs = call.args.texts("interface")?;
    let globs = Vec::from_iter(globs.iter().map(|glob| NamePattern::glob(&fold(glob))));
    let is_named = |name: &str| {
        call.args.get("interface").is_none() || globs.iter().any(|glob| glob.matches(&fold(name)))
    };
    let is_wanted = |address: &IpAddr| {
        is_of_family(address)
            && (has_loopback || !address.is_loopback())
            && wants_private.is_none_or(|private| is_private(*address) == private)
            && network
                .as_ref()
                .is_none_or(|network| in_subnet(&address.to_string(), network) == Some(true))
    };
    let assigned = if_addrs::get_if_addrs()?
        .into_iter()
        .filter(|one| is_named(interface_name(one)));
    reply(Value::from_iter(
        BTreeSet::from_iter(assigned.map(|one| one.ip()).filter(is_wanted))
            .iter()
            .map(IpAddr::to_string),
    ))
}

/// A network that can be read holds its own first address.
fn is_network(text: &str) -> bool {
    let first = text.split('/').next().unwrap_or_default();
    in_subnet(first, text) == Some(true)
}
