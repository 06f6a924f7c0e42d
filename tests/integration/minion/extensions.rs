//! Programs from `_grains/` and `_modules/`.

use std::fs;

use super::masterless;
use crate::support::{Master, Minion};

const ECHO: &str = "#!/bin/sh\ncase $1 in\n input) cat;;\n words) shift; printf '\"%s\"' \"$*\";;\n fail) echo oops >&2; exit 3;;\n hang) sleep 500;;\n *) echo text;;\nesac\n";

#[test]
fn a_sync_reports_what_changed_and_names_python_modules() {
    let (files, minion) = masterless("");
    files.write(
        "files/_grains/site.sh",
        "\u{feff}#!/bin/sh\r\necho '{\"site\": \"ams\"}'\r\n",
    );
    files.write("files/_modules/demo", ECHO);
    files.write("files/_modules/README.md", "notes");
    files.write("files/_modules/plain.sh", "echo 1");
    files.write("files/_modules/old.py", "#!/usr/bin/env python");
    files.write("files/_states/mine.py", "");
    files.write("dev/_modules/beta", ECHO);
    let changed = |line| {
        let run = minion.call(line).exits(0);
        format!(
            "{} {} {}",
            run.json()["local"]["grains"],
            run.json()["local"]["modules"],
            run.json()["local"]["states"]
        )
    };
    assert_eq!(
        changed("saltutil.sync_all"),
        r#"["grains.site"] ["modules.demo"] []"#
    );
    assert_eq!(changed("saltutil.sync_all"), "[] [] []");
    (minion
        .call("saltutil.sync_all")
        .says("skipped Python modules")
        .says("_modules/old.py, _states/mine.py"))
    .says("skipped salt://_modules/plain.sh: to run here it must be a binary, or start with #!")
    .never_says("README");
    minion.call("grains.get site").gives(r#""ams""#);
    minion
        .call("sys.list_functions demo")
        .gives(r#"["demo.*"]"#);

    minion
        .call("saltutil.sync_modules base,dev extmod_blacklist=demo")
        .gives(r#"["modules.beta"]"#);
    minion.call("demo.words").fails(255, "not available");
    fs::remove_file(files.path("files/_grains/site.sh")).unwrap();
    minion.call("saltutil.sync_grains").gives("[]");
    minion.call("grains.get site").gives(r#""""#);
}

#[test]
fn the_config_limits_what_is_synced() {
    let (files, minion) =
        masterless("extmod_whitelist: {modules: [a, b]}\nextmod_blacklist: {modules: [b]}");
    for name in ["a", "b", "c"] {
        files.write(&format!("files/_modules/{name}"), ECHO);
    }
    minion
        .call("saltutil.sync_modules")
        .gives(r#"["modules.a"]"#);
}

#[test]
fn a_module_gets_its_arguments_and_its_faults_are_told() {
    let (files, minion) = masterless("module_timeout: 2");
    files.write("files/_modules/demo", ECHO);
    minion.call("saltutil.sync_modules").exits(0);
    minion
        .call("demo.words a;b [1,2] k=v")
        .gives(r#""a;b [1,2] k=v""#);
    let input = &minion.call("demo.input 1 k=[x]").json()["local"];
    assert_eq!(
        format!(
            "{} {} {}",
            input["args"], input["kwargs"], input["grains"]["id"]
        ),
        r#"[1] {"k":["x"]} "web1""#
    );
    minion
        .call("demo.fail")
        .fails(1, "the module 'demo' failed: it exited with 3: oops");
    minion.call("demo.hang").fails(1, "it was killed after 2s");
    minion.call("demo.other").fails(1, "it did not print JSON");
    minion.call("demo.--help").fails(255, "not available");
}

#[test]
fn a_broken_grain_costs_only_itself_and_the_others_reach_the_master() {
    let master = Master::new("");
    let _daemon = master.start();
    let minion = Minion::ours(&master, "web1", "grain_timeout: 2");
    let scripts = [
        ("good", "echo '{\"site\": \"ams\"}'"),
        ("hangs", "sleep 500"),
        ("list", "echo []"),
        ("fails", "exit 1"),
        ("floods", "head -c 40000000 /dev/zero"),
    ];
    for (name, script) in scripts {
        master.write(
            &format!("files/_grains/{name}"),
            format!("#!/bin/sh\n{script}\n"),
        );
    }
    master.write("files/_grains/lost", "#!/no/such/python\n");
    master
        .ask("web1 saltutil.sync_all")
        .exits(0)
        .shows("grains.good");
    master
        .ask("-G site:ams test.ping")
        .answers(r#"{"web1": true}"#);
    for said in [
        "'hangs': it was killed after 2s",
        "'list': its JSON is not an object",
        "'fails': it exited with 1",
        "'floods': it",
        "'lost': cannot start it",
    ] {
        minion
            .process()
            .comes_to_say(&format!("left out the custom grain {said}"));
    }
}
