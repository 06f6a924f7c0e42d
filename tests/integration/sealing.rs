//! Encryption around any backend.

use salt_rs_cache::{Address, ErrorKind, seal};

use crate::conformance::keeps_every_promise;
use crate::support::{Layout, Master, Minion, packed};

const WEB: &str = r#"["web1", "web10"]"#;
const ON: &str = "cache.encryption_key_file: keys";
const OFF: &str = "cache.encryption_key_file: ~";

/// Each letter stands for a key, newest first.
fn write_keys(master: &Master, letters: &str) {
    let lines = letters
        .chars()
        .map(|letter| letter.to_string().repeat(64) + "\n");
    master.write("keys", String::from_iter(lines));
}

on_every_backend!(a_sealed_store_keeps_every_promise);
fn a_sealed_store_keeps_every_promise(master: &Master) {
    write_keys(master, "a");
    keeps_every_promise(master.set(ON));
}

on_every_backend!(existing_data_is_sealed_rotated_and_unsealed);
fn existing_data_is_sealed_rotated_and_unsealed(master: &Master) {
    master
        .enrol_three(Layout::Salt3006)
        .enrol_three(Layout::Salt3008)
        .set("cache.layout: 3008");
    let before = master.dump();
    let is_on_network = master.server.is_some();
    assert_eq!(
        master
            .ask("run cache.status")
            .stdout
            .contains("pillar lies in clear"),
        is_on_network
    );
    write_keys(master, "a");
    master.set(ON).ask("-I role:web").answers(WEB);
    master.ask("run cache.status").exits(1).shows("cache.seal");
    master
        .ask("run cache.seal")
        .answers(r#"{"sealed": 15, "rewritten": 15, "failed": {}}"#);
    master.ask("-I role:web").answers(WEB);

    for call in ["-I role:web", "run cache.store a b 1"] {
        master.set(OFF).ask(call).fails(78, "is not set");
        write_keys(master, "b");
        master.set(ON).ask(call).fails(78, "a key that is not in");
    }
    write_keys(master, "ba");
    master
        .ask("run cache.seal")
        .exits(0)
        .shows(r#""rewritten": 15"#);
    write_keys(master, "b");
    master.ask("-I role:web").answers(WEB);
    master.ask("run cache.unseal").exits(0);
    assert_eq!(master.set(OFF).dump(), before);
}

#[test]
fn a_record_that_is_plain_or_moved_is_not_accepted() {
    let master = Master::new(ON);
    write_keys(&master, "a");
    master.enrol_three(Layout::Salt3008);
    let stored = std::fs::read(master.path("cache/pillar/web1.p")).unwrap();
    assert!(seal::is_sealed(&stored));
    std::fs::remove_dir_all(master.path("cache/salt-rs")).unwrap();
    for (forged, cause) in [
        (stored, "made for another record"),
        (packed("role: web").as_bytes().into(), "not sealed"),
    ] {
        master.write("cache/pillar/db1.p", forged);
        master
            .ask("-I role:web")
            .prints(WEB)
            .says("db1")
            .says(cause);
    }
    for call in ["run cache.seal", "run cache.unseal"] {
        master
            .ask(call)
            .exits(1)
            .shows("pillar/db1")
            .never_says("now remove");
    }
    master.ask("-I role:web").prints(WEB);
    master.ask("run cache.seal accept_plain=True").exits(0);
    master
        .ask("-I role:web")
        .answers(r#"["db1", "web1", "web10"]"#);
}

#[test]
fn a_host_holds_to_the_key_when_the_store_has_lost_its_mark() {
    let master = Master::new(ON);
    write_keys(&master, "a");
    master.enrol_three(Layout::Salt3008);
    std::fs::remove_dir_all(master.path("cache/salt-rs")).unwrap();
    write_keys(&master, "b");
    for setting in [ON, OFF] {
        master
            .set(setting)
            .ask("run cache.store a b 1")
            .fails(78, "pki/.salt-rs-sealed");
    }
}

#[test]
fn a_process_stops_writing_as_soon_as_its_key_is_replaced() {
    let master = Master::new(ON);
    write_keys(&master, "a");
    master.with_cache(async |cache| {
        let address = Address::new("a", "b").unwrap();
        let write = || cache.store(&address, packed("1").into_bytes());
        write().await.unwrap();
        write_keys(&master, "b");
        assert_eq!(write().await.unwrap_err().kind(), ErrorKind::Misconfigured);
    });
}

#[test]
fn sealing_passes_over_other_programs_files_and_names_a_record_under_a_lost_key() {
    let master = Master::new("");
    master.enrol_three(Layout::Salt3008);
    master.write("cache/other/hello.p", "program hello;");
    write_keys(&master, "a");
    master.set(ON).ask("run cache.seal").exits(0);
    let read = |name| std::fs::read(master.path(name)).unwrap();
    assert_eq!(read("cache/other/hello.p"), b"program hello;");

    let mut record = read("cache/pillar/db1.p");
    record[8] ^= 1;
    master.write("cache/pillar/db1.p", record);
    master.ask("-I role:web").fails(78, "pillar/db1");
    master.ask("run cache.seal").exits(1).shows("pillar/db1");
    master.ask("run cache.flush pillar db1").exits(0);
    master.ask("-I role:web").prints(WEB);
}

#[test]
fn a_running_master_follows_sealing_and_rotation() {
    let master = Master::new("cache: sqlite");
    master.write("pillars/top.sls", "base: {'*': [all]}");
    master.write("pillars/all.sls", "role: hunter2");
    let daemon = master.start();
    let _minion = Minion::ours(&master, "web1", "");
    write_keys(&master, "a");
    master
        .set(ON)
        .ask("run cache.seal")
        .fails(78, "restart it first");
    daemon.stop();
    let daemon = master.start();
    let ping = || master.comes_to("-I role:hunter2 test.ping", r#"{"web1": true}"#);
    for keys in ["a", "ba"] {
        write_keys(&master, keys);
        master.ask("run cache.seal").exits(0);
        write_keys(&master, &keys[..1]);
        ping();
        master.ask("web1 saltutil.refresh_pillar").exits(0);
        ping();
    }
    master
        .ask("run cache.unseal")
        .fails(64, "stop every master");
    daemon.stop().never_says("ERROR");
    write_keys(&master, "c");
    master.run(&["master"]).fails(78, "a key that is not in");
    master.write("keys", "# ours\nabc\n");
    master
        .run(&["master"])
        .fails(78, "line 2 is not 64 hex digits");
}

#[test]
fn an_export_stays_sealed_unless_asked_otherwise() {
    let source = Master::new(ON);
    write_keys(&source, "a");
    source.enrol_three(Layout::Salt3008);
    let target = Master::new("cache: sqlite");
    let file = target.path("export").display().to_string();
    let [export, import] = ["export", "import"].map(|it| format!("run cache.{it} {file}"));
    source.ask(&export).exits(0);
    target.ask(&import).fails(1, "it is sealed");
    write_keys(&target, "b");
    target.set(ON).ask(&import).fails(1, "another key");
    write_keys(&target, "ba");
    target.ask(&import).exits(0);
    write_keys(&target, "b");
    let pillar = Address::new("pillar", "db1").unwrap();
    let read =
        |master: &Master| master.with_cache(async |cache| cache.fetch(&pillar).await.unwrap());
    assert_eq!(read(&target), read(&source));

    source.ask(&format!("{export} sealed=False")).exits(0);
    let plain = Master::new("");
    plain.ask(&import).exits(0);
    assert_eq!(read(&plain), read(&source));
}
