//! The daemon's copy of the cache.

use std::fs;
use std::sync::Mutex;

use rand::prelude::*;
use salt_rs::Registry;
use salt_rs_cache::{Address, Bank, CacheBackend, Timestamp};
use salt_rs_fleet::{MineQuery, Minions, Reporter, Unknowns};
use salt_rs_model::python;
use salt_rs_targeting::TargetKind;

use crate::support::{Impostor, Layout, Master, Python, Relay, Server, block_on, packed};

#[derive(Default)]
struct Notes(Mutex<Vec<String>>);

impl Reporter for Notes {
    fn note(&self, line: &str) {
        self.0.lock().unwrap().push(line.into());
    }
}

/// Minions with a copy in memory and without, each with connections of its own.
fn warm_and_cold(master: &Master) -> [Minions; 2] {
    let config = master.config();
    let cache = || Registry::builtin().open(&config).unwrap();
    let keys = salt_rs_fleet::keys::open(&config, None).unwrap();
    [
        Minions::warmed(&config, cache(), keys.clone()),
        Minions::new(&config, cache(), keys),
    ]
    .map(Result::unwrap)
}

/// Whom it selects, what their mines hold, and every note.
async fn answer(minions: &Minions, text: &str) -> String {
    let notes = Notes::default();
    let target = minions.parser().parse(TargetKind::Compound, text).unwrap();
    let selection = minions
        .select(&target, Unknowns::Exclude, &notes)
        .await
        .unwrap();
    let target = packed(&format!("'{text}'"));
    let functions = packed("addr");
    let query = MineQuery {
        asker: "master",
        target: target.view(),
        kind: "compound",
        functions: functions.view(),
    };
    let mine = minions.read_mine(query, &notes).await.unwrap();
    format!(
        "{selection:?} {} {:?}",
        python::repr(mine.view()),
        notes.0.lock().unwrap()
    )
}

/// What another program might do to the cache or the keys.
async fn meddle(master: &Master, cache: &dyn CacheBackend, layout: Layout, random: &mut StdRng) {
    let id = format!("web{}", random.random_range(0..12));
    let kind = *["grains", "grains", "pillar", "mine"]
        .choose(random)
        .unwrap();
    let data = |random: &mut StdRng| {
        format!(
            "{{os: {0}, 80: {0}, addr: {0}, a: {{b: [{1}]}}}}",
            ["Debian", "Rocky"].choose(random).unwrap(),
            random.random_range(0..3)
        )
    };
    let (address, value) = match layout {
        Layout::Salt3008 => (Address::new(kind, &id), data(random)),
        _ if kind == "mine" => (Address::new(&format!("minions/{id}"), kind), data(random)),
        _ => (
            Address::new(&format!("minions/{id}"), "data"),
            format!("{{grains: {}, pillar: {}}}", data(random), data(random)),
        ),
    };
    let address = address.unwrap();
    let top = Bank::new(if layout == Layout::Salt3008 {
        kind
    } else {
        "minions"
    })
    .unwrap();
    match random.random_range(0..20) {
        0 | 1 => drop(cache.flush(&address).await.unwrap()),
        2 => drop(
            cache
                .flush_bank([address.bank(), &top].choose(random).unwrap())
                .await
                .unwrap(),
        ),
        3 => cache.store(&address, (&b"\xc1"[..]).into()).await.unwrap(),
        4 => cache
            .store(
                &address,
                packed(&format!(
                    "{{data: {value}, _expires: {}}}",
                    [1, 1u64 << 40].choose(random).unwrap()
                ))
                .into_bytes(),
            )
            .await
            .unwrap(),
        5 => _ = fs::remove_file(master.path(&format!("pki/minions/{id}"))),
        6 | 7 => master.accept(&id),
        _ => cache
            .store(&address, packed(&value).into_bytes())
            .await
            .unwrap(),
    }
}

on_every_backend!(the_warm_path_agrees_with_a_plain_scan);
fn the_warm_path_agrees_with_a_plain_scan(master: &Master) {
    const TARGETS: [&str; 7] = [
        "G@os:Debian",
        "G@a:b:1 or not I@os:Rocky",
        "web1* and I@a:b:2",
        "G@80:Rocky",
        "G@addr:nowhere",
        "G@oss:Rocky",
        "*",
    ];
    for (seed, layout, settings) in [
        (1, Layout::Salt3008, "cache.layout: 3008"),
        (2, Layout::Salt3006, "cache.layout: 3006"),
    ] {
        master.set(settings).enrol_many(layout, 10);
        let [warm, plain] = warm_and_cold(master);
        let random = &mut StdRng::seed_from_u64(seed);
        master.with_cache(async |cache| {
            for step in 0..50 {
                for _ in 0..random.random_range(0..4) {
                    meddle(master, cache, layout, random).await;
                }
                let target = TARGETS.choose(random).unwrap();
                assert_eq!(
                    answer(&warm, target).await,
                    answer(&plain, target).await,
                    "{layout:?}, step {step}: {target}"
                );
            }
        });
    }
}

/// Each of `tricks` changes which of three minions run Debian, in a way that a change signal can miss.
fn sees_through(master: &Master, tricks: &[&(dyn Fn() + Sync)]) {
    master.set("cache.layout: 3008");
    let [warm, _] = warm_and_cold(master);
    block_on(async {
        for (number, trick) in tricks.iter().enumerate() {
            // The helpers start a runtime of their own.
            let aside = |work: &(dyn Fn() + Sync)| {
                std::thread::scope(|scope| scope.spawn(work).join().unwrap())
            };
            aside(&|| _ = master.enrol_three(Layout::Salt3008));
            let before = answer(&warm, "G@os:Debian").await;
            assert!(
                before.contains(r#"selected: [MinionId("web1"), MinionId("web10")]"#),
                "{number}: {before}"
            );
            aside(trick);
            let after = answer(&warm, "G@os:Debian").await;
            assert_ne!(after, before, "{number}");
            assert_eq!(
                after,
                answer(&warm_and_cold(master)[1], "G@os:Debian").await,
                "{number}"
            );
        }
    });
}

#[test]
fn localfs_changes_by_hand_are_seen() {
    let master = Master::new("");
    let path = |name| master.path(name);
    let rocky = packed("os: Rocky").into_bytes();
    let flood = || {
        let queue: usize = fs::read_to_string("/proc/sys/fs/inotify/max_queued_events")
            .unwrap()
            .trim()
            .parse()
            .unwrap();
        (0..queue.min(100_000))
            .for_each(|n| master.write(["cache/grains/a", "cache/grains/b"][n % 2], ""));
        master.write("cache/grains/web1.p", &rocky);
    };
    sees_through(
        &master,
        &[
            &|| master.write("cache/grains/web1.p", &rocky),
            &|| fs::remove_dir_all(path("cache/grains")).unwrap(),
            &|| fs::rename(path("cache/grains"), path("cache/aside")).unwrap(),
            &|| fs::rename(path("cache"), path("old")).unwrap(),
            &flood,
            &|| {
                master.put("linked", "data", rocky.clone());
                fs::remove_file(path("cache/grains/web1.p")).unwrap();
                std::os::unix::fs::symlink(
                    path("cache/linked/data.p"),
                    path("cache/grains/web1.p"),
                )
                .unwrap();
            },
        ],
    );
}

#[test]
fn a_change_behind_a_link_or_by_the_clock_is_seen() {
    let master = Master::new("");
    master.enrol_three(Layout::Salt3008);
    fs::rename(master.path("cache/grains/web1.p"), master.path("web1")).unwrap();
    std::os::unix::fs::symlink(master.path("web1"), master.path("cache/grains/web1.p")).unwrap();
    let _daemon = master.start();
    master.ask("-G os:Rocky").answers(r#"["db1"]"#);
    master.write("web1", packed("os: Rocky").into_bytes());
    master.ask("-G os:Rocky").answers(r#"["db1", "web1"]"#);

    let soon = Timestamp::now().unix_seconds() + 2;
    master.put(
        "pillar",
        "db1",
        packed(&format!("{{data: {{role: db}}, _expires: {soon}}}")).into_bytes(),
    );
    master.comes_to("-I role:db", "[]");
}

#[test]
fn a_sqlite_file_that_is_removed_is_let_go() {
    let master = Master::new("cache: sqlite");
    let remove = || {
        ["", "-wal", "-shm"]
            .iter()
            .for_each(|end| _ = fs::remove_file(master.path(&format!("cache/cache.sqlite3{end}"))))
    };
    sees_through(
        &master,
        &[&remove, &|| {
            remove();
            master.put("grains", "db1", packed("os: Debian").into_bytes());
        }],
    );
}

#[test]
#[ignore = "needs redis-server"]
fn redis_flushes_and_lost_connections_are_seen() {
    for format in ["3006", "3008"] {
        let master = Master::on_redis(&format!("cache.redis.format: {format}"));
        let write = || master.put("grains", "web1", packed("os: Rocky").into_bytes());
        let cut_then_write = || {
            master.server().order("CLIENT KILL TYPE normal");
            write();
        };
        let forbid_tracking_then_write = || {
            master
                .server()
                .order("ACL SETUSER default -client|tracking");
            cut_then_write();
        };
        sees_through(
            &master,
            &[
                &|| drop(master.server().order("FLUSHALL")),
                &cut_then_write,
                &forbid_tracking_then_write,
                &write,
            ],
        );
    }
}

#[test]
#[ignore = "needs consul"]
fn consul_deletes_that_leave_the_index_alone_are_seen() {
    let master = Master::on_consul("");
    let delete = |prefix| {
        assert_eq!(
            master
                .server()
                .http("DELETE", &format!("kv/{prefix}?recurse"), "")
                .unwrap(),
            "true"
        )
    };
    sees_through(
        &master,
        &[
            &|| delete("grains/web"),
            &|| delete("grains"),
            &|| delete("gr"),
            &|| delete(""),
        ],
    );
}

#[test]
#[ignore = "needs redis-server and consul"]
fn an_unchanged_cache_costs_one_request_whatever_the_fleet() {
    for server in [Server::redis(&[]), Server::consul("")] {
        let master = Master::on(server, "");
        let relay = Relay::to(master.server().port, 0, 0);
        for size in [20, 600] {
            master
                .set(&master.server().settings())
                .enrol_many(Layout::Salt3008, size);
            let [warm, _] =
                warm_and_cold(master.set(&master.server().address_settings(relay.port)));
            let target = warm
                .parser()
                .parse(TargetKind::Compound, "G@os:Debian and not G@os:Rocky")
                .unwrap();
            let select = async || {
                assert_eq!(
                    warm.select(&target, Unknowns::Exclude, &())
                        .await
                        .unwrap()
                        .selected
                        .len(),
                    size
                )
            };
            block_on(async {
                select().await;
                let before = relay.requests();
                select().await;
                assert_eq!(
                    relay.requests() - before,
                    1,
                    "{} with {size}",
                    master.server().name
                );
            });
        }
    }
}

#[test]
#[ignore = "needs Python Salt, redis-server and consul"]
fn the_daemon_sees_what_python_salt_writes() {
    for master in [Master::new(""), Master::on_redis(""), Master::on_consul("")] {
        master.enrol_three(Layout::Salt3008).with_metrics();
        let _daemon = master.start();
        master.ask("-G os:Rocky").answers(r#"["db1"]"#);
        Python::Salt3008.peer(
            "call",
            &master,
            &[
                r#"("store", "grains", "web1", {"os": "Rocky"})"#,
                r#"("flush", "mine")"#,
            ],
        );
        master.ask("-G os:Rocky").answers(r#"["db1", "web1"]"#);
        master.ask("run mine.get * addr").prints("{}");
        assert_eq!(master.metric("selection_seconds_count"), 2.0);
    }
}

#[test]
fn previews_and_the_mine_come_from_a_daemon_with_the_same_settings() {
    const READS: &str = r#"cache_seconds_count{operation="read"}"#;
    let master = Master::new("cache.layout: 3008");
    master.enrol_three(Layout::Salt3008).with_metrics();
    let daemon = master.start();
    let ask = || {
        master
            .ask("-G os:Linux")
            .exits(2)
            .says("3 minions have kernel:Linux");
        master
            .ask("run mine.get os:Rocky addr tgt_type=grain")
            .answers(r#"{"db1": ["10.0.0.1"]}"#);
    };
    // Until the register of masters has been read back, the daemon has reads of its own.
    crate::support::eventually(|| {
        ask();
        let before = master.metric(READS);
        ask();
        Some(master.metric(READS) - before).filter(|reads| *reads > 0.0)
    });
    let selections = master.metric("selection_seconds_count");
    assert!(selections >= 2.0);

    daemon.signal(rustix::process::Signal::STOP);
    ask();
    daemon.signal(rustix::process::Signal::CONT);
    master
        .set("nodegroups: {fresh: 'G@os:Rocky'}")
        .ask("-N fresh")
        .answers(r#"["db1"]"#);
    assert_eq!(master.metric("selection_seconds_count"), selections);
}

#[test]
fn data_past_the_budget_is_read_from_the_cache() {
    let master = Master::new("cache.warm_mib: 1");
    let daemon = master.start();
    let mut minions = ["web1", "web2"].map(|id| Impostor::enrol(&master, id, 1));
    for minion in &mut minions {
        minion.report_grains(&format!("{{os: Debian, big: {}}}", "x".repeat(600_000)));
    }
    daemon.comes_to_say("grains records are past cache.warm_mib");
    minions[0].report_grains("{os: Rocky}");
    master.ask("-G os:Debian").answers(r#"["web2"]"#);
}
