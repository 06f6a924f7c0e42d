//! What a Linux host shows about itself. Other Unix systems get the kernel, user and network grains.

mod distribution;
mod hardware;
mod routing;
mod virtualisation;

use std::fs;
use std::path::Path;

use nix::unistd::{self, Group, User};
use salt_rs_model::{Map, Value};

use super::network::Interface;
use salt_rs_process::probe;

/// Firmware and kernels write what bytes they like.
fn read(path: impl AsRef<Path>) -> Option<String> {
    fs::read(path)
        .ok()
        .map(|bytes| String::from_utf8_lossy(&bytes).into())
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
    grains.extend(
        read_line("/etc/machine-id")
            .or_else(|| read_line("/var/lib/dbus/machine-id"))
            .map(|id| ("machine_id", id)),
    );
    for more in [
        hardware::grains(),
        virtualisation::grains(),
        routing::grains(),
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
    let words = read("/proc/cmdline").and_then(|line| shlex::split(&line));
    grains.extend(words.map(|words| {
        (
            "kernelparams",
            Value::from_iter(words.into_iter().map(parameter)),
        )
    }));
    grains
}

fn services() -> Map {
    let mut grains = Map::default().with("init", init()).with("ps", "ps -efHww");
    if let Some(report) = probe(&["systemctl", "--version"]) {
        let (version, features) = (report.split_whitespace().nth(1), report.lines().nth(1));
        grains.insert(
            "systemd",
            Map::default()
                .with("version", version)
                .with("features", features),
        );
    }
    if let Some(mode) = probe(&["getenforce"]) {
        grains.insert(
            "selinux",
            Map::default()
                .with("enabled", mode != "Disabled")
                .with("enforced", mode),
        );
    }
    grains
}

fn init() -> &'static str {
    if exists("/run/systemd/system") {
        return "systemd";
    }
    let line = read("/proc/1/cmdline").unwrap_or_default();
    let words = Vec::from_iter(line.split(['\0', ' ']));
    let has = |name: &&str| {
        words
            .iter()
            .any(|word| word.rsplit('/').next() == Some(name))
    };
    if let Some(program) = words
        .first()
        .filter(|program| program.ends_with("bin/init"))
    {
        let program = read(program).unwrap_or_default().to_lowercase();
        return (["upstart", "sysvinit", "systemd"]
            .into_iter()
            .find(|name| program.contains(name)))
        .unwrap_or("unknown");
    }
    let others = ["supervisord", "dumb-init", "tini", "runit"]
        .into_iter()
        .find(has);
    others.unwrap_or(if has(&"my_init") { "runit" } else { "unknown" })
}

fn account() -> Map {
    let (uid, gid) = (unistd::geteuid(), unistd::getegid());
    (Map::default()
        .with("uid", uid.as_raw() as usize)
        .with("gid", gid.as_raw() as usize))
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
                hardware_address: read_line(entry.path().join("address"))
                    .filter(|address| !address.is_empty()),
            };
            Some((number, interface))
        });
    std::collections::BTreeMap::from_iter(numbered)
        .into_values()
        .collect()
}
