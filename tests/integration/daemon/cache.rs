//! Grains on their way into the cache, and the cache under faults.

use std::fs;

use rustix::process::Signal;

use super::{ALL_THREE, three_series};
use crate::support::{Impostor, Layout, Master, Minion, Python, Server, eventually, packed};

/// One fleet meets every backend and layout in turn, which also shows it coming back each time.
#[test]
#[ignore = "needs Python Salt, redis-server and consul"]
fn a_grain_target_is_right_after_the_cache_is_emptied() {
    let redis = Server::redis(&[]);
    let consul = Server::consul("");
    let on_redis = |format| format!("{}cache.redis.format: {format}", redis.settings());
    let backends = [
        "cache: localfs".into(),
        "cache: sqlite".into(),
        consul.settings(),
        on_redis("3006"),
        on_redis("saltext"),
        on_redis("3008"),
    ];
    let master = Master::new("");
    let mut daemon = master.start();
    let _minions = three_series(&master, ["", "grains: {examplegrain: faraway}", ""]);
    let has_healed = || {
        eventually(|| {
            Some(master.ask("-G kernel:Linux")).filter(|run| run.stdout.trim() != ALL_THREE)
        })
    };
    let reaches_one = || {
        master
            .run(&["-C", "G@examplegrain:faraway", "test.ping"])
            .answers("mid:\n    True")
    };

    for backend in &backends {
        for layout in ["3006", "3008"] {
            daemon.stop();
            master
                .set(&format!("{backend}\ncache.layout: {layout}"))
                .wipe();
            daemon = master.start();
            // No operator does anything here.
            has_healed();
            let folders =
                ["minions", "grains", "pillar"].map(|name| master.path("cache").join(name));
            if backend.contains("localfs") {
                folders
                    .iter()
                    .for_each(|folder| _ = fs::remove_dir_all(folder))
            } else {
                master.wipe()
            }
            master.run(&["*", "saltutil.sync_all"]).exits(0);
            reaches_one();
        }
    }
}

#[test]
#[ignore = "needs Python Salt"]
fn stale_and_missing_data_is_asked_for_unless_it_was_cleared_on_purpose() {
    let master = Master::new("");
    let _daemon = master.start();
    let minions = [("web1", "web"), ("db1", "db")].map(|(id, role)| {
        Minion::enrolled(
            &master,
            Python::Salt3008,
            id,
            &format!("grains: {{role: {role}}}"),
        )
    });
    minions.iter().for_each(Minion::wait_until_ready);

    // A job runs only where the cache and the minion agree.
    master.put("grains", "db1", packed("role: web").into_bytes());
    master.write("ran", "");
    let marker = master.path("ran");
    let job = format!("-G role:web -t 1 file.append {} line", marker.display());
    master
        .ask(&job)
        .exits(1)
        .shows(r#"{"db1": "Minion did not return. [Declined: it no longer matches"#);
    assert_eq!(fs::read_to_string(marker).unwrap(), "line\n");
    master.comes_to("-G role:db", r#"["db1"]"#);

    master.ask("run cache.clear_all web1").exits(0);
    master.put("grains", "db1", &b"\xc1"[..]);
    master.comes_to("-G role:db", r#"["db1"]"#);
    (master.ask("-G role:web").exits(2)).says("1 minion unknown and not selected");
    master
        .ask("-G role:web test.ping --include-unknown")
        .exits(0)
        .prints(r#"{"web1": true}"#);
    // By the time that another minion has healed again, this one would have too.
    master.put("grains", "db1", &b""[..]);
    master.comes_to("-G role:db", r#"["db1"]"#);
    (master
        .ask("-G role:db test.ping --include-unknown -t 1")
        .exits(0)
        .prints(r#"{"db1": true}"#))
    .says("unknown, and found that they do not match: web1");

    master.ask("web1 grains.setval rack r7").exits(0);
    master.comes_to("-G rack:r7", r#"["web1"]"#);
}

fn outlasts_an_outage(master: &Master) {
    master.set("cache.timeout: 0.5\ncache.layout: 3008");
    let first = master.start();
    Impostor::enrol(master, "gone", 2).report_grains("{os: Old}");
    first.stop();

    master.server().signal(Signal::STOP);
    let daemon = master.start();
    let mut web = Impostor::enrol(master, "web1", 1);
    let mut gone = Impostor::enrol(master, "gone", 2);
    web.report_grains("{os: Debian}");
    web.report_grains("{os: Rocky}");
    gone.report_grains("{os: Rocky}");
    daemon.comes_to_say("waits in memory");
    master
        .run(&["key", "-y", "-d", "gone"])
        .exits(0)
        .says("will purge it when it can");
    master.ask("-G os:Rocky test.ping").fails(69, "cache at");
    master.ask("web1 test.ping --async").exits(0);

    master.server().signal(Signal::CONT);
    daemon.comes_to_say("being written again");
    master
        .ask("run cache.grains *")
        .answers(r#"{"web1": {"os": "Rocky", "id": "web1"}}"#);
    master.ask("run cache.list grains").answers(r#"["web1"]"#);
}

#[test]
#[ignore = "needs redis-server"]
fn minions_start_while_redis_is_down() {
    outlasts_an_outage(&Master::on_redis(""));
}

#[test]
#[ignore = "needs consul"]
fn minions_start_while_consul_is_down() {
    outlasts_an_outage(&Master::on_consul(""));
}

#[test]
#[ignore = "needs consul"]
fn data_that_consul_refuses_leaves_the_minion_unknown_and_not_stale() {
    for layout in ["3006", "3008"] {
        let master = Master::on_consul(&format!("cache.layout: {layout}"));
        let daemon = master.start();
        let mut web = Impostor::enrol(&master, "web1", 1);
        web.report_grains("{os: Debian}");
        master.ask("-G os:Debian").answers(r#"["web1"]"#);
        web.report_grains(&format!("{{os: Rocky, big: {}}}", "x".repeat(600_000)));
        daemon.comes_to_say("web1 is unknown to grain and pillar targets");
        master.ask("-G os:Debian").exits(2).says("1 minion unknown");
    }
}

#[test]
fn only_a_minions_usual_pillar_is_cached_and_never_under_another_id() {
    let master = Master::new("");
    master.enrol_three(Layout::Salt3006);
    let daemon = master.start();
    daemon.comes_to_say("in the 3006 layout");
    let mut web = Impostor::enrol(&master, "web1", 1);
    assert_eq!(
        web.ask(
            "_pillar",
            "{grains: {os: New}, pillar_override: {role: db}}"
        ),
        "{'role': 'db'}"
    );
    master.ask("-I role:db").answers(r#"["db1"]"#);

    web.report_grains("{id: db1, os: New}");
    master
        .ask("run cache.grains web1")
        .answers(r#"{"web1": {"os": "New", "id": "web1"}}"#);
    master.ask("-G id:db1").exits(2);

    master.write("pillars/top.sls", "base: {'*': [absent]}");
    assert!(
        web.ask("_pillar", "grains: {os: Newer}")
            .contains("_errors")
    );
    master.ask("-G os:Newer").answers(r#"["web1"]"#);
    // It is still judged by its last good pillar.
    master.ask("-I role:db").answers(r#"["db1"]"#);
}

#[test]
fn without_the_minion_data_cache_every_minion_decides() {
    let master = Master::new("minion_data_cache: False");
    let _daemon = master.start();
    let mut web = Impostor::enrol(&master, "web1", 1);
    let mut jobs = web.subscribe(&master);
    web.report_grains("{os: Debian}");
    assert!(!master.path("cache/grains").exists());
    master
        .ask("-G os:Rocky test.echo --async")
        .exits(0)
        .says("unknown and included");
    let job = web.job(&mut jobs, "test.echo");
    assert!(format!("{:?}", job.view().get("tgt").unwrap()).contains("'L@web1'"));
}
