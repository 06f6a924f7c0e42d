//! Who is a candidate, who is unknown, and which layout is read.

use std::fs;

use crate::support::{Layout, Master, Run, packed, repo_path};

const WEBS: &str = r#"["web1", "web10"]"#;

#[test]
fn the_example_fleet_answers_from_any_directory() {
    let run = |arguments: &[&str]| {
        let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_salt-rs"));
        command
            .current_dir("/")
            .env("SALT_CONFIG_DIR", repo_path("examples/fleet"));
        Run::of(command.args(arguments)).exits(0).stdout
    };
    let linux = run(&["-G", "os:Linux"]);
    assert_eq!(linux, run(&["-G", "kernel:Linux"]));
    assert!((2..run(&["*"]).lines().count()).contains(&linux.lines().count()));
}

on_every_backend!(a_minion_without_usable_data_is_unknown_and_named);
fn a_minion_without_usable_data_is_unknown_and_named(master: &Master) {
    for (layout, bank, key) in [
        (Layout::Salt3006, "minions/web10", "data"),
        (Layout::Salt3008, "grains", "web10"),
    ] {
        master.wipe();
        master.enrol_three(layout).accept("new1");
        let whole = packed("grains: {os: Debian}").into_bytes();
        let damage = [
            (whole.slice(..9), "its msgpack is truncated"),
            ("".into(), "it is empty"),
            (packed("[a]").into_bytes(), "it is not a map"),
            (
                vec![0x91; 100_000].into(),
                "it is nested deeper than the limit",
            ),
        ];
        for (value, cause) in damage {
            master.put(bank, key, value);
            (master.ask("-G os:Debian").exits(0).prints(r#"["web1"]"#))
                .says(&format!(
                    "the grains record of web10 is unreadable: {cause}"
                ))
                .says("2 minions unknown and not selected")
                .says(": new1, web10\n");
        }
        master
            .run(&["-C", "not G@os:Debian"])
            .exits(0)
            .prints("- db1")
            .says("new1, web10");
        master
            .run(&["-C", "*1* or G@os:x"])
            .exits(0)
            .never_says("unknown");
        (master.ask("-G os:Debian --include-unknown")).prints(r#"["new1", "web1", "web10"]"#);
        (master
            .ask("run cache.grains web*")
            .exits(0)
            .says("web10 is unreadable"))
        .prints(r#"{"web1": {"os": "Debian", "kernel": "Linux"}, "web10": {}}"#);
    }
}

#[test]
fn one_line_counts_the_unknown_and_names_ten() {
    let master = Master::new("");
    (10..22).for_each(|n| master.accept(&format!("m{n}")));
    let run = master.ask("-S 10.0.0.0/8").exits(2).prints("[]");
    let line = run.stderr.lines().next().unwrap();
    assert!(
        line.contains("12 minions") && line.ends_with("m18, m19 and 2 more"),
        "{line}"
    );
}

on_every_backend!(the_candidates_are_the_accepted_keys_or_else_the_cached_ids);
fn the_candidates_are_the_accepted_keys_or_else_the_cached_ids(master: &Master) {
    for layout in Layout::BOTH {
        master.wipe();
        master.enrol_three(layout);
        if layout == Layout::Salt3008 {
            master.put("pillar", "web1:dev", packed("role: web").into_bytes());
        }
        fs::remove_file(master.path("pki/minions/web10")).unwrap();
        master.ask("-G os:Debian").answers(r#"["web1"]"#);

        fs::remove_dir_all(master.path("pki")).unwrap();
        for target in ["-G os:Debian", "-I role:web", "web*"] {
            master
                .ask(target)
                .exits(0)
                .prints(WEBS)
                .says("the candidates are the ids in the cache");
        }
        master
            .ask("run cache.clear_all *")
            .fails(78, "pki/minions does not exist");
    }
}

#[test]
fn only_plain_files_in_one_state_are_accepted_keys() {
    let master = Master::new("");
    for id in ["web1", "denied", "pending", "rejected", ".key_cache"] {
        master.accept(id);
    }
    for key in [
        "minions_denied/denied",
        "minions_pre/pending",
        "minions_rejected/rejected",
    ] {
        master.write(&format!("pki/{key}"), "key");
    }
    std::os::unix::fs::symlink("web1", master.path("pki/minions/link")).unwrap();
    (master.ask("*").prints(r#"["denied", "web1"]"#))
        .says("are not keys: link")
        .says("both accepted and pending: pending")
        .says("both accepted and rejected: rejected");
}

#[test]
fn an_unreadable_key_directory_is_an_error() {
    let master = Master::new("");
    fs::remove_dir(master.path("pki/minions")).unwrap();
    master.write("pki/minions", "");
    master.ask("*").fails(69, "cannot read the keys in");
}

#[test]
fn a_target_is_widened_only_by_an_alias() {
    let master = Master::new("");
    master.enrol_three(Layout::Salt3008);
    for line in ["-G os:Linux", "run cache.grains os:Linux grain"] {
        master
            .ask(line)
            .exits(2)
            .says("no minion has os:Linux, but 3 minions have kernel:Linux");
    }
    master.set("target_aliases: {'G@os:Linux': 'G@os:Linux or G@kernel:Linux'}");
    master
        .ask("-G os:Linux")
        .answers(r#"["db1", "web1", "web10"]"#);
    assert_eq!(
        master
            .ask("run cache.mine os:Linux grain")
            .json()
            .as_object()
            .unwrap()
            .len(),
        3
    );
}

#[test]
fn without_the_minion_data_cache_nothing_is_known() {
    let master = Master::new("minion_data_cache: False");
    master.enrol_three(Layout::Salt3008);
    let run = master.run(&["-C", "web* and G@os:Rocky", "--out=raw"]);
    run.exits(0)
        .prints("['web1', 'web10']")
        .says("minion_data_cache is False");
    master.ask("run cache.clear_mine os:Rocky grain").exits(2);
}

on_every_backend!(two_layouts_are_never_mixed);
fn two_layouts_are_never_mixed(master: &Master) {
    master.enrol_three(Layout::Salt3006);
    master.put("grains", "db1", packed("os: Debian").into_bytes());
    (master.ask("-G os:Debian").fails(78, "two layouts"))
        .says("3006: 6 records, newest written 2020-09-13T12:26:40Z")
        .says("3008: 1 record, newest written 20")
        .says("'cache.layout: 3008'");
    master.ask("web*").answers(WEBS);
    master
        .set("cache.layout: 3006")
        .ask("-G os:Debian")
        .answers(WEBS);
    master
        .set("cache.layout: '3008'")
        .ask("-G os:Debian")
        .prints(r#"["db1"]"#)
        .says("web1, web10");
}

#[test]
fn uploaded_files_and_empty_folders_are_not_a_layout() {
    let master = Master::new("");
    master
        .enrol_three(Layout::Salt3008)
        .write("cache/minions/web1/files/tmp/data.p", "upload");
    fs::create_dir(master.path("cache/minions/db1")).unwrap();
    master.ask("-G os:Debian").answers(WEBS);
}
