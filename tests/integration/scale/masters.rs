//! Several masters on one cache.

use rustix::process::Signal;
use serde_json::json;

use super::count;
use crate::support::{Impostor, Layout, Master, Minion, Python, eventually, free_port, packed};

/// Another master with keys of its own, on the cache of `first`.
fn beside(first: &Master) -> Master {
    let config = first.config();
    let second = Master::new("");
    second.set(
        &first
            .server
            .as_ref()
            .map(|server| server.settings())
            .unwrap_or_default(),
    );
    for name in ["cache", "cache.redis.format"] {
        config
            .text(name)
            .unwrap()
            .inspect(|value| _ = second.set(&format!("{name}: {value}")));
    }
    if first.server.is_none() {
        std::fs::remove_dir_all(second.path("cache")).unwrap();
        std::os::unix::fs::symlink(first.path("cache"), second.path("cache")).unwrap();
    }
    second
}

#[test]
#[ignore = "needs redis-server"]
fn data_that_waited_does_not_replace_what_another_master_has_written_since() {
    let master = Master::on_redis("cache.layout: 3008");
    let daemon = master.start();
    let mut web = Impostor::enrol(&master, "web1", 1);
    master.configure_redis("maxmemory", "1");
    web.report_grains("{role: old}");
    drop(web);
    master.comes_to("run manage.alived", "[]");
    // Write times are whole seconds.
    std::thread::sleep(std::time::Duration::from_millis(2100));
    daemon.signal(rustix::process::Signal::STOP);
    master.configure_redis("maxmemory", "0");
    master.put(
        "grains",
        "web1",
        crate::support::packed("{role: new}").into_bytes(),
    );
    daemon.signal(rustix::process::Signal::CONT);
    daemon.comes_to_say("the cache is being written again");
    master.ask("-G role:new").answers(r#"["web1"]"#);
}

on_every_backend!(two_masters_share_the_mine_and_spare_each_others_data);
fn two_masters_share_the_mine_and_spare_each_others_data(a: &Master) {
    let b = &beside(a);
    let peers = [(a, "both"), (b, "both"), (a, "ours"), (b, "theirs")];
    // With their keys in place, the masters enter the register as they start.
    peers.iter().for_each(|(master, id)| master.accept(id));
    let daemons = [a.start(), b.start()];
    let mut peers = peers.map(|(master, id)| Impostor::enrol(master, id, 1));
    std::thread::scope(|scope| {
        for (peer, name) in peers.iter_mut().zip('a'..) {
            scope.spawn(move || {
                peer.report_grains("{os: Debian}");
                (0..15).for_each(|n| {
                    assert_eq!(
                        peer.ask("_mine", &format!("data: {{up: 1, {name}{n}: 1}}")),
                        "True"
                    )
                });
            });
        }
    });
    assert_eq!(
        a.ask("run cache.mine both").json()["both"]
            .as_object()
            .unwrap()
            .len(),
        31
    );
    for master in [a, b] {
        master.comes_to(
            "run mine.get os:Debian up tgt_type=grain",
            r#"{"both": 1, "ours": 1, "theirs": 1}"#,
        );
    }
    assert_eq!(
        peers[2].ask("_mine_get", "{tgt: 't*', fun: up}"),
        "{'theirs': 1}"
    );
    a.ask("-G os:Debian").answers(r#"["both", "ours"]"#);
    a.ask("run cache.status").exits(0);
    a.ask("run cache.prune no_key=True dry_run=False")
        .says("spared, as another master accepts them: theirs");

    a.run(&["key", "-y", "-D"])
        .exits(0)
        .says("kept the cached data of both: also accepted by the master");
    b.ask("run cache.list mine")
        .answers(r#"["both", "theirs"]"#);
    drop(daemons);
    b.run(&["key", "-y", "-d", "both"])
        .exits(0)
        .never_says("kept");
    b.ask("run cache.list grains").answers(r#"["theirs"]"#);
}

#[test]
#[ignore = "needs redis-server"]
fn a_minion_at_another_master_is_neither_awaited_nor_removed_and_fails_over() {
    let a = Master::on_redis("");
    let b = beside(&a);
    let masters = format!(
        "master: ['127.0.0.1:{}', '127.0.0.1:{}']\npublish_port: ~\nmaster_type: failover",
        a.request_port, b.request_port
    );
    let first = a.start();
    let _minion = Minion::ours(&a, "web1", &masters);
    b.write(
        "pki/minions/web1",
        std::fs::read(a.path("pki/minions/web1")).unwrap(),
    );
    let _second = b.start();
    a.ask("web1 mine.send test.ping").exits(0);
    eventually(|| {
        Some(b.ask("web1 test.ping -t 0.1"))
            .filter(|run| !run.stderr.contains("connected to another master: web1"))
    });
    // It would outlast the test if it waited.
    b.spawn(&["-G", "kernel:Linux", "test.ping", "-t", "600"])
        .finish()
        .exits(1)
        .shows("[Not connected]");
    b.ask("run manage.down removekeys=True")
        .prints(r#"["web1"]"#);
    b.set("cache.timeout: 0.5");
    a.server().signal(Signal::STOP);
    b.ask("run manage.down removekeys=True")
        .fails(69, "no key was removed");
    a.server().signal(Signal::CONT);
    assert!(b.path("pki/minions/web1").exists());

    drop(first);
    b.comes_to("-G kernel:Linux test.ping", r#"{"web1": true}"#);
    b.ask("web1 mine.get * test.ping")
        .answers(r#"{"web1": {"web1": true}}"#);
}

#[test]
fn a_master_that_has_gone_quiet_may_have_any_of_its_minions() {
    let master = Master::new("");
    ["db1", "web1", "web2"]
        .iter()
        .for_each(|id| master.accept(id));
    let now = Impostor::now();
    for (bank, seen, id) in [("quiet", now - 100, "web1"), ("lively", now + 600, "web2")] {
        let store = |key, value: String| {
            master.put(
                &format!("salt-rs/masters/{bank}"),
                key,
                packed(&value).into_bytes(),
            )
        };
        store(
            "about",
            format!("{{version: 1, name: {bank}, seen: {seen}}}"),
        );
        store("0", format!("{{version: 1, minions: {{{id}: false}}}}"));
    }
    let _daemon = master.start();
    master
        .ask("run manage.down removekeys=True timeout=0.5")
        .exits(0)
        .says("here or to another master: web1");
    master.ask("key -l acc").answers(r#"{"minions": ["web1"]}"#);
}

#[test]
fn a_master_that_has_moved_is_not_its_own_peer() {
    let master = Master::new("");
    master.enrol_three(Layout::Salt3008);
    let mut former = String::new();
    for _ in 0..2 {
        let _daemon = master.set(&format!("ret_port: {}", free_port())).start();
        let entries = || master.ask("run cache.list salt-rs/masters");
        eventually(|| Some(entries()).filter(|run| count(run) != 1 || run.stdout == former));
        former = entries().stdout;
    }
    master
        .run(&["key", "-y", "-d", "db1"])
        .exits(0)
        .never_says("kept");
    master
        .ask("run cache.list mine")
        .answers(r#"["web1", "web10"]"#);
}

#[test]
#[ignore = "needs Python Salt and redis-server"]
fn a_python_master_shares_the_cache_and_its_clean_up_is_mended() {
    let ours = Master::on_redis("cache.python_masters: True");
    let theirs = beside(&ours);
    let python = Python::Salt3008;
    let daemon = ours.start();
    let _theirs = python.start_master(&theirs);
    let _minions = [ours.swarm("rs", 2, &[]), theirs.swarm("py", 2, &[])];

    let addresses = |ids: serde_json::Value| {
        Vec::from_iter(ids.as_object().unwrap().keys().map(|id| id[..3].to_owned()))
    };
    assert_eq!(
        addresses(
            ours.ask("-G kernel:Linux test.ping --static")
                .exits(0)
                .json()
        ),
        ["rs0", "rs1"]
    );
    assert_eq!(
        addresses(ours.ask("run mine.get * network.ip_addrs").json()),
        ["py0", "py1", "rs0", "rs1"]
    );
    assert_eq!(
        python.ask("salt", &theirs, "py0* test.ping -t 60"),
        json!({"py0.ams1.example.com": true})
    );
    assert_eq!(
        python.peer(
            "call",
            &theirs,
            &[r#"("fetch", "mine", "rs1.fra2.example.com")"#]
        ),
        json!(["{'network.ip_addrs': ['10.0.0.1']}"])
    );
    ours.ask("run cache.prune no_key=True")
        .fails(64, "would remove their minions too");
    ours.accept("py0.ams1.example.com");
    ours.run(&["key", "-y", "-d", "py0*"])
        .exits(0)
        .says("a Python master may need it");
    assert_eq!(count(&ours.ask("run cache.list grains")), 4);

    // Without `preserve_minion_cache`, Salt purges every id that it has no key for.
    let mut salt_key = python.program("salt-key");
    crate::support::Run::of(
        salt_key
            .arg("-c")
            .arg(theirs.path(""))
            .args(["-y", "-d", "py1*"]),
    )
    .exits(0);
    daemon.comes_to_say("asking for the grains of rs");
    eventually(|| Some(ours.ask("-G kernel:Linux")).filter(|run| count(run) < 2));
}
