//! What a Linux host shows about itself. Other Unix systems get the kernel, user and network grains.

mod distribution;
mod hardware;
mod resolver;
mod routing;
mod virtualisation;

use std::fs;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::path::Path;

use nix::unistd::{self, Group, User};
use salt_rs_model::{Map, Value, text};
use salt_rs_process::{probe, which, words};

use super::network::Interface;

/// Reads a file as text. Firmware and kernels write what bytes they like, so those that do not
/// decode are replaced.
fn read(path: impl AsRef<Path>) -> Option<String> {
    let bytes = fs::read(path).ok()?;
    let decoded = text::decode(&bytes).unwrap_or_else(|_| String::from_utf8_lossy(&bytes));
    Some(decoded.into())
}

fn read_line(path: impl AsRef<Path>) -> Option<String> {
    read(path).map(|text| text.trim().into())
}

fn exists(path: &str) -> bool {
    Path::new(path).exists()
}

pub(super) fn grains() -> Map {
    let mut grains = kernel();
    let machine = grains.at("cpuarch").and_then(Value::scalar_text);
    grains.extend(distribution::grains(&|path| read(path)));
    let packages_are_for = match grains.at("os_family").and_then(Value::as_str) {
        Some("Debian") => probe(&["dpkg", "--print-architecture"]),
        Some("RedHat" | "Suse") => probe(&["rpm", "--eval", "%{_host_cpu}"]),
        _ => None,
    };
    grains.insert("osarch", packages_are_for.or(machine));
    if let Some(id) = read_line("/etc/machine-id").or_else(|| read_line("/var/lib/dbus/machine-id"))
    {
        grains.insert("machine_id", id);
    }
    for more in [
        hardware::grains(),
        virtualisation::grains(),
        routing::grains(),
        resolver::grains(),
        services(),
        account(),
    ] {
        grains.extend(more);
    }
    grains
}

fn kernel() -> Map {
    let Ok(system) = nix::sys::utsname::uname() else {
        return Map::default();
    };
    let names = [
        ("kernel", system.sysname()),
        ("nodename", system.nodename()),
        ("kernelrelease", system.release()),
        ("kernelversion", system.version()),
        ("cpuarch", system.machine()),
    ];
    let mut grains =
        Map::from_iter(names.map(|(name, value)| (name, value.to_string_lossy().into_owned())));
    // Salt gives no value for a parameter that has two signs, such as `root=UUID=1`.
    let parameter = |word: String| match Vec::from_iter(word.split('='))[..] {
        [name, value] => Value::from_iter([name, value.trim_matches('"')]),
        ref parts => Value::from_iter([parts.first().copied(), None]),
    };
    if let Some(words) = read("/proc/cmdline").and_then(|line| words(&line)) {
        grains.insert(
            "kernelparams",
            Value::from_iter(words.into_iter().map(parameter)),
        );
    }
    grains
}

fn services() -> Map {
    let mut grains = Map::default()
        .with("init", init())
        .with("ps", "ps -efHww")
        .with("transactional", which("transactional-update").is_some());
    if which("systemctl").and(which("localectl")).is_some() {
        let report = probe(&["systemctl", "--version"]).filter(|text| text.starts_with("systemd "));
        let report = report.unwrap_or_default();
        let version = report.split_whitespace().nth(1).unwrap_or("UNDEFINED");
        let features = report.lines().nth(1).unwrap_or_default();
        grains.insert(
            "systemd",
            Map::default()
                .with("version", version)
                .with("features", features),
        );
    }
    if which("selinuxenabled").is_some() {
        let mut selinux = Map::default().with("enabled", probe(&["selinuxenabled"]).is_some());
        if let Some(mode) = probe(&["getenforce"]) {
            selinux.insert("enforced", mode);
        }
        grains.insert("selinux", selinux);
    }
    grains
}

fn init() -> &'static str {
    if exists("/run/systemd/system") {
        return "systemd";
    }
    let line = read("/proc/1/cmdline").unwrap_or_default();
    let words = Vec::from_iter(line.split(['\0', ' ']).filter(|word| !word.is_empty()));
    let program = words.first().and_then(|word| which(word));
    if let Some(program) = program.filter(|path| path.to_string_lossy().ends_with("bin/init")) {
        let program = read(program).unwrap_or_default().to_lowercase();
        return (["upstart", "sysvinit", "systemd"]
            .into_iter()
            .find(|name| program.contains(name)))
        .unwrap_or("unknown");
    }
    let is_running = |name: &&str| {
        which(name).is_some_and(|path| words.iter().any(|word| path == Path::new(word)))
    };
    match ["supervisord", "dumb-init", "tini"]
        .into_iter()
        .find(is_running)
    {
        Some(name) => name,
        None if words == ["runit"] || words.contains(&"/sbin/my_init") => "runit",
        None => "unknown",
    }
}

fn account() -> Map {
    let uid = unistd::geteuid();
    let gid = unistd::getegid();
    Map::default()
        .with("uid", uid.as_raw() as usize)
        .with("gid", gid.as_raw() as usize)
        .with(
            "username",
            User::from_uid(uid).ok().flatten().map(|user| user.name),
        )
        .with(
            "groupname",
            Group::from_gid(gid).ok().flatten().map(|group| group.name),
        )
}

pub(super) fn interfaces() -> Vec<Interface> {
    let numbered = fs::read_dir("/sys/class/net")
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|entry| {
            let number: u32 = read_line(entry.path().join("ifindex"))?.parse().ok()?;
            let interface = Interface {
                name: entry.file_name().to_string_lossy().into(),
                hardware_address: hardware_address(&entry.path()),
            };
            Some((number, interface))
        });
    std::collections::BTreeMap::from_iter(numbered)
        .into_values()
        .collect()
}

/// An interface's hardware address as `ip link` shows it. A tunnel's is the IP address of its own
/// end.
fn hardware_address(dir: &Path) -> Option<String> {
    // From the kernel's `if_arp.h`.
    const IPV4_TUNNELS: [&str; 3] = ["768", "776", "778"];
    const IPV6_TUNNELS: [&str; 2] = ["769", "823"];
    let address = read_line(dir.join("address")).filter(|address| !address.is_empty())?;
    let kind = read_line(dir.join("type")).unwrap_or_default();
    Some(match u128::from_str_radix(&address.replace(':', ""), 16) {
        Ok(bits) if IPV4_TUNNELS.contains(&&*kind) => Ipv4Addr::from(bits as u32).to_string(),
        Ok(bits) if IPV6_TUNNELS.contains(&&*kind) => Ipv6Addr::from(bits).to_string(),
        _ => address,
    })
}
