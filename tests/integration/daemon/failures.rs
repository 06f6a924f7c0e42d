//! What the master could not do, or does not do, is never answered as if it had.

use std::fs;
use std::process::Command;

use rustix::process::Signal;
use salt_rs_wire::Nonce;

use crate::support::{Impostor, Master, Minion, Process, Python, Run, eventually, key_pair};

#[test]
#[ignore = "needs redis-server"]
fn a_change_to_the_mine_that_is_not_stored_fails_each_time_that_it_is_sent() {
    let master = Master::on_redis("cache.layout: 3008");
    let _daemon = master.start();
    let minion = Minion::ours(&master, "web1", "");
    let mut peer = Impostor::enrol(&master, "web2", 4);
    for name in ["kept", "other"] {
        (minion.call(&format!("mine.send {name} mine_function=test.ping"))).exits(0);
    }

    master.configure_redis("maxmemory", "1");
    minion.call("mine.send test.echo text=lost").exits(1);
    master.ask("web1 mine.delete kept").exits(1);
    let nonce = Nonce::generate();
    let request = peer.request("_mine", "data: {a: 1}", nonce);
    assert_eq!(peer.send(&request, nonce), "bad load");
    master.configure_redis("maxmemory", "0");
    assert_eq!(peer.send(&request, nonce), "False");
    (master.ask("run mine.get * kept,a,test.echo")).answers(r#"{"kept": {"web1": true}}"#);
}

#[test]
fn the_return_of_a_call_is_stored_once_or_refused_each_time() {
    let master = Master::new("");
    let _daemon = master.start();
    let mut web = Impostor::enrol(&master, "web1", 1);
    let mut send_twice = || {
        let nonce = Nonce::generate();
        let request = web.request("_return", "{jid: req, fun: test.echo, return: 1}", nonce);
        [0, 1].map(|_| web.send(&request, nonce))
    };
    master.write("cache/jobs", "a file in the folder's place");
    assert_eq!(send_twice(), ["bad load"; 2]);
    fs::remove_file(master.path("cache/jobs")).unwrap();
    assert_eq!(send_twice(), ["None"; 2]);
    let jobs = master.ask("run jobs.list_jobs").json();
    assert_eq!(jobs.as_object().unwrap().len(), 1);
}

/// Makes `fsync` fail while the file that `FAILING_DISK` names exists.
const FAILING_DISK: &str = "
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>
int fsync(int file) {
    if (access(getenv(\"FAILING_DISK\"), F_OK) != 0) return fdatasync(file);
    errno = EIO;
    return -1;
}";

#[test]
fn a_return_is_acknowledged_only_once_it_is_synced() {
    let master = Master::new("");
    master.write("disk.c", FAILING_DISK);
    let mut compile = Command::new("cc");
    compile.args(["-shared", "-fPIC", "disk.c", "-o", "disk.so"]);
    Run::of(compile.current_dir(master.path(""))).exits(0);
    master.write("pki/master.pem", key_pair(0).to_pem().unwrap());
    let mut command = master.command(&["master", "-l", "info"]);
    command.env("LD_PRELOAD", master.path("disk.so"));
    let daemon = Process::start(command.env("FAILING_DISK", master.path("failing")));
    daemon.comes_to_say("listening on");
    let mut web = Impostor::enrol(&master, "web1", 1);
    let jid = master.ask("web1 test.echo --async").json()["jid"].clone();
    let result = format!("{{jid: {jid}, return: done}}");

    master.write("failing", "");
    assert_eq!([0, 1].map(|_| web.ask("_return", &result)), ["bad load"; 2]);
    fs::remove_file(master.path("failing")).unwrap();

    // A power cut can leave the name of a file without its contents.
    let mut find = Command::new("find");
    find.arg(master.path("cache/jobs"))
        .args(["-name", "return.p"]);
    fs::write(Run::of(&mut find).stdout.trim_end(), "").unwrap();
    assert_eq!(web.ask("_return", &result), "None");
    let look_up = format!("run jobs.lookup_jid {}", jid.as_str().unwrap());
    master.ask(&look_up).answers(r#"{"web1": "done"}"#);
}

#[test]
#[ignore = "needs Python Salt"]
fn a_python_minion_gets_nothing_that_no_setting_allows_and_can_revoke_its_key() {
    let master = Master::new("timeout: 60");
    let _daemon = master.start();
    let minion = Minion::enrolled(&master, Python::Salt3008, "web1", "");
    minion.wait_until_ready();
    let push = format!("web1 cp.push {}", minion.path("minion").display());
    master.ask(&push).prints(r#"{"web1": false}"#);
    for line in ["publish.publish * test.ping", "publish.runner manage.up"] {
        master
            .ask(&format!("web1 {line}"))
            .prints(r#"{"web1": {}}"#);
    }

    master.ask("web1 saltutil.revoke_auth --async").exits(0);
    eventually(|| master.path("pki/minions/web1").exists().then_some("a key"));
    master.comes_to("run cache.list grains", "[]");
}

#[test]
fn a_minion_revokes_only_its_own_key_and_only_if_that_is_allowed() {
    for (settings, load, answer, keys, cached) in [
        ("", "{}", "True", r#"["db1"]"#, "[]"),
        (
            "",
            "preserve_minion_cache: true",
            "True",
            r#"["db1"]"#,
            r#"["web1"]"#,
        ),
        (
            "allow_minion_key_revoke: False",
            "{}",
            "bad load",
            r#"["db1", "web1"]"#,
            r#"["web1"]"#,
        ),
    ] {
        let master = Master::new(settings);
        let daemon = master.start();
        master.accept("db1");
        let mut web = Impostor::enrol(&master, "web1", 1);
        web.report_grains("{}");
        assert_eq!(web.ask("revoke_auth", load), answer);
        daemon.stop();
        master.ask("*").answers(keys);
        master.ask("run cache.list grains").answers(cached);
    }
}

#[test]
fn a_bad_target_fails_mine_get() {
    let master = Master::new("");
    let _daemon = master.start();
    let mut web = Impostor::enrol(&master, "web1", 1);
    for target in ["'a and', tgt_type: compound", "a, tgt_type: grians"] {
        let load = format!("{{tgt: {target}, fun: address}}");
        assert_eq!(web.ask("_mine_get", &load), "bad load");
    }
}

#[test]
fn a_return_that_comes_after_its_job_has_expired_is_stored() {
    let master = Master::new("keep_jobs_seconds: 1");
    let _daemon = master.start();
    let mut web = Impostor::enrol(&master, "web1", 1);
    let jid = master.ask("web1 test.sleep 9 --async").json()["jid"].clone();
    let jid = jid.as_str().unwrap();
    master.comes_to("run jobs.list_jobs", "{}");
    // The return expires within a second too.
    eventually(|| {
        web.answer(jid, "late");
        let found = master.ask(&format!("run jobs.lookup_jid {jid}")).json();
        (found["web1"] != "late").then_some(found)
    });
}

#[test]
fn a_damaged_mine_of_a_connected_minion_fails_mine_get_until_it_is_sent_again() {
    let master = Master::new("cache.layout: 3008");
    let _daemon = master.start();
    let mut web = Impostor::enrol(&master, "web1", 1);
    let mut jobs = web.subscribe(&master);
    web.report_grains("{}");
    master.put("mine", "web1", &b"\xc1"[..]);
    let query = "{tgt: 'web*', fun: address}";
    assert_eq!(web.ask("_mine_get", query), "bad load");
    (master.ask("run mine.get web* address")).fails(1, "mine is unreadable");
    web.job(&mut jobs, "mine.update");
    web.ask("_mine", "data: {address: 1}");
    assert_eq!(web.ask("_mine_get", query), "{'web1': 1}");
}

#[test]
#[ignore = "needs redis-server"]
fn a_change_to_the_mine_that_is_under_way_does_not_outlive_its_key() {
    let master = Master::on_redis("cache.layout: 3008\ncache.timeout: 60");
    let daemon = master.start();
    let mut web = Impostor::enrol(&master, "web1", 1);
    web.report_grains("{}");
    master.server().signal(Signal::STOP);
    // They are made one after the other, so the purge lands among them.
    let _senders = [(); 8].map(|()| {
        let mut sender = Impostor::enrol(&master, "web1", 1);
        sender.begin("_mine", "data: {address: 1}", Nonce::generate());
        sender
    });
    master.run(&["key", "-y", "-d", "web1"]).exits(0);
    master.server().signal(Signal::CONT);
    master.comes_to("run cache.list grains", "[]");
    daemon.stop();
    master.ask("run cache.list mine").answers("[]");
}
