//! What our minion tells of its host with no Python, beside what Salt tells.

use std::fs;

use serde_json::Value;

use crate::support::{Master, Minion, Python};

/// The keys at every level, for results whose numbers change.
fn shape(value: &Value) -> Value {
    match value {
        Value::Object(map) => map
            .iter()
            .map(|(key, inner)| (key.clone(), shape(inner)))
            .collect(),
        other => Value::from(other.is_number()),
    }
}

#[test]
#[ignore = "needs Python Salt"]
fn the_host_is_described_as_salt_describes_it() {
    let master = Master::new("");
    master.write("files/script", "#!/bin/sh\necho \"$2\"\nexit 3\n");
    master.write("files/bare", "echo no interpreter\n");
    master.write("files/tree/deep/leaf", "green");
    let _daemon = master.start();
    let settings = "python_salt: False\nsite: {rack: r1}";
    let _ours = Minion::ours(&master, "ours", settings);
    let salts = Minion::enrolled(&master, Python::Salt3008, "salts", settings);
    salts.wait_until_ready();
    master.comes_to("salts test.ping", r#"{"salts": true}"#);
    let both = |words: &[&str]| {
        let flags = ["--static", "--out=json", "*"];
        let mut found = master.run(&[&flags, words].concat()).json();
        (found["ours"].take(), found["salts"].take())
    };

    let exact: [&[&str]; 8] = [
        &["file.file_exists", "/etc/passwd"],
        &["file.file_exists", "/etc"],
        &["cmd.which", "env"],
        &["cmd.which", "no-such-program"],
        &["config.get", "site:rack"],
        &["config.get", "site:absent", "default=7"],
        &["pkg.version", "dpkg"],
        &["pkg.version", "dpkg", "no-such-package"],
    ];
    for words in exact {
        let (ours, salts) = both(words);
        assert_eq!(ours, salts, "{words:?}");
    }
    for name in ["status.uptime", "status.loadavg", "disk.usage"] {
        let (ours, salts) = both(&[name]);
        assert_eq!(shape(&ours), shape(&salts), "{name}");
    }
    let (ours, salts) = both(&["network.interfaces"]);
    assert_eq!(ours["lo"], salts["lo"]);
    let scripts: [&[&str]; 2] = [
        &["cmd.script", "salt://script", "a 'b c'"],
        &["cmd.script", "salt://bare"],
    ];
    for words in scripts {
        let (ours, salts) = both(words);
        for key in ["stdout", "stderr", "retcode"] {
            assert_eq!(ours[key], salts[key], "{words:?}, {key}");
        }
    }

    let copy = master.path("copy");
    master
        .run(&["ours", "cp.get_dir", "salt://tree", copy.to_str().unwrap()])
        .exits(0);
    assert_eq!(
        fs::read_to_string(copy.join("tree/deep/leaf")).unwrap(),
        "green"
    );
    master
        .ask("ours state.apply")
        .exits(1)
        .shows("needs Python Salt")
        .shows("python_salt");
}
