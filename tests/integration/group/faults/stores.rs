//! Replicated stores that can fail over again and again, and can shut one master out.

use std::thread::sleep;
use std::time::Duration;

use super::MASTERS;
use crate::support::{Cluster, Relay, Server, eventually, free_port};

/// For how long a primary's writes reach no replica, before it dies.
const LOSS: Duration = Duration::from_millis(700);

pub(super) trait Store {
    /// The config of the master with this number.
    fn settings(&self, master: usize) -> String;

    fn set_cut_off(&self, master: usize, is_cut_off: bool);

    /// Kills the primary, waits for its replica to take over, and gives that a new replica.
    fn fail_over(&mut self);
}

/// A master that is cut off from it hears nothing, not even a refusal.
pub(super) struct Postgres {
    /// The primary, and its standby.
    servers: [Server; 2],
    /// Each master's way to each port.
    relays: [[Relay; 2]; MASTERS],
}

impl Postgres {
    pub(super) fn start() -> Self {
        let primary = Server::postgres(&[]);
        let standby = primary.standby(free_port());
        let ports = [primary.port, standby.port];
        Self {
            servers: [primary, standby],
            relays: [(); MASTERS].map(|()| ports.map(|port| Relay::to(port, 0, 0))),
        }
    }
}

impl Store for Postgres {
    fn settings(&self, master: usize) -> String {
        let url = Server::postgres_url(&self.relays[master].each_ref().map(|relay| relay.port));
        format!("cache: postgres\ncache.postgres.url: {url}\n")
    }

    fn set_cut_off(&self, master: usize, is_cut_off: bool) {
        self.relays[master]
            .iter()
            .for_each(|relay| relay.set_cut_off(is_cut_off));
    }

    fn fail_over(&mut self) {
        let [primary, standby] = &mut self.servers;
        standby.sql("ALTER SYSTEM SET primary_conninfo = ''");
        standby.sql("SELECT pg_reload_conf()");
        sleep(LOSS);
        primary.crash();
        standby.sql("SELECT pg_promote()");
        *primary = standby.standby(primary.port);
        self.servers.swap(0, 1);
    }
}

/// Each master has a user of its own, who is switched off to cut it off.
pub(super) struct Sentinel(Cluster);

impl Sentinel {
    pub(super) fn start() -> Self {
        let sentinel = Self(Cluster::sentinel());
        sentinel.0.servers[..2].iter().for_each(add_users);
        sentinel
    }
}

fn add_users(server: &Server) {
    for master in 0..MASTERS {
        server.order(&format!(
            "ACL SETUSER m{master} on nopass ~* +@all -@dangerous"
        ));
    }
}

impl Store for Sentinel {
    fn settings(&self, master: usize) -> String {
        format!("{}cache.redis.username: m{master}\n", self.0.settings)
    }

    fn set_cut_off(&self, master: usize, is_cut_off: bool) {
        for server in &self.0.servers[..2] {
            let switch = if is_cut_off { "off" } else { "on" };
            server.order(&format!("ACL SETUSER m{master} {switch}"));
            server.order(&format!("CLIENT KILL USER m{master}"));
        }
    }

    fn fail_over(&mut self) {
        self.0.stop_replicating();
        sleep(LOSS);
        let (pair, sentinels) = self.0.servers.split_at_mut(2);
        pair[0].crash();
        pair.swap(0, 1);
        let new_port = pair[0].port.to_string();
        for sentinel in &*sentinels {
            let named =
                || sentinel.query::<Vec<String>>(&["SENTINEL", "GET-MASTER-ADDR-BY-NAME", "salt"]);
            eventually(|| Some(named()).filter(|address| address[1] != new_port));
        }
        pair[0].order("CONFIG SET repl-diskless-sync-delay 0");
        pair[1] = Server::redis_on(pair[1].port, &["--replicaof", "127.0.0.1", &new_port]);
        add_users(&pair[1]);
        eventually(|| Some(pair[1].replication("master_link_status")).filter(|link| link != "up"));
    }
}
