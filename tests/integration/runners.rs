//! The `cache.*` runners, apart from `cache.migrate`.

use crate::support::{Layout, Master, packed};

const DB1_GRAINS: &str = r#"{"db1": {"os": "Rocky", "kernel": "Linux"}}"#;

on_every_backend!(data_is_shown_by_target);
fn data_is_shown_by_target(master: &Master) {
    for layout in Layout::BOTH {
        master.wipe();
        master.enrol_three(layout);
        for target in [
            "db*",
            "os:Rocky grain",
            "role:db tgt_type=pillar",
            "[db1,x] list",
            "os/Rocky grain delimiter=/",
        ] {
            master
                .ask(&format!("run cache.grains {target}"))
                .answers(DB1_GRAINS);
        }
        master
            .ask("run cache.pillar os:Rocky grain")
            .answers(r#"{"db1": {"role": "db"}}"#);
        master.ask("run cache.mine nobody").exits(2).prints("{}");
        std::fs::remove_file(master.path("pki/minions/db1")).unwrap();
        assert_eq!(
            master.ask("run cache.mine").exits(0).json()["db1"]["addr"][0],
            "10.0.0.1"
        );
    }
}

on_every_backend!(clearing_takes_only_what_it_names);
fn clearing_takes_only_what_it_names(master: &Master) {
    let has = |id: &str| {
        ["grains", "pillar", "mine"].map(|kind| {
            let data = master.ask(&format!("run cache.{kind} {id}")).json();
            data[id].as_object().unwrap().len()
        })
    };
    for layout in Layout::BOTH {
        master.wipe();
        master.enrol_three(layout);
        let steps = [
            ("clear_grains web1", [0, 1, 2]),
            ("clear_mine_func web1 clear_mine_func_flag=addr", [0, 1, 1]),
            ("clear_pillar web1", [0, 0, 1]),
            ("clear_mine web1", [0, 0, 0]),
        ];
        for (call, left) in steps {
            master.ask(&format!("run cache.{call}")).answers("true");
            assert_eq!(has("web1"), left, "{call} in {layout:?}");
        }
        master.ask("run cache.clear_all os:Rocky grain").exits(0);
        master.ask("run cache.clear_all").exits(64).prints("false");
        master.ask("run cache.clear_all nobody").exits(2);
        assert_eq!(has("web10"), [2, 1, 2]);
        assert!(
            master
                .dump()
                .iter()
                .all(|(address, ..)| address.contains("web10"))
        );
    }
}

#[test]
fn a_mine_function_with_a_false_result_can_be_cleared() {
    let master = Master::new("");
    master.accept("web1");
    master.put("mine", "web1", packed("{a: false, b: 1}").into_bytes());
    master
        .ask("run cache.clear_mine_func web1 glob a")
        .answers("true");
    master
        .ask("run cache.mine web1")
        .answers(r#"{"web1": {"b": 1}}"#);
}

#[test]
fn clearing_covers_both_layouts_and_every_pillarenv() {
    for settings in ["", "cache.layout: 3006", "cache.layout: 3008"] {
        let master = Master::new(settings);
        master
            .enrol_three(Layout::Salt3006)
            .enrol_three(Layout::Salt3008);
        for (bank, key) in [
            ("pillar", "web1:dev"),
            ("pillar", "web1:80"),
            ("grains", "web1:80"),
        ] {
            master.put(bank, key, packed("a: b").into_bytes());
        }
        master.ask("run cache.clear_all web1").answers("true");
        let addresses = master.dump().into_iter().map(|(address, ..)| address);
        let left =
            addresses.filter(|address| address.contains("web1") && !address.contains("web10"));
        assert_eq!(Vec::from_iter(left), ["grains/web1:80", "pillar/web1:80"]);
    }
}

on_every_backend!(banks_and_keys_can_be_used_directly);
fn banks_and_keys_can_be_used_directly(master: &Master) {
    master
        .ask("run cache.store a/b k data=[1,0644,yes]")
        .answers("null");
    master.ask("run cache.store a 007 None").answers("null");
    master
        .ask("run cache.fetch key=k bank=a/b/")
        .answers("[1, 644, true]");
    master.ask("run cache.fetch a 7").answers("null");
    master.ask("run cache.fetch a missing").answers("{}");
    master.ask("run cache.list a").answers(r#"["7", "b"]"#);
    master.ask("run cache.list bank=").answers(r#"["a"]"#);
    master.ask("run cache.flush a missing").answers("false");
    master.ask("run cache.flush a").answers("true");
    master.ask("run cache.list a").answers("[]");

    for call in [
        "store ../a k 1",
        "store a ../k 1",
        "fetch /etc passwd",
        "flush ..",
        "flush bank=",
        "flush a key=",
        "list a/../..",
    ] {
        master
            .ask(&format!("run cache.{call}"))
            .fails(64, "cannot be a");
    }
    master.put("a", "bad", &b"\x92\x01"[..]);
    master
        .ask("run cache.fetch a bad")
        .fails(1, "a/bad is unreadable: its msgpack is truncated");
}

#[test]
fn an_expiry_envelope_is_opened() {
    let master = Master::new("");
    master.put(
        "tokens",
        "live",
        packed("{data: {name: a}, _expires: 9999999999}").into_bytes(),
    );
    master.put(
        "tokens",
        "dead",
        packed("{data: {name: a}, _expires: 1}").into_bytes(),
    );
    master
        .ask("run cache.fetch tokens live")
        .answers(r#"{"name": "a"}"#);
    master.ask("run cache.fetch tokens dead").answers("{}");
}

#[test]
fn the_cachedir_argument_is_taken_as_it_is() {
    let master = Master::new("");
    let elsewhere = Master::new("");
    let cachedir = elsewhere.path("cache");
    master
        .ask(&format!(
            "run cache.store a k 1 cachedir={}",
            cachedir.display()
        ))
        .exits(0);
    elsewhere.ask("run cache.fetch a k").answers("1");
    master.ask("run cache.fetch a k").answers("{}");
}

#[test]
fn a_target_that_yaml_would_retype_stays_as_typed() {
    let master = Master::new("");
    ["007", "a", "1.10"]
        .into_iter()
        .for_each(|id| master.accept(id));
    for (target, id) in [("007", "007"), ("[ab]", "a"), ("1.10", "1.10")] {
        master
            .ask(&format!("run cache.mine {target}"))
            .answers(&format!(r#"{{"{id}": {{}}}}"#));
    }
}

#[test]
fn a_bad_call_says_what_is_wrong() {
    let master = Master::new("");
    let calls = [
        ("no.such", "'no.such' is not available"),
        ("cache.grains", "tgt is missing"),
        ("cache.grains * tgt=a", "tgt is given twice"),
        ("cache.grains * type=glob", "no keyword 'type'"),
        ("cache.grains * range", "tgt_type 'range' is not one of"),
        ("cache.grains os grain", "bad target"),
        ("cache.store a b hunter2=", "ends in '='"),
        ("cache.store a b c d hunter2", "too many arguments"),
    ];
    for (call, reason) in calls {
        master
            .ask(&format!("run {call}"))
            .fails(64, reason)
            .never_says("hunter2");
    }
}

#[test]
fn a_record_that_cannot_be_read_is_not_partly_cleared() {
    let master = Master::new("");
    master
        .enrol_three(Layout::Salt3006)
        .put("minions/web1", "data", &b"\x82"[..]);
    (master
        .ask("run cache.clear_grains web*")
        .exits(1)
        .prints("false"))
    .says("minions/web1/data is unreadable, so it was left whole");
    master
        .ask("run cache.list minions/web1")
        .answers(r#"["data", "mine"]"#);
    master
        .ask("run cache.fetch minions/web10 data")
        .answers(r#"{"pillar": {"role": "web"}}"#);
}

#[test]
fn an_accepted_id_with_a_colon_is_not_a_pillarenv() {
    let master = Master::new("");
    for id in ["db", "db:5432"] {
        master.accept(id);
        master.put("pillar", id, packed("a: b").into_bytes());
    }
    master.ask("run cache.clear_pillar db").answers("true");
    master
        .ask("run cache.list pillar")
        .answers(r#"["db:5432"]"#);
}
