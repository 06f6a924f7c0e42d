//! Pillar from the daemon, in the cache, and on a masterless minion.

use serde_json::json;

use crate::support::{Impostor, Layout, Master, Minion, Python, Server, eventually, packed};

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
fn a_failed_render_gives_errors_and_is_not_cached() {
    let master = Master::new("");
    master.write("pillars/top.sls", "base: {'*': [good, bad]}");
    master.write("pillars/good.sls", "password: hunter2");
    master.write("pillars/bad.sls", "other: hunter3\nos: {{ grains.os }}");
    let daemon = master.start();
    let mut web = Impostor::enrol(&master, "web1", 1);
    let answer = web.ask("_pillar", "grains: {}");
    let errors = r#"'_errors': ["Rendering SLS 'bad' failed. Please see master log for details."]"#;
    assert!(
        answer.contains(errors) && !answer.contains("hunter3"),
        "{answer}"
    );
    daemon.comes_to_say("bad.sls, line 2");
    master.comes_to_show(
        "web1 --why web1",
        "pillar: not cached; its latest render failed",
    );
    assert!(!daemon.stderr().contains("hunter") && !master.path("cache/pillar/web1.p").exists());
    assert!(
        web.ask("_pillar", "grains: {os: Debian}")
            .contains("hunter2")
    );
    master.comes_to("-I password:hunter2", r#"["web1"]"#);
}

impl Master {
    #[track_caller]
    fn comes_to_show(&self, line: &str, part: &str) {
        let words = Vec::from_iter(line.split(' '));
        eventually(|| Some(self.run(&words)).filter(|run| !run.stdout.contains(part)));
    }

    /// Has `web1` report `job: web`, which becomes its role, and then grains that break the render.
    fn break_pillar_of_web1(&self) -> Impostor {
        self.give_all("role: {{ grains.job }}");
        let mut web = Impostor::enrol(self, "web1", 1);
        assert_eq!(web.ask("_pillar", "grains: {job: web}"), "{'role': 'web'}");
        self.comes_to("-I role:web", r#"["web1"]"#);
        assert!(web.ask("_pillar", "grains: {os: New}").contains("_errors"));
        self.comes_to_show("run cache.status", FAILED);
        web
    }
}

const FAILED: &str = "pillar render failed";

on_every_backend!(the_last_good_pillar_outlives_a_failed_render);
fn the_last_good_pillar_outlives_a_failed_render(master: &Master) {
    let has_mark = || {
        master
            .dump()
            .iter()
            .any(|(address, ..)| address == "salt-rs/pillar_failures/web1")
    };
    for layout in [3006, 3008] {
        master.wipe();
        let daemon = master.set(&format!("cache.layout: {layout}")).start();
        let mut web = master.break_pillar_of_web1();
        assert_eq!(web.ask("_mine", "data: {addr: here}"), "True");
        let by_pillar = "{tgt: 'role:web', tgt_type: pillar, fun: addr}";
        assert_eq!(web.ask("_mine_get", by_pillar), "{'web1': 'here'}");
        master
            .ask("-G os:New --where I@role==web")
            .answers(r#"["web1"]"#);
        daemon.stop();

        master
            .ask("-G os:New --where I@role==web")
            .answers(r#"["web1"]"#);
        let status = master.ask("run cache.status").exits(1).json();
        assert_eq!(status["status"], format!("WARNING: {FAILED}"));
        assert_eq!(status["findings"][FAILED]["first"], json!(["web1"]));
        let why = master.run(&["-I", "role:web", "--why", "web1"]).exits(0);
        why.shows("its latest render failed")
            .shows("the last good one");

        // This daemon did not make the mark.
        let _daemon = master.start();
        Impostor::enrol(master, "web1", 1).ask("_pillar", "grains: {job: db}");
        master.comes_to_show("run cache.status", "OK");
        assert!(!has_mark());
        master.break_pillar_of_web1();
        master.run(&["key", "-y", "-d", "web1"]).exits(0);
        eventually(|| has_mark().then_some("the mark"));
    }
}

#[test]
fn a_mark_follows_a_backup_and_ends_when_another_master_renders() {
    let master = Master::new("cache.layout: 3006");
    let daemon = master.start();
    master.break_pillar_of_web1();
    daemon.stop();
    master.write("grains.json", r#"{"web1": {"id": "web1", "os": "Newer"}}"#);
    let [grains, backup] =
        ["grains.json", "backup"].map(|name| master.path(name).display().to_string());
    master.run(&["run", "cache.import", &grains]).exits(0);
    master.run(&["run", "cache.export", &backup]).exits(0);

    let copy = Master::new("cache.layout: 3008");
    copy.accept("web1");
    copy.run(&["run", "cache.import", &backup]).exits(0);
    copy.ask("run cache.status").exits(1).shows(FAILED);
    eventually(|| {
        copy.put("pillar", "web1", packed("role: web").into_bytes());
        Some(copy.ask("run cache.status")).filter(|run| run.status != Some(0))
    });
}

#[test]
fn the_errors_in_a_python_masters_pillar_are_a_finding() {
    let master = Master::new("");
    master.enrol_three(Layout::Salt3008);
    master.put(
        "pillar",
        "db1",
        packed("{tier: 1, _errors: [broken]}").into_bytes(),
    );
    let status = master.ask("run cache.status").exits(1).json();
    assert_eq!(status["findings"][FAILED]["first"], json!(["db1"]));
    master
        .run(&["-I", "tier:1", "--why", "db1"])
        .exits(0)
        .shows("only the part that did render");
}

#[test]
#[ignore = "needs Python Salt"]
fn python_salt_reads_the_last_good_pillar() {
    for (python, layout) in [(Python::Salt3006, 3006), (Python::Salt3008, 3008)] {
        let master = Master::new(&format!("cache.layout: {layout}"));
        let daemon = master.start();
        master.break_pillar_of_web1();
        daemon.stop();
        let cached = python.ask("salt-run", &master, "cache.pillar os:New tgt_type=grain");
        assert_eq!(cached, json!({"web1": {"role": "web"}}));
    }
}

#[test]
#[ignore = "needs redis-server"]
fn pillar_stays_out_of_the_shared_store_with_a_driver_of_its_own() {
    let master = Master::on(Server::redis(&[]), "");
    master
        .enrol_three(Layout::Salt3008)
        .set("pillar.cache_driver: localfs");
    let shared = || {
        master
            .server()
            .query::<Vec<String>>(&["HKEYS", "$KEYS_pillar/"])
            .len()
    };
    let daemon = master.give_all("secret: {{ grains.id }}-hunter2").start();
    let mut new = Impostor::enrol(&master, "new1", 1);
    new.ask("_pillar", "grains: {}");
    master.comes_to("-I secret:new1-hunter2", r#"["new1"]"#);
    daemon.stop();
    assert!(master.path("cache/pillar/new1.p").exists() && !master.path("cache/grains").exists());
    assert_eq!(shared(), 3);
    master.ask("-I secret:new1-hunter2").prints(r#"["new1"]"#);
    master
        .ask("run cache.pillar new1")
        .answers(r#"{"new1": {"secret": "new1-hunter2"}}"#);

    // What the shared store had before is not read, and goes with its minion or on request.
    master.ask("-I role:db").exits(2).says("3 minions unknown");
    master.ask("run cache.clear_all db1").answers("true");
    assert_eq!(shared(), 2);
    let findings = master.ask("run cache.status").exits(1).json()["findings"].clone();
    assert_eq!(
        findings["pillar in the main store"]["mend"],
        "salt-rs run cache.flush pillar"
    );
    master.ask("run cache.flush pillar").answers("true");

    let backup = master.path("backup").display().to_string();
    master.run(&["run", "cache.export", &backup]).exits(0);
    master.run(&["key", "-y", "-d", "new1"]).exits(0);
    assert!(!master.path("cache/pillar/new1.p").exists());
    master.run(&["run", "cache.import", &backup]).exits(0);
    assert!(master.path("cache/pillar/new1.p").exists());
    master
        .ask("run cache.migrate localfs redis")
        .exits(0)
        .says("pillar stays with");
    assert_eq!(shared(), 0);
}

#[test]
fn a_pillar_driver_takes_the_3008_layout() {
    let master = Master::new("");
    master
        .enrol_three(Layout::Salt3006)
        .set("pillar.cache_driver: sqlite");
    master
        .ask("-I role:db")
        .fails(78, "pillar.cache_driver needs the 3008 layout");
    master
        .ask("run cache.migrate localfs localfs dst_layout=3008")
        .exits(0);
    master.ask("run cache.flush minions").answers("true");
    master.ask("-I role:db").answers(r#"["db1"]"#);
    assert!(!master.path("cache/pillar").exists());
    master
        .ask("run cache.migrate localfs localfs dst_layout=3006")
        .fails(64, "needs the 3008 layout");
    master
        .set("pillar.cache_driver: etcd")
        .ask("-I role:db")
        .fails(78, "pillar.cache_driver: no backend");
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
    let started = master.path("started");
    let go = master.path("go");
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
