//! Scratch masters, and the servers and peers that they talk to.

mod bad_network;
mod clusters;
mod daemon;
mod group;
mod impostor;
mod load;
mod master;
mod minion;
mod process;
mod python;
mod relay;
mod repository;
mod servers;
mod sql_servers;
mod tls;

pub(crate) use bad_network::BadNetwork;
pub(crate) use clusters::Cluster;
pub(crate) use daemon::Daemon;
pub(crate) use impostor::{Connection, Impostor, key_pair};
pub(crate) use master::{Layout, Master, Run, block_on, packed, repo_path};
pub(crate) use minion::Minion;
pub(crate) use process::{Process, eventually};
pub(crate) use python::Python;
pub(crate) use relay::Relay;
pub(crate) use repository::Repositories;
pub(crate) use servers::{Server, free_port};
pub(crate) use tls::Certificates;

/// Makes a test for each backend, and each Redis format, from a function that takes a [`Master`].
macro_rules! on_every_backend {
    ($test:ident) => {
        mod $test {
            use $crate::support::Master;

            #[test]
            fn localfs() {
                super::$test(&Master::new(""));
            }

            #[test]
            fn sqlite() {
                super::$test(&Master::new("cache: sqlite"));
            }

            #[test]
            #[ignore = "needs consul"]
            fn consul() {
                super::$test(&Master::on_consul(""));
            }

            #[test]
            #[ignore = "needs PostgreSQL"]
            fn postgres() {
                super::$test(&Master::on($crate::support::Server::postgres(&[]), ""));
            }

            #[test]
            #[ignore = "needs MariaDB"]
            fn mysql() {
                super::$test(&Master::on($crate::support::Server::mariadb(&[]), ""));
            }

            #[test]
            #[ignore = "needs redis-server"]
            fn redis_3006() {
                super::$test(&Master::on_redis("cache.redis.format: 3006"));
            }

            #[test]
            #[ignore = "needs redis-server"]
            fn redis_saltext() {
                super::$test(&Master::on_redis("cache.redis.format: saltext"));
            }

            #[test]
            #[ignore = "needs redis-server"]
            fn redis_3008() {
                super::$test(&Master::on_redis("cache.redis.format: 3008"));
            }
        }
    };
}
