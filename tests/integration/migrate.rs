//! `cache.migrate`.

use serde_json::json;

use crate::support::{Layout, Master, Server, packed};

fn migrate(master: &Master, arguments: &str) -> serde_json::Value {
    master
        .ask(&format!("run cache.migrate {arguments}"))
        .exits(0)
        .json()
}

fn addresses(master: &Master) -> Vec<String> {
    master
        .dump()
        .into_iter()
        .map(|(address, ..)| address)
        .collect()
}

#[test]
#[ignore = "needs redis-server and consul"]
fn any_backend_copies_to_any_other_with_its_times() {
    let master = Master::on_redis("");
    let consul = Server::consul("");
    master.set(&consul.settings());
    let on = |driver: &str| master.set(&format!("cache: {driver}"));
    let drivers = ["localfs", "sqlite", "redis", "consul"];
    for layout in Layout::BOTH {
        for from in drivers {
            on(from)
                .enrol_three(layout)
                .put("tokens", "ab12", packed("{}").into_bytes());
            let original = master.dump();
            for to in drivers.into_iter().filter(|to| *to != from) {
                let report = migrate(&master, &format!("src_driver={from} dst_driver={to}"));
                assert_eq!(report["verified"], original.len(), "{from} to {to}");
                assert_eq!(on(to).dump(), original, "{from} to {to}");
                master.wipe();
            }
            assert_eq!(on(from).dump(), original);
            master.wipe();
        }
    }
}

on_every_backend!(layouts_convert_in_place_and_back);
fn layouts_convert_in_place_and_back(master: &Master) {
    let driver = master
        .config()
        .text("cache")
        .unwrap()
        .unwrap_or("localfs".into());
    let convert = |layout| {
        migrate(
            master,
            &format!("src_driver={driver} dst_driver={driver} dst_layout={layout}"),
        )
    };
    let expected = Master::new("").enrol_three(Layout::Salt3008).dump();
    let original = master.enrol_three(Layout::Salt3006).dump();

    assert_eq!(convert(3008)["copied"], 9);
    assert_eq!(convert(3008)["unchanged"], 9);
    master.ask("run cache.flush minions").answers("true");
    assert_eq!(master.dump(), expected);

    master.put("pillar", "web1:dev", packed("a: b").into_bytes());
    assert_eq!(convert(3006)["not_copied"], json!({"pillar": 1}));
    for bank in ["grains", "pillar", "mine"] {
        master
            .ask(&format!("run cache.flush {bank}"))
            .answers("true");
    }
    assert_eq!(master.dump(), original);
}

#[test]
#[ignore = "needs redis-server"]
fn one_redis_can_be_upgraded_from_3006_to_3008() {
    let master = Master::on_redis("cache.redis.format: 3006");
    master.enrol_three(Layout::Salt3006);
    let arguments = [
        "run",
        "cache.migrate",
        "redis",
        "redis",
        "dst_layout=3008",
        "dst_options={cache.redis.format: 3008}",
    ];
    let report = master
        .run(&[&arguments[..], &["--out=json"]].concat())
        .exits(0)
        .json();
    assert_eq!(
        [&report["src_format"], &report["dst_format"]],
        ["3006", "3008"]
    );
    master.ask("run cache.flush minions").answers("true");
    master
        .set("cache.redis.format: auto")
        .ask("-G os:Rocky")
        .answers(r#"["db1"]"#);
}

#[test]
fn a_dry_run_counts_and_writes_nothing() {
    let master = Master::new("");
    let report = migrate(
        master.enrol_three(Layout::Salt3006),
        "dst_driver=sqlite dst_layout=3008 dry_run=True",
    );
    assert_eq!(report["would_copy"], 9);
    assert_eq!(
        report["banks"],
        json!({"grains": 3, "mine": 3, "pillar": 3})
    );
    assert!(!master.path("cache/cache.sqlite3").exists());
}

#[test]
fn a_rerun_repairs_and_refreshes_but_keeps_what_is_newer() {
    let master = Master::new("");
    migrate(master.enrol_three(Layout::Salt3008), "dst_driver=sqlite");
    master.put("grains", "db1", packed("os: Alma").into_bytes());
    master
        .set("cache: sqlite")
        .put("grains", "web1", packed("os: Ubuntu").into_bytes());
    master.put("grains", "web10", &b"\x92"[..]);

    let run = master
        .ask("run cache.migrate dst_driver=sqlite")
        .exits(0)
        .says("newer")
        .says("grains/web1\n");
    assert_eq!([&run.json()["copied"], &run.json()["unchanged"]], [2, 6]);
    let systems = || {
        ["db1", "web1", "web10"].map(|id| master.ask("run cache.grains *").json()[id]["os"].clone())
    };
    assert_eq!(systems(), ["Alma", "Ubuntu", "Debian"]);
    migrate(&master, "dst_driver=sqlite overwrite=True");
    assert_eq!(systems(), ["Alma", "Debian", "Debian"]);
}

#[test]
fn a_damaged_record_is_named_and_the_rest_is_copied() {
    let master = Master::new("");
    master
        .enrol_three(Layout::Salt3008)
        .put("grains", "web1", &b"\x92"[..]);
    let report = master
        .ask("run cache.migrate dst_driver=sqlite")
        .exits(1)
        .json();
    assert_eq!(
        report["failed"],
        json!({"grains/web1": "its source is unreadable: its msgpack is truncated"})
    );
    assert_eq!(report["verified"], 8);
}

#[test]
fn the_copy_is_read_back() {
    let master = Master::new("cache: sqlite");
    master.put("a", "k", packed("1").into_bytes());
    let spoil = "CREATE TRIGGER spoil AFTER INSERT ON entries WHEN new.key = 'db1'
                 BEGIN UPDATE entries SET value = x'80' WHERE rowid = new.rowid; END";
    rusqlite::Connection::open(master.path("cache/cache.sqlite3"))
        .unwrap()
        .execute_batch(spoil)
        .unwrap();
    master.set("cache: localfs").enrol_three(Layout::Salt3008);
    let report = master
        .ask("run cache.migrate dst_driver=sqlite")
        .exits(1)
        .json();
    assert_eq!(
        report["failed"]["grains/db1"],
        "the destination does not hold what was copied"
    );
}

#[test]
#[ignore = "needs consul"]
fn what_the_destination_cannot_hold_costs_only_itself() {
    let master = Master::on_consul("cache: localfs");
    master.enrol_three(Layout::Salt3008).put(
        "pillar",
        "db1",
        packed(&"x".repeat(600_000)).into_bytes(),
    );
    master.put("mine", "line\nbreak", packed("{}").into_bytes());
    let report = master
        .ask("run cache.migrate dst_driver=consul")
        .exits(1)
        .json();
    let failed = Vec::from_iter(report["failed"].as_object().unwrap().keys());
    assert_eq!(failed, ["mine/line\nbreak", "pillar/db1"]);
    assert_eq!(report["verified"], 8);
}

#[test]
fn only_cache_entries_leave_the_cache_directory() {
    let master = Master::new("cache.layout: 3008");
    let strays = [
        "jobs/ab/cdef/.load.p",
        "roots/a.p",
        "file_lists/roots/base.p",
        "minions/a/files/b.p",
        "minions/old/data.p",
        ".root_key",
    ];
    for stray in strays {
        master.write(&format!("cache/{stray}"), packed("{}").as_bytes());
    }
    master.write("cache/other/pickle.p", b"\x80\x04}.");
    for (bank, key) in [("grains", "web1"), ("jobs/loads", "1"), ("notes", "a")] {
        master.put(bank, key, packed("{}").into_bytes());
    }
    assert_eq!(
        migrate(&master, "dst_driver=sqlite")["not_copied"],
        json!({"file_lists": 1, "jobs": 1, "minions": 2, "other": 1, "roots": 1})
    );
    assert_eq!(
        addresses(master.set("cache: sqlite")),
        ["grains/web1", "jobs/loads/1", "notes/a"]
    );

    master.wipe();
    migrate(&master, "dst_driver=sqlite bank=notes");
    assert_eq!(addresses(&master), ["notes/a"]);
}

#[test]
#[ignore = "needs consul"]
fn other_programs_keys_stay_in_consul() {
    let master = Master::on_consul("");
    let original = master.enrol_three(Layout::Salt3008).dump();
    // "1" happens to be valid msgpack.
    for key in [
        "minecraft/players",
        "mine-other-app/a/b",
        "loose",
        "grains/",
    ] {
        master
            .server()
            .http("PUT", &format!("kv/{key}"), "1")
            .unwrap();
    }
    let before = master.server().http("GET", "kv/?recurse", "");
    let report = migrate(&master, "src_driver=consul dst_driver=sqlite");
    assert_eq!(
        report["not_copied"],
        json!({"mine-other-app": 1, "minecraft": 1})
    );
    assert_eq!(master.server().http("GET", "kv/?recurse", ""), before);
    assert_eq!(master.set("cache: sqlite").dump(), original);
}

#[test]
fn a_pointless_or_unclear_migration_is_refused() {
    let master = Master::new("");
    let calls = [
        ("dry_run=True", "dst_driver is missing"),
        ("dst_driver=localfs", "are both the localfs cache"),
        (
            "dst_driver=localfs dst_options={cachedri}",
            "are both the localfs cache",
        ),
        ("dst_driver=mmap_cache", "no backend is called 'mmap_cache'"),
        (
            "dst_driver=sqlite dry_run=maybe",
            "dry_run must be True or False",
        ),
        ("dst_driver=sqlite dst_layout=2019", "dst_layout must be"),
        (
            "dst_driver=sqlite bank=grains dst_layout=3006",
            "takes no layout",
        ),
    ];
    for (arguments, reason) in calls {
        master
            .ask(&format!("run cache.migrate {arguments}"))
            .fails(64, reason);
    }
    master
        .enrol_three(Layout::Salt3006)
        .enrol_three(Layout::Salt3008);
    master
        .ask("run cache.migrate dst_driver=sqlite")
        .fails(78, "two layouts");
    assert_eq!(
        migrate(&master, "dst_driver=sqlite src_layout=3006")["copied"],
        6
    );
}

#[test]
fn a_damaged_entry_of_any_bank_fails_the_run() {
    let master = Master::new("");
    master.put("vault", "token", &b"\x92\x01"[..]);
    let report = master
        .ask("run cache.migrate dst_driver=sqlite")
        .exits(1)
        .json();
    assert!(report["failed"]["vault/token"].is_string());
}

#[test]
fn only_localfs_has_folders_that_are_not_banks() {
    let master = Master::new("cache: sqlite");
    master
        .ask("run cache.migrate sqlite localfs")
        .exits(0)
        .says("cache.sqlite3 holds nothing to copy");
    for bank in ["queues", "jobs/ab", "minions/a/files"] {
        master.put(bank, "k", packed("1").into_bytes());
    }
    assert_eq!(migrate(&master, "sqlite localfs")["verified"], 3);
}

#[test]
fn removing_the_old_layout_spares_what_minions_uploaded() {
    let uploads = [
        "minions/web1/files/etc/hosts",
        "minions/web1/files/a.p",
        "minions/gone/files/b",
    ];
    for clean_up in ["flush minions", "prune old_layout=True dry_run=False"] {
        let master = Master::new("");
        master.enrol_three(Layout::Salt3006);
        for upload in uploads {
            master.write(&format!("cache/{upload}"), "kept");
        }
        migrate(&master, "localfs localfs dst_layout=3008");
        master
            .set("cache.layout: 3008")
            .ask(&format!("run cache.{clean_up}"))
            .exits(0);
        master
            .set("cache.layout: auto")
            .ask("-G os:Rocky")
            .answers(r#"["db1"]"#);
        for bank in ["minions", "minions/web1", "minions/web1/files"] {
            master
                .ask(&format!("run cache.flush {bank}"))
                .answers("false");
        }
        for upload in uploads {
            assert!(master.path(&format!("cache/{upload}")).exists(), "{upload}");
        }
    }
}
