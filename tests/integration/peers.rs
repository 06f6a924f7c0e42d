//! What minions ask of each other and of the master: `publish.*`, `cp.push` and `minionfs`.

use std::fs;
use std::os::unix::fs::symlink;

use salt_rs_wire::Nonce;
use serde_json::json;

use crate::support::{Impostor, Master, Minion, Python};

const SETTINGS: &str = "\
peer: {'web1$': [ca: [x509.sign_remote_certificate, 'test.(arg|echo)$']]}
peer_run: {'web1$': [manage.up, cache.export]}
file_recv: True
fileserver_backend: [roots, minionfs]
minionfs_mountpoint: salt://pushed
minionfs_blacklist: [ca]
";

fn asks_and_pushes(python: Option<Python>) {
    let master = Master::new(SETTINGS);
    let daemon = master.start();
    let ca = Minion::ours(&master, "ca", "");
    let web = Minion::accepted(&master, python, "web1", "");
    let call = |line: &str| web.call(line).json()["local"].take();
    let arguments = call(r#"publish.publish ca test.arg arg=[1,"k=[2]"]"#)["ca"].take();
    assert_eq!(arguments["args"], json!([1]));
    assert_eq!(
        [&arguments["kwargs"]["k"], &arguments["kwargs"]["__pub_id"]],
        [&json!([2]), &json!("web1")]
    );
    assert_eq!(call("publish.publish * test.echo hi"), json!({}));
    daemon.comes_to_say("the minion web1 may not run test.echo on '*'");
    assert_eq!(call("publish.runner manage.up arg=tgt=ca"), json!(["ca"]));
    assert!(
        call("publish.runner cache.export")
            .as_str()
            .unwrap()
            .contains("only for the command line")
    );
    let jobs = master
        .ask("run jobs.list_jobs search_function=test.*")
        .json();
    let users = Vec::from_iter(jobs.as_object().unwrap().values().map(|job| &job["User"]));
    assert_eq!(users, [&json!("minion:web1"); 2]);

    let text = "line\n".repeat(500_000);
    for minion in [&web, &ca] {
        minion.write("log", &text);
        let push = format!(
            "cp.push {} upload_path=/var/log",
            minion.path("log").display()
        );
        assert_eq!(minion.call(&push).json()["local"], true);
    }
    assert!(fs::read_to_string(master.path("cache/minions/web1/files/var/log")).unwrap() == text);
    master
        .ask("run fileserver.file_list")
        .answers(r#"["pushed/web1/var/log"]"#);
    assert!(call("cp.get_file_str salt://pushed/web1/var/log") == text);
    assert_eq!(call("cp.get_file_str salt://pushed/ca/var/log"), false);
    master.ask("-G id:ca").exits(0).prints(r#"["ca"]"#);
}

#[test]
fn our_minion_asks_and_pushes() {
    asks_and_pushes(None);
}

#[test]
#[ignore = "needs Python Salt"]
fn salts_minion_asks_and_pushes() {
    asks_and_pushes(Some(Python::Salt3006));
}

#[test]
#[ignore = "needs Python Salt"]
fn a_certificate_is_signed_by_another_minion_under_its_policy() {
    let master = Master::new(SETTINGS);
    let _daemon = master.start();
    let mut ca = Minion::accepted(&master, Python::Salt3008, "ca", "");
    let (key, certificate) = (ca.path("ca.key"), ca.path("ca.crt"));
    let (key, certificate) = (key.display(), certificate.display());
    let pair = rcgen::generate_simple_self_signed(["ca".into()]).unwrap();
    ca.write("ca.key", &pair.signing_key.serialize_pem());
    ca.write("ca.crt", &pair.cert.pem());
    let signer = format!("signing_private_key: {key}, signing_cert: {certificate}");
    let policies = format!("{{web: [minions: 'web*', {signer}], db: [minions: 'db*', {signer}]}}");
    ca.write(
        "minion.d/ca.conf",
        &format!("x509_signing_policies: {policies}"),
    );
    ca.start();
    ca.wait_until_ready();
    let web = Minion::accepted(&master, Python::Salt3008, "web1", "");
    let sign = |policy| {
        web.call(&format!(
            "x509.create_certificate ca_server=ca signing_policy={policy} private_key={key} CN=web1"
        ))
    };
    sign("web").exits(0).shows("BEGIN CERTIFICATE");
    sign("db").says("not permitted");
}

#[test]
fn a_request_that_is_sent_again_publishes_once() {
    let master = Master::new("peer: {'.*': ['.*']}");
    let _daemon = master.start();
    let mut web = Impostor::enrol(&master, "web1", 1);
    let nonce = Nonce::generate();
    let request = web.request("minion_pub", "{tgt: '*', fun: once, arg: []}", nonce);
    let answer = web.send(&request, nonce);
    assert!(answer.contains("'minions': ['web1']"), "{answer}");
    assert_eq!(web.send(&request, nonce), answer);
    assert_eq!(master.jobs().len(), 1);
}

#[test]
fn cve_2024_38824_an_upload_stays_in_its_minions_folder_and_within_the_limit() {
    let master =
        Master::new("file_recv: True\nfile_recv_max_size: 1\nfileserver_backend: [minionfs]");
    let daemon = master.start();
    let mut web = Impostor::enrol(&master, "web1", 1);
    let mut push = |fields: &str| web.ask("_file_recv", &format!("{{{fields}}}"));
    for chunk in [
        "loc: 0, data: abc",
        "loc: 3, data: def",
        "loc: 3, data: def",
    ] {
        assert_eq!(push(&format!("path: [etc, top.sls], {chunk}")), "True");
    }
    let folder = master.path("cache/minions/web1/files");
    symlink(master.path("pki"), folder.join("link")).unwrap();
    for (fields, reason) in [
        ("path: ['..', data.p], loc: 0", "plain names"),
        ("path: [etc, ../../x], loc: 0", "plain names"),
        ("path: [/tmp/x], loc: 0", "plain names"),
        ("path: [], loc: 0", "plain names"),
        ("path: [link, minions, evil], loc: 0", "is a link"),
        ("path: etc, loc: 0", "it lacks a path"),
        ("path: [etc, top.sls], loc: -1", "it lacks a path"),
        ("path: [etc, top.sls], loc: 7", "does not follow"),
        (
            "path: [etc, top.sls], loc: 0, size: 1048577",
            "file_recv_max_size",
        ),
        ("path: [etc, top.sls], loc: 1048576", "file_recv_max_size"),
    ] {
        assert_eq!(push(&format!("{fields}, data: x")), "False", "{fields}");
        daemon.comes_to_say(reason);
    }
    assert_eq!(
        fs::read_to_string(folder.join("etc/top.sls")).unwrap(),
        "abcdef"
    );
    assert_eq!(fs::read_dir(folder.parent().unwrap()).unwrap().count(), 1);
    assert!(!master.path("pki/minions/evil").exists());
    for name in [
        "web1/etc/top.sls",
        "web1/link/master.pem",
        "web1/../../../.root_key",
    ] {
        assert_eq!(
            web.ask("_file_hash", &format!("{{path: {name}, saltenv: base}}")),
            "''"
        );
    }
}
