//! The Prometheus endpoint and the health check.

use std::net::TcpStream;

use rustix::process::Signal;

use crate::support::{Impostor, Master, eventually};

#[test]
fn metrics_count_the_fleet_and_name_nothing_in_it() {
    let master = Master::new("");
    master.write("pillars/top.sls", "base: {'*': [secret]}");
    master.write("pillars/secret.sls", "password: hunter2");
    master.accept("absent");
    let _daemon = master.with_metrics().start();
    let _swarm = master.swarm("zebra", 5, &[]);
    master.ask("-C G@kernel:Linux test.ping").exits(0);
    master.ask("absent test.ping -t 0.1").exits(1);
    Impostor::enrol(&master, "zebra", 1)
        .connection
        .exchange(b"\xc1");

    for (name, expected) in [
        ("minions_accepted", 7.0),
        ("minions_connected", 5.0),
        ("minions_unknown", 2.0),
        ("connections", 10.0),
        ("job_seconds_count", 2.0),
        ("missing_returns_total", 1.0),
        (r#"errors_total{kind="request"}"#, 1.0),
        (r#"errors_total{kind="cache"}"#, 0.0),
    ] {
        master.metric_comes_to(name, |value| value == expected);
    }
    assert!(master.metric(r#"cache_seconds_sum{operation="write"}"#) > 0.0);
    let all = master.http("GET /metrics?x=1");
    assert!(
        all.contains("application/openmetrics-text") && all.ends_with("# EOF\n"),
        "{all}"
    );
    assert!(
        !["zebra", "hunter2", "Ubuntu", "absent"]
            .iter()
            .any(|word| all.contains(word)),
        "{all}"
    );
    for (request, status) in [
        ("GET /health", "200"),
        ("GET /", "404"),
        ("POST /metrics", "405"),
        ("?", "400"),
    ] {
        assert!(
            master
                .http(request)
                .starts_with(&format!("HTTP/1.1 {status}")),
            "{request}"
        );
    }
    let port = master
        .config()
        .number("metrics_port", 1..=u16::MAX)
        .unwrap()
        .unwrap();
    assert!(TcpStream::connect(("127.0.0.2", port)).is_err());
    Master::new(&format!("metrics_port: {port}"))
        .run(&["master"])
        .exits(69)
        .says("(metrics_port)");
}

#[test]
#[ignore = "needs redis-server"]
fn health_follows_the_cache() {
    let master = Master::on_redis("cache.timeout: 0.5");
    let _daemon = master.with_metrics().start();
    for (signal, answer) in [
        (Signal::STOP, "503 Service Unavailable"),
        (Signal::CONT, "200 OK"),
    ] {
        master.server().signal(signal);
        eventually(|| Some(master.http("GET /health")).filter(|health| !health.contains(answer)));
    }
    assert!(master.metric(r#"errors_total{kind="cache"}"#) > 0.0);
}
