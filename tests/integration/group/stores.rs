//! The promises of `GroupStore`, on every store.

use salt_rs::Registry;
use salt_rs_cache::group::conformance;

use crate::support::{Cluster, Master, Server, block_on};

pub(crate) fn keeps_every_promise(master: &Master) {
    let open = |group| Registry::open_group(&master.config(), group).unwrap();
    // The second group must find the store empty, whatever the first has left.
    for group in ["one.two", "one"] {
        block_on(conformance::check(&*open(group), &*open(group)));
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn postgres_keeps_every_promise() {
    keeps_every_promise(&Master::on(Server::postgres(&[]), ""));
}

#[test]
#[ignore = "needs redis-server"]
fn redis_and_its_cluster_keep_every_promise() {
    keeps_every_promise(&Master::on_redis(""));
    let cluster = Cluster::redis();
    keeps_every_promise(&Master::new(&cluster.settings));
}
