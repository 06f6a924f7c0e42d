//! Learning from a store which records have changed, so that a write costs a read of few.

use std::collections::BTreeSet;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use rand::prelude::*;
use salt_rs::Registry;
use salt_rs_cache::{Address, Bank, CacheBackend, Changes, Record, Timestamp, Watch};

use crate::support::{Layout, Master, Python, Run, Server, repo_path};

const FLEET: usize = 600;

/// Follows the grains of a fleet, as a daemon does.
struct Follower {
    runtime: tokio::runtime::Runtime,
    cache: Arc<dyn CacheBackend>,
    addresses: Arc<[Address]>,
    watch: Watch,
}

fn grains_of(number: usize) -> Address {
    Address::new("grains", &format!("web{number}")).unwrap()
}

impl Follower {
    fn of(master: &Master) -> Self {
        let mut this = Self {
            runtime: tokio::runtime::Runtime::new().unwrap(),
            cache: Registry::builtin().open(&master.config()).unwrap(),
            addresses: (0..FLEET).map(grains_of).collect(),
            watch: Watch::default(),
        };
        assert_eq!(this.look(), Changes::Any);
        this
    }

    fn of_new_fleet(master: &Master) -> Self {
        Self::of(master.enrol_many(Layout::Salt3008, FLEET))
    }

    fn look(&mut self) -> Changes {
        let bank = Bank::new("grains").unwrap();
        let since = std::mem::take(&mut self.watch).limited_to(self.addresses.clone());
        let changes;
        (changes, self.watch) = self
            .runtime
            .block_on(self.cache.changes(&bank, since))
            .unwrap();
        changes
    }

    #[track_caller]
    fn is_told_of(&mut self, number: usize) {
        if let Changes::Only(named) = self.look() {
            assert!(named.contains(&grains_of(number)), "{named:?}");
        }
    }

    /// That is under 2% of the fleet.
    #[track_caller]
    fn is_told_of_little_but(&mut self, number: usize) {
        let Changes::Only(named) = self.look() else {
            panic!("the whole bank would be read");
        };
        assert!(
            named.contains(&grains_of(number)) && named.len() < FLEET / 50,
            "{named:?}"
        );
    }
}

on_every_backend!(a_write_or_a_removal_names_few_records);
fn a_write_or_a_removal_names_few_records(master: &Master) {
    let mut follower = Follower::of_new_fleet(master);
    // The second write to a record comes within the same second.
    for (number, value) in [(123, "one"), (123, "two"), (1, "one")] {
        master.put("grains", &format!("web{number}"), value);
        follower.is_told_of_little_but(number);
    }
    master.with_cache(async |cache| cache.flush(&grains_of(77)).await.unwrap());
    follower.is_told_of_little_but(77);

    let same_time = Timestamp::from_unix_seconds(Master::LONG_AGO).unwrap();
    let rewritten = [Record::dated(grains_of(400), "rewritten".into(), same_time)];
    master.with_cache(async |cache| cache.store_many(&rewritten).await.unwrap());
    follower.is_told_of_little_but(400);
    assert_eq!(follower.look(), Changes::NONE);
}

on_every_backend!(no_change_among_many_goes_unnamed);
fn no_change_among_many_goes_unnamed(master: &Master) {
    let mut follower = Follower::of_new_fleet(master);
    let random = &mut StdRng::seed_from_u64(1);
    for round in 0..12 {
        let count = *[1, 3, 40].choose(random).unwrap();
        let changed =
            BTreeSet::from_iter((0..count).map(|_| grains_of(random.random_range(..FLEET))));
        let mut touched = Vec::new();
        master.with_cache(async |cache| {
            for address in changed {
                if random.random_bool(0.7) {
                    cache
                        .store(&address, format!("{round}").into())
                        .await
                        .unwrap();
                } else if !cache.flush(&address).await.unwrap() {
                    continue;
                }
                touched.push(address);
            }
        });
        let Changes::Only(named) = follower.look() else {
            panic!("the whole bank would be read in round {round}");
        };
        assert!(
            touched.iter().all(|address| named.contains(address)),
            "round {round}"
        );
    }
}

#[test]
#[ignore = "needs Python Salt, redis-server and consul"]
fn a_write_by_python_salt_names_few_records() {
    for master in [
        Master::on_redis("cache.redis.format: 3008"),
        Master::on_consul(""),
    ] {
        let mut follower = Follower::of_new_fleet(&master);
        Python::Salt3008.peer(
            "call",
            &master,
            &[r#"("store", "grains", "web321", {"os": "Rocky"})"#],
        );
        follower.is_told_of_little_but(321);
        Python::Salt3008.peer("call", &master, &[r#"("flush", "grains", "web322")"#]);
        follower.is_told_of(322);
    }
}

#[test]
#[ignore = "needs redis-server"]
fn a_redis_value_that_changes_without_its_time_is_seen() {
    let master = Master::on_redis("cache.redis.format: 3008");
    let mut follower = Follower::of_new_fleet(&master);
    for command in [
        "HSET $KEYS_grains/ web5 new",
        "HDEL $KEYS_grains/ web5",
        "DEL $KEYS_grains/",
    ] {
        master.put("grains", "web6", "hides it");
        master.server().order(command);
        follower.is_told_of(5);
    }
}

#[test]
#[ignore = "needs redis-server"]
fn a_redis_write_is_named_though_the_hash_changes_its_order() {
    let master = Master::on_redis("cache.redis.format: 3008");
    let mut follower = Follower::of_new_fleet(&master);
    let extra = Vec::from_iter((FLEET..4 * FLEET).map(grains_of));
    // Growing makes Redis rehash, and the same fields are left in another order.
    master.with_cache(async |cache| {
        let records = extra.iter().map(|at| Record::new(at.clone(), "x".into()));
        cache.store_many(&Vec::from_iter(records)).await.unwrap();
    });
    for hash in ["$KEYS_grains/", "$TSTAMP_grains/"] {
        let fields = Vec::from_iter(extra.iter().map(|at| at.key().as_str()));
        master
            .server()
            .order(&format!("HDEL {hash} {}", fields.join(" ")));
    }
    master.put("grains", "web5", "moved");
    follower.is_told_of(5);
}

#[test]
#[ignore = "needs redis-server"]
fn a_redis_acl_that_forbids_a_shortcut_hides_no_write() {
    for command in ["hvals", "hgetall", "hlen"] {
        let master = Master::on_redis("cache.redis.format: 3008");
        master
            .server()
            .order(&format!("ACL SETUSER default -{command}"));
        let mut follower = Follower::of_new_fleet(&master);
        master.put("grains", "web5", "new");
        follower.is_told_of(5);
    }
}

#[test]
#[ignore = "needs redis-server"]
fn a_redis_bank_that_is_evicted_by_a_write_is_seen() {
    let master = Master::on_redis("cache.redis.format: 3008");
    let mut follower = Follower::of_new_fleet(&master);
    // As with an eviction, there is one notice for each hash.
    let script = "redis.call('DEL',KEYS[1]);redis.call('HSET',KEYS[1],'web6','x');redis.call('HSET',KEYS[2],'web6',1)";
    master
        .server()
        .order(&format!("EVAL {script} 2 $KEYS_grains/ $TSTAMP_grains/"));
    follower.is_told_of(5);
}

#[test]
#[ignore = "needs consul"]
fn a_consul_tree_delete_or_restore_is_seen_though_a_write_follows() {
    let master = Master::on_consul("");
    let mut follower = Follower::of_new_fleet(&master);
    let snapshot = |action| {
        let mut consul = Command::new("consul");
        let address = format!("-http-addr=127.0.0.1:{}", master.server().port);
        let token = format!("-token={}", Server::ROOT_TOKEN);
        Run::of(
            consul
                .args(["snapshot", action, &address, &token])
                .arg(master.path("snapshot")),
        )
        .exits(0);
    };
    master.with_cache(async |cache| cache.flush(&grains_of(251)).await.unwrap());
    follower.is_told_of(251);
    master
        .server()
        .http("DELETE", "kv/grains/web2?recurse", "")
        .unwrap();
    master.put("grains", "web299", "back");
    follower.is_told_of(250);

    snapshot("save");
    master.put("grains", "web455", "to be undone");
    follower.is_told_of(455);
    snapshot("restore");
    master.put("grains", "web456", "hides it");
    follower.is_told_of(455);

    master.put("grains", "web455", "written before the first look");
    let mut follower = Follower::of(&master);
    snapshot("restore");
    master.put("grains", "web470", "hides it");
    follower.is_told_of(455);

    master.put("grains", "web1", "starts a busy time");
    snapshot("save");
    follower.look();
    master.put("grains", "web455", "seen by a search alone");
    follower.is_told_of(455);
    snapshot("restore");
    std::thread::sleep(Duration::from_millis(1100));
    follower.is_told_of(455);
}

fn sqlite(master: &Master, sql: &str) {
    let db = rusqlite::Connection::open(master.path("cache/cache.sqlite3")).unwrap();
    db.execute_batch(sql).unwrap();
}

#[test]
fn sqlite_names_what_any_program_writes() {
    let master = Master::new("cache: sqlite");
    let mut follower = Follower::of_new_fleet(&master);
    sqlite(
        &master,
        "UPDATE entries SET key = 'moved' WHERE key = 'web9'",
    );
    follower.is_told_of_little_but(9);

    // As after a restore, the log has other rows under the same numbers.
    sqlite(&master, "UPDATE changes SET mark = 0");
    master.put("grains", "web6", "hides it");
    assert_eq!(follower.look(), Changes::Any);

    sqlite(&master, "DELETE FROM entries WHERE key = 'web8'");
    sqlite(
        &master,
        &"UPDATE entries SET updated = 1 WHERE bank = 'pillar';".repeat(40),
    );
    follower.is_told_of(8);
}

#[test]
fn an_open_connection_does_not_write_to_a_later_sqlite_schema() {
    let master = Master::new("cache: sqlite");
    master.with_cache(async |cache| {
        cache.store(&grains_of(1), "one".into()).await.unwrap();
        sqlite(&master, "PRAGMA user_version = 99");
        let error = cache.store(&grains_of(1), "two".into()).await.unwrap_err();
        assert!(error.to_string().contains("schema"), "{error}");
    });
}

#[test]
fn sqlite_schema_1_is_followed_before_and_after_its_first_write() {
    let master = Master::new("cache: sqlite");
    master.write(
        "cache/cache.sqlite3",
        std::fs::read(repo_path("tests/data/schema-1.sqlite3")).unwrap(),
    );
    let mut follower = Follower::of(&master);
    sqlite(&master, "UPDATE entries SET updated = 7 WHERE key = 'web1'");
    follower.is_told_of(1);
    assert_eq!(follower.look(), Changes::NONE);

    let before = master.dump();
    master.put("zone", "new", "upgrades the file");
    assert_eq!(master.dump()[..before.len()], before);
    follower.look();
    master.put("grains", "web2", "logged");
    follower.is_told_of_little_but(2);
}
