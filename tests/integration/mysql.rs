//! What is particular to MySQL, and to the table that Salt makes.

use futures_util::TryStreamExt;
use salt_rs::Registry;
use salt_rs_cache::{Address, Bytes, Record};

use crate::support::{Certificates, Layout, Master, Python, Server};

const DEBIAN: &str = r#"["web1", "web10"]"#;

#[test]
#[ignore = "needs MariaDB and Python Salt"]
fn each_reads_what_the_other_wrote() {
    for (python, is_salts_table) in [(Python::Salt3006, true), (Python::Salt3008, false)] {
        let master = Master::on(Server::mariadb(&[]), "mysql.table_name: own");
        let store = || {
            python.peer(
                "call",
                &master,
                &[r#"("store", "a/b", "é", {"n": [1, "ü"]})"#],
            )
        };
        if is_salts_table {
            store();
        }
        master
            .run(&["run", "cache.store", "a/b", "ours", "{m: 2}"])
            .exits(0);
        store();
        assert_eq!(master.ask("run cache.fetch a/b é").json()["n"][1], "ü");
        let fetched = python.peer("call", &master, &[r#"("fetch", "a/b", "ours")"#]);
        assert_eq!(fetched[0], "{'m': 2}");
        let time = python.peer("call", &master, &[r#"("updated", "a/b", "ours")"#]);
        let ours = master.dump()[0].2.unwrap();
        assert_eq!(time[0], ours.to_string());
    }
}

#[test]
#[ignore = "needs MariaDB and Python Salt"]
fn names_that_salts_table_cannot_keep_apart_are_refused() {
    for charset in ["utf8mb4", "latin1"] {
        let option = format!("--character-set-server={charset}");
        let master = Master::on(Server::mariadb(&[&option]), "");
        Python::Salt3008.peer("call", &master, &[r#"("store", "a", "web", 1)"#]);
        master.enrol_three(Layout::Salt3008);
        let before = master.dump();
        for twin in ["a Web", "A web", "a wèb"] {
            let ask =
                |what: &str, more: &str| master.ask(&format!("run cache.{what} {twin}{more}"));
            ask("store", " 2").fails(1, "apart from a name");
            ask("fetch", "").answers("{}");
            ask("flush", "").answers("false");
        }
        master
            .run(&["run", "cache.store", "a", "'web '", "2"])
            .fails(1, "no space at its end");
        master.ask("run cache.flush A").answers("false");
        master.ask("run cache.list A").answers("[]");
        master.with_cache(async |cache| {
            let twin = Address::new("a", "WEB").unwrap();
            let error = cache.store_if(&twin, None, "2".into()).await.unwrap_err();
            assert_eq!(error.kind(), salt_rs_cache::ErrorKind::Rejected);
        });
        assert_eq!(master.dump(), before);

        // Neither may borrow the grains of `web1`, or keep them from being read.
        master.accept("Web1");
        master.accept("web東");
        master
            .ask("-G os:Debian")
            .prints(DEBIAN)
            .says("Web1")
            .says("web東");
    }
}

#[test]
#[ignore = "needs MariaDB"]
fn one_handle_outlives_a_restart() {
    let mut master = Master::on(Server::mariadb(&[]), "");
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let cache = Registry::builtin().open(&master.config()).unwrap();
    let address = Address::new("a", "b").unwrap();
    runtime
        .block_on(cache.store(&address, "kept".into()))
        .unwrap();
    let server = master.server.as_mut().unwrap();
    server.restart_sql(&["--max-allowed-packet=4M"]);
    assert_eq!(
        runtime.block_on(cache.fetch(&address)).unwrap().unwrap(),
        "kept"
    );
    let error = runtime.block_on(cache.store(&address, vec![0; 5 << 20].into()));
    assert!(
        error
            .unwrap_err()
            .to_string()
            .contains("larger than the limit")
    );
}

#[test]
#[ignore = "needs MariaDB"]
fn refusals_are_named_and_tls_is_checked() {
    let mut master = Master::on(Server::mariadb(&[]), "");
    master.enrol_three(Layout::Salt3008);
    let [own, other] = [(); 2].map(|()| Certificates::new());
    let server = master.server.as_mut().unwrap();
    let certificate = format!("--ssl-cert={}", server.give(&own.path("server.pem")));
    let key = format!("--ssl-key={}", server.give(&own.path("server.key")));
    server.restart_sql(&[&certificate, &key]);
    server.sql("ALTER USER salt@'127.0.0.1' REQUIRE SSL");
    let ask = |settings: &str| master.set(settings).ask("-G os:Debian");
    ask("").fails(69, "Access denied").never_says("hunter2");
    ask(&format!("mysql.ssl: {{ca: {}}}", own.path("ca.pem"))).answers(DEBIAN);
    ask("mysql.database: other").fails(78, "Unknown database");
    ask(&format!("mysql.ssl_ca: {}", other.path("ca.pem"))).fails(69, "certificate");
    ask("mysql.table_name: a;b").fails(78, "mysql.table_name");
}

#[test]
#[ignore = "needs MariaDB and Python Salt"]
fn a_bulk_read_finds_each_record_however_the_table_sorts_names() {
    let master = Master::on(Server::mariadb(&[]), "");
    Python::Salt3008.peer("call", &master, &[r#"("store", "a", "b", 1)"#]);
    let names = (0..900).map(|n| format!("{}{n}", ["a", "B", "_", "é"][n % 4]));
    let mut all = Vec::from_iter(names.map(|name| Address::new("bank", &name).unwrap()));
    all.sort();
    master.with_cache(async |cache| {
        let value = |at: &Address| Bytes::from(at.to_string());
        let records = Vec::from_iter(all.iter().map(|at| Record::new(at.clone(), value(at))));
        cache.store_many(&records).await.unwrap();
        for step in [1, 2, 7] {
            let wanted = Vec::from_iter(all.iter().step_by(step).cloned());
            let mut found = cache.fetch_many(&wanted).try_concat().await.unwrap();
            found.sort_by_key(|(position, _)| *position);
            let found = found
                .into_iter()
                .map(|(position, it)| (position, it.unwrap()));
            assert!(found.eq(wanted.iter().map(value).enumerate()), "{step}");
        }
    });
}

#[test]
#[ignore = "needs MariaDB"]
fn a_table_with_no_times_is_named_with_its_remedy() {
    let master = Master::on(Server::mariadb(&[]), "");
    master.enrol_three(Layout::Salt3008);
    master.server().sql("ALTER TABLE salt DROP last_update");
    let refusal = master.ask("run cache.status").fails(78, "ALTER TABLE");
    master
        .server()
        .sql(refusal.stderr.split_once("run: ").unwrap().1);
    master.ask("run cache.status").exits(0);
}
