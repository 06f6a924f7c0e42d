//! Settings that are obeyed, or named in the log.

use super::send;
use crate::support::{Master, Minion, eventually, key_pair};

const ANSWERS: &str = r#"{"web1": true}"#;

#[test]
fn folders_can_be_named_by_the_id() {
    let master = Master::new("");
    let _daemon = master.start();
    let settings = "append_minionid_config_dirs: [pki_dir, cachedir, pidfile]";
    let mut minion = Minion::new(&master, None, "web1", settings);
    minion.write("pki/web1/minion.pem", &key_pair(1).to_pem().unwrap());
    master.write("pki/minions/web1", key_pair(1).public().to_pem());
    minion.start();
    master.comes_to("web1 test.ping", ANSWERS);
    minion.call("test.ping").gives("true");
    for made in [
        "cache/web1/salt-rs/lock",
        "var/run/salt/web1/salt-minion.pid",
    ] {
        assert!(minion.path(made).is_file(), "{made}");
    }
    assert!(!minion.path("pki/minion.pem").exists());

    minion.write(
        "minion.d/test.conf",
        "append_minionid_config_dirs: [default_include]",
    );
    minion
        .call("test.ping")
        .fails(78, "does not support default_include");
}

#[test]
fn without_pub_ret_a_job_runs_and_its_return_stays_here() {
    let master = Master::new("");
    let _daemon = master.start();
    let minion = Minion::ours(&master, "web1", "pub_ret: False");
    let ran = master.path("ran");
    let jid = send(
        &master,
        &["web1", "cmd.run", &format!("touch {}", ran.display())],
    );
    // The journal's file is emptied when the job is over.
    let record = minion.path("cache/salt-rs/jobs").join(&jid);
    eventually(|| (!record.metadata().is_ok_and(|file| file.len() == 0)).then_some("not over"));
    assert!(ran.exists());
    master
        .ask(&format!("run jobs.lookup_jid {jid}"))
        .prints("{}");
}

#[test]
fn what_the_pillar_asks_for_in_vain_is_named_in_the_log() {
    let master = Master::new("");
    master.write("pillars/top.sls", "base: {'*': [extras]}");
    master.write(
        "pillars/extras.sls",
        "schedule: {enabled: True, backup: {function: cmd.run, args: [secret]}}",
    );
    let _daemon = master.start();
    let minion = Minion::ours(&master, "web1", "");
    minion.process().comes_to_say(
        "'schedule' in the pillar is ignored, because salt-rs does not support the scheduler without Python Salt: backup",
    );
    master.write("pillars/extras.sls", "beacons: {inotify: []}");
    master.ask("web1 saltutil.refresh_pillar").answers(ANSWERS);
    minion
        .process()
        .comes_to_say("does not support beacons without Python Salt: inotify");
    assert!(!minion.process().stderr().contains("secret"));
}

#[test]
fn a_masterless_minion_has_the_pillar_of_its_config_under_that_of_its_files() {
    let (files, minion) = super::masterless("pillar: {app: {port: 1, user: a}, 5: five}");
    files.write("pillars/top.sls", "base: {'*': [app]}");
    files.write("pillars/app.sls", "app: {port: 2}");
    (minion.call("pillar.get app")).gives(r#"{"port": 2, "user": "a"}"#);
    minion.call("pillar.raw 5").gives(r#""five""#);
    minion.write("minion.d/off.conf", "ssh_merge_pillar: False");
    minion.call("pillar.get app").gives(r#"{"port": 2}"#);
}
