//! Commands that read and then write, while a master writes in between.

use std::fs;
use std::io::Write;
use std::process::Stdio;

use rustix::process::Signal;
use salt_rs_cache::Timestamp;
use serde_json::json;

use crate::support::{Layout, Master, Relay, Run, Server, eventually, packed};

/// How a read of the grains starts, in the 3008 format of Redis.
const READ_OF_GRAINS: &str = "HMGET\r\n$13\r\n$KEYS_grains/";

impl Master {
    /// Runs `line`, and does `meanwhile` when its first write is on the way to the server.
    fn ask_and_overtake(&self, line: &str, meanwhile: impl FnOnce()) -> Run {
        let server = self.server();
        let write = if server.name == "redis" {
            "MULTI"
        } else {
            "check-not-exists"
        };
        let relay = Relay::holding(server.port, write);
        let command = self
            .set(&server.address_settings(relay.port))
            .start_asking(line);
        relay.comes_to_hold();
        self.set(&server.address_settings(server.port));
        meanwhile();
        relay.release();
        command.finish()
    }

    fn put_yaml(&self, bank: &str, key: &str, text: &str) {
        self.put(bank, key, packed(text).into_bytes());
    }
}

fn on_each_server() -> [Master; 3] {
    [
        Master::on_consul(""),
        Master::on_redis("cache.redis.format: 3006"),
        Master::on_redis("cache.redis.format: 3008"),
    ]
}

#[test]
#[ignore = "needs redis-server and consul"]
fn a_migration_keeps_what_is_written_to_the_destination_during_the_run() {
    let source = Master::on_redis("");
    source.enrol_three(Layout::Salt3008);
    let on_disk = [Master::new("cache: localfs"), Master::new("cache: sqlite")];
    for master in on_disk.into_iter().chain(on_each_server()) {
        let relay = Relay::holding(source.server().port, READ_OF_GRAINS);
        let driver = master.config().text("cache").unwrap().unwrap();
        let options = format!(
            "src_options={{cache.redis.host: 127.0.0.1, cache.redis.port: {}, cache.redis.format: 3008}}",
            relay.port
        );
        master.set("cache.timeout: 60\ncache.layout: 3008");
        let migration = master.spawn(&[
            "run",
            "cache.migrate",
            "redis",
            &driver,
            &options,
            "--out=json",
        ]);
        relay.comes_to_hold();
        master.put_yaml("grains", "web1", "os: New");
        relay.release();
        let report = migration.finish().exits(0).says("grains/web1\n").json();
        assert_eq!(
            [&report["verified"], &report["newer_in_destination"]],
            [8, 1],
            "{driver}"
        );
        master
            .ask("run cache.fetch grains web1")
            .answers(r#"{"os": "New"}"#);
    }
}

#[test]
#[ignore = "needs redis-server and consul"]
fn no_runner_undoes_a_write_that_comes_between_its_read_and_its_own() {
    let source = Master::new("");
    let backup = source.path("backup").display().to_string();
    source
        .enrol_three(Layout::Salt3006)
        .run(&["run", "cache.export", &backup])
        .exits(0);
    for master in on_each_server() {
        master.set("cache.layout: 3006");
        let report = |os: &str| {
            master.put_yaml(
                "minions/db1",
                "data",
                &format!("{{grains: {{os: {os}}}, pillar: {{a: 1}}}}"),
            )
        };
        let data = || master.ask("run cache.fetch minions/db1 data").json();

        let run = master.ask_and_overtake(&format!("run cache.import {backup}"), || report("A"));
        assert_eq!(run.exits(0).json()["newer_in_destination"], 1);
        assert_eq!(data()["grains"], json!({"os": "A"}));

        master.enrol_three(Layout::Salt3006);
        master
            .ask_and_overtake("run cache.clear_pillar db1", || report("B"))
            .answers("true");
        assert_eq!(data(), json!({"grains": {"os": "B"}}));

        let send = || master.put_yaml("minions/db1", "mine", "{addr: a, new: 1}");
        master
            .ask_and_overtake("run cache.clear_mine_func db1 glob addr", send)
            .answers("true");
        master
            .ask("run cache.mine db1")
            .answers(r#"{"db1": {"new": 1}}"#);

        // The same data again, so that only its time is new.
        master.enrol_three(Layout::Salt3006);
        let same = "{grains: {os: Rocky, kernel: Linux}, pillar: {role: db}}";
        let prune = "run cache.prune older_than=30d dry_run=False";
        let run = master.ask_and_overtake(prune, || master.put_yaml("minions/db1", "data", same));
        run.exits(0)
            .says("written during this run: db1")
            .shows(r#"["web1", "web10"]"#);
        assert_eq!(data()["pillar"], json!({"role": "db"}));
    }
}

#[test]
fn grains_that_are_cached_while_an_import_waits_for_its_input_stay() {
    let master = Master::varied("");
    let mut command = master.command(&["run", "cache.import", "-"]);
    let mut import = command
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let mut input = import.stdin.take().unwrap();
    // This is more than a pipe holds, so the command has begun once it is written.
    write!(
        input,
        r#"{{"web1": {{"id": "web1", "os": "Old"}}}}{}"#,
        " ".repeat(2 << 20)
    )
    .unwrap();
    let has_begun = Timestamp::now();
    eventually(|| {
        master.put_yaml("grains", "web1", "os: New");
        let written = master
            .dump()
            .into_iter()
            .find(|(address, ..)| address == "grains/web1");
        written.filter(|(.., time)| *time <= Some(has_begun.unix_seconds()))
    });
    write!(input, r#"{{"web2": {{"id": "web2", "os": "New"}}}}"#).unwrap();
    drop(input);
    assert!(import.wait().unwrap().success());
    master.ask("-G os:New").prints(r#"["web1", "web2"]"#);
}

#[test]
#[ignore = "needs redis-server"]
fn an_interrupted_export_leaves_nothing() {
    let master = Master::on(Server::redis(&[]), "");
    master
        .enrol_three(Layout::Salt3008)
        .write("backups/old", "an older export");
    for signal in [Signal::INT, Signal::TERM, Signal::KILL] {
        let relay = Relay::holding(master.server().port, READ_OF_GRAINS);
        master
            .set(&master.server().address_settings(relay.port))
            .set("cache.layout: 3008");
        let export = master.spawn(&[
            "run",
            "cache.export",
            master.path("backups/old").to_str().unwrap(),
        ]);
        relay.comes_to_hold();
        export.signal(signal);
        assert_ne!(export.finish().status, Some(0));
        assert_eq!(fs::read_dir(master.path("backups")).unwrap().count(), 1);
        assert_eq!(
            fs::read(master.path("backups/old")).unwrap(),
            b"an older export"
        );
        relay.release();
    }
    master
        .run(&[
            "run",
            "cache.export",
            master.path("backups/old").to_str().unwrap(),
        ])
        .exits(0);
    assert_eq!(fs::read_dir(master.path("backups")).unwrap().count(), 1);
    assert!(
        fs::read_to_string(master.path("backups/old"))
            .unwrap()
            .ends_with("{\"records\":9}\n")
    );
}

#[test]
fn a_killed_import_leaves_no_spool() {
    let master = Master::varied("");
    let export = master.run(&["run", "cache.export"]).stdout;
    let temporary = tempfile::tempdir().unwrap();
    let mut command = master.command(&["run", "cache.import", "-"]);
    let mut import = command
        .env("TMPDIR", temporary.path())
        .stdin(Stdio::piped())
        .spawn()
        .unwrap();
    let mut input = import.stdin.take().unwrap();
    // This is more than a pipe holds, so the records are in the spool once it is written.
    write!(input, "{export}{}", "\n".repeat(2 << 20)).unwrap();
    import.kill().unwrap();
    import.wait().unwrap();
    assert_eq!(fs::read_dir(&temporary).unwrap().count(), 0);
}
