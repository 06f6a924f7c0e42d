//! Redis behind sentinels, a Redis Cluster, and three Consul servers.

use std::collections::HashMap;
use std::process::Command;

use super::{Server, eventually, free_port};

pub(crate) struct Cluster {
    /// The first is the one to kill: the primary that holds the grains, or the leader.
    pub(crate) servers: Vec<Server>,
    /// The lines of master config that choose it.
    pub(crate) settings: String,
}

const REPLICATION: [&str; 2] = ["--repl-diskless-sync-delay", "0"];

fn addresses(servers: &[Server]) -> String {
    format!(
        "{:?}",
        Vec::from_iter(
            servers
                .iter()
                .map(|server| format!("127.0.0.1:{}", server.port))
        )
    )
}

impl Server {
    /// `words` are separated by spaces.
    pub(crate) fn order(&self, words: &str) -> redis::Value {
        self.query(&Vec::from_iter(words.split(' ')))
    }

    pub(crate) fn replication(&self, name: &str) -> String {
        (self
            .query::<redis::InfoDict>(&["INFO", "replication"])
            .get(name))
        .unwrap_or_default()
    }

    fn sentinel_of(primary: &Self) -> Self {
        let port = free_port();
        let watched = primary.port;
        let config = format!(
            "bind 127.0.0.1\nport {port}\nsentinel monitor salt 127.0.0.1 {watched} 2\n\
             sentinel down-after-milliseconds salt 2000\nsentinel failover-timeout salt 2000\n"
        );
        let mut command = Command::new("sh");
        command.args([
            "-c",
            r#"echo "$0" >conf && exec redis-server conf --sentinel"#,
            &config,
        ]);
        Self::start("redis", port, &mut command).listening()
    }
}

impl Cluster {
    /// A primary, its replica, and three sentinels.
    pub(crate) fn sentinel() -> Self {
        let mut servers = vec![Server::redis(&REPLICATION), Server::redis(&[])];
        servers[1].order(&format!("REPLICAOF 127.0.0.1 {}", servers[0].port));
        eventually(|| {
            Some(servers[1].replication("master_link_status")).filter(|link| link != "up")
        });
        let sentinels = [(); 3].map(|()| Server::sentinel_of(&servers[0]));
        for sentinel in &sentinels {
            let state =
                || sentinel.query::<HashMap<String, String>>(&["SENTINEL", "MASTER", "salt"]);
            eventually(|| {
                Some(state()).filter(|state| {
                    state["num-other-sentinels"] != "2" || state["num-slaves"] != "1"
                })
            });
        }
        let settings = format!(
            "cache: redis\ncache.redis.sentinel.service: salt\ncache.redis.sentinel.nodes: {}\n",
            addresses(&sentinels)
        );
        servers.extend(sentinels);
        Self { servers, settings }
    }

    /// The primary of the grains in the 3008 format, its replica, and two more primaries. The
    /// grains' write times are on one of those.
    pub(crate) fn redis() -> Self {
        let buses = [(); 4].map(|()| free_port());
        let servers = Vec::from_iter(buses.map(|bus| {
            let options = format!("--cluster-enabled yes --cluster-port {bus} --cluster-node-timeout 2000 --cluster-replica-validity-factor 0");
            Server::redis(&Vec::from_iter(options.split(' ').chain(REPLICATION)))
        }));
        for (server, slots) in [(0, "5000 9100"), (2, "0 4999"), (3, "9101 16383")] {
            servers[server].order(&format!("CLUSTER SET-CONFIG-EPOCH {}", server + 1));
            servers[server].order(&format!("CLUSTER ADDSLOTSRANGE {slots}"));
        }
        for (server, other) in
            (0..4).flat_map(|server| (0..server).map(move |other| (server, other)))
        {
            servers[server].order(&format!(
                "CLUSTER MEET 127.0.0.1 {} {}",
                servers[other].port, buses[other]
            ));
        }
        let all_say = |question, part| {
            let answers = || {
                servers
                    .iter()
                    .map(|server| server.query::<String>(&["CLUSTER", question]))
            };
            eventually(|| answers().find(|answer| !answer.contains(part)));
        };
        all_say("INFO", "cluster_state:ok");
        servers[1].order(&format!(
            "CLUSTER REPLICATE {}",
            servers[0].query::<String>(&["CLUSTER", "MYID"])
        ));
        all_say("NODES", "slave");
        eventually(|| {
            Some(servers[1].replication("master_link_status")).filter(|link| link != "up")
        });
        // In Salt's form, and with the one that will be killed first.
        let seeds = [0, 2]
            .map(|server| format!("{{host: 127.0.0.1, port: {}}}", servers[server].port))
            .join(", ");
        Self {
            servers,
            settings: format!(
                "cache: redis\ncache.redis.cluster_mode: True\ncache.redis.cluster.startup_nodes: [{seeds}]\n"
            ),
        }
    }

    pub(crate) fn consul() -> Self {
        let ports = [(); 3].map(|()| [(); 3].map(|()| free_port()));
        let seed = format!("127.0.0.1:{}", ports[0][1]);
        let mut servers = Vec::from_iter(ports.map(|[http, lan, rpc]| {
            let settings = format!(
                r#"server = true, bootstrap_expect = 3, data_dir = "data", node_name = "node{http}"
                disable_update_check = true, retry_join = ["{seed}"], retry_interval = "200ms"
                performance {{ raft_multiplier = 1 }}
                ports {{ http = {http}, serf_lan = {lan}, server = {rpc}, serf_wan = -1, dns = -1, grpc = -1 }}"#
            );
            let mut command = Command::new("consul");
            Server::start("consul", http, command.args(["agent", "-bind=127.0.0.1", "-log-level=warn", "-hcl", &settings]))
        }));
        servers[0]
            .wait_until(|| servers[0].http("DELETE", "kv/ready", "").as_deref() == Some("true"));
        let leader = servers[0].http("GET", "status/leader", "").unwrap();
        servers.swap(
            0,
            ports
                .iter()
                .position(|[_, _, rpc]| leader.contains(&rpc.to_string()))
                .unwrap_or(0),
        );
        Self {
            settings: format!("cache: consul\nconsul.hosts: {}\n", addresses(&servers)),
            servers,
        }
    }

    /// Lets the replica catch up and then cuts it off, so that a failover loses all later writes.
    pub(crate) fn stop_replicating(&self) {
        let primary = &self.servers[0];
        let replica = &self.servers[1];
        let offset = |server: &Server| {
            server
                .replication("master_repl_offset")
                .parse::<u64>()
                .unwrap()
        };
        let written = offset(primary);
        eventually(|| Some(offset(replica)).filter(|copied| *copied < written));
        replica.order("CONFIG SET masteruser nobody masterauth wrong");
        primary.order("CLIENT KILL TYPE replica");
    }
}
