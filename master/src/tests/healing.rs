//! Getting back what the cache has lost.

use salt_rs_fleet::Cleared;

use super::support::{Fault, Health, TestMaster, by_grain, fields, id, job, pass_seconds};
use crate::delivery::REFRESH;

#[tokio::test(start_paused = true)]
async fn connected_minions_refill_a_cache_that_was_wiped() {
    let master = TestMaster::start("{}").await;
    let minion = master.enrol("web1", "{role: web}").await;
    minion
        .request("_mine", fields("data: {test.ping: true}"))
        .await
        .unwrap();
    pass_seconds(5).await;
    master.cache.wipe();
    pass_seconds(10).await;
    assert_eq!(master.cached("grains", "web1", "role"), Some("web".into()));
    assert_eq!(
        master.cached("mine", "web1", "test.ping"),
        Some(true.into())
    );
    assert_eq!(minion.runs_of(REFRESH).len(), 1);
}

#[tokio::test(start_paused = true)]
async fn data_that_was_cleared_on_purpose_stays_away_for_ten_minutes() {
    let master = TestMaster::start("{}").await;
    master.enrol("web1", "{role: web}").await;
    master
        .services
        .data
        .expect_clearing(Cleared::GrainsOrPillar, &[id("web1")]);
    master.cache.wipe();
    pass_seconds(595).await;
    assert_eq!(master.cached("grains", "web1", "role"), None);
    pass_seconds(10).await;
    assert_eq!(master.cached("grains", "web1", "role"), Some("web".into()));
}

#[tokio::test(start_paused = true)]
async fn a_job_asks_an_unknown_minion_before_it_judges() {
    let master = TestMaster::start("{}").await;
    master.enrol("web1", "{role: web}").await;
    master
        .enrol("web2", "{role: web}")
        .await
        .set_health(Health::Busy);
    master.enrol("web3", "{role: web}").await.disconnect();
    master.cache.wipe();
    let report = master.run(job(by_grain("role:web"), 0)).await;
    assert_eq!(report.returned, [id("web1")]);
    assert_eq!(report.undecided, [id("web2")]);
}

#[tokio::test(start_paused = true)]
async fn a_minion_whose_data_stays_missing_is_asked_ever_less_often() {
    let master = TestMaster::start("{}").await;
    let minion = master.enrol("web1", "{}").await;
    minion.set_grains("{}");
    pass_seconds(2).await;
    let start = tokio::time::Instant::now();
    for _ in 0..1000 {
        master.cache.wipe();
        tokio::time::sleep(std::time::Duration::from_millis(100)).await;
    }
    let times = Vec::from_iter(
        minion
            .runs_of(REFRESH)
            .iter()
            .map(|run| (run.received - start).as_secs()),
    );
    let pauses = Vec::from_iter(times.windows(2).map(|pair| pair[1] - pair[0]));
    assert_eq!(pauses, [3, 6, 12, 24, 48]);
}

#[tokio::test(start_paused = true)]
async fn nobody_is_asked_while_the_cache_is_down() {
    let master = TestMaster::start("{}").await;
    let minion = master.enrol("web1", "{}").await;
    master.cache.set_fault(Some(Fault::Down));
    master.cache.wipe();
    pass_seconds(30).await;
    assert_eq!(minion.runs_of(REFRESH).len(), 0);
    assert!(master.services.data.health().cannot_read);
    master.cache.set_fault(None);
    pass_seconds(5).await;
    assert_eq!(minion.runs_of(REFRESH).len(), 1);
}
