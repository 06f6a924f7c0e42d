//! What is particular to Consul: ACLs, TLS, prefixes and its limits.

use std::io::{Read, Write};

use serde_json::json;

use crate::conformance::keeps_every_promise;
use crate::support::{Certificates, Layout, Master, Relay, Run, Server, free_port, packed};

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
    master
        .ask("run cache.status")
        .says("cannot tell whose pillar failed");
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
    master
        .ask("run cache.flush a k")
        .fails(69, "cannot delete a/k.tstamp: 403");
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
    let from = Master::on_consul("");
    let to = Master::on_consul("");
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

/// Three minions on a Consul that also has a TLS port, which asks for a client's certificate.
fn with_tls(certificates: &Certificates, port: u16) -> Master {
    let [ca, cert, key] =
        ["ca.pem", "server.pem", "server.key"].map(|name| certificates.path(name));
    let server = Server::consul(&format!(
        r#"ports {{ https = {port} }} verify_incoming_https = true
           ca_file = "{ca}" cert_file = "{cert}" key_file = "{key}""#
    ));
    let master = Master::on(server, "");
    master.enrol_three(Layout::Salt3008);
    master
}

/// Selects `db1`, with these variables. A later one replaces an earlier.
fn ask_with(master: &Master, variables: &[&[(&str, &str)]]) -> Run {
    let mut command = master.command(&["-G", "os:Rocky"]);
    Run::of(command.envs(variables.concat()))
}

#[test]
#[ignore = "needs consul"]
fn the_variables_for_tls_mean_what_they_do_to_consul() {
    let certificates = Certificates::new();
    let port = free_port();
    let master = with_tls(&certificates, port);
    let [ca, cert, key] =
        ["ca.pem", "client.pem", "client.key"].map(|name| certificates.path(name));
    let stranger = Certificates::new();
    let other_ca = stranger.path("ca.pem");
    let address = format!("127.0.0.1:{port}");
    let usual = [
        ("CONSUL_HTTP_ADDR", &*address),
        ("CONSUL_HTTP_SSL", "1"),
        ("CONSUL_CACERT", &ca),
        ("CONSUL_CLIENT_CERT", &cert),
        ("CONSUL_CLIENT_KEY", &key),
    ];
    let ask = |changes: &[(&str, &str)]| ask_with(&master, &[&usual, changes]);
    for spelling in ["1", "t", "TRUE", "True"] {
        ask(&[("CONSUL_HTTP_SSL", spelling)]).answers("- db1");
        ask(&[
            ("CONSUL_CACERT", &other_ca),
            ("CONSUL_HTTP_SSL_VERIFY", spelling),
        ])
        .fails(69, "invalid peer certificate");
    }
    ask(&[
        ("CONSUL_CACERT", &other_ca),
        ("CONSUL_HTTP_SSL_VERIFY", "0"),
    ])
    .answers("- db1");
    ask(&[("CONSUL_HTTP_ADDR", &format!("http://{address}"))]).answers("- db1");
    ask(&[("CONSUL_CLIENT_CERT", "")]).fails(78, "CONSUL_CLIENT_KEY: needs CONSUL_CLIENT_CERT");
    ask(&[("CONSUL_TLS_SERVER_NAME", "server.dc1.consul:8501")]).answers("- db1");
    ask(&[("CONSUL_TLS_SERVER_NAME", "other.dc1.consul")]).fails(69, "not valid for name");

    let pem = std::fs::read_to_string(&ca).unwrap();
    master.write("authorities/below/ca.pem", in_utf16(&pem));
    let folder = master.path("authorities").display().to_string();
    ask(&[("CONSUL_CACERT", ""), ("CONSUL_CAPATH", &folder)]).answers("- db1");
}

/// As Windows PowerShell saves it.
fn in_utf16(text: &str) -> Vec<u8> {
    format!("\u{feff}{text}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect()
}

#[test]
fn a_variable_that_cannot_be_obeyed_is_named() {
    let master = Master::new(&format!("cache: consul\nconsul.port: {}", free_port()));
    let missing = master.path("missing").display().to_string();
    for (name, value) in [
        ("CONSUL_HTTP_SSL", "yes"),
        ("CONSUL_HTTP_SSL_VERIFY", "no"),
        ("CONSUL_HTTP_TOKEN_FILE", &missing),
        ("CONSUL_CACERT", &missing),
        ("CONSUL_CAPATH", &missing),
        ("CONSUL_CLIENT_CERT", &missing),
        ("CONSUL_TLS_SERVER_NAME", "a b"),
        ("CONSUL_NAMESPACE", "salt"),
        ("CONSUL_PARTITION", "east"),
        ("CONSUL_HTTP_ADDR", &format!("unix://{missing}")),
    ] {
        ask_with(&master, &[&[("CONSUL_HTTP_SSL", "1"), (name, value)]])
            .fails(78, &format!("{name}: "));
    }
}

#[test]
#[ignore = "needs consul"]
fn the_variables_for_access_reach_the_server() {
    let master = with_acls("deny");
    master
        .enrol_three(Layout::Salt3008)
        .set("consul.token: wrong");
    let file = master.path("token").display().to_string();
    let in_file = [("CONSUL_HTTP_TOKEN_FILE", &*file)];
    master.write("token", "\n");
    ask_with(
        &master,
        &[&in_file, &[("CONSUL_HTTP_TOKEN", Server::ROOT_TOKEN)]],
    )
    .answers("- db1");
    master.write("token", in_utf16(&format!("{}\r\n", Server::ROOT_TOKEN)));
    ask_with(&master, &[&in_file, &[("CONSUL_HTTP_TOKEN", "wrong")]]).answers("- db1");

    let relay = Relay::holding(master.server().port, "Basic dXNlcjpzZWNyZXQ=");
    relay.release();
    master.set(&master.server().address_settings(relay.port));
    let login = [
        ("CONSUL_HTTP_AUTH", "user:secret"),
        ("CONSUL_NAMESPACE", "default"),
    ];
    ask_with(&master, &[&in_file, &login]).answers("- db1");
    relay.comes_to_hold();
}

#[test]
#[ignore = "needs consul"]
fn a_hidden_minion_does_not_pass_for_one_without_data() {
    let master = with_acls("deny");
    master
        .enrol_many(Layout::Salt3008, 20)
        .set("cache.layout: 3008");
    (0..200).for_each(|n| master.accept(&format!("web{n}-new")));
    let read_all = r#"key_prefix "" { policy = "read" }"#;
    use_token(&master, read_all);
    master
        .ask("-G os:Debian")
        .exits(0)
        .says("200 minions unknown");

    let hide = |bank| format!(r#"key_prefix "{bank}/web7" {{ policy = "deny" }}"#);
    use_token(
        &master,
        &[
            read_all.into(),
            hide("grains"),
            hide("pillar"),
            hide("mine"),
        ]
        .join(" "),
    );
    for call in [
        "-G os:Debian",
        "run cache.pillar",
        "run cache.status",
        "run cache.prune older_than=1d",
        "run cache.migrate consul sqlite",
        "run cache.export -",
    ] {
        master.ask(call).fails(69, "/web7: 403");
    }
}

#[test]
#[ignore = "needs consul"]
fn an_answer_that_says_it_is_filtered_must_have_all_that_was_asked_for() {
    let master = Master::on_consul("cache.layout: 3008");
    // So many are read by prefix.
    master.enrol_many(Layout::Salt3008, 1100);
    let relay = Relay::adding_header(
        master.server().port,
        "X-Consul-Results-Filtered-By-ACLs: true",
    );
    master.set(&master.server().address_settings(relay.port));
    master.ask("-G os:Debian").exits(0);
    master.accept("web1100");
    master
        .ask("-G os:Debian")
        .fails(69, "the ACL hides keys under grains/web");
}

#[test]
#[ignore = "needs consul"]
fn another_programs_key_in_a_bank_is_no_minion() {
    let master = Master::on_consul("");
    master.enrol_three(Layout::Salt3008);
    for (key, value) in [
        ("mine/depth", "7"),
        ("grains/wheat", r#"{"tons": 3}"#),
        ("minions/bob/data", "banana"),
    ] {
        master
            .server()
            .http("PUT", &format!("kv/{key}"), value)
            .unwrap();
    }
    // Salt before 3005 left no write times.
    master.put("mine", "old1", packed("a: 1").into_bytes());
    master
        .server()
        .http("DELETE", "kv/mine/old1.tstamp", "")
        .unwrap();
    let mines = master.ask("run cache.mine").exits(0).json();
    assert_eq!(
        Vec::from_iter(mines.as_object().unwrap().keys()),
        ["db1", "old1", "web1", "web10"]
    );
    let report = master
        .ask("run cache.migrate consul sqlite")
        .exits(0)
        .json();
    assert_eq!(
        report["not_copied"],
        json!({"grains": 1, "mine": 1, "minions": 1})
    );
    master
        .ask("run cache.prune no_key=True dry_run=False")
        .exits(0)
        .shows(r#"["old1"]"#);
    master.ask("run cache.status").exits(0);
    master.ask("run cache.fetch mine depth").answers("55");
}

#[test]
#[ignore = "needs consul"]
fn tls_checks_both_ends() {
    let certificates = Certificates::new();
    let port = free_port();
    let master = with_tls(&certificates, port);
    let ca = certificates.path("ca.pem");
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
fn another_web_server_is_neither_an_empty_consul_nor_a_willing_one() {
    for (status, call) in [
        ("404 Not Found", "-G os:Debian"),
        ("200 OK", "run cache.store a k 1"),
    ] {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        std::thread::spawn(move || {
            for mut client in listener.incoming().flatten() {
                let _ = client.read(&mut [0; 4096]);
                let _ = write!(client, "HTTP/1.0 {status}\r\nContent-Length: 2\r\n\r\n{{}}");
                // Closing with the request unread would reset the connection.
                let _ = client.shutdown(std::net::Shutdown::Write);
                let _ = std::io::copy(&mut client, &mut std::io::sink());
            }
        });
        let master = Master::new(&format!("cache: consul\nconsul.port: {port}"));
        master.accept("web1");
        master.ask(call).fails(69, "is not Consul");
    }
}
