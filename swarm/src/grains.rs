//! A minion's id and grains, from its number. They have the size and the variety of real ones.

use std::io;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use salt_rs_model::{MinionId, Packed, yaml};

const TEMPLATE: &str = include_str!("grains.yaml");
/// The `os`, `os_family` and `osrelease` of each system.
const SYSTEMS: [[&str; 3]; 7] = [
    ["Ubuntu", "Debian", "22.04"],
    ["Debian", "Debian", "12"],
    ["Rocky", "RedHat", "9.4"],
    ["Ubuntu", "Debian", "24.04"],
    ["Amazon", "RedHat", "2023"],
    ["CentOS", "RedHat", "7.9.2009"],
    ["SUSE", "Suse", "15.5"],
];
const ROLES: [&str; 8] = [
    "web", "db", "cache", "queue", "api", "batch", "lb", "monitor",
];
const SITES: [&str; 5] = ["ams1", "fra2", "iad1", "sfo3", "sin1"];

pub(crate) fn of(prefix: &str, number: usize) -> io::Result<(MinionId, Packed)> {
    let mut random = StdRng::seed_from_u64(number as u64);
    let [os, family, release] = SYSTEMS[number % SYSTEMS.len()];
    let site = SITES[number % SITES.len()];
    if !prefix
        .bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
    {
        return Err(io::Error::other("--prefix takes letters, digits and '-'"));
    }
    let host = format!("{prefix}{number}");
    let [_, a, b, c] = (number as u32).to_be_bytes();
    let id = MinionId::new(&format!("{host}.{site}.example.com")).map_err(io::Error::other)?;
    let blanks = [
        ("$id", id.to_string()),
        ("$host", host),
        ("$site", site.into()),
        ("$os", os.into()),
        ("$family", family.into()),
        ("$release", release.into()),
        ("$role", ROLES[number % ROLES.len()].into()),
        ("$ip4", format!("10.{a}.{b}.{c}")),
        ("$ip6", format!("2001:db8::{a:x}:{b:x}{c:02x}")),
        ("$mac", format!("52:54:00:{a:02x}:{b:02x}:{c:02x}")),
        ("$machine", format!("{:032x}", random.random::<u128>())),
        ("$serial", random.random::<u32>().to_string()),
        ("$cpus", (2 << random.random_range(0..5)).to_string()),
        (
            "$memory",
            ((3900 << random.random_range(0..5)) + random.random_range(0..64)).to_string(),
        ),
        ("$patch", random.random_range(20..120).to_string()),
        ("$pid", random.random_range(300..60_000).to_string()),
    ];
    let mut text = TEMPLATE.to_owned();
    for (blank, value) in blanks {
        text = text.replace(blank, &value);
    }
    let grains = yaml::load(&text).map_err(io::Error::other)?;
    Ok((id, grains.pack().map_err(io::Error::other)?))
}
