//! Matching an address or a network against the `ipv4` and `ipv6` grains.

use std::net::{IpAddr, Ipv4Addr};

use salt_rs_model::{Node, View};

use crate::error::{Problem, quoted};

#[derive(Debug)]
pub(crate) struct Subnet {
    base: IpAddr,
    test: Test,
}

#[derive(Debug)]
enum Test {
    /// Salt looks for a lone address by its canonical text, without parsing the grain.
    Listed(String),
    Within {
        host_bits: u32,
    },
}

/// Salt's `network.ip_in_subnet`: false if `network` is none, and `None` if `address` is none.
pub fn in_subnet(address: &str, network: &str) -> Option<bool> {
    let Ok(Subnet { base, test }) = Subnet::new(network) else {
        return Some(false);
    };
    let address = parse_address(address)?;
    let host_bits = match test {
        Test::Within { host_bits } => host_bits,
        Test::Listed(_) => 0,
    };
    Some(
        address.is_ipv4() == base.is_ipv4()
            && (bits(address) ^ bits(base))
                .checked_shr(host_bits)
                .unwrap_or(0)
                == 0,
    )
}

/// As Python's `ipaddress` has it, which counts every block that is not routed on the internet.
pub fn is_private(address: IpAddr) -> bool {
    const BLOCKS: &str = "0.0.0.0/8 10.0.0.0/8 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 192.0.0.0/29 192.0.0.170/31 192.0.2.0/24 \
        192.168.0.0/16 198.18.0.0/15 198.51.100.0/24 203.0.113.0/24 240.0.0.0/4 ::/127 100::/64 2001::/23 2001:db8::/32 fc00::/7 fe80::/10";
    let address = address.to_canonical().to_string();
    BLOCKS
        .split_whitespace()
        .any(|block| in_subnet(&address, block) == Some(true))
}

impl Subnet {
    pub(crate) fn new(text: &str) -> Result<Self, Problem> {
        let bad = |why: &str| Problem::new(format!("{} {why}", quoted(text)));
        let (address, mask) = split_at_first(text, '/');
        let base = parse_address(address).ok_or_else(|| bad("is not an IP address or network"))?;
        let Some(mask) = mask else {
            let zone = address.find('%').map_or("", |at| &address[at..]);
            let test = Test::Listed(format!("{base}{zone}"));
            return Ok(Self { base, test });
        };
        let host_bits = host_bits(base, mask).ok_or_else(|| bad("has an invalid netmask"))?;
        if bits(base).trailing_zeros() < host_bits {
            return Err(bad("has host bits set; use the network's first address"));
        }
        let test = Test::Within { host_bits };
        Ok(Self { base, test })
    }

    pub(crate) fn grain(&self) -> &'static str {
        if self.base.is_ipv4() { "ipv4" } else { "ipv6" }
    }

    pub(crate) fn matches(&self, grains: View<'_>) -> bool {
        let Some(grain) = grains.get(self.grain()) else {
            return false;
        };
        match (&self.test, grain.node()) {
            (Test::Listed(text), Node::List(mut items)) => items.any(|item| item.is_text(text)),
            (Test::Listed(text), Node::Str(grain)) => grain.contains(text),
            (Test::Listed(text), _) => grain.get(text).is_some(),
            (Test::Within { host_bits }, Node::List(items)) => self.holds_any(*host_bits, items),
            (Test::Within { host_bits }, _) => self.holds_any(*host_bits, [grain]),
        }
    }

    /// A minion gives up at the first entry that is not an address.
    fn holds_any<'a>(&self, host_bits: u32, items: impl IntoIterator<Item = View<'a>>) -> bool {
        (items.into_iter())
            .map_while(|item| parse_address(item.as_str()?))
            .filter(|address| address.is_ipv4() == self.base.is_ipv4())
            .any(|address| (bits(address) ^ bits(self.base)).unbounded_shr(host_bits) == 0)
    }
}

fn split_at_first(text: &str, separator: char) -> (&str, Option<&str>) {
    (text.split_once(separator)).map_or((text, None), |(head, tail)| (head, Some(tail)))
}

/// An IPv6 address may carry a zone, as in `fe80::1%eth0`.
fn parse_address(text: &str) -> Option<IpAddr> {
    text.parse().ok().or_else(|| {
        let (address, _) = text.split_once('%').filter(|(_, zone)| !zone.is_empty())?;
        address.parse().ok().map(IpAddr::V6)
    })
}

fn bits(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(v4) => v4.to_bits().into(),
        IpAddr::V6(v6) => v6.to_bits(),
    }
}

/// Reads a prefix length or, for IPv4, a netmask or a hostmask.
fn host_bits(base: IpAddr, mask: &str) -> Option<u32> {
    if mask.bytes().all(|b| b.is_ascii_digit()) {
        let width: u32 = if base.is_ipv4() { 32 } else { 128 };
        return width.checked_sub(mask.parse().ok()?);
    }
    let mask = mask.parse::<Ipv4Addr>().ok().filter(|_| base.is_ipv4())?;
    [mask.to_bits(), !mask.to_bits()]
        .into_iter()
        .find(|mask| mask.leading_ones() + mask.trailing_zeros() == 32)
        .map(u32::trailing_zeros)
}
