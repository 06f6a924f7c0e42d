//! The load generator, and the daemon's metrics.

use std::io::{Read, Write};
use std::net::TcpStream;

use clap::Parser;
use salt_rs_swarm::{Options, Swarm};

use super::{Master, eventually, free_port};

impl Master {
    /// Accepted minions, once all have started. Minion `n` is `<prefix><n>.<site>.example.com`.
    #[track_caller]
    pub(crate) fn swarm(&self, prefix: &str, count: usize, more: &[&str]) -> Swarm {
        let accept = format!("--accept-in={}", self.path("pki/minions").display());
        let swarm = self.swarm_at_the_door(prefix, count, &[more, &[&accept]].concat());
        eventually(|| Some(swarm.counts()).filter(|counts| counts.ready < count));
        swarm
    }

    pub(crate) fn swarm_at_the_door(&self, prefix: &str, count: usize, more: &[&str]) -> Swarm {
        let line = format!(
            "swarm 127.0.0.1:{} --prefix={prefix} --minions={count} --reconnect-within=1",
            self.request_port
        );
        Swarm::start(Options::parse_from(
            line.split(' ').chain(more.iter().copied()),
        ))
        .unwrap()
    }

    pub(crate) fn with_metrics(&self) -> &Self {
        self.set(&format!("metrics_port: {}", free_port()))
    }

    /// The whole answer to a request such as `GET /health`.
    pub(crate) fn http(&self, request: &str) -> String {
        let port = self
            .config()
            .number("metrics_port", 1..=u16::MAX)
            .unwrap()
            .unwrap();
        let mut stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
        let mut answer = String::new();
        write!(stream, "{request} HTTP/1.1\r\nHost: master\r\n\r\n").unwrap();
        stream.read_to_string(&mut answer).unwrap();
        answer
    }

    /// `name` has its labels, and no `salt_`.
    #[track_caller]
    pub(crate) fn metric(&self, name: &str) -> f64 {
        let all = self.http("GET /metrics");
        let start = format!("salt_{name} ");
        let value = all
            .lines()
            .find_map(|line| line.strip_prefix(&start)?.parse().ok());
        value.unwrap_or_else(|| panic!("no {name} in {all}"))
    }

    #[track_caller]
    pub(crate) fn metric_comes_to(&self, name: &str, is_wanted: impl Fn(f64) -> bool) {
        eventually(|| Some((name, self.metric(name))).filter(|(_, value)| !is_wanted(*value)));
    }
}
