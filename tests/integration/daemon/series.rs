//! Each series of Python minion, on each transport, through all that a master does for it.

use std::fs;

use rustix::process::Signal;

use super::{ALL_THREE, ALL_TRUE, three_series};
use crate::support::{Daemon, Master, Minion, eventually};

#[test]
#[ignore = "needs Python Salt"]
fn on_zeromq() {
    whole_life("transport: zeromq");
}

#[test]
#[ignore = "needs Python Salt"]
fn on_tcp() {
    whole_life("transport: tcp");
}

fn whole_life(settings: &str) {
    let master = Master::new(settings);
    master.set("master_sign_pubkey: True\nnodegroups: {fronts: 'G@roles:web and not mid'}\nfile_buffer_size: 100000");
    let daemon = master.start();
    let signer = fs::read_to_string(master.path("pki/master_sign.pub")).unwrap();
    master.write("signer.pub", signer);
    let checks = format!(
        "verify_master_pubkey_sign: True\nalways_verify_signature: True\nsign_pub_messages: True\n\
         master_sign_key_name: {}\n",
        master.path("signer").display()
    );
    let settings = [
        "grains: {roles: [web], motd: Hello World, '@odd': x}\nzmq_filtering: True",
        "grains: {roles: [web, db]}\nencryption_algorithm: OAEP-SHA224\nsigning_algorithm: PKCS1v15-SHA224",
        "grains: {roles: [db], url: 'http://repo:8080/a'}",
    ];
    let settings = settings.map(|own| checks.clone() + own);
    let minions = three_series(&master, settings.each_ref().map(String::as_str));

    master.ask("* test.ping").exits(0).prints_lines(&ALL_TRUE);
    master.ask("run manage.alived").answers(ALL_THREE);
    targets_reach_the_right_minions(&master);
    files_are_served(&master, &minions);

    // Deleting the key of anyone who has signed in changes the key that seals jobs.
    drop(crate::support::Impostor::enrol(&master, "gone", 1));
    master.run(&["key", "-y", "-d", "gone"]).exits(0);
    daemon.comes_to_say("rotated the key");
    master
        .ask("* test.ping -t 30")
        .exits(0)
        .prints_lines(&ALL_TRUE);

    let sent = master.ask(
        "--async * cmd.run until\ttest\t-e\t$GO;do\tsleep\t0.1;done;echo\tlate python_shell=True"
            .replace("$GO", master.path("go").to_str().unwrap())
            .as_str(),
    );
    let look_up = format!(
        "run jobs.lookup_jid {}",
        sent.json()["jid"].as_str().unwrap()
    );
    eventually(|| {
        Some(master.ask("run jobs.active")).filter(|run| {
            run.json()
                .as_object()
                .unwrap()
                .values()
                .all(|job| job["Running"].as_array().unwrap().len() < 3)
        })
    });
    crash(&master, daemon, &minions[1]);
    let _daemon = master.start();
    master.comes_to("run manage.alived", ALL_THREE);
    master.write("go", "");
    master.comes_to(&look_up, r#"{"mid": "late", "new": "late", "old": "late"}"#);
    master
        .ask("* test.ping -t 30")
        .exits(0)
        .prints_lines(&ALL_TRUE);
}

/// On TCP, Salt's 3007 minion can spin for ever if its first try to reconnect succeeds, as it does
/// on the port of a master that is not quite dead, or of the next one.
fn crash(master: &Master, daemon: Daemon, salt_3007: &Minion) {
    if master.config().text("transport").unwrap().as_deref() != Some("tcp") {
        return drop(daemon);
    }
    let process = salt_3007.process();
    process.signal(Signal::STOP);
    drop(daemon);
    process.signal(Signal::CONT);
    process.comes_to_say("Trying to tune in to next master");
}

fn targets_reach_the_right_minions(master: &Master) {
    let cases: [(&[&str], &str); 9] = [
        (&["-G", "roles:web"], "mid old"),
        (&["-G", "motd:Hello World"], "old"),
        (&["-G", "@odd:x"], "old"),
        (&["-G", "url|http://repo:8080/a", "--delimiter=|"], "new"),
        (&["-P", "roles:(db|x)"], "mid new"),
        (&["-N", "fronts"], "old"),
        (
            &["-C", "not G@roles:web or ( E@o.d and S@127.0.0.0/8 )"],
            "new old",
        ),
        (&["-E", "n.w|mid"], "mid new"),
        (&["-L", "old,new"], "new old"),
    ];
    for (target, expected) in cases {
        let run = master
            .run(&[target, &["test.ping", "--static", "--out=json"]].concat())
            .exits(0);
        let ids = Vec::from_iter(run.json().as_object().unwrap().keys().cloned());
        assert_eq!(ids.join(" "), expected, "{target:?}");
    }
}

fn files_are_served(master: &Master, minions: &[Minion; 3]) {
    let binary =
        Vec::from_iter((0..350_000u32).map(|n| (n.wrapping_mul(2_654_435_761) >> 24) as u8));
    master.write("dev/blob", &binary);
    master.write("files/_modules/demo.py", "def hello():\n    return 'hi'\n");
    master.write(
        "files/_grains/rack.py",
        "def rack():\n    return {'rack': 'r7'}\n",
    );
    let synced = master.ask("* saltutil.sync_all --static").exits(0).json();
    assert_eq!(synced["old"]["modules"][0], "modules.demo");
    master.comes_to(
        "-G rack:r7 demo.hello --static",
        r#"{"mid": "hi", "new": "hi", "old": "hi"}"#,
    );
    for (id, minion) in ["old", "mid", "new"].into_iter().zip(minions) {
        let copy = minion.path("copy");
        master
            .ask(&format!(
                "{id} cp.get_file salt://blob?saltenv=dev {}",
                copy.display()
            ))
            .exits(0);
        assert!(fs::read(copy).unwrap() == binary, "{id}");
    }
    master
        .ask("* cp.get_file_str salt://missing --static")
        .prints(r#"{"mid": false, "new": false, "old": false}"#);
}
