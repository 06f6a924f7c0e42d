//! Unmodified clients of each series.

use std::fs;

use serde_json::json;

use crate::support::{Master, Minion, Python};

const ORCHESTRATION: &str = "\
first: {salt.function: [name: cmd.run, tgt: '*', arg: [echo hi]]}
second: {salt.state: [tgt: theirs, sls: [state], pillar: {word: hello}, require: [salt: first]]}
";

fn they_work(python: Python, transport: &str) {
    let master = Master::new(&format!(
        "transport: {transport}\nnodegroups: {{webs: 'G@os_role:web'}}"
    ));
    master.write("files/orchestration.sls", ORCHESTRATION);
    master.write(
        "files/state.sls",
        "{{ pillar.word }}: test.succeed_with_changes",
    );
    fs::remove_dir(master.path("cache/proc")).unwrap();
    let daemon = master.start();
    let theirs = Minion::enrolled(&master, python, "theirs", "");
    let ours = Minion::ours(&master, "ours", "grains: {os_role: web}");
    theirs.wait_until_ready();
    master.ask("* test.ping").exits(0);

    let folders = [master.path(""), Python::Helpers.venv()];
    let got = python.script(
        "client.py",
        &folders.each_ref().map(|path| path.to_str().unwrap()),
    );
    let expected = json!({
        "ping": {"ours": true, "theirs": true},
        "keywords": ["a"],
        "list of one": {"test.echo": "hi"},
        "no key": "Minion did not return. [No response]",
        "nodegroup": {"ours": true},
        "slow": {"ours": "late"},
        "retcode": 3,
        "runner": ["ours"],
        "wheel": [{"minions": ["ours", "theirs"]}, true],
        "testinfra": {"ours": "hi", "theirs": "hi"},
    });
    assert_eq!(got.json(), expected);

    let batches = python
        .run("salt", &master, "* test.echo batched --batch 1")
        .exits(0);
    assert_eq!(
        batches.stdout.matches("\"batched\"").count(),
        2,
        "{batches:#?}"
    );
    python
        .run("salt", &master, "nobody test.ping")
        .exits(2)
        .shows("No minions matched");

    let contents = Vec::from_iter((0..200_000_u32).map(|number| (number % 251) as u8));
    master.write("binary", &contents);
    let line = format!(
        "-C ours {} {}",
        master.path("binary").display(),
        ours.path("new/copy").display()
    );
    python.run("salt-cp", &master, &line).exits(0).shows("true");
    assert!(fs::read(ours.path("new/copy")).unwrap() == contents);

    let run = python.ask("salt-run", &master, "state.orchestrate orchestration");
    let steps = run["data"].as_object().unwrap().values().next().unwrap();
    let changes = |step: &str| &steps[step]["changes"]["ret"];
    assert_eq!(
        *changes("salt_|-first_|-cmd.run_|-function"),
        json!({"ours": "hi", "theirs": "hi"})
    );
    assert!(
        changes("salt_|-second_|-second_|-state")
            .to_string()
            .contains("hello"),
        "{run}"
    );
    daemon
        .stop()
        .never_says(&master.client_key())
        .never_says("refused");
}

#[test]
#[ignore = "needs Python Salt"]
fn those_of_3006_on_zeromq() {
    they_work(Python::Salt3006, "zeromq");
}

#[test]
#[ignore = "needs Python Salt"]
fn those_of_3008_on_tcp() {
    they_work(Python::Salt3008, "tcp");
}

#[test]
#[ignore = "needs Python Salt"]
fn listeners_of_every_series_read_the_same_bus() {
    let master = Master::new("");
    let _daemon = master.start();
    let _minion = Minion::ours(&master, "ours", "");
    for python in [Python::Salt3006, Python::Salt3007, Python::Salt3008] {
        assert_eq!(
            python.ask("salt", &master, "ours test.ping"),
            json!({"ours": true})
        );
    }
}
