//! What is particular to Redis: logging in, transports, and telling its formats apart.

use salt_rs_cache::{Address, ErrorKind};

use crate::conformance::keeps_every_promise;
use crate::support::{Certificates, Layout, Master, Server, eventually, free_port};

const DB1: &str = r#"["db1"]"#;

#[test]
#[ignore = "needs redis-server"]
fn a_password_is_text_and_never_shown() {
    let password = "p@ss/w:rd#?%41";
    let server = Server::redis(&["--requirepass", password]);
    let master = Master::on(server, &format!("cache.redis.password: '{password}'"));
    master
        .enrol_three(Layout::Salt3008)
        .ask("-G os:Rocky")
        .answers(DB1);
    for wrong in ["hunter2", "''"] {
        let run = master
            .set(&format!("cache.redis.password: {wrong}"))
            .ask("-G os:Rocky");
        run.fails(69, "check cache.redis.password")
            .never_says("hunter2");
    }
    let server = Server::redis(&["--rename-command", "AUTH", ""]);
    let master = Master::on(server, "cache.redis.password: hunter2");
    master
        .ask("run cache.list a")
        .fails(69, "redis cache at")
        .never_says("hunter2");
}

#[test]
#[ignore = "needs redis-server"]
fn a_restricted_user_can_do_everything() {
    let master = Master::on_redis("cache.redis.username: salt\ncache.redis.password: secret");
    let rules =
        "ACL SETUSER salt on >secret ~$* +@read +@write +@transaction +@connection -@dangerous";
    master
        .server()
        .query::<()>(&Vec::from_iter(rules.split(' ')));
    for format in ["auto", "3006"] {
        keeps_every_promise(master.set(&format!("cache.redis.format: {format}")));
    }
    master.enrol_three(Layout::Salt3008);
    master
        .server()
        .query::<()>(&["ACL", "SETUSER", "salt", "resetkeys", "~other*"]);
    master.ask("-G os:Rocky").fails(69, "permissions");
}

#[test]
#[ignore = "needs redis-server"]
fn a_unix_socket_outranks_the_host() {
    let dir = tempfile::tempdir().unwrap();
    let socket = dir.path().join("redis.sock").display().to_string();
    let master = Master::on(Server::redis(&["--unixsocket", &socket]), "");
    master.enrol_three(Layout::Salt3008);
    master.set(&format!(
        "cache.redis.unix_socket_path: {socket}\ncache.redis.port: {}",
        free_port()
    ));
    master.ask("-G os:Rocky").answers(DB1);
}

#[test]
#[ignore = "needs redis-server"]
fn tls_checks_both_ends() {
    let certificates = Certificates::new();
    let port = free_port();
    let [ca, cert, key] =
        ["ca.pem", "server.pem", "server.key"].map(|name| certificates.path(name));
    let options = format!(
        "--tls-port {port} --tls-ca-cert-file {ca} --tls-cert-file {cert} --tls-key-file {key}"
    );
    let master = Master::on(Server::redis(&Vec::from_iter(options.split(' '))), "");
    master.enrol_three(Layout::Salt3008);
    let ask = |settings: &str| master.set(settings).ask("-G os:Rocky");

    ask(&format!(
        "cache.redis.port: {port}\ncache.redis.ssl_ca_certs: {ca}"
    ))
    .fails(78, "cache.redis.ssl");
    ask("cache.redis.ssl: True").fails(69, "redis cache at");
    let [cert, key] = ["client.pem", "client.key"].map(|name| certificates.path(name));
    ask(&format!(
        "cache.redis.ssl_certfile: {cert}\ncache.redis.ssl_keyfile: {key}"
    ))
    .answers(DB1);
    let stranger = Certificates::new();
    ask(&format!(
        "cache.redis.ssl_ca_certs: {}",
        stranger.path("ca.pem")
    ))
    .fails(69, "invalid peer certificate");
}

#[test]
#[ignore = "needs redis-server"]
fn auto_takes_the_format_that_holds_data() {
    let master = Master::on_redis("");
    let use_format = |format| master.set(&format!("cache.redis.format: {format}"));
    for format in ["3006", "saltext", "3008"] {
        for layout in Layout::BOTH {
            use_format(format).enrol_three(layout);
            use_format("auto").ask("-G os:Rocky").answers(DB1);
            // This leaves the older formats' index sets behind, which must not count as data.
            master.ask("run cache.clear_all *").answers("true");
        }
    }
    master.ask("run cache.store a k 1").exits(0);
    assert!(master.server().query::<bool>(&["HEXISTS", "$KEYS_a/", "k"]));
}

#[test]
#[ignore = "needs redis-server"]
fn two_formats_are_never_mixed() {
    let master = Master::on_redis("cache.redis.format: 3006");
    master.enrol_three(Layout::Salt3006);
    master
        .set("cache.redis.format: 3008")
        .enrol_many(Layout::Salt3008, 1);
    (master
        .set("cache.redis.format: auto")
        .ask("-G os:Rocky")
        .fails(78, "two formats"))
    .says("3006: 6 records, newest written 2020-09-13T12:26:40Z")
    .says("3008: 3 records")
    .says("'cache.redis.format: 3008'");
}

#[test]
#[ignore = "needs redis-server"]
fn an_evicted_value_is_unknown_and_unlisted() {
    let master = Master::on_redis("cache.redis.format: 3006");
    master
        .enrol_three(Layout::Salt3006)
        .server()
        .query::<()>(&["DEL", "$KEY_minions/web1/data"]);
    master
        .ask("-G os:Debian")
        .prints(r#"["web10"]"#)
        .says("1 minion unknown");
    master
        .ask("run cache.list minions/web1")
        .answers(r#"["mine"]"#);
}

#[test]
#[ignore = "needs redis-server"]
fn a_full_server_refuses_the_write() {
    let master = Master::on(Server::redis(&["--maxmemory", "1"]), "");
    master.ask("run cache.store a k 1").fails(69, "maxmemory");
}

#[test]
#[ignore = "needs redis-server"]
fn a_server_that_is_full_busy_or_unable_to_save_is_a_passing_fault() {
    let assert_is_passing = |master: &Master, part: &str| {
        let address = Address::new("a", "k").unwrap();
        let attempt = || master.with_cache(async |cache| cache.store(&address, "v".into()).await);
        eventually(|| attempt().ok());
        let error = attempt().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unavailable, "{error}");
        assert!(error.to_string().contains(part), "{error}");
    };
    let on = |options: &[&str]| Master::on(Server::redis(options), "cache.retries: 0");
    assert_is_passing(&on(&["--maxmemory", "1"]), "maxmemory");
    assert_is_passing(&on(&["--min-replicas-to-write", "1"]), "replicas");

    let dir = tempfile::tempdir().unwrap();
    let master = on(&["--dir", dir.path().to_str().unwrap(), "--save", "3600 1"]);
    dir.close().unwrap();
    master.server().order("BGSAVE");
    assert_is_passing(&master, "persist");

    let master = on(&["--lua-time-limit", "1"]);
    let client = redis::Client::open(("127.0.0.1", master.server().port)).unwrap();
    let mut looping = client.get_connection().unwrap();
    let script = redis::cmd("EVAL")
        .arg(("while true do end", 0))
        .get_packed_command();
    looping.send_packed_command(&script).unwrap();
    assert_is_passing(&master, "busy");
}
