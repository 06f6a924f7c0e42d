//! `salt-rs minion` and `salt-rs call`.

mod call;
mod enrolment;
mod extensions;
mod guards;
mod hosts;
mod jobs;
mod mine;
mod network;
mod python;
mod rules;
mod settings;
mod windows;

use std::process::Command;

use crate::support::{Master, Minion, Run, repo_path};

/// A minion that has no master. The `Master` is only a folder for its `file_roots`.
fn masterless(settings: &str) -> (Master, Minion) {
    let files = Master::new("");
    let root = files.path("").display().to_string();
    let minion = Minion::new(&files, None, "web1", settings);
    minion.write("minion.d/local.conf", &format!("file_client: local\nfile_roots: {{base: [{root}/files], dev: [{root}/dev]}}\npillar_roots: {{base: [{root}/pillars]}}"));
    (files, minion)
}

impl Run {
    /// Compares what a `call` returned with some JSON.
    #[track_caller]
    fn gives(self, expected: &str) -> Self {
        let expected: serde_json::Value = serde_json::from_str(expected).unwrap();
        assert_eq!(self.json()["local"], expected, "{self:#?}");
        self
    }
}

/// Sends a job without waiting, and returns its jid.
fn send(master: &Master, words: &[&str]) -> String {
    let sent = master
        .run(&[&["--async", "--out=json"], words].concat())
        .exits(0);
    sent.json()["jid"].as_str().unwrap().into()
}

#[test]
fn the_demo_runs_a_master_and_three_minions() {
    let mut demo = Command::new(repo_path("scripts/demo"));
    demo.env("SALT_RS", env!("CARGO_BIN_EXE_salt-rs"));
    let more = "salt-rs '*' saltutil.sync_all >/dev/null && salt-rs -G roles:db hello.greet you";
    let run = Run::of(demo.args(["sh", "-c", more])).exits(0);
    ["web1", "web2", "db1"]
        .into_iter()
        .fold(run, |run, id| run.shows(&format!("{id}:\n    True\n")))
        .shows("db1:\n    Hello, you\n");
}
