//! The promises of `CacheBackend`, on every backend.

use std::path::Path;
use std::process::Command;

use salt_rs_cache::conformance;

use crate::support::{Layout, Master, Run, repo_path};

on_every_backend!(keeps_every_promise);
pub(crate) fn keeps_every_promise(master: &Master) {
    master.set("cache.timeout: 60");
    master.with_cache(async |cache| conformance::check(cache).await.unwrap());
}

#[test]
fn memoized_localfs_keeps_every_promise() {
    keeps_every_promise(&Master::new("memcache_expire_seconds: 60"));
}

#[test]
fn a_backend_from_outside_is_chosen_by_name() {
    let mut build = Command::new(env!("CARGO"));
    build
        .current_dir(repo_path(""))
        .args(["build", "--offline", "--example", "custom_backend"]);
    let messages = Run::of(build.arg("--message-format=json")).exits(0).stdout;
    let messages = messages
        .lines()
        .map(|line| line.parse::<serde_json::Value>().unwrap());
    let program = messages
        .filter_map(|m| m["executable"].as_str().map(String::from))
        .next_back();
    let program = program.unwrap();

    let master = Master::new("");
    master.enrol_three(Layout::Salt3008);
    master.set(&format!(
        "cache: flatdir\nflatdir.path: {}",
        master.path("flat").display()
    ));
    let run = |arguments| Run::of(&mut master.command_of(Path::new(&program), arguments));
    run(&["run", "cache.migrate", "dst_driver=flatdir"]).exits(0);
    std::fs::remove_dir_all(master.path("cache")).unwrap();
    run(&["-G", "os:Debian"]).answers("- web1\n- web10");
    master
        .ask("-G os:Debian")
        .fails(78, "no backend is called 'flatdir'");
}
