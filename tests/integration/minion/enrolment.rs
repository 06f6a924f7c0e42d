//! Keys, and lists of masters.

use std::fs;

use super::send;
use crate::support::{Master, Minion, key_pair};

const ANSWERS: &str = r#"{"web1": true}"#;

fn finger(master: &Master, state: &str, id: &str) -> String {
    master.ask("key -F").json()[state][id]
        .as_str()
        .unwrap()
        .into()
}

#[test]
fn pending_and_refused_keys_give_the_command_that_mends_them() {
    let master = Master::new("");
    let mut minion = Minion::new(&master, None, "web1", "");
    minion
        .call("test.ping")
        .fails(69, "cannot reach the master at 127.0.0.1:")
        .says("add --local");
    minion.start();
    minion
        .process()
        .comes_to_say("Trying again until it answers");
    let _daemon = master.start();
    minion
        .process()
        .comes_to_say("has not accepted the key of web1 yet");
    let pending = format!(
        "shows {}, run 'salt-rs key -a web1'",
        finger(&master, "minions_pre", "web1")
    );
    minion.call("test.ping").fails(2, &pending);

    master.run(&["key", "-y", "-r", "web1"]).exits(0);
    let ended = minion.process.take().unwrap().finish().exits(77);
    assert_eq!(ended.stderr.matches(&pending).count(), 1, "{ended:#?}");
    let last = ended.stderr.lines().last().unwrap();
    assert!(
        last.contains("stopping: the master")
            && last.contains(&finger(&master, "minions_rejected", "web1")),
        "{last}"
    );
    let mend = last
        .rsplit("'salt-rs ")
        .next()
        .unwrap()
        .trim_end_matches('\'');
    master.ask(&format!("{mend} -y")).exits(0);
    minion.start();
    master.comes_to("web1 test.ping", ANSWERS);
}

#[test]
fn a_changed_master_key_is_refused_until_the_pin_is_removed() {
    let master = Master::new("");
    let daemon = master.start();
    let minion = Minion::ours(&master, "web1", "");
    let old = finger(&master, "local", "master.pub");
    drop(daemon);
    fs::remove_file(master.path("pki/master.pub")).unwrap();
    master.write("pki/master.pem", key_pair(4).to_pem().unwrap());
    let _daemon = master.start();

    let new = finger(&master, "local", "master.pub");
    let pin = minion.path("pki/minion_master.pub");
    minion
        .process()
        .comes_to_say(&format!("it was {old}, and is now {new}"));
    minion
        .call("test.ping")
        .fails(77, &format!("run this here: rm {}", pin.display()));
    fs::remove_file(&pin).unwrap();
    master.comes_to("web1 test.ping", ANSWERS);

    minion.write("minion.d/test.conf", &format!("master_finger: '{old}'"));
    minion.call("test.ping").fails(
        77,
        &format!("has the key {new}, and master_finger is {old}"),
    );
    minion.write("minion.d/test.conf", &format!("master_finger: '{new}'"));
    minion.call("test.ping").gives("true");
}

#[test]
fn a_signing_key_vouches_for_a_master() {
    let master = Master::new("master_sign_pubkey: True");
    let _daemon = master.start();
    let minion = Minion::ours(&master, "web1", "");
    minion.write("minion.d/test.conf", "verify_master_pubkey_sign: True");
    minion
        .call("test.ping")
        .fails(78, "copy the master's master_sign.pub");
    minion.write("pki/minion_master.pub", &key_pair(4).public().to_pem());
    minion.write("pki/master_sign.pub", &key_pair(4).public().to_pem());
    minion.call("test.ping").fails(77, "which is not signed by");
    fs::copy(
        master.path("pki/master_sign.pub"),
        minion.path("pki/master_sign.pub"),
    )
    .unwrap();
    minion.call("test.ping").gives("true");
}

pub(super) fn two_masters(settings: &str) -> ([Master; 2], String) {
    let masters = [(); 2].map(|()| Master::new("auto_accept: True"));
    let [a, b] = masters.each_ref().map(|master| master.request_port);
    (
        masters,
        format!("master: ['127.0.0.1:{a}', 'localhost:{b}']\npublish_port: ~\n{settings}"),
    )
}

#[test]
fn a_minion_fails_over_with_its_returns_and_fails_back() {
    let ([first, second], settings) =
        two_masters("master_type: failover\nmaster_failback: True\nmaster_failback_interval: 1");
    let daemon = first.start();
    let _standby = second.start();
    let _minion = Minion::ours(&first, "web1", &settings);
    second.ask("run manage.alived").prints("[]");
    let go = first.path("go").display().to_string();
    let jid = send(
        &first,
        &[
            "web1",
            "cmd.run",
            &format!("until test -e {go}; do sleep 0.1; done; echo done"),
        ],
    );
    first.ask("web1 test.ping").answers(ANSWERS);

    drop(daemon);
    second.comes_to("-G kernel:Linux test.ping", ANSWERS);
    first.write("go", "");
    second.comes_to(&format!("run jobs.lookup_jid {jid}"), r#"{"web1": "done"}"#);
    let _daemon = first.start();
    first.comes_to("web1 test.ping", ANSWERS);
    second.comes_to("run manage.alived", "[]");
}

#[test]
fn a_plain_list_means_every_master_at_once() {
    let (masters, settings) = two_masters("");
    let _daemons = masters.each_ref().map(Master::start);
    let _minion = Minion::ours(&masters[0], "web1", &settings);
    masters
        .iter()
        .for_each(|master| master.comes_to("-G kernel:Linux test.ping", ANSWERS));
}
