//! Python Salt reads what we write, we read what it writes, and both print the same.

use salt_rs_model::{args, python};
use serde_json::{Value, json};

use crate::support::{Master, Python};

fn sorted(mut ids: Value) -> Value {
    ids.as_array_mut()
        .unwrap()
        .sort_by_key(|id| id.as_str().unwrap().to_owned());
    ids
}

fn shares_a_cache(salt: Python, master: &Master) {
    let ids = salt.peer("fill", master, &["30"]);
    ids.as_array()
        .unwrap()
        .iter()
        .for_each(|id| master.accept(id.as_str().unwrap()));
    let preview = "--preview-target -G os:Ubuntu";
    let ubuntu = sorted(salt.ask("salt", master, preview));
    let [grains, pillar, mine] = ["grains", "pillar", "mine"].map(|kind| {
        (
            format!("cache.{kind} *"),
            salt.ask("salt-run", master, &format!("cache.{kind} *")),
        )
    });
    let gives_salts_answers = || {
        assert_eq!(master.ask(preview).exits(0).json(), ubuntu);
        for (call, expected) in [&grains, &pillar, &mine] {
            assert_eq!(
                master.ask(&format!("run {call}")).exits(0).json(),
                *expected
            );
        }
    };
    gives_salts_answers();

    // To SQLite and back, so that Salt ends up reading only what we wrote.
    let driver = master
        .server
        .as_ref()
        .map_or("localfs", |server| server.name);
    master
        .ask(&format!(
            "run cache.migrate src_driver={driver} dst_driver=sqlite"
        ))
        .exits(0);
    let mut written_by_salt = master.dump();
    // `salt-run` has been keeping its job files in the cache directory.
    written_by_salt.retain(|(address, ..)| !address.starts_with("jobs/"));
    master.wipe();
    master.set("cache: sqlite");
    gives_salts_answers();
    if salt == Python::Saltext {
        master.set("cache.redis.format: saltext");
    }
    master
        .ask(&format!(
            "run cache.migrate src_driver=sqlite dst_driver={driver}"
        ))
        .exits(0);
    master.set(&format!("cache: {driver}"));
    assert_eq!(master.dump(), written_by_salt);
    assert_eq!(sorted(salt.ask("salt", master, preview)), ubuntu);
    assert_eq!(salt.ask("salt-run", master, &pillar.0), pillar.1);

    shares_single_entries(salt, master);
}

fn shares_single_entries(salt: Python, master: &Master) {
    master
        .run(&[
            "run",
            "cache.store",
            "ours",
            "o'x é",
            "{a: [1, 2.5, null, é], 80: yes}",
        ])
        .exits(0);
    master.ask("run cache.store ours gone 1").exits(0);
    master.ask("run cache.flush ours gone").answers("true");
    let results = salt.peer(
        "call",
        master,
        &[
            r#"("fetch", "ours", "o'x é")"#,
            r#"("list", "ours")"#,
            r#"("updated", "ours", "o'x é")"#,
            r#"("store", "theirs", "x.tstamp", {"raw": b"\xff", "big": 36893488147419103232})"#,
        ],
    );
    assert_eq!(results[0], "{'a': [1, 2.5, None, 'é'], 80: True}");
    assert_eq!(results[1], r#"["o'x é"]"#);
    let ours = master
        .dump()
        .into_iter()
        .find(|(address, ..)| address.starts_with("ours/"));
    assert_eq!(results[2], ours.unwrap().2.unwrap().to_string());
    master
        .ask("run cache.list theirs")
        .answers(r#"["x.tstamp"]"#);
    (master.run(&["run", "cache.fetch", "theirs", "x.tstamp", "--out=raw"]))
        .answers(r"{'raw': b'\xff', 'big': '36893488147419103232'}");
}

macro_rules! sharing {
    ($($name:ident: $salt:ident, $master:expr;)*) => {$(
        #[test]
        #[ignore = "needs Python Salt, and the server if there is one"]
        fn $name() {
            shares_a_cache(Python::$salt, &$master);
        }
    )*};
}

sharing! {
    localfs_with_3006: Salt3006, Master::new("");
    localfs_with_3008: Salt3008, Master::new("");
    consul_with_3006: Salt3006, Master::on_consul("");
    consul_with_3008: Salt3008, Master::on_consul("consul.timestamp_suffix: '@time'");
    redis_with_3006: Salt3006, Master::on_redis("");
    redis_with_3008: Salt3008, Master::on_redis("cache.redis.db: '2'\ncache.redis.separator: '@'");
    redis_with_saltext: Saltext, Master::on_redis("");
    redis_with_the_manuals_prefixes: Salt3006, Master::on_redis(
        "cache.redis.bank_prefix: #BANK\ncache.redis.bank_keys_prefix: #BANKEYS\n\
         cache.redis.key_prefix: #KEY\ncache.redis.separator: '@'"
    );
}

#[test]
#[ignore = "needs Python Salt and redis-server"]
fn each_redis_format_has_exactly_salts_keys_and_indexes() {
    let formats = [
        (Python::Salt3006, "3006"),
        (Python::Saltext, "saltext"),
        (Python::Salt3008, "3008"),
    ];
    for (salt, format) in formats {
        let master = Master::on_redis(&format!("cache.redis.format: {format}"));
        let redis = master.server();
        let take_contents = || {
            let mut keys: Vec<String> = redis.query(&["KEYS", "*"]);
            keys.sort();
            let contents = Vec::from_iter(keys.into_iter().map(|key| {
                let mut members: Vec<String> = match &*redis.query::<String>(&["TYPE", &key]) {
                    "set" => redis.query(&["SMEMBERS", &key]),
                    "zset" => redis.query(&["ZRANGE", &key, "0", "-1", "WITHSCORES"]),
                    "hash" => redis.query(&["HKEYS", &key]),
                    _ => Vec::new(),
                };
                members.sort();
                (key, members)
            }));
            redis.query::<()>(&["FLUSHALL"]);
            contents
        };
        salt.peer(
            "call",
            &master,
            &[
                r#"("store", "a/b/c", "o'x", 1)"#,
                r#"("store", "a", "k/l", 1)"#,
            ],
        );
        let salts = take_contents();
        master.ask("run cache.store a/b/c o'x 1").exits(0);
        master.ask("run cache.store a k/l 1").exits(0);
        assert_eq!(take_contents(), salts, "{format}");
    }
}

#[test]
#[ignore = "needs Python Salt and consul"]
fn binary_data_from_consul_does_not_spoil_a_localfs_record() {
    let salt = Python::Salt3008;
    let master = Master::on_consul("");
    let store = r#"("store", "pillar", "web1", {"raw": b"\xff", "text": "a"})"#;
    salt.peer(
        "call",
        &master,
        &[store, r#"("store", "pillar", "web1:team/a", {"x": 1})"#],
    );
    master
        .ask("run cache.fetch pillar web1:team/a")
        .answers(r#"{"x": 1}"#);
    master
        .ask("run cache.migrate src_driver=consul dst_driver=localfs")
        .exits(0);
    master.set("cache: localfs");
    let fetches = [
        r#"("fetch", "pillar", "web1")"#,
        r#"("fetch", "pillar", "web1:team/a")"#,
    ];
    let expected = json!([r"{'raw': b'\xff', 'text': 'a'}", "{'x': 1}"]);
    assert_eq!(salt.peer("call", &master, &fetches), expected);
}

#[test]
#[ignore = "needs Python Salt"]
fn outputters_print_what_salts_print() {
    let master = Master::new("");
    let cases = Python::Salt3008.peer("outputs", &master, &[]);
    assert!(cases.as_array().unwrap().len() > 100);
    let differences = cases.as_array().unwrap().iter().filter_map(|case| {
        let [key, flags, expected] =
            ["key", "flags", "prints"].map(|name| case[name].as_str().unwrap());
        let mut words = vec!["run", "cache.fetch", "values", key];
        words.extend(flags.split(' '));
        let actual = master.run(&words).exits(0).stdout;
        (actual != expected).then(|| format!("{key} {flags}\n{expected:?}\n{actual:?}"))
    });
    let differences: Vec<_> = differences.collect();
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

#[test]
#[ignore = "needs Python Salt"]
fn arguments_mean_what_they_mean_to_salt() {
    let seed = std::env::var("SEED").unwrap_or("1".into());
    let cases = Python::Salt3008.script("peer.py", &["words", &seed]).json();
    assert!(cases.as_array().unwrap().len() > 1000);
    let differences = cases.as_array().unwrap().iter().filter_map(|case| {
        let word = case[0].as_str().unwrap();
        let (name, value) = args::split_keyword(word).unzip();
        let value = args::parse_value(value.unwrap_or(word)).pack().unwrap();
        let ours = json!([word, name, python::repr(value.view())]);
        (ours != *case).then(|| format!("Salt {case}, salt-rs {ours}"))
    });
    let differences: Vec<_> = differences.collect();
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}
