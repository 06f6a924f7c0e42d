//! What becomes of a key that a minion offers.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use salt_rs_model::HashType;
use salt_rs_wire::Role;
use salt_rs_wire::sign_in::Outcome;

use crate::settings::utf16;
use crate::support::{
    Connection, Impostor, Master, Minion, Process, Python, eventually, key_pair, packed,
};

fn offer_with(master: &Master, id: &str, key: usize, grains: &str) -> String {
    match Connection::open(master, Role::Requester).sign_in(
        id,
        key_pair(key),
        Some(&packed(grains)),
    ) {
        Outcome::Accepted(_) => "Accepted".into(),
        Outcome::Refused(why) => format!("{why:?}"),
        other => panic!("{other:?}"),
    }
}

fn offer(master: &Master, id: &str, key: usize) -> String {
    offer_with(master, id, key, "{}")
}

/// The accepted, denied, pending and rejected ids.
fn keys(master: &Master) -> [String; 4] {
    let listing = master.ask("key").exits(0).json();
    [
        "minions",
        "minions_denied",
        "minions_pre",
        "minions_rejected",
    ]
    .map(|folder| {
        Vec::from_iter(
            listing[folder]
                .as_array()
                .unwrap()
                .iter()
                .map(|id| id.as_str().unwrap()),
        )
        .join(" ")
    })
}

#[test]
#[ignore = "needs Python Salt"]
fn a_new_minion_waits_until_an_operator_accepts_it() {
    let master = Master::new("");
    let _daemon = master.start_as_it_is();
    let mut minion = Minion::new(&master, Python::Salt3008, "web1", "");
    minion.start();
    master.comes_to("key -l un", r#"{"minions_pre": ["web1"]}"#);
    let fingerprints = master.ask("key -F").json();
    assert_eq!(
        fingerprints["minions_pre"]["web1"],
        minion.call("--local key.finger").json()["local"]
    );
    master.run(&["key", "-y", "-a", "web1"]).exits(0);
    minion.wait_until_ready();
    master
        .ask("-G kernel:Linux key.finger_master")
        .answers(&format!(
            r#"{{"web1": {}}}"#,
            fingerprints["local"]["master.pub"]
        ));

    // `salt-call` shares the daemon's id and session, and its returns are kept too.
    assert_eq!(
        minion.call("test.echo called").exits(0).json()["local"],
        "called"
    );
    master
        .ask("run jobs.list_jobs search_function=test.echo")
        .shows(r#""Target": "web1""#);
    master.ask("web1 test.ping").answers(r#"{"web1": true}"#);
}

#[test]
#[ignore = "needs Python Salt"]
fn a_fleet_carries_on_from_a_python_master_and_back() {
    for python in [Python::Salt3006, Python::Salt3008] {
        let master = Master::new("auto_accept: True\nworker_threads: 3");
        python.ask("salt-key", &master, "-L");
        let start_python =
            || Process::start(python.program("salt-master").arg("-c").arg(master.path("")));
        let theirs = start_python();
        let mut minion = Minion::new(&master, python, "web1", "grains: {role: web}");
        minion.start();
        minion.wait_until_ready();
        assert_eq!(
            python.ask("salt", &master, "web1 test.echo before -t 30")["web1"],
            "before"
        );
        drop(theirs);

        eventually(|| std::net::TcpStream::connect(("127.0.0.1", master.request_port)).ok());
        let ours = master.start_as_it_is();
        master.ask("-G role:web").answers(r#"["web1"]"#);
        master.comes_to("run manage.alived", r#"["web1"]"#);
        master
            .ask("-G role:web test.echo after")
            .answers(r#"{"web1": "after"}"#);
        let jobs = master
            .ask("run jobs.list_jobs search_function=test.echo")
            .exits(0)
            .json();
        let jids = Vec::from_iter(jobs.as_object().unwrap().keys());
        master
            .ask(&format!("run jobs.lookup_jid {}", jids[0]))
            .answers(r#"{"web1": "before"}"#);
        ours.stop();

        assert_eq!(
            python.ask(
                "salt-run",
                &master,
                "jobs.list_jobs search_function=test.echo"
            ),
            jobs
        );
        assert_eq!(
            python.ask("salt-run", &master, &format!("jobs.lookup_jid {}", jids[1]))["web1"],
            "after"
        );
    }
}

#[test]
fn each_state_gives_salts_answer() {
    let master = Master::new("");
    let daemon = master.start();
    assert_eq!(
        [1, 1, 2].map(|key| offer(&master, "web1", key)),
        ["Pending", "Pending", "Refused"]
    );
    assert_eq!(keys(&master), ["", "web1", "web1", ""]);
    master.run(&["key", "-y", "-a", "web1"]).exits(0);
    assert_eq!(
        [1, 3, 1].map(|key| offer(&master, "web1", key)),
        ["Accepted", "Refused", "Accepted"]
    );

    let [accepted, denied] = [1, 3].map(|key| key_pair(key).public().fingerprint(HashType::SHA256));
    let listing = master.run(&["key"]).exits(0).stderr;
    for explanation in [listing, daemon.stderr()] {
        for part in [
            "web1 is both accepted and denied",
            &accepted,
            &denied,
            "key -d web1 --only denied",
        ] {
            assert!(explanation.contains(part), "no {part} in {explanation}");
        }
    }
    master
        .run(&["key", "-y", "-a", "web1", "--only", "denied"])
        .exits(0);
    assert_eq!(
        [3, 1].map(|key| offer(&master, "web1", key)),
        ["Accepted", "Refused"]
    );
    master
        .run(&["key", "-y", "-r", "web1", "--include-accepted"])
        .exits(0);
    assert_eq!(offer(&master, "web1", 3), "Refused");
    assert_eq!(keys(&master), ["", "web1", "", "web1"]);
}

#[test]
fn a_pre_seeded_key_works_however_it_was_saved_and_whenever() {
    let master = Master::new("");
    let daemon = master.start();
    assert_eq!(offer(&master, "late", 1), "Pending");
    let pem = key_pair(1).public().to_pem();
    let files = [
        ("late", pem.clone()),
        ("bare", pem.trim().into()),
        ("dos", format!("\u{feff}{}\r\n", pem.replace('\n', "\r\n"))),
    ];
    for (id, text) in files {
        master.write(&format!("pki/minions/{id}"), text);
        assert_eq!(offer(&master, id, 1), "Accepted", "{id}");
    }
    master.write("pki/minions/wide", utf16(&pem));
    assert_eq!(offer(&master, "wide", 1), "Accepted");
    // A refusal would shut the minion down.
    master.write("pki/minions/cut", &pem[..100]);
    assert_eq!(offer(&master, "cut", 1), "Pending");
    daemon.comes_to_say("minions/cut: it is not an RSA key");
    assert_eq!(keys(&master), ["bare cut dos late wide", "", "", ""]);
}

#[test]
fn rules_accept_and_reject_new_keys() {
    let master =
        Master::new("autosign_file: sign\nautoreject_file: reject\nautosign_grains_dir: known");
    let files = [
        ("sign", "\u{feff}web*\r\n\r\n# db1\r\n  db\\d\\d \r\n"),
        ("reject", "web-test*"),
        ("known/uuid", "# x\nabc\n"),
    ];
    for (name, text) in files {
        master.write(name, text);
        fs::set_permissions(master.path(name), fs::Permissions::from_mode(0o644)).unwrap();
    }
    master.write("pki/minions_autosign/once", "");
    let daemon = master.start();
    for id in ["web1", "db1", "db22", "web-test1", "once"] {
        offer(&master, id, 1);
    }
    assert_eq!(
        offer_with(&master, "guess", 1, "{uuid: '# x', ../sign: 'web*'}"),
        "Pending"
    );
    assert_eq!(offer_with(&master, "knows", 1, "{uuid: abc}"), "Accepted");
    assert_eq!(
        keys(&master),
        ["db22 knows once web1", "", "db1 guess", "web-test1"]
    );
    assert!(!master.path("pki/minions_autosign/once").exists());
    // No rule replaces an accepted key.
    assert_eq!(offer(&master, "web1", 2), "Refused");

    fs::set_permissions(master.path("reject"), fs::Permissions::from_mode(0o666)).unwrap();
    assert_eq!(offer(&master, "web-test2", 1), "Pending");
    daemon.comes_to_say("other users can write it");
}

#[test]
fn a_reject_list_that_cannot_be_judged_lets_no_key_through() {
    let master = Master::new("auto_accept: True\nautoreject_file: reject");
    let daemon = master.start();
    assert_eq!(offer(&master, "first", 1), "Pending");
    daemon.comes_to_say("reject: No such file");

    let long = "a".repeat(60);
    let cases: [(&[u8], &str, &str); 11] = [
        (br"(a|aa)*(?=b)\1|a+", &long, "Pending"),
        (b"# old\ntest(1|2", "test1", "Pending"),
        (b"test(1|2\ntest?", "test2", "Refused"),
        (b"caf\xe9", "cafe", "Pending"),
        (&utf16("x\r\nbad.*\r\n"), "bad1", "Refused"),
        (b"x\rbad*\r", "bad2", "Refused"),
        (b"evil[0-9.*", "evil1", "Pending"),
        (b"old\nb\0a\0d\09\0\r\0\n\0", "bad9", "Pending"),
        (b"*.test\n[ab]\nad.", "bad3", "Accepted"),
        (b"*.test", "a.test", "Refused"),
        (b"", "first", "Accepted"),
    ];
    for (list, id, answer) in cases {
        master.write("reject", list);
        fs::set_permissions(master.path("reject"), fs::Permissions::from_mode(0o644)).unwrap();
        assert_eq!(offer(&master, id, 1), answer, "{id}");
    }
    daemon.comes_to_say("reject, line 1: this regex backtracks");
    daemon.comes_to_say("reject, line 2: ");
    master.write("reject", "*.test\ntest(1|2");
    master.ask("check").exits(1).shows("reject, line 2: ");
}

#[test]
fn max_minions_counts_those_that_are_connected() {
    let master = Master::new("auto_accept: True\nmax_minions: 1");
    let _daemon = master.start();
    let mut first = Impostor::enrol(&master, "web1", 1);
    first.report_grains("{}");
    assert_eq!(
        [offer(&master, "web2", 2), offer(&master, "web1", 1)],
        ["Full", "Accepted"]
    );
    drop(first);
    eventually(|| Some(offer(&master, "web2", 2)).filter(|answer| answer != "Accepted"));
}
