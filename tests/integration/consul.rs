//! What is particular to Consul: ACLs, TLS, prefixes and its limits.

use std::io::{Read, Write};

use serde_json::json;

use crate::conformance::keeps_every_promise;
use crate::support::{Certificates, Layout, Master, Run, Server, free_port};

const DB1: &str = r#"["db1"]"#;

fn with_acls(default_policy: &str) -> Master {
    let token = Server::ROOT_TOKEN;
    let server = Server::consul(&format!(
        r#"primary_datacenter = "dc1"
           acl {{ enabled = true, default_policy = "{default_policy}", tokens {{ master = "{token}" }} }}"#
    ));
    Master::on(server, &format!("consul.token: {token}"))
}

/// Switches `master` to a new token with these rules.
fn use_token(master: &Master, rules: &str) -> String {
    let create = |path, body: serde_json::Value| -> serde_json::Value {
        let answer = master
            .server()
            .http("PUT", path, &body.to_string())
            .unwrap();
        answer.parse().unwrap_or_else(|_| panic!("{answer}"))
    };
    let policy = create(
        "acl/policy",
        json!({"Name": format!("p{}", free_port()), "Rules": rules}),
    );
    let token = create("acl/token", json!({"Policies": [{"ID": policy["ID"]}]}));
    let token = token["SecretID"].as_str().unwrap();
    master.set(&format!("consul.token: {token}"));
    token.into()
}

#[test]
#[ignore = "needs consul"]
fn denied_is_an_error_and_not_an_empty_fleet() {
    let master = with_acls("deny");
    master.enrol_many(Layout::Salt3008, 20);
    let is_denied = |token: &str| {
        for call in [
            "-G os:Debian",
            "run cache.grains *",
            "run cache.list grains",
            "run cache.store a k 1",
        ] {
            master
                .ask(call)
                .fails(69, "403 Forbidden")
                .never_says(token);
        }
    };
    for layout in ["auto", "3008"] {
        master.set(&format!("cache.layout: {layout}\nconsul.token: None"));
        is_denied(Server::ROOT_TOKEN);
        master.set("consul.token: not-a-known-token");
        is_denied("not-a-known-token");
        is_denied(&use_token(
            &master,
            r#"key_prefix "other/" { policy = "write" }"#,
        ));
    }

    let read_all = r#"key_prefix "" { policy = "read" }"#;
    use_token(
        &master,
        &format!(r#"{read_all} key "grains/web7" {{ policy = "deny" }}"#),
    );
    master
        .ask("-G os:Debian")
        .fails(69, "cannot read grains/web7: 403");
    use_token(&master, read_all);
    master.ask("-G os:Debian").exits(0);
    for call in [
        "store a k 1",
        "flush grains",
        "flush grains web1",
        "clear_all *",
    ] {
        master
            .ask(&format!("run cache.{call}"))
            .fails(69, "403 Forbidden");
    }
}

#[test]
#[ignore = "needs consul"]
fn a_token_for_one_layout_is_enough() {
    let master = with_acls("deny");
    master.enrol_three(Layout::Salt3006);
    use_token(&master, r#"key_prefix "minions/" { policy = "write" }"#);
    master.ask("-G os:Rocky").answers(DB1);
    master.ask("run cache.clear_all db1").answers("true");
}

#[test]
#[ignore = "needs consul"]
fn a_token_that_has_expired_does_not_pass_for_a_master_alone() {
    let master = with_acls("deny");
    master.enrol_three(Layout::Salt3008);
    let _daemon = master.set("cache.layout: 3008").start();
    master
        .set("consul.token: expired")
        .ask("run manage.down removekeys=True timeout=0.5")
        .fails(69, "no key was removed");
}

#[test]
#[ignore = "needs consul"]
fn a_forbidden_register_does_not_pass_for_a_master_alone() {
    let master = with_acls("deny");
    master.enrol_three(Layout::Salt3006);
    use_token(&master, r#"key_prefix "minions/" { policy = "write" }"#);
    std::fs::remove_file(master.path("pki/minions/db1")).unwrap();
    (master.ask("run cache.prune no_key=True dry_run=False")).fails(69, "other masters");
    let _daemon = master.set("cache.layout: 3006").start();
    (master.ask("run manage.down removekeys=True timeout=0.5")).fails(69, "no key was removed");
    master.accept("db1");
    master.ask("*").answers(r#"["db1", "web1", "web10"]"#);
    master.ask("-G os:Rocky").answers(DB1);
}

#[test]
#[ignore = "needs consul"]
fn a_forbidden_write_time_is_an_error() {
    let master = with_acls("deny");
    use_token(
        &master,
        r#"key_prefix "" { policy = "write" } key "a/k.tstamp" { policy = "read" }"#,
    );
    master.ask("run cache.store a other 1").exits(0);
    master
        .ask("run cache.store a k 1")
        .fails(69, "cannot write a/k.tstamp: 403");
}

#[test]
#[ignore = "needs consul"]
fn a_migration_does_not_pass_over_a_forbidden_bank() {
    let master = with_acls("deny");
    master.enrol_three(Layout::Salt3008);
    use_token(&master, r#"key_prefix "grains/" { policy = "read" }"#);
    master
        .ask("run cache.migrate consul sqlite")
        .fails(69, "403 Forbidden");
}

#[test]
#[ignore = "needs consul"]
fn one_side_of_a_migration_outranks_the_environment() {
    let (from, to) = (Master::on_consul(""), Master::on_consul(""));
    from.enrol_three(Layout::Salt3008);
    let options = format!("dst_options={{consul.port: {}}}", to.server().port);
    let mut command = from.command(&["run", "cache.migrate", "consul", "consul", &options]);
    command.env(
        "CONSUL_HTTP_ADDR",
        format!("127.0.0.1:{}", from.server().port),
    );
    Run::of(&mut command).exits(0);
    assert_eq!(to.dump(), from.dump());
}

#[test]
#[ignore = "needs consul"]
fn the_manuals_token_is_no_token_and_the_environment_overrides_it() {
    let master = with_acls("allow");
    master.enrol_three(Layout::Salt3008);
    master
        .set("consul.token: None")
        .ask("-G os:Rocky")
        .answers(DB1);

    let address = format!("127.0.0.1:{}", master.server().port);
    master.set(&format!(
        "consul.token: wrong\nconsul.port: {}",
        free_port()
    ));
    let mut command = master.command(&["-G", "os:Rocky"]);
    command
        .env("CONSUL_HTTP_TOKEN", Server::ROOT_TOKEN)
        .env("CONSUL_HTTP_ADDR", address);
    Run::of(&mut command).answers("- db1");
}

#[test]
#[ignore = "needs consul"]
fn datacenter_and_consistency_reach_the_server() {
    let master = Master::on_consul("consul.dc: dc1");
    master.enrol_three(Layout::Salt3008);
    for mode in ["default", "consistent", "stale"] {
        master
            .set(&format!("consul.consistency: {mode}"))
            .ask("-G os:Rocky")
            .answers(DB1);
    }
    master
        .set("consul.dc: mars")
        .ask("-G os:Rocky")
        .fails(69, "No path to datacenter");
}

#[test]
#[ignore = "needs consul"]
fn a_prefix_holds_everything() {
    let master = Master::on_consul("consul.prefix: /salt/prod/");
    keeps_every_promise(&master);
    master.ask("run cache.store a k 1").exits(0);
    let keys = master.server().http("GET", "kv/?keys", "").unwrap();
    let expected = json!(["salt/prod/a/k", "salt/prod/a/k.tstamp"]);
    assert_eq!(keys.parse::<serde_json::Value>().unwrap(), expected);
}

#[test]
#[ignore = "needs consul"]
fn tls_checks_both_ends() {
    let (certificates, port) = (Certificates::new(), free_port());
    let [ca, cert, key] =
        ["ca.pem", "server.pem", "server.key"].map(|name| certificates.path(name));
    let server = Server::consul(&format!(
        r#"ports {{ https = {port} }} verify_incoming_https = true
           ca_file = "{ca}" cert_file = "{cert}" key_file = "{key}""#
    ));
    let master = Master::on(server, "");
    master.enrol_three(Layout::Salt3008);
    let ask = |settings: &str| master.set(settings).ask("-G os:Rocky");

    ask(&format!(
        "consul.scheme: https\nconsul.port: {port}\nconsul.verify: {ca}"
    ))
    .fails(69, "https://");
    let [cert, key] = ["client.pem", "client.key"].map(|name| certificates.path(name));
    ask(&format!("consul.cert: {cert}\nconsul.key: {key}")).answers(DB1);
    let stranger = Certificates::new();
    ask(&format!("consul.verify: {}", stranger.path("ca.pem")))
        .fails(69, "invalid peer certificate");
    ask("consul.verify: False").answers(DB1);
}

#[test]
#[ignore = "needs consul"]
fn a_name_that_consul_cannot_hold_costs_only_itself() {
    let master = Master::on_consul("");
    master
        .enrol_many(Layout::Salt3008, 20)
        .accept("line\nbreak");
    master.ask("-G os:Debian").exits(0).says("1 minion unknown");
    master
        .run(&["run", "cache.store", "a", "line\nbreak", "1"])
        .fails(1, "only printable");
    master.ask("run cache.clear_all *").answers("true");
    assert_eq!(master.dump(), []);
}

#[test]
fn another_web_server_is_not_an_empty_consul() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let _ = client.read(&mut [0; 4096]);
            let _ = client.write_all(b"HTTP/1.0 404 Not Found\r\nContent-Length: 0\r\n\r\n");
        }
    });
    let master = Master::new(&format!("cache: consul\nconsul.port: {port}"));
    master.accept("web1");
    master.ask("-G os:Debian").fails(69, "is not Consul");
}
