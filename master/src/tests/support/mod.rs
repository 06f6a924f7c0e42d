//! A master and minions that live in memory.

mod cache;
mod master;
mod minion;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use salt_rs_cache::group::MemoryGroupStore;
use salt_rs_fleet::group::Group;
use salt_rs_model::{Fields, MinionId, Pack, yaml};
use salt_rs_wire::PrivateKey;

pub(super) use cache::Fault;
pub(super) use master::{JobReport, TestMaster, by_grain, job};
pub(super) use minion::{Health, TestMinion};

/// The function that stands for real work. It takes as many seconds as its argument says.
pub(super) const WORK: &str = "test.sleep";

/// One of a few keys that all tests share, because making one is slow. The master's is 0.
pub(super) fn key_pair(number: usize) -> &'static PrivateKey {
    static KEYS: [OnceLock<PrivateKey>; 3] = [const { OnceLock::new() }; 3];
    KEYS[number].get_or_init(|| PrivateKey::generate(2048).unwrap())
}

pub(super) fn id(name: &str) -> MinionId {
    MinionId::new(name).unwrap()
}

/// The map that `text` is in YAML.
pub(super) fn fields(text: &str) -> Fields {
    Fields::copy(yaml::load(text).unwrap().packed().unwrap().view(), &[])
}

pub(super) async fn pass_seconds(seconds: u64) {
    tokio::time::sleep(Duration::from_secs(seconds)).await;
}

pub(crate) fn group(store: Arc<MemoryGroupStore>) -> Arc<Group> {
    let read_secret = Box::new(|| Ok(key_pair(0).secret()));
    Group::new("g".into(), store, Duration::from_secs(5), read_secret).into()
}
