//! What is particular to PostgreSQL.

use rustix::process::Signal;
use salt_rs::Registry;
use salt_rs_cache::{Address, Bank, CacheBackend, Changes, Watch};

use crate::conformance::keeps_every_promise;
use crate::support::{Certificates, Layout, Master, Server, eventually, free_port};

const DEBIAN: &str = r#"["web1", "web10"]"#;

fn master() -> Master {
    Master::on(Server::postgres(&[]), "")
}

async fn look(cache: &dyn CacheBackend, watch: &mut Watch) -> Changes {
    let bank = Bank::new("grains").unwrap();
    let changes;
    (changes, *watch) = cache.changes(&bank, std::mem::take(watch)).await.unwrap();
    changes
}

fn only(id: &str) -> Changes {
    Changes::Only(vec![Address::new("grains", id).unwrap()])
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_transaction_that_commits_late_is_not_missed() {
    let master = master();
    master.enrol_three(Layout::Salt3008);
    master.with_cache(async |cache| {
        let watch = &mut Watch::default();
        look(cache, watch).await;
        let late = master.server().postgres_session().await.unwrap();
        let update = "BEGIN; SAVEPOINT s; UPDATE salt_rs.entries SET value = '' WHERE key = 'db1'";
        late.batch_execute(update).await.unwrap();
        let web1 = Address::new("grains", "web1").unwrap();
        cache.store(&web1, "later, but first".into()).await.unwrap();
        assert_eq!(look(cache, watch).await, only("web1"));
        assert_eq!(look(cache, watch).await, Changes::NONE);
        late.batch_execute("COMMIT").await.unwrap();
        assert_eq!(look(cache, watch).await, only("db1"));

        late.batch_execute("TRUNCATE salt_rs.entries")
            .await
            .unwrap();
        assert_eq!(look(cache, watch).await, Changes::Any);
        // Each of these writes finds that pruning is due, and the last removes the first one's change.
        for _ in 0..3 {
            let due = "UPDATE salt_rs.pruning SET due = '2000-01-01'";
            late.batch_execute(due).await.unwrap();
            cache.store(&web1, "again".into()).await.unwrap();
        }
        assert_eq!(look(cache, watch).await, Changes::Any);
        assert_eq!(look(cache, watch).await, Changes::NONE);
    });
    let kept = master
        .server()
        .sql("SELECT count(*) < 4 FROM salt_rs.changes");
    assert_eq!(kept, ["t"]);
}

#[test]
#[ignore = "needs PostgreSQL and PgBouncer"]
fn every_promise_holds_behind_pgbouncer() {
    let server = Server::postgres(&[]);
    let master = Master::on(server.pgbouncer(), "");
    keeps_every_promise(&master);
    crate::group::stores::keeps_every_promise(&master);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn one_handle_follows_a_failover_and_never_reads_a_standby() {
    let primary = Server::postgres(&[]);
    let standby = primary.standby(free_port());
    let url = Server::postgres_url(&[standby.port, primary.port]);
    let master = Master::new(&format!(
        "cache: postgres\ncache.timeout: 30\ncache.postgres.url: {url}?connect_timeout=3"
    ));
    master.enrol_three(Layout::Salt3008);
    eventually(|| {
        let count =
            "SELECT count(*) FROM pg_stat_replication WHERE replay_lsn = pg_current_wal_lsn()";
        Some(primary.sql(count)).filter(|count| *count != ["1"])
    });
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let cache = Registry::builtin().open(&master.config()).unwrap();
    let watch = &mut Watch::default();
    runtime.block_on(look(&*cache, watch));

    primary.signal(Signal::STOP);
    master
        .set("cache.retries: 0")
        .ask("-G os:Debian")
        .fails(69, "it is not the primary");
    standby.sql("SELECT pg_promote()");
    let url = Server::postgres_url(&[primary.port, standby.port]);
    master.set(&format!("cache.postgres.url: {url}?connect_timeout=3"));
    master.ask("-G os:Debian").answers(DEBIAN);
    drop(primary);
    assert_eq!(runtime.block_on(look(&*cache, watch)), Changes::Any);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_refusal_is_named_and_is_no_empty_cache() {
    let master = master();
    let server = master.server();
    master.ask("run cache.list grains").answers("[]");
    let schemas = "SELECT count(*) FROM pg_namespace WHERE nspname = 'salt_rs'";
    assert_eq!(server.sql(schemas), ["0"], "a read has created it");
    master.enrol_three(Layout::Salt3008);
    server.sql("CREATE USER guest PASSWORD 'hunter2'");
    let url = Server::postgres_url(&[server.port]);
    for (wrong, status, cause) in [
        (
            url.replace("hunter2", "hunter3"),
            69,
            "password authentication failed",
        ),
        (url.replace("salt:", "guest:"), 69, "permission denied"),
        (format!("{url}2"), 78, "does not exist"),
    ] {
        master.set(&format!("cache.postgres.url: {wrong}"));
        master
            .ask("-G os:Debian")
            .fails(status, cause)
            .never_says("hunter");
    }
    let bare = url.replace(":hunter2", "");
    master.set(&format!(
        "cache.postgres.url: {bare}\ncache.postgres.password: hunter2"
    ));
    master.ask("-G os:Debian").answers(DEBIAN);
    server.sql("UPDATE salt_rs.version SET version = 2");
    master
        .ask("run cache.store a b 1")
        .fails(78, "not at version 1");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn tls_checks_what_sslmode_says() {
    let mut master = master();
    master.enrol_three(Layout::Salt3008);
    let url = Server::postgres_url(&[master.server().port]);
    let ask = |master: &Master, url: &str, parameters: &str| {
        master.set(&format!("cache.postgres.url: {url}?{parameters}"));
        master.ask("-G os:Debian")
    };
    ask(&master, &url, "sslmode=require").fails(69, "does not support TLS");

    let [own, other] = [(); 2].map(|()| Certificates::new());
    let server = master.server.as_mut().unwrap();
    let certificate = format!("ssl_cert_file={}", server.give(&own.path("server.pem")));
    let key = format!("ssl_key_file={}", server.give(&own.path("server.key")));
    server.restart_sql(&["ssl=on", &certificate, &key]);
    let by_name = url.replace("127.0.0.1", "localhost");
    let [own, other] = [&own, &other].map(|it| format!("sslrootcert={}", it.path("ca.pem")));
    for (url, parameters) in [
        (&url, "sslmode=require".into()),
        (&url, format!("sslmode=verify-full&{own}")),
        (&by_name, format!("sslmode=verify-ca&{own}")),
    ] {
        ask(&master, url, &parameters).answers(DEBIAN);
    }
    for (url, parameters) in [
        (&url, "sslmode=verify-full".into()),
        (&url, format!("sslmode=require&{other}")),
        (&by_name, format!("sslmode=verify-ca&{other}")),
        (&by_name, own.clone()),
    ] {
        ask(&master, url, &parameters).fails(69, "certificate");
    }
}
