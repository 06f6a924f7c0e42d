//! Grains and addresses on kinds of host other than this one, which are staged in namespaces.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use serde_json::{Value, json};

use super::masterless;
use crate::support::{Master, Minion, Python, Run};

/// Runs `call` on a host of its own, named `oak`, after the shell commands of `setup`. It has no
/// network but loopback, and the files under `etc/` of `files` stand in for the real ones.
fn call_on_host(files: &Master, minion: &Minion, setup: &str, line: &str) -> Run {
    let script = format!(
        "set -e; hostname oak; mount -t sysfs sysfs /sys; ip link set lo up\n\
         for file in \"$FILES\"etc/*; do mount --bind \"$file\" \"/etc/${{file##*/}}\"; done\n\
         {setup}\nPATH=\"$FILES\"bin:$PATH exec \"$@\""
    );
    let call = minion.command("call");
    let mut command = Command::new("unshare");
    command
        .args(["--net", "--mount", "--uts", "sh", "-c", &script, "sh"])
        .arg(call.get_program())
        .args(call.get_args())
        .args(["--local", "--out=json", "-l", "warning"])
        .args(line.split(' '))
        .envs(
            call.get_envs()
                .filter_map(|(name, value)| Some((name, value?))),
        )
        .env("FILES", files.path(""));
    Run::of(&mut command)
}

fn program(files: &Master, name: &str, script: &str) {
    let name = format!("bin/{name}");
    files.write(&name, format!("#!/bin/sh\n{script}\n"));
    fs::set_permissions(files.path(&name), fs::Permissions::from_mode(0o755)).unwrap();
}

const NETWORK: &str = "ip link add eth0 type veth peer name eth1
    for name in eth0 eth1; do ip link set $name addrgenmode none address 02:00:00:00:00:0${name#eth} up; done
    ip addr add 10.0.0.5/24 dev eth0; ip addr add 10.0.0.6/24 dev eth0 label eth0:1
    ip addr add fd00::5/64 dev eth0 nodad; ip addr add 10.0.1.5/24 dev eth1
    ip route add default nexthop via 10.0.0.1 nexthop via 10.0.1.1
    ip -6 route add default via fd00::1 table 7";

#[test]
#[ignore = "needs root and Python Salt"]
fn as_root_an_unusual_host_has_salts_grains() {
    let (files, ours) = masterless("id: ~");
    let theirs = Minion::new(&files, Python::Salt3008, "unused", "id: ''");
    files.write(
        "etc/hosts",
        "127.0.0.1 localhost\n10.0.0.5 oak.lan oak\n10.0.0.6 oak.lan\n",
    );
    files.write(
        "etc/resolv.conf",
        "nameserver 127.0.0.1\nnameserver fe80::1%lo\noptions attempts:1 timeout:1\n\
         sortlist 130.155.160.0/255.255.240.0 130.155.0.0 10.0.0.0/8\n",
    );
    program(&files, "systemd-detect-virt", "echo google");
    program(&files, "dmidecode", "echo 'Manufacturer: oVirt'");
    program(&files, "selinuxenabled", "exit 1");
    program(&files, "getenforce", "echo Disabled");
    let names = "id fqdn fqdn_ip6 ipv4 ipv6 ip_interfaces ip4_interfaces hwaddr_interfaces \
                 ip_gw ip4_gw ip6_gw dns virtual virtual_subtype selinux";
    let grains = |minion| -> Value {
        let run = call_on_host(&files, minion, NETWORK, &format!("grains.item {names}"));
        run.json()["local"].take()
    };
    let found = grains(&ours);
    assert_eq!(found, grains(&theirs));
    assert_eq!(
        found["ip_interfaces"]["eth0"],
        json!(["10.0.0.5", "fd00::5", "10.0.0.6"])
    );
}

#[test]
#[ignore = "needs root"]
fn as_root_interfaces_are_chosen_by_glob() {
    let (files, minion) = masterless("");
    files.write("etc/hosts", "127.0.0.1 localhost oak\n");
    let call = |line| call_on_host(&files, &minion, NETWORK, line);
    call("network.ip_addrs eth*").gives(r#"["10.0.0.5", "10.0.0.6", "10.0.1.5"]"#);
    call("network.ip_addrs eth[!0],lo").gives(r#"["10.0.1.5"]"#);
    call("network.ip_addrs6 e?h0").gives(r#"["fd00::5"]"#);
}

#[test]
#[ignore = "needs root"]
fn as_root_the_hosts_name_outlasts_an_outage_of_dns() {
    let (files, minion) = masterless("");
    minion.write("cache/salt-rs/lock", "");
    // Nothing listens there.
    files.write("etc/resolv.conf", "nameserver 127.0.0.1\n");
    let fqdn = || call_on_host(&files, &minion, "", "grains.get fqdn");
    files.write("etc/hosts", "127.0.1.1 oak.lan oak\n");
    fqdn().gives(r#""oak.lan""#);
    files.write("etc/hosts", "");
    fqdn().gives(r#""oak.lan""#);
}

#[test]
#[ignore = "needs root"]
fn as_root_a_guard_that_depends_on_the_hosts_name_waits_for_slow_dns() {
    let (files, minion) = masterless("");
    // No host of the staged network has that address, so each question times out.
    files.write(
        "etc/resolv.conf",
        "nameserver 10.0.0.53\noptions attempts:1 timeout:1\n",
    );
    files.write("etc/nsswitch.conf", "passwd: files\nhosts: dns files\n");
    files.write("etc/hosts", "10.0.0.5 oak.lan oak\n");
    files.write("pillars/top.sls", "base: {'G@domain:lan': [guards]}");
    files.write("pillars/guards.sls", "cmd_blacklist_glob: [uname]");
    call_on_host(&files, &minion, NETWORK, "cmd.run uname").fails(1, "is not permitted");
}
