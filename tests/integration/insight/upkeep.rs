//! `cache.status` and `cache.prune`.

use std::fs;

use serde_json::json;

use crate::support::{Layout, Master, free_port, packed};

on_every_backend!(each_finding_is_mended_by_its_command);
fn each_finding_is_mended_by_its_command(master: &Master) {
    master.enrol_three(Layout::Salt3008);
    let healthy = master.ask("run cache.status").exits(0).json();
    assert_eq!(
        (&healthy["status"], &healthy["layout"]),
        (&json!("OK"), &json!("3008"))
    );
    assert_eq!(
        (&healthy["records"], &healthy["ages"]["over 30d"]),
        (&json!({"grains": 3, "pillar": 3, "mine": 3}), &json!(3))
    );
    master.put("mine", "web1", packed("{}").into_bytes());
    master
        .ask("run cache.status max_age=30d")
        .exits(1)
        .shows(r#""stale": {"count": 3"#);

    master.accept("it's");
    master.put("pillar", "web1", packed("[]").into_bytes());
    master.put("pillar", "web1:dev", packed("{}").into_bytes());
    master.put("minions/db1", "data", packed("grains: {}").into_bytes());
    fs::remove_file(master.path("pki/minions/web10")).unwrap();
    master
        .ask("run cache.status")
        .exits(1)
        .shows("add 'cache.layout: 3008'");
    master
        .ask("run cache.prune old_layout=True dry_run=False")
        .fails(78, "two layouts");

    let findings = master
        .set("cache.layout: 3008")
        .ask("run cache.status")
        .exits(1)
        .json()["findings"]
        .clone();
    let finding = |id: &str, mend: &str| json!({"count": 1, "first": [id], "mend": format!("salt-rs {mend}")});
    let expected = json!({
        "no data": finding("it's", "-L \"it's\" saltutil.refresh_pillar"),
        "unreadable": finding("web1", "-L web1 saltutil.refresh_pillar"),
        "no key": finding("web10", "run cache.prune no_key=True"),
        "old layout": finding("db1", "run cache.prune old_layout=True"),
    });
    assert_eq!(findings, expected);

    let before = master.dump();
    master
        .ask("run cache.prune no_key=True")
        .exits(0)
        .prints(r#"{"dry_run": true, "records": 3, "minions": ["web10"]}"#)
        .says("other masters may share");
    assert_eq!(master.dump(), before);
    for condition in ["no_key=True", "old_layout=True"] {
        master
            .ask(&format!("run cache.prune {condition} dry_run=False"))
            .exits(0);
    }
    master
        .ask("run cache.status")
        .shows(r#""WARNING: no data, unreadable""#);
    // `web1` has a new record, which keeps its old ones.
    master
        .ask("run cache.prune older_than=30d dry_run=False")
        .shows(r#""records": 3, "minions": ["db1"]"#);
    assert_eq!(master.dump().len(), 4);
}

#[test]
fn doubt_removes_nothing() {
    let master = Master::varied("");
    let before = master.dump();
    master
        .ask("run cache.prune dry_run=False")
        .fails(64, "say what to remove");
    master
        .ask("run cache.prune older_than=30 dry_run=False")
        .fails(64, "such as 12h");
    master
        .ask("run cache.prune older_than=1d dry_run=maybe")
        .fails(64, "True or False");
    master
        .set("cache.layout: 3006")
        .ask("run cache.prune old_layout=True dry_run=False")
        .says("spared");
    fs::remove_dir_all(master.path("pki/minions")).unwrap();
    fs::create_dir(master.path("pki/minions")).unwrap();
    master
        .ask("run cache.prune no_key=True dry_run=False")
        .fails(64, "would empty the cache");
    fs::remove_dir(master.path("pki/minions")).unwrap();
    master
        .ask("run cache.prune no_key=True dry_run=False")
        .fails(78, "does not exist");
    assert_eq!(master.dump(), before);
    Master::new(&format!(
        "cache: redis\ncache.redis.host: 127.0.0.1\ncache.redis.port: {}",
        free_port()
    ))
    .ask("run cache.status")
    .exits(69);
}
