//! The master under the load generator: small versions of the benchmarks, and its limits.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use rustix::process::Signal;

use super::count;
use crate::support::{Impostor, Layout, Master, eventually};

#[test]
fn a_fleet_answers_in_full_and_comes_back_after_a_kill() {
    for (transport, flags) in [
        ("zeromq", &[][..]),
        ("zeromq", &["--zmq-filtering"]),
        ("tcp", &["--tcp"]),
    ] {
        let master = Master::new(&format!("transport: {transport}"));
        let daemon = master.start();
        let swarm = master.swarm("m", 140, flags);
        assert_eq!(
            count(&master.ask("-G kernel:Linux test.ping --static").exits(0)),
            140
        );
        daemon.signal(Signal::KILL);
        eventually(|| Some(swarm.counts()).filter(|counts| counts.ready > 0));
        let _daemon = master.start();
        eventually(|| Some(swarm.counts()).filter(|counts| counts.ready < 140));
        assert_eq!(
            count(&master.ask("-G os:Ubuntu test.ping --static").exits(0)),
            40
        );
        assert_eq!((swarm.counts().pending, swarm.counts().refused), (0, 0));
    }
}

#[test]
fn minions_that_reconnect_silently_are_called() {
    let master = Master::new("");
    let daemon = master.with_metrics().start();
    let swarm = master.swarm("m", 30, &["--silent"]);
    drop(daemon);
    eventually(|| Some(swarm.counts()).filter(|counts| counts.ready > 0));
    let _daemon = master.start();
    master.metric_comes_to("minions_connected", |connected| connected == 30.0);
    assert_eq!(count(&master.ask("* test.echo once --static").exits(0)), 30);
    assert_eq!(swarm.counts().sign_ins, 60);
}

#[test]
fn strangers_are_shed_while_accepted_minions_sign_in() {
    let master = Master::new("");
    let _daemon = master.with_metrics().start();
    let settled = master.swarm("settled", 20, &[]);
    master.metric_comes_to("minions_accepted", |accepted| accepted == 20.0);
    let _crowd = master.swarm_at_the_door("crowd", 900, &[]);
    master.metric_comes_to(r#"shed_total{limit="sign_ins"}"#, |shed| shed > 0.0);
    for _ in 0..5 {
        let before = settled.counts().sign_ins;
        settled.sign_in();
        eventually(|| Some(settled.counts()).filter(|counts| counts.sign_ins < before + 20));
    }
    assert_eq!(settled.counts().failures, 0);
}

#[test]
fn jobs_and_reconnects_leave_no_memory_behind() {
    let master = Master::new("job_cache: False");
    let daemon = master.start();
    let swarm = master.swarm("m", 25, &[]);
    let job = format!("* test.echo {}", "x".repeat(30_000));
    let mib_after = |returns| {
        while swarm.counts().returns < returns {
            let sign_ins = swarm.counts().sign_ins;
            swarm.reconnect(5);
            eventually(|| {
                Some(swarm.counts()).filter(|now| now.sign_ins < sign_ins + 5 || now.ready < 25)
            });
            master.ask(&job);
        }
        daemon.resident_mib()
    };
    // The returns between the two come to 12 MB.
    let warm = mib_after(100);
    let later = mib_after(500);
    assert!(later < warm + 8, "from {warm} to {later} MiB");
}

#[test]
fn a_minion_gets_a_short_target_however_many_are_selected() {
    let master = Master::new("");
    master.enrol_many(Layout::Salt3008, 1000);
    let _daemon = master.start();
    let mut web = Impostor::enrol(&master, "web99", 1);
    let mut jobs = web.subscribe(&master);
    let all = Vec::from_iter((0..1000).map(|number| format!("web{number}"))).join(",");
    for target in [
        ["-G", "os:Debian"],
        ["-L", &all],
        ["-C", &format!("L@{all} and G@os:Debian")],
    ] {
        master
            .run(&[target[0], target[1], "test.echo", "--async"])
            .exits(0);
        let job = web.job(&mut jobs, "test.echo");
        let sent = format!("{:?}", job.view().get("tgt").unwrap());
        assert!(sent.contains("web99") && !sent.contains("web98"), "{sent}");
    }
}

#[test]
#[ignore = "needs redis-server"]
fn no_acknowledged_return_is_lost_to_reconnects_and_restarts() {
    let mut master = Master::on_redis("cache.timeout: 1");
    let mut daemon = master.with_metrics().start();
    let swarm = master.swarm(
        "m",
        35,
        &[&format!("--receipts={}", master.path("receipts").display())],
    );
    for round in 0..12 {
        swarm.reconnect(4);
        master
            .ask(["* test.ping --async", "* saltutil.refresh_pillar --async"][round % 2])
            .exits(0);
        match round % 6 {
            2 => master.server.as_mut().unwrap().restart_redis(),
            5 => {
                drop(daemon);
                daemon = master.start();
                eventually(|| {
                    Some(master.ask("* test.ping -t 1")).filter(|run| run.status != Some(0))
                });
            }
            _ => {}
        }
    }
    master.metric_comes_to("minions_unknown", |unknown| unknown == 0.0);
    eventually(|| {
        Some(master.ask("-G os:Ubuntu")).filter(|run| run.status != Some(0) || count(run) < 10)
    });
    for queue in ["sign_ins", "pillars", "jobs", "writes"] {
        master.metric_comes_to(&format!("queue_depth{{queue=\"{queue}\"}}"), |depth| {
            depth == 0.0
        });
    }
    drop(swarm);
    master.metric_comes_to("connections", |open| open == 0.0);

    let receipts = fs::read_to_string(master.path("receipts")).unwrap();
    let mut jobs = BTreeMap::<_, BTreeSet<_>>::new();
    for (jid, id) in receipts.lines().filter_map(|line| line.split_once(' ')) {
        jobs.entry(jid).or_default().insert(id);
    }
    assert!(receipts.lines().count() > 100, "{receipts}");
    for (jid, ids) in jobs {
        let stored = master.ask(&format!("run jobs.lookup_jid {jid}")).json();
        assert!(
            ids.iter().all(|id| stored.get(id).is_some()),
            "{jid}: {ids:?} against {stored}"
        );
    }
}

#[test]
fn past_the_limit_on_connections_those_that_it_has_are_still_served() {
    let master = Master::new("max_open_files: 200");
    let daemon = master.with_metrics().start();
    let settled = master.swarm("settled", 70, &[]);
    let _crowd = master.swarm_at_the_door(
        "crowd",
        60,
        &[&format!(
            "--accept-in={}",
            master.path("pki/minions").display()
        )],
    );
    daemon.comes_to_say("at the limit of 150 (max_open_files)");
    master.metric_comes_to(r#"shed_total{limit="connections"}"#, |shed| shed > 100.0);
    assert_eq!(
        count(&master.ask("settled* test.ping --static").exits(0)),
        70
    );
    assert_eq!(settled.counts().failures, 0);
}

#[test]
fn past_the_limit_on_pending_keys_the_rest_get_their_turn_later() {
    let master = Master::new("max_pending_keys: 10");
    let daemon = master.with_metrics().start();
    let swarm = master.swarm_at_the_door("new", 15, &[]);
    daemon.comes_to_say("10 keys are pending (max_pending_keys)");
    assert_eq!(
        master.ask("key -l pre").json()["minions_pre"]
            .as_array()
            .unwrap()
            .len(),
        10
    );
    assert!(master.metric(r#"shed_total{limit="pending_keys"}"#) > 0.0);
    eventually(|| {
        master.run(&["key", "-y", "-A"]);
        Some(swarm.counts()).filter(|counts| counts.ready < 15)
    });
    assert_eq!(swarm.counts().refused, 0);
}

#[test]
#[ignore = "needs redis-server"]
fn past_the_limit_on_queued_writes_minions_are_served_and_asked_again() {
    let master =
        Master::on_redis("max_queued_write_mib: 1\ncache.timeout: 0.5\ncache.layout: 3008");
    let daemon = master.with_metrics().start();
    let _swarm = master.swarm("m", 3, &[]);
    master.server().signal(Signal::STOP);
    Impostor::enrol(&master, "large", 1)
        .report_grains(&format!("{{big: {}}}", "x".repeat(1 << 20)));
    master.ask("m* grains.setval rack r7").exits(0);
    let mut late = Impostor::enrol(&master, "late", 2);
    let _jobs = late.subscribe(&master);
    assert_eq!(late.ask("_mine", "data: {a: 1}"), "bad load");
    daemon.comes_to_say("full, at 1 MiB (max_queued_write_mib)");
    assert_eq!(master.metric(r#"shed_total{limit="queued_writes"}"#), 3.0);
    master.server().signal(Signal::CONT);
    daemon.comes_to_say("asking for the mine of late");
    eventually(|| {
        Some(master.ask("-G rack:r7")).filter(|run| run.status != Some(0) || count(run) < 3)
    });
}
