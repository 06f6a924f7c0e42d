//! Servers that stop, freeze or break off, and writers that collide or die.

use std::process::Stdio;
use std::time::Duration;

use rustix::process::Signal;
use salt_rs_cache::Address;

use crate::support::{Layout, Master, Relay, Server, packed};

const CALLS: [&str; 6] = [
    "-G os:Debian",
    "run cache.grains web1",
    "run cache.list grains",
    "run cache.store a k 1",
    "run cache.flush grains",
    "run cache.clear_all *",
];

macro_rules! on_each_server {
    ($test:ident) => {
        mod $test {
            #[test]
            #[ignore = "needs redis-server"]
            fn redis() {
                super::$test(super::Master::on_redis(""));
            }

            #[test]
            #[ignore = "needs consul"]
            fn consul() {
                super::$test(super::Master::on_consul(""));
            }

            #[test]
            #[ignore = "needs PostgreSQL"]
            fn postgres() {
                super::$test(super::Master::on(super::Server::postgres(&[]), ""));
            }

            #[test]
            #[ignore = "needs MariaDB"]
            fn mysql() {
                super::$test(super::Master::on(super::Server::mariadb(&[]), ""));
            }
        }
    };
}

on_each_server!(a_frozen_or_stopped_server_is_an_error_that_names_it);
fn a_frozen_or_stopped_server_is_an_error_that_names_it(mut master: Master) {
    master.enrol_three(Layout::Salt3008);
    let name = format!("{} cache at ", master.server().name);
    let address = format!("127.0.0.1:{}", master.server().port);

    master.server().signal(Signal::STOP);
    master.set("cache.timeout: 0.3");
    for call in CALLS {
        master
            .ask(call)
            .fails(69, "no answer within 0.3 s")
            .says(&name)
            .says(&address);
    }
    master.server = None;
    master.set("cache.timeout: 30");
    for call in CALLS {
        master
            .ask(call)
            .fails(69, "Connection refused")
            .says(&name)
            .says(&address);
    }
    master.ask("db*").answers(r#"["db1"]"#);
}

on_each_server!(one_handle_outlives_a_freeze);
fn one_handle_outlives_a_freeze(master: Master) {
    master.enrol_three(Layout::Salt3008).set("cache.timeout: 2");
    let address = Address::new("grains", "db1").unwrap();
    master.with_cache(async |cache| {
        assert!(cache.contains(&address).await.unwrap());
        master.server().signal(Signal::STOP);
        assert!(cache.contains(&address).await.is_err());
        master.server().signal(Signal::CONT);
        assert!(cache.contains(&address).await.unwrap());
    });
}

on_each_server!(an_answer_that_breaks_off_is_retried_and_never_taken_as_whole);
fn an_answer_that_breaks_off_is_retried_and_never_taken_as_whole(master: Master) {
    let grains = packed(&format!("{{os: Debian, padding: {}}}", "x".repeat(2000)));
    let minions = (0..300).map(|n| (format!("web{n}"), grains.clone(), packed("{}")));
    master.enrol(Layout::Salt3008, &Vec::from_iter(minions));
    let ask_through = |cuts| {
        let relay = Relay::to(master.server().port, cuts, 300_000);
        master
            .set(&master.server().address_settings(relay.port))
            .ask("-G os:Debian")
    };
    assert_eq!(
        ask_through(1).exits(0).json().as_array().unwrap().len(),
        300
    );
    ask_through(usize::MAX).fails(69, "cache at");
}

on_each_server!(neither_layout_takes_a_round_trip_for_each_minion);
fn neither_layout_takes_a_round_trip_for_each_minion(master: Master) {
    let relay = Relay::to(master.server().port, 0, 0);
    master.set(&master.server().address_settings(relay.port));
    // Consul is asked for so many by name, and takes 64 names in a request.
    let is_consul = master.config().text("cache").unwrap().as_deref() == Some("consul");
    let limit = if is_consul { 60 } else { 30 };
    for layout in Layout::BOTH {
        master.wipe();
        master.enrol_many(layout, 1000);
        let before = relay.requests();
        master.ask("web*").exits(0);
        assert_eq!(
            relay.requests(),
            before,
            "a target on ids touched the cache"
        );
        let run = master.run(&["-C", "G@os:Debian and I@role:web"]).exits(0);
        assert_eq!(run.stdout.lines().count(), 1000);
        let requests = relay.requests() - before;
        assert!(requests < limit, "{requests} requests in {layout:?}");
    }
}

on_every_backend!(sixty_four_processes_lose_nothing);
fn sixty_four_processes_lose_nothing(master: &Master) {
    master.set("cache.timeout: 60");
    let writers = Vec::from_iter((0..64).map(|n| {
        let key = format!("key{n:02}");
        let value = n.to_string();
        let mut command = master.command(&["run", "cache.store", "a/b", &key, &value]);
        command.stdout(Stdio::null()).spawn().unwrap()
    }));
    for mut writer in writers {
        assert!(writer.wait().unwrap().success());
    }
    let values = master
        .dump()
        .into_iter()
        .map(|(_, value, _)| value.unwrap()[0]);
    assert_eq!(Vec::from_iter(values), Vec::from_iter(0..64));
}

on_every_backend!(a_killed_writer_leaves_the_old_value_or_the_new);
fn a_killed_writer_leaves_the_old_value_or_the_new(master: &Master) {
    // A migration is nothing but writes, so a kill at any moment after the first lands among them.
    let source = Master::new("");
    let value = |letter: &str| packed(&letter.repeat(50_000)).into_bytes();
    let old = value("o");
    let new = value("n");
    for n in 0..300 {
        source.write(&format!("cache/big/{n:03}.p"), &new);
    }
    let addresses =
        Vec::from_iter((0..300).map(|n| Address::new("big", &format!("{n:03}")).unwrap()));
    let records = addresses
        .iter()
        .map(|at| salt_rs_cache::Record::new(at.clone(), old.clone()));
    master.with_cache(async |cache| cache.store_many(&Vec::from_iter(records)).await.unwrap());

    let driver = format!(
        "dst_driver={}",
        master
            .config()
            .text("cache")
            .unwrap()
            .unwrap_or("localfs".into())
    );
    let options = format!(
        "src_options={{cachedir: {}}}",
        source.path("cache").display()
    );
    let migrate = ["run", "cache.migrate", &driver, &options, "overwrite=True"];
    let mut writer = master
        .command(&migrate)
        .stdout(Stdio::null())
        .spawn()
        .unwrap();
    master.with_cache(async |cache| {
        while writer.try_wait().unwrap().is_none()
            && cache.fetch(&addresses[0]).await.unwrap() == Some(old.clone())
        {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    });
    writer.kill().unwrap();
    writer.wait().unwrap();

    let values = || {
        master
            .dump()
            .into_iter()
            .map(|(_, value, _)| value.unwrap())
    };
    assert_eq!(
        values()
            .filter(|value| *value == old || *value == new)
            .count(),
        300
    );
    master.run(&migrate).exits(0);
    assert!(values().all(|value| value == new));
}

#[test]
fn a_broken_link_is_not_an_empty_cache() {
    for (driver, cachedir, link, target) in [
        ("localfs", "", "cache/grains", "unmounted"),
        ("localfs", "", "cache/grains", "cache/grains"),
        ("localfs", "", "cache", "unmounted"),
        ("localfs", "/below", "cache", "unmounted"),
        ("sqlite", "", "cache/cache.sqlite3", "unmounted"),
        ("sqlite", "/below", "cache", "unmounted"),
    ] {
        let master = Master::new(&format!("cache: {driver}\ncache.layout: 3008"));
        master.set(&format!("cachedir: cache{cachedir}"));
        master.enrol_three(Layout::Salt3008);
        std::fs::rename(master.path(link), master.path("elsewhere")).unwrap();
        std::os::unix::fs::symlink(master.path(target), master.path(link)).unwrap();
        for call in [
            "-G os:Debian",
            "run cache.list grains",
            "run cache.fetch grains web1",
        ] {
            master.ask(call).fails(69, "link");
        }
    }
}
