//! Salt's filters on IP addresses.

use std::net::{IpAddr, Ipv4Addr};

use minijinja::Value;
use minijinja::value::ValueKind;

use super::call::{Builtin, Call};
use super::lazy::Lazy;
use super::values::{self, items, list};
use super::{Result, problem, unsupported};

pub(super) const FILTERS: &[Builtin] = &[
    ("ipaddr", "value options", |call| {
        keep(call, &[IpAddr::is_ipv4, IpAddr::is_ipv6])
    }),
    ("ipv4", "value options", |call| {
        keep(call, &[IpAddr::is_ipv4])
    }),
    ("ipv6", "value options", |call| {
        keep(call, &[IpAddr::is_ipv6])
    }),
    ("is_ip", "value options", |call| is(call, |_| true)),
    ("is_ipv4", "value options", |call| is(call, IpAddr::is_ipv4)),
    ("is_ipv6", "value options", |call| is(call, IpAddr::is_ipv6)),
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
    let length = |mask: &str| match mask.parse::<Ipv4Addr>().map(u32::from) {
        Ok(bits) if address.is_ipv4() => {
            // A mask of the network, or else one of the host.
            let mut masks = [bits, !bits].into_iter();
            masks
                .find(|bits| bits.leading_ones() == bits.count_ones())
                .map(u32::count_ones)
        }
        _ => mask
            .parse()
            .ok()
            .filter(|length| *length <= if address.is_ipv4() { 32 } else { 128 }),
    };
    let suffix = mask.map_or(Some(String::new()), |mask| {
        Some(format!("/{}", length(mask)?))
    })?;
    Some((address, format!("{address}{zone}{suffix}")))
}

fn fits(address: &IpAddr, call: &Call<'_>) -> Result<bool> {
    let options = call
        .optional_str("options")?
        .unwrap_or_default()
        .split(',')
        .map(str::trim);
    options
        .filter(|option| !option.is_empty())
        .try_fold(true, |fits, option| {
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
            Ok(fits && holds)
        })
}

fn kept(value: &Value, family: Family, call: &Call<'_>) -> Result<Option<String>> {
    // Python takes some of these for an address.
    if values::whole(value).is_some() || value.kind() == ValueKind::Bytes || value.is_tuple() {
        return Err(unsupported("a number, bytes or a tuple as an address"));
    }
    match parse(value).filter(|(address, _)| family(address)) {
        Some((address, text)) => Ok(fits(&address, call)?.then_some(text)),
        None => Ok(None),
    }
}

/// Of a list, those of each family in turn.
fn keep(call: &Call<'_>, families: &[Family]) -> Result<Value> {
    let value = call.value("value")?;
    let mut found = Vec::new();
    let candidates = if is_many(value) {
        items(value)?
    } else if values::is::<Lazy>(value) {
        return Err(values::not_data(value));
    } else {
        vec![value.clone()]
    };
    for (family, candidate) in families
        .iter()
        .flat_map(|family| candidates.iter().map(move |candidate| (family, candidate)))
    {
        found.extend(kept(candidate, *family, call)?);
    }
    if is_many(value) {
        list(found)
    } else {
        Ok(found.pop().into())
    }
}

fn is(call: &Call<'_>, family: Family) -> Result<Value> {
    Ok(kept(call.value("value")?, family, call)?.is_some().into())
}

fn wrapped(value: &Value) -> Result<Value> {
    match parse(value).filter(|(address, _)| address.is_ipv6()) {
        Some((_, text)) if text.contains('/') => Err(problem("ipwrap takes no network")),
        Some((_, text)) => Ok(format!("[{text}]").into()),
        None => Ok(value.clone()),
    }
}
