//! Matching an address or a network against the `ipv4` and `ipv6` grains.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::LazyLock;

use ipnet::{IpNet, ipv4_mask_to_prefix};
use salt_rs_model::{Node, View};

use crate::error::{Problem, quoted};

/// The blocks that Python's `ipaddress` calls private: all that are not routed on the internet.
const PRIVATE_BLOCKS: &str = "0.0.0.0/8 10.0.0.0/8 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 \
    192.0.0.0/29 192.0.0.170/31 192.0.2.0/24 192.168.0.0/16 198.18.0.0/15 198.51.100.0/24 \
    203.0.113.0/24 240.0.0.0/4 ::/127 100::/64 2001::/23 2001:db8::/32 fc00::/7 fe80::/10";

#[derive(Debug)]
pub(crate) struct Subnet {
    network: IpNet,
    /// The canonical text of an address that was written with no mask. Salt looks for that text,
    /// without parsing the grain.
    lone_address: Option<String>,
}

/// Salt's `network.ip_in_subnet`: false if `network` is invalid, and `None` if `address` is.
pub fn in_subnet(address: &str, network: &str) -> Option<bool> {
    let Ok(subnet) = Subnet::new(network) else {
        return Some(false);
    };
    Some(subnet.network.contains(&parse_address(address)?))
}

/// Whether Python's `ipaddress` calls `address` private.
pub fn is_private(address: IpAddr) -> bool {
    static BLOCKS: LazyLock<Vec<IpNet>> = LazyLock::new(|| {
        let parse = |block: &str| block.parse().expect("each block is valid");
        PRIVATE_BLOCKS.split_whitespace().map(parse).collect()
    });
    let address = address.to_canonical();
    BLOCKS.iter().any(|block| block.contains(&address))
}

impl Subnet {
    /// Reads what Python does, which is more than `ipnet` would: zones, netmasks and hostmasks.
    pub(crate) fn new(text: &str) -> Result<Self, Problem> {
        let bad = |why: &str| Problem::new(format!("{} {why}", quoted(text)));
        let (address, mask) = match text.split_once('/') {
            Some((address, mask)) => (address, Some(mask)),
            None => (text, None),
        };
        let base = parse_address(address).ok_or_else(|| bad("is not an IP address or network"))?;
        let Some(mask) = mask else {
            let zone = address.find('%').map_or("", |at| &address[at..]);
            return Ok(Self {
                network: base.into(),
                lone_address: Some(format!("{base}{zone}")),
            });
        };
        let network = prefix_length(base, mask)
            .and_then(|length| IpNet::new(base, length).ok())
            .ok_or_else(|| bad("has an invalid netmask"))?;
        if network.network() != base {
            return Err(bad("has host bits set; use the network's first address"));
        }
        Ok(Self {
            network,
            lone_address: None,
        })
    }

    pub(crate) fn grain(&self) -> &'static str {
        match self.network {
            IpNet::V4(_) => "ipv4",
            IpNet::V6(_) => "ipv6",
        }
    }

    pub(crate) fn matches(&self, grains: View<'_>) -> bool {
        let Some(grain) = grains.get(self.grain()) else {
            return false;
        };
        match (&self.lone_address, grain.node()) {
            (Some(text), Node::List(mut items)) => items.any(|item| item.is_text(text)),
            (Some(text), Node::Str(grain)) => grain.contains(text),
            (Some(text), _) => grain.get(text).is_some(),
            (None, Node::List(items)) => self.holds_any(items),
            (None, _) => self.holds_any([grain]),
        }
    }

    /// A minion gives up at the first entry that is not an address.
    fn holds_any<'a>(&self, items: impl IntoIterator<Item = View<'a>>) -> bool {
        items
            .into_iter()
            .map_while(|item| parse_address(item.as_str()?))
            .any(|address| self.network.contains(&address))
    }
}

/// An IPv6 address may carry a zone, as in `fe80::1%eth0`.
fn parse_address(text: &str) -> Option<IpAddr> {
    text.parse().ok().or_else(|| {
        let (address, _) = text.split_once('%').filter(|(_, zone)| !zone.is_empty())?;
        address.parse().ok().map(IpAddr::V6)
    })
}

/// Reads a prefix length or, for IPv4, a netmask or a hostmask.
fn prefix_length(base: IpAddr, mask: &str) -> Option<u8> {
    if mask.bytes().all(|b| b.is_ascii_digit()) {
        return mask.parse().ok();
    }
    let mask = mask.parse::<Ipv4Addr>().ok().filter(|_| base.is_ipv4())?;
    ipv4_mask_to_prefix(mask)
        .or_else(|_| ipv4_mask_to_prefix(!mask))
        .ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_mask_that_python_reads_is_read() {
        for mask in ["8", "008", "255.0.0.0", "0.255.255.255"] {
            let network = format!("10.0.0.0/{mask}");
            assert_eq!(in_subnet("10.1.2.3", &network), Some(true), "{mask}");
            assert_eq!(in_subnet("11.1.2.3", &network), Some(false), "{mask}");
        }
        assert_eq!(in_subnet("fe80::1%eth0", "fe80::%eth1/10"), Some(true));
        assert_eq!(in_subnet("::1", "0.0.0.0/0.0.0.0"), Some(false));
        let bad = "10.0.0.0/ 10.0.0.0/+8 10.0.0.0/33 10.0.0.0/255.0.255.0 10.0.0.1/8 ::/255.0.0.0";
        for network in bad.split(' ') {
            assert!(Subnet::new(network).is_err(), "{network}");
        }
    }

    #[test]
    fn an_ipv4_address_is_private_in_either_form() {
        let is_private = |text: &str| is_private(text.parse().unwrap());
        assert!(is_private("172.31.0.1") && is_private("::ffff:10.0.0.1") && is_private("fd00::1"));
        assert!(!is_private("172.32.0.1") && !is_private("2600::1"));
    }
}
