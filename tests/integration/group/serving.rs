//! Real masters and minions as a group.

use std::fs;

use serde_json::json;

use crate::support::{Cluster, Master, Minion, Server, eventually, key_pair};

fn any_master_does_it_all(settings: &str) {
    let [a, b] = [(); 2].map(|()| Master::in_group(settings));
    let _daemons = [&a, &b].map(Master::start);
    let events = a.spawn(&["run", "state.event"]);
    let mut far = Minion::new(&b, None, "far", "grains: {role: web}");
    far.write("pki/minion.pem", &key_pair(1).to_pem().unwrap());
    far.start();
    eventually(|| Some(a.ask("key -l pre")).filter(|run| !run.stdout.contains("far")));
    a.run(&["key", "-y", "-a", "far"]).exits(0);
    let _near = Minion::ours(&a, "near", "");
    a.comes_to_see(2);
    for master in [&a, &b] {
        master
            .ask("* test.ping --static")
            .exits(0)
            .shows(r#""far": true"#)
            .shows(r#""near": true"#);
        master
            .ask("-G role:web test.echo hi")
            .answers(r#"{"far": "hi"}"#);
        master
            .ask("run manage.status")
            .answers(r#"{"up": ["far", "near"], "down": []}"#);
    }
    events.comes_to_say("/ret/far");
    assert_eq!(a.jobs(), b.jobs());
    let last = b
        .ask("run jobs.last_run function=test.ping")
        .exits(0)
        .json();
    let (jid, _) = last.as_object().unwrap().iter().next().unwrap();
    a.ask(&format!("run jobs.lookup_jid {jid}"))
        .answers(r#"{"far": true, "near": true}"#);

    a.run(&["key", "-y", "-d", "far"])
        .exits(0)
        .never_says("kept");
    b.ask("run cache.fetch grains far").answers("{}");
    eventually(|| {
        b.path("pki/minions/far")
            .exists()
            .then_some("the key's file")
    });
    b.ask("far test.ping").exits(2);
    eventually(|| {
        let masters = b.ask("run group.status").json()["masters"].take();
        let counts = masters
            .as_object()
            .unwrap()
            .values()
            .map(|it| it["minions"].as_u64());
        (counts.sum::<Option<u64>>() != Some(1)).then_some(masters)
    });
}

#[test]
#[ignore = "needs PostgreSQL and PgBouncer"]
fn on_postgres_behind_pgbouncer_and_sealed() {
    let server = Server::postgres(&[]);
    let pooler = server.pgbouncer();
    let holder = Master::new("");
    holder.write("keys", "ab".repeat(32));
    let keys = holder.path("keys");
    any_master_does_it_all(&format!(
        "{}cache.encryption_key_file: {}",
        pooler.settings(),
        keys.display()
    ));
    let in_clear = "SELECT count(*) FROM (
                        SELECT value FROM salt_rs.entries UNION ALL SELECT value FROM salt_rs.group_rows
                        UNION ALL SELECT value FROM salt_rs.group_entries) everything
                    WHERE position('near' IN value) > 0 OR position('PUBLIC' IN value) > 0";
    assert_eq!(server.sql(in_clear), ["0"]);
}

#[test]
#[ignore = "needs consul and redis-server"]
fn on_consul_with_redis_for_the_group() {
    let [consul, redis] = [Server::consul(""), Server::redis(&[])];
    let settings = consul.settings() + &redis.address_settings(redis.port);
    Master::in_group(&settings)
        .ask("key -L")
        .fails(78, "master_group_store");
    any_master_does_it_all(&format!("{settings}master_group_store: redis"));
}

#[test]
#[ignore = "needs redis-server"]
fn on_a_redis_cluster_that_fails_over() {
    let mut cluster = Cluster::redis();
    any_master_does_it_all(&cluster.settings);
    let [a, b] =
        [(); 2].map(|()| Master::in_group(&format!("{}master_group: next", cluster.settings)));
    let _daemons = [&a, &b].map(Master::start);
    let _minion = Minion::ours(&b, "web1", "");
    a.comes_to_see(1);
    cluster.stop_replicating();
    for _ in 0..12 {
        a.ask("web1 test.ping").answers(r#"{"web1": true}"#);
    }
    cluster.servers[0].crash();
    a.comes_to_see_its_group();
    eventually(|| Some(a.ask("web1 test.echo back")).filter(|run| run.status != Some(0)));
    let newcomer = Master::in_group(&format!("{}master_group: next", cluster.settings));
    eventually(|| {
        let pings = newcomer.ask("run jobs.list_jobs search_function=test.ping");
        (pings.stdout.matches("test.ping").count() != 12).then_some(pings)
    });
}

#[test]
#[ignore = "needs redis-server"]
fn a_running_job_follows_its_minion_from_a_master_that_dies() {
    let redis = Server::redis(&[]);
    let [a, b] = [(); 2].map(|()| Master::in_group(&redis.settings()));
    let [_first, second] = [&a, &b].map(Master::start);
    let minion = Minion::ours(
        &b,
        "web1",
        &(Master::all_of(&[&b, &a]) + "master_type: failover"),
    );
    a.comes_to_see(1);
    let [runs, go] = ["runs", "go"].map(|name| minion.path(name).display().to_string());
    let script = format!("echo x >> {runs}; until [ -e {go} ]; do sleep 0.1; done; echo done");
    let job = a.spawn(&["web1", "cmd.run", &script, "-t", "60"]);
    eventually(|| fs::read(&runs).err());
    drop(second);
    minion.write("go", "");
    job.finish().exits(0).shows("done");
    assert_eq!(fs::read_to_string(&runs).unwrap(), "x\n");
}

#[test]
#[ignore = "needs redis-server"]
fn a_site_goes_from_one_master_to_a_group_and_back() {
    let redis = Server::redis(&[]);
    let first = Master::new(&redis.settings());
    let daemon = first.start();
    let _minion = Minion::ours(&first, "web1", "");
    first.ask("web1 test.echo alone").exits(0);

    first.set("master_group: site");
    first.ask("run group.join").fails(64, "stop this master");
    daemon.stop();
    first.run(&["master"]).fails(78, "group.join");
    first.ask("key -L").fails(78, "group.join");
    let joined = first.ask("run group.join").exits(0).json();
    assert_eq!(
        (&joined["keys_added"], &joined["jobs"]),
        (&json!(1), &json!(1))
    );
    let daemon = first.start();
    let stranger = Master::in_group(&redis.settings());
    fs::remove_file(stranger.path("pki/master.pem")).unwrap();
    stranger
        .run(&["master"])
        .fails(78, "copy the group's key pair");
    stranger.write("pki/master.pem", key_pair(4).to_pem().unwrap());
    stranger.run(&["master"]).fails(78, "another key pair");
    let second = Master::in_group(&redis.settings());
    let other = second.start();
    second.comes_to_see(1);
    second.ask("web1 test.echo together").exits(0);
    second.ask("run group.leave").fails(64, "stop this master");

    daemon.stop();
    second.comes_to("run manage.present", "[]");
    second
        .ask("run manage.down removekeys=True -t 1")
        .says("are stopped")
        .exits(69);
    first.ask("run group.status").fails(69, "is running here");
    other.stop();
    second.ask("run group.leave").exits(0);
    drop(redis);
    second.set("master_group: ~\ncache: localfs");
    assert_eq!(
        second
            .jobs()
            .iter()
            .filter(|job| job.ends_with(" test.echo"))
            .count(),
        2
    );
    second.ask("key -l acc").answers(r#"{"minions": ["web1"]}"#);
}

#[test]
#[ignore = "needs redis-server"]
fn masters_restart_and_serve_without_the_store_and_refill_an_empty_one() {
    let mut redis = Server::redis(&[]);
    let settings = redis.settings() + "cache.timeout: 5";
    let [a, b] = [(); 2].map(|()| Master::in_group(&settings));
    let [first, second] = [a.with_metrics(), &b].map(Master::start);
    let _minions =
        [(&a, "near"), (&b, "far"), (&b, "gone")].map(|(at, id)| Minion::ours(at, id, ""));
    a.comes_to_see(3);
    redis.crash();
    drop(first);
    let _first = a.start();
    eventually(|| Some(a.ask("near test.ping")).filter(|run| run.status != Some(0)));
    a.ask("* test.echo down -t 1")
        .exits(1)
        .says("partial")
        .shows("within reach")
        .shows(r#""near": "down""#);
    for call in ["run manage.present", "run minions.connected"] {
        a.ask(call).exits(1).prints(r#"["near"]"#).says("cut off");
    }
    a.ask("run manage.down timeout=1")
        .exits(1)
        .prints("[]")
        .says("far");
    a.ask("run jobs.list_jobs")
        .exits(1)
        .shows("test.echo")
        .says("partial");
    assert!(a.http("GET /health").contains("503"));
    a.run(&["key", "-y", "-d", "gone"])
        .exits(69)
        .says("holds on this master");

    redis.restart_redis();
    b.comes_to("key -l acc", r#"{"minions": ["far", "near"]}"#);
    b.comes_to_see_its_group();
    b.ask("run jobs.last_run function=test.echo")
        .exits(0)
        .shows(r#""return": "down""#);
    b.comes_to("* test.echo up --static", r#"{"far": "up", "near": "up"}"#);

    let name = b.ask("run group.status").json()["this master"].take();
    let forget = format!("run group.forget {}", name.as_str().unwrap());
    a.ask(&forget).fails(64, "is running");
    drop(second);
    a.ask("run group.status").exits(1).shows("silent");
    a.write("pillars/top.sls", "base: {'*': [all]}");
    a.write(
        "pillars/all.sls",
        "up: {{ salt['saltutil.runner']('manage.alived') | json }}",
    );
    a.ask("run pillar.show_pillar near")
        .exits(1)
        .says("partial");
    a.ask(&forget).exits(0);
    a.comes_to_see_its_group();
    a.ask("run pillar.show_pillar near")
        .answers(r#"{"up": ["near"]}"#);
}

#[test]
#[ignore = "needs redis-server"]
fn a_master_that_starts_alone_on_an_emptied_store_says_whom_it_lacks_and_takes_the_store_back() {
    let mut redis = Server::redis(&[]);
    let [a, b, stranger, newcomer] = [(); 4].map(|()| Master::in_group(&redis.settings()));
    let daemons = [&a, &b].map(Master::start);
    let roll = || fs::read_to_string(a.path("pki/.salt-rs-group-site.masters"));
    let name = b.request_port.to_string();
    eventually(|| {
        roll()
            .ok()
            .is_none_or(|it| !it.contains(&name))
            .then_some("no roll")
    });
    drop(daemons);
    redis.restart_redis();
    stranger.write("pki/master.pem", key_pair(4).to_pem().unwrap());
    stranger.ask("key -L").exits(0);

    let daemon = a.start();
    a.ask("run group.status").exits(1).shows(&name);
    daemon.comes_to_say("another key pair");
    eventually(|| Some(newcomer.ask("key -L")).filter(|run| run.status != Some(0)));
}
