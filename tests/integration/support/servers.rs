//! Redis and Consul from `PATH`, on loopback, in scratch folders.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use super::process::await_effect;

/// A port that nothing listens on. It is below the range that the kernel hands to clients, so none
/// can take it before the server does, and each test process starts in a different place.
pub(crate) fn free_port() -> u16 {
    static TAKEN: AtomicU16 = AtomicU16::new(0);
    let start = std::process::id().wrapping_mul(211);
    let next = || {
        20_000 + (start.wrapping_add(TAKEN.fetch_add(1, Ordering::Relaxed).into()) % 12_000) as u16
    };
    let mut candidates = std::iter::repeat_with(next);
    candidates
        .find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok())
        .unwrap()
}

pub(crate) struct Server {
    pub(crate) name: &'static str,
    pub(crate) port: u16,
    pub(super) process: Child,
    pub(super) dir: Arc<TempDir>,
}

impl Server {
    /// The token that may do anything, where ACLs are on.
    pub(crate) const ROOT_TOKEN: &str = "11111111-2222-3333-4444-555555555555";

    pub(crate) fn redis(options: &[&str]) -> Self {
        Self::redis_on(free_port(), options)
    }

    /// It comes back empty.
    pub(crate) fn restart_redis(&mut self) {
        self.crash();
        *self = Self::redis_on(self.port, &[]);
    }

    pub(crate) fn redis_on(port: u16, options: &[&str]) -> Self {
        let mut command = Command::new("redis-server");
        command.args([
            "--bind",
            "127.0.0.1",
            "--save",
            "",
            "--port",
            &port.to_string(),
        ]);
        Self::start("redis", port, command.args(options)).listening()
    }

    /// It serves version 2 of the API, which is all that Salt's driver speaks.
    pub(crate) fn etcd() -> Self {
        let [port, peer] = [(); 2].map(|()| free_port());
        let [client, peer] = [port, peer].map(|port| format!("http://127.0.0.1:{port}"));
        let line = format!(
            "--enable-v2 --listen-client-urls {client} --advertise-client-urls {client} \
             --listen-peer-urls {peer} --initial-advertise-peer-urls {peer} --initial-cluster default={peer}"
        );
        Self::start("etcd", port, Command::new("etcd").args(line.split(' '))).listening()
    }

    pub(super) fn listening(self) -> Self {
        self.wait_until(|| TcpStream::connect(("127.0.0.1", self.port)).is_ok());
        self
    }

    /// `settings` is extra configuration in HCL.
    pub(crate) fn consul(settings: &str) -> Self {
        let [port, lan, rpc] = [(); 3].map(|()| free_port());
        let base = format!(
            "disable_update_check = true
             ports {{ http = {port}, serf_lan = {lan}, server = {rpc}, serf_wan = -1, dns = -1, grpc = -1 }}"
        );
        let mut command = Command::new("consul");
        command.args([
            "agent",
            "-dev",
            "-bind=127.0.0.1",
            "-log-level=warn",
            "-hcl",
            &base,
        ]);
        let server = Self::start("consul", port, command.args(["-hcl", settings]));
        server.wait_until(|| server.http("DELETE", "kv/ready", "").as_deref() == Some("true"));
        server
    }

    pub(super) fn start(name: &'static str, port: u16, command: &mut Command) -> Self {
        Self::start_in(tempfile::tempdir().unwrap().into(), name, port, command)
    }

    pub(super) fn start_in(
        dir: Arc<TempDir>,
        name: &'static str,
        port: u16,
        command: &mut Command,
    ) -> Self {
        let log = std::fs::File::create(dir.path().join("log")).unwrap();
        command.current_dir(dir.path()).stdin(Stdio::null());
        let process = command.stderr(log.try_clone().unwrap()).stdout(log).spawn();
        let process =
            process.unwrap_or_else(|error| panic!("no {name} ({error}); run scripts/test"));
        Self {
            name,
            port,
            process,
            dir,
        }
    }

    pub(super) fn wait_until(&self, is_ready: impl Fn() -> bool) {
        let deadline = Instant::now() + Duration::from_secs(60);
        while !is_ready() {
            let log = || std::fs::read_to_string(self.dir.path().join("log")).unwrap();
            assert!(
                Instant::now() < deadline,
                "{} did not start:\n{}",
                self.name,
                log()
            );
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    /// The lines of master config that choose this server.
    pub(crate) fn settings(&self) -> String {
        format!("cache: {}\n{}", self.name, self.address_settings(self.port))
    }

    /// The lines that look for this kind of server on `port`.
    pub(crate) fn address_settings(&self, port: u16) -> String {
        let prefix = match self.name {
            "postgres" => return format!("cache.postgres.url: {}\n", Self::postgres_url(&[port])),
            "mysql" => "mysql.user: salt\nmysql.password: hunter2\nmysql",
            "redis" => "cache.redis",
            other => other,
        };
        let host = format!("{prefix}.host: 127.0.0.1");
        let prefix = prefix.lines().last().unwrap();
        format!("{host}\n{prefix}.port: {port}\n")
    }

    /// The signal also goes to the server's children, which in PostgreSQL serve the connections.
    pub(crate) fn signal(&self, signal: Signal) {
        let id = self.process.id();
        let children = || std::fs::read_to_string(format!("/proc/{id}/task/{id}/children"));
        let before = children().unwrap_or_default();
        kill_process(Pid::from_child(&self.process), signal).unwrap();
        await_effect(signal, &self.process);
        let after = children().unwrap_or_default();
        for child in before.split_whitespace().chain(after.split_whitespace()) {
            let _ = kill_process(Pid::from_raw(child.parse().unwrap()).unwrap(), signal);
        }
    }

    /// Ends the server with no chance to save anything.
    pub(crate) fn crash(&mut self) {
        if self.process.try_wait().unwrap().is_none() {
            // A PostgreSQL that is killed leaves shared memory behind.
            let is_postgres = self.dir.path().join("data/PG_VERSION").exists();
            let signal = if is_postgres {
                Signal::QUIT
            } else {
                Signal::KILL
            };
            kill_process(Pid::from_child(&self.process), signal).unwrap();
            self.signal(Signal::CONT);
            self.process.wait().unwrap();
        }
    }

    /// Calls Consul's API directly, and returns the body of the answer.
    pub(crate) fn http(&self, method: &str, path: &str, body: &str) -> Option<String> {
        let mut stream = TcpStream::connect(("127.0.0.1", self.port)).ok()?;
        let token = Self::ROOT_TOKEN;
        let length = body.len();
        let head = format!("X-Consul-Token: {token}\r\nContent-Length: {length}");
        write!(
            stream,
            "{method} /v1/{path} HTTP/1.0\r\n{head}\r\n\r\n{body}"
        )
        .ok()?;
        let mut answer = String::new();
        stream.read_to_string(&mut answer).ok()?;
        Some(answer.split_once("\r\n\r\n")?.1.trim().into())
    }

    /// Sends Redis one command directly.
    pub(crate) fn query<T: redis::FromRedisValue>(&self, words: &[&str]) -> T {
        let mut client = redis::Client::open(("127.0.0.1", self.port)).unwrap();
        redis::cmd(words[0])
            .arg(&words[1..])
            .query(&mut client)
            .unwrap()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.crash();
    }
}
