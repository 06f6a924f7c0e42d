//! Redis Sentinel, Redis Cluster and three Consul servers, losing their primary or leader.

use std::sync::atomic::{AtomicBool, Ordering};

use rustix::process::Signal;

use super::count;
use crate::conformance::keeps_every_promise;
use crate::support::{Cluster, Layout, Master, Server, eventually};

const EARLY: usize = 12;
const LATE: usize = 3;

/// `before_the_last_writes` may see to it that they are lost.
fn outlasts_a_failover(
    cluster: &Cluster,
    blow: Signal,
    before_the_last_writes: impl Fn(),
) -> String {
    let master = Master::new(&cluster.settings);
    let daemon = master.set("cache.timeout: 4").start();
    let _early = master.swarm("early", EARLY, &[]);
    master.ask("* grains.setval rack old").exits(0);
    assert_eq!(count(&master.ask("-G rack:old")), EARLY);
    before_the_last_writes();
    let _late = master.swarm("late", LATE, &[]);
    master.ask("* grains.setval rack new").exits(0);

    let has_recovered = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            eventually(|| {
                master.ask("early0.* saltutil.refresh_pillar").exits(0);
                (!has_recovered.load(Ordering::Relaxed)).then_some("still writing")
            })
        });
        cluster.servers[0].signal(blow);
        eventually(|| {
            let run = master.ask("-G rack:new");
            if run.status == Some(69) {
                return Some(run.fails(69, "cache at"));
            }
            // Each minion is selected, or is named as unknown. None is judged by what it was.
            let unknown = run
                .stderr
                .lines()
                .find(|line| line.contains("unknown and not selected"));
            let unknown = unknown
                .and_then(|line| line.split(' ').find_map(|word| word.parse().ok()))
                .unwrap_or(0);
            assert_eq!(count(&run) + unknown, EARLY + LATE, "{run:#?}");
            (unknown > 0).then_some(run)
        });
        has_recovered.store(true, Ordering::Relaxed);
    });
    eventually(|| {
        Some(master.ask("run mine.get * network.ip_addrs"))
            .filter(|run| run.status != Some(0) || count(run) < EARLY + LATE)
    });
    let log = daemon.stop().stderr;
    assert_eq!(count(&master.ask("-G rack:new").exits(0)), EARLY + LATE);
    log
}

#[test]
#[ignore = "needs redis-server"]
fn a_sentinel_failover_that_loses_writes_is_refilled() {
    let cluster = Cluster::sentinel();
    keeps_every_promise(&Master::new(&cluster.settings));
    let log = outlasts_a_failover(&cluster, Signal::KILL, || cluster.stop_replicating());
    assert!(
        log.contains("asking for the grains of early1")
            && log.contains("asking for the mine of late0"),
        "{log}"
    );

    let master = Master::new(&cluster.settings);
    cluster.servers[2].signal(Signal::STOP);
    master.ask("run cache.list grains").exits(0).shows("late0");
    master
        .set("cache.redis.sentinel.service: other")
        .ask("run cache.list grains")
        .fails(69, "No such master");
}

#[test]
#[ignore = "needs redis-server"]
fn a_cluster_failover_that_loses_writes_is_refilled() {
    let cluster = Cluster::redis();
    let log = outlasts_a_failover(&cluster, Signal::KILL, || cluster.stop_replicating());
    assert!(log.contains("asking for the grains of early1"), "{log}");
}

#[test]
#[ignore = "needs consul"]
fn consul_loses_its_leader_and_nothing_else() {
    outlasts_a_failover(&Cluster::consul(), Signal::KILL, || {});
}

#[test]
#[ignore = "needs redis-server and consul"]
fn a_frozen_primary_or_leader_is_left_behind() {
    for cluster in [Cluster::redis, Cluster::consul] {
        outlasts_a_failover(&cluster(), Signal::STOP, || {});
    }
}

#[test]
#[ignore = "needs redis-server"]
fn a_cluster_keeps_every_promise_and_can_be_resharded() {
    let cluster = Cluster::redis();
    let master = Master::new(&cluster.settings);
    for format in ["3006", "saltext", "3008"] {
        keeps_every_promise(master.set(&format!("cache.redis.format: {format}")));
    }
    master.enrol_three(Layout::Salt3008);
    let _daemon = master.start();
    let rocky = |id: &str, expected: &str| {
        master.put(
            "grains",
            id,
            crate::support::packed("os: Rocky").into_bytes(),
        );
        master.ask("-G os:Rocky").answers(expected);
    };
    rocky("db1", r#"["db1"]"#);
    let from = &cluster.servers[0];
    let to = &cluster.servers[2];
    let id = |server: &Server| server.query::<String>(&["CLUSTER", "MYID"]);
    to.order(&format!("CLUSTER SETSLOT 9065 IMPORTING {}", id(from)));
    from.order(&format!("CLUSTER SETSLOT 9065 MIGRATING {}", id(to)));
    from.order(&format!(
        "MIGRATE 127.0.0.1 {} $KEYS_grains/ 0 5000",
        to.port
    ));
    rocky("web1", r#"["db1", "web1"]"#);
    for server in [to, from, &cluster.servers[3]] {
        server.order(&format!("CLUSTER SETSLOT 9065 NODE {}", id(to)));
    }
    rocky("web10", r#"["db1", "web1", "web10"]"#);

    let unaware = Master::new(&from.settings());
    unaware
        .ask("run cache.list grains")
        .fails(78, "cache.redis.cluster_mode: True");
}

#[test]
fn settings_that_contradict_each_other_are_named() {
    for (settings, problem) in [
        (
            "cache.redis.sentinel.nodes: [a]",
            "needs cache.redis.sentinel.service",
        ),
        (
            "cache.redis.sentinel.service: a",
            "needs cache.redis.sentinel.nodes",
        ),
        (
            "cache.redis.cluster_mode: True\ncache.redis.db: 1",
            "only database 0",
        ),
        (
            "cache.redis.cluster_mode: True\ncache.redis.sentinel.nodes: [a]",
            "cannot be used with",
        ),
        (
            "cache.redis.cluster_mode: True\ncache.redis.cluster.startup_nodes: ['a:b']",
            "entry 1",
        ),
    ] {
        Master::new(&format!("cache: redis\n{settings}"))
            .ask("-G a:b")
            .fails(78, problem);
    }
}
