//! Pillar from the daemon, in the cache, and on a masterless minion.

use serde_json::json;

use crate::support::{Impostor, Master, Minion, eventually};

on_every_backend!(targets_follow_a_refresh);
fn targets_follow_a_refresh(master: &Master) {
    master.give_all("role: {{ grains.job }}");
    let _daemon = master.start();
    let _web = Minion::ours(master, "web1", "grains: {job: web}");
    master.comes_to("-I role:web test.ping", r#"{"web1": true}"#);

    master.give_all("role: {{ grains.job }}-2");
    master
        .ask("web1 pillar.items")
        .answers(r#"{"web1": {"role": "web-2"}}"#);
    master.ask("web1 saltutil.refresh_pillar").exits(0);
    master.comes_to(r"-J role:web-\d pillar.get role", r#"{"web1": "web-2"}"#);
    master
        .ask("run cache.pillar web1")
        .answers(r#"{"web1": {"role": "web-2"}}"#);
    master
        .ask("run pillar.show_top web1")
        .answers(r#"{"base": {"*": ["all"]}}"#);
}

#[test]
fn a_failed_render_gives_only_errors_and_is_not_cached() {
    let master = Master::new("");
    master.write("pillars/top.sls", "base: {'*': [good, bad]}");
    master.write("pillars/good.sls", "password: hunter2");
    master.write("pillars/bad.sls", "other: hunter3\nos: {{ grains.os }}");
    let daemon = master.start();
    let mut web = Impostor::enrol(&master, "web1", 1);
    let answer = web.ask("_pillar", "grains: {}");
    assert_eq!(
        answer,
        r#"{'_errors': ["Rendering SLS 'bad' failed. Please see master log for details."]}"#
    );
    daemon.comes_to_say("bad.sls, line 2");
    assert!(!daemon.stderr().contains("hunter") && !master.path("cache/pillar/web1.p").exists());
    assert!(
        web.ask("_pillar", "grains: {os: Debian}")
            .contains("hunter2")
    );
    assert!(master.path("cache/pillar/web1.p").exists());
}

#[test]
fn a_minion_cannot_claim_the_pillar_of_another() {
    let master = Master::new("");
    master.write("pillars/top.sls", "base: {db1: [db], '*': [all]}");
    master.write("pillars/db.sls", "password: hunter2");
    master.write("pillars/all.sls", "ids: {{ [grains.id, opts.id] }}");
    let _daemon = master.start();
    let answer = Impostor::enrol(&master, "web1", 1).ask("_pillar", "grains: {id: db1}");
    assert_eq!(answer, "{'ids': ['web1', 'web1']}");
}

#[test]
fn a_hung_render_delays_no_job_or_sign_in() {
    let master = Master::new("");
    let (started, go) = (master.path("started"), master.path("go"));
    let wait = format!(
        "case %s in slow) touch {}; until [ -e {} ]; do sleep 0.1; done;; esac",
        started.display(),
        go.display()
    );
    master
        .set(&format!("ext_pillar: [cmd_yaml: '{wait}']"))
        .give_all("a: 1");
    let _daemon = master.start();
    let mut slow = Impostor::enrol(&master, "slow", 1);
    let asking = std::thread::spawn(move || slow.ask("_pillar", "grains: {}"));
    eventually(|| std::fs::metadata(&started).err());
    let _web = Minion::ours(&master, "web1", "");
    master
        .ask("web1 pillar.items")
        .answers(r#"{"web1": {"a": 1}}"#);
    assert!(!asking.is_finished());
    master.write("go", "");
    assert_eq!(asking.join().unwrap(), "{'a': 1}");
}

#[test]
fn templates_reach_the_mine_presence_and_cached_grains() {
    let master = Master::new("");
    let _daemon = master.start();
    let web = Minion::ours(&master, "web1", "grains: {job: web}");
    web.call("mine.send test.echo hello").exits(0);
    master.give_all(
        "mine: {{ salt.saltutil.runner('mine.get', tgt='job:web', fun='test.echo', tgt_type='grain') }}\n\
         alive: {{ salt['saltutil.runner']('manage.alived') }}\n\
         job: {{ salt.saltutil.runner('cache.grains', kwarg={'tgt': '*'}).web1.job }}",
    );
    let expected = json!({"mine": {"web1": "hello"}, "alive": ["web1"], "job": "web"});
    assert_eq!(web.call("pillar.items").json()["local"], expected);
    assert_eq!(master.pillar_of_web1().json(), expected);
}

#[test]
fn a_masterless_minion_compiles_its_own() {
    let files = Master::new("");
    let settings = format!(
        "file_client: local\npillar_roots: {{base: [{}]}}",
        files.path("pillars").display()
    );
    let minion = Minion::new(&files, None, "web1", &settings);
    files.give_all("who: {{ grains.id }} on {{ grains.kernel }}");
    assert_eq!(
        minion.call("pillar.get who").json()["local"],
        "web1 on Linux"
    );
    files.give_all("who: {{ nobody }}");
    minion
        .call("pillar.get who")
        .exits(1)
        .says("all.sls, line 1");
}
