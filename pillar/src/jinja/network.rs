//! Salt's filters on IP addresses.

use std::net::{IpAddr, Ipv4Addr};

use ipnet::{IpNet, ipv4_mask_to_prefix};
use minijinja::Value;
use minijinja::value::ValueKind;

use super::call::{Builtin, Call};
use super::lazy::Lazy;
use super::values::{self, items, list};
use super::{Result, problem, unsupported};

pub(super) const FILTERS: &[Builtin] = &[
    ("ipaddr", "value options", |call| {
        filter_addresses(call, &[IpAddr::is_ipv4, IpAddr::is_ipv6])
    }),
    ("ipv4", "value options", |call| {
        filter_addresses(call, &[IpAddr::is_ipv4])
    }),
    ("ipv6", "value options", |call| {
        filter_addresses(call, &[IpAddr::is_ipv6])
    }),
    ("is_ip", "value options", |call| is_address(call, |_| true)),
    ("is_ipv4", "value options", |call| {
        is_address(call, IpAddr::is_ipv4)
    }),
    ("is_ipv6", "value options", |call| {
        is_address(call, IpAddr::is_ipv6)
    }),
    ("ipwrap", "data", |call| match call.value("data")? {
        lazy if values::is::<Lazy>(lazy) => Err(values::not_data(lazy)),
        many if many.kind() == ValueKind::Seq => list(
            items(many)?
                .iter()
                .map(wrapped)
                .collect::<Result<Vec<_>>>()?,
        ),
        one => wrapped(one),
    }),
];

type Family = fn(&IpAddr) -> bool;

fn is_many(value: &Value) -> bool {
    value.kind() == ValueKind::Seq
        || matches!(value.downcast_object_ref(), Some(Lazy::Generator { .. }))
}

/// An address, and its text as Python writes it, with any zone and prefix length.
fn parse(value: &Value) -> Option<(IpAddr, String)> {
    let text = value.as_str()?;
    let (host, mask) = text
        .split_once('/')
        .map_or((text, None), |(host, mask)| (host, Some(mask)));
    let (bare, zone) = host.split_at(host.find('%').unwrap_or(host.len()));
    let address: IpAddr = bare
        .parse()
        .ok()
        .filter(|address: &IpAddr| address.is_ipv6() || zone.is_empty())?;
    let text = match mask {
        Some(mask) => format!("{address}{zone}/{}", prefix_length(address, mask)?),
        None => format!("{address}{zone}"),
    };
    Some((address, text))
}

/// `mask` is a length. For IPv4 it may also be the mask of a network, or else of a host.
fn prefix_length(address: IpAddr, mask: &str) -> Option<u8> {
    match mask.parse::<Ipv4Addr>() {
        Ok(mask) if address.is_ipv4() => ipv4_mask_to_prefix(mask)
            .or(ipv4_mask_to_prefix(!mask))
            .ok(),
        _ => Some(IpNet::new(address, mask.parse().ok()?).ok()?.prefix_len()),
    }
}

/// Whether `address` is all that the call's `options` ask for.
fn fits(address: &IpAddr, call: &Call<'_>) -> Result<bool> {
    let options = call.optional_str("options")?.unwrap_or_default();
    let mut fits_all = true;
    for option in options
        .split(',')
        .map(str::trim)
        .filter(|option| !option.is_empty())
    {
        let holds = match (option, address) {
            ("loopback" | "lo", _) => address.is_loopback(),
            ("multicast", _) => address.is_multicast(),
            ("unspecified", _) => address.is_unspecified(),
            ("link-local" | "linklocal" | "link_local" | "ll", IpAddr::V4(address)) => {
                address.is_link_local()
            }
            ("link-local" | "linklocal" | "link_local" | "ll", IpAddr::V6(address)) => {
                address.is_unicast_link_local()
            }
            ("private", _) => salt_rs_targeting::is_private(*address),
            ("public", _) => !salt_rs_targeting::is_private(*address),
            _ => {
                return Err(problem(format!(
                    "salt-rs does not support the option '{option}'"
                )));
            }
        };
        fits_all &= holds;
    }
    Ok(fits_all)
}

/// The text of `value`, if it is an address of `family` that fits the call's options.
fn matching_address(value: &Value, family: Family, call: &Call<'_>) -> Result<Option<String>> {
    // Python takes some of these for an address.
    if values::whole(value).is_some() || value.kind() == ValueKind::Bytes || value.is_tuple() {
        return Err(unsupported("a number, bytes or a tuple as an address"));
    }
    match parse(value).filter(|(address, _)| family(address)) {
        Some((address, text)) => Ok(fits(&address, call)?.then_some(text)),
        None => Ok(None),
    }
}

/// The call's `value` if it is such an address. Of a list, the addresses of each family in turn.
fn filter_addresses(call: &Call<'_>, families: &[Family]) -> Result<Value> {
    let value = call.value("value")?;
    let mut found = Vec::new();
    let candidates = if is_many(value) {
        items(value)?
    } else if values::is::<Lazy>(value) {
        return Err(values::not_data(value));
    } else {
        vec![value.clone()]
    };
    for family in families {
        for candidate in &candidates {
            found.extend(matching_address(candidate, *family, call)?);
        }
    }
    if is_many(value) {
        list(found)
    } else {
        Ok(found.pop().into())
    }
}

fn is_address(call: &Call<'_>, family: Family) -> Result<Value> {
    Ok(matching_address(call.value("value")?, family, call)?
        .is_some()
        .into())
}

fn wrapped(value: &Value) -> Result<Value> {
    match parse(value).filter(|(address, _)| address.is_ipv6()) {
        Some((_, text)) if text.contains('/') => Err(problem("ipwrap takes no network")),
        Some((_, text)) => Ok(format!("[{text}]").into()),
        None => Ok(value.clone()),
    }
}
