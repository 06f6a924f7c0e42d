//! Minions' data on its way into a cache that may be slow or down.

use std::time::Duration;

use salt_rs_fleet::keys::KeyState;

use super::support::{Fault, TestMaster, by_grain, fields, id, job, pass_seconds};
use crate::keys::KeyAction;

#[tokio::test(start_paused = true)]
async fn only_the_newest_data_is_written_after_an_outage() {
    let master = TestMaster::start("{}").await;
    let minion = master.enrol("web1", "{version: 1}").await;
    master.cache.set_fault(Some(Fault::Down));
    assert!(minion.report("{version: 2}").await && minion.report("{version: 3}").await);
    assert!(master.services.data.health().cannot_write);
    master.cache.set_fault(None);
    pass_seconds(2).await;
    assert_eq!(master.written_versions("web1"), [1, 3]);
}

#[tokio::test(start_paused = true)]
async fn a_slow_render_does_not_overwrite_a_later_one() {
    let master = TestMaster::start("{}").await;
    let minion = master.enrol("web1", "{version: 1}").await;
    let slow = minion.report("{version: 2, render_ms: 5000}");
    let quick = async {
        pass_seconds(1).await;
        minion.report("{version: 3}").await
    };
    assert_eq!(tokio::join!(slow, quick), (true, true));
    pass_seconds(2).await;
    assert_eq!(master.written_versions("web1"), [1, 3]);
}

#[tokio::test(start_paused = true)]
async fn a_target_goes_by_data_that_could_not_be_written() {
    let master = TestMaster::start("{}").await;
    let minion = master.enrol("web1", "{role: web}").await;
    master.cache.set_fault(Some(Fault::ReadOnly));
    assert!(minion.report("{role: db}").await);
    assert_eq!(
        master.run(job(by_grain("role:db"), 0)).await.returned,
        [id("web1")]
    );
    assert_eq!(master.run(job(by_grain("role:web"), 0)).await.sent_to, []);
}

#[tokio::test(start_paused = true)]
async fn a_purge_waits_out_an_outage_and_outlives_a_render() {
    let master = TestMaster::start("{}").await;
    let minion = master.enrol("web1", "{version: 1}").await;
    master.cache.set_fault(Some(Fault::Down));
    let slow = minion.report("{version: 2, render_ms: 5000}");
    let delete = async {
        pass_seconds(1).await;
        master
            .change_key(KeyAction::Delete, KeyState::Accepted, "web1")
            .await;
    };
    assert_eq!(tokio::join!(slow, delete), (false, ()));
    master.cache.set_fault(None);
    pass_seconds(2).await;
    assert_eq!(master.cached("grains", "web1", "version"), None);
}

#[tokio::test(start_paused = true)]
async fn a_minion_that_found_the_queue_full_is_asked_again() {
    let master = TestMaster::start("{max_queued_write_mib: 1}").await;
    let large = master.enrol("large", "{}").await;
    let small = master.enrol("small", "{version: 1}").await;
    master.cache.set_fault(Some(Fault::ReadOnly));
    assert!(
        large
            .report(&format!("{{text: {}}}", "x".repeat(1 << 20)))
            .await
    );
    assert!(small.report("{version: 2}").await);
    assert_eq!(master.services.data.health().queued_writes, 1);
    master.cache.set_fault(None);
    pass_seconds(5).await;
    assert_eq!(master.written_versions("small"), [1, 2]);
}

#[tokio::test(start_paused = true)]
async fn grains_that_are_slow_to_verify_do_not_overwrite_later_ones() {
    let master = TestMaster::start("{}").await;
    let minion = master.enrol("web1", "{version: 1}").await;
    master.keys.set_latency(Duration::from_secs(2));
    let later = async {
        pass_seconds(1).await;
        master.keys.set_latency(Duration::ZERO);
        minion.report("{version: 3}").await
    };
    tokio::join!(minion.report("{version: 2}"), later);
    assert_eq!(master.written_versions("web1"), [1, 3]);
}

#[tokio::test(start_paused = true)]
async fn a_purge_that_had_to_wait_spares_the_mine_of_the_next_key() {
    let master = TestMaster::start("{}").await;
    let minion = master.enrol("web1", "{}").await;
    master.cache.set_fault(Some(Fault::Down));
    master
        .change_key(KeyAction::Delete, KeyState::Accepted, "web1")
        .await;
    master.put_key(KeyState::Accepted, "web1", 1).await;
    assert!(minion.connect().await);
    master.cache.set_fault(None);
    assert!(
        minion
            .request("_mine", fields("data: {kept: true}"))
            .await
            .is_some()
    );
    pass_seconds(5).await;
    assert_eq!(master.cached("mine", "web1", "kept"), Some(true.into()));
}
