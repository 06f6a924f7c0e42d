//! Who is present. All these minions share the loopback address, which Salt's own presence ignores.

use rustix::process::Signal;

use super::{ALL_THREE, three_series};
use crate::support::{Impostor, Master};

fn agree_on(master: &Master, up: &str, down: &str) {
    for (runner, expected) in [
        ("alived", up),
        ("present", up),
        ("not_alived", down),
        ("up", up),
        ("down", down),
    ] {
        master
            .ask(&format!("run manage.{runner}"))
            .exits(0)
            .prints(expected);
    }
    master
        .ask("run manage.status")
        .exits(0)
        .prints(&format!(r#"{{"up": {up}, "down": {down}}}"#));
}

fn follows_kills_and_freezes(transport: &str) {
    let master = Master::new(&format!(
        "transport: {transport}\npresence_timeout: 3\ntimeout: 3\ngather_job_timeout: 4"
    ));
    let _daemon = master.start();
    let [old, mut mid, _new] = three_series(&master, [""; 3]);
    master.comes_to("run manage.alived", ALL_THREE);
    agree_on(&master, ALL_THREE, "[]");
    master
        .ask("run manage.alived show_ip=True subset=old")
        .answers(r#"{"old": "127.0.0.1"}"#);

    mid.process = None;
    master.comes_to("run manage.not_alived", r#"["mid"]"#);
    old.process().signal(Signal::STOP);
    master.comes_to("run manage.alived", r#"["new"]"#);
    master
        .ask("run manage.status")
        .exits(0)
        .prints(r#"{"up": ["new"], "down": ["mid", "old"]}"#);

    // It comes back with no job to prompt it.
    old.process().signal(Signal::CONT);
    master.comes_to("run manage.alived", r#"["new", "old"]"#);
    master
        .ask("run manage.down removekeys=True")
        .exits(0)
        .prints(r#"["mid"]"#);
    master.ask("*").answers(r#"["new", "old"]"#);
}

#[test]
#[ignore = "needs Python Salt"]
fn on_zeromq() {
    follows_kills_and_freezes("zeromq");
}

#[test]
#[ignore = "needs Python Salt"]
fn on_tcp() {
    follows_kills_and_freezes("tcp");
}

#[test]
fn signing_in_or_claiming_an_address_makes_nobody_present() {
    let master = Master::new("presence_events: True\nloop_interval: 1");
    let _daemon = master.start();
    let events = master.watch_events();
    let _signed_in = Impostor::enrol(&master, "db1", 1);
    let mut behind_nat = Impostor::enrol(&master, "web1", 2);
    master.put(
        "grains",
        "db1",
        crate::support::packed("ipv4: [127.0.0.1]").into_bytes(),
    );
    behind_nat.report_grains("{ipv4: [192.168.1.7]}");
    master.ask("run manage.alived").answers(r#"["web1"]"#);
    events.comes_to_say("salt/presence/change\t{\"new\": [\"web1\"], \"lost\": []");
    drop(behind_nat);
    events.comes_to_say(r#""lost": ["web1"]"#);
}

/// The kernel shows a connection's keepalive timer as kind 2.
#[test]
#[cfg(target_os = "linux")]
fn idle_connections_are_kept_alive() {
    let master = Master::new("transport: tcp");
    let _daemon = master.start();
    let _minion = Impostor::enrol(&master, "web1", 1);
    let local = format!("0100007F:{:04X}", master.request_port);
    crate::support::eventually(|| {
        let table = std::fs::read_to_string("/proc/net/tcp").unwrap();
        let rows = table
            .lines()
            .map(|row| Vec::from_iter(row.split_whitespace()));
        let timers = Vec::from_iter(
            rows.filter(|row| row[1] == local && row[3] == "01")
                .map(|row| row[5][..2].to_owned()),
        );
        (timers != ["02"]).then_some(timers)
    });
}

#[test]
fn a_master_that_has_only_just_started_says_so() {
    let master = Master::new("");
    master.accept("web1");
    let _daemon = master.start();
    master
        .ask("run manage.down timeout=1")
        .exits(0)
        .prints(r#"["web1"]"#)
        .says("only just started");
}
