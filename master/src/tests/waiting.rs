//! Sending a job, and how long each kind of minion is waited for.

use futures_util::StreamExt;
use salt_rs_fleet::FleetErrorKind;

use super::support::{Health, TestMaster, WORK, by_grain, id, job, pass_seconds};
use crate::events::Origin;
use crate::jobs::store::JobStore;
use crate::jobs::{JobUpdate, NoReturnReason, Selector};

#[tokio::test(start_paused = true)]
async fn a_job_is_waited_for_as_long_as_it_runs() {
    let master = TestMaster::start("{}").await;
    master.enrol("web1", "{}").await;
    let report = master.run(job(Selector::everyone(), 200)).await;
    assert_eq!(report.returned, [id("web1")]);
    assert_eq!(report.seconds, 200);
}

#[tokio::test(start_paused = true)]
async fn an_absent_minion_costs_the_timeout() {
    let master = TestMaster::start("{timeout: 7}").await;
    master.enrol("web1", "{}").await.disconnect();
    let report = master.run(job(Selector::everyone(), 0)).await;
    assert_eq!(report.silent, [(id("web1"), NoReturnReason::NotConnected)]);
    assert_eq!(report.seconds, 7);
}

#[tokio::test(start_paused = true)]
async fn a_busy_minion_gets_longer_than_a_frozen_one() {
    for (health, seconds) in [(Health::Frozen, 15), (Health::Busy, 305)] {
        let master = TestMaster::start("{}").await;
        master.enrol("web1", "{}").await.set_health(health);
        let report = master.run(job(Selector::everyone(), 0)).await;
        assert_eq!(report.silent, [(id("web1"), NoReturnReason::NoResponse)]);
        assert_eq!(report.seconds, seconds);
    }
}

#[tokio::test(start_paused = true)]
async fn a_minion_that_no_longer_matches_declines_and_is_asked_for_its_grains() {
    let master = TestMaster::start("{}").await;
    let minion = master.enrol("web1", "{role: web}").await;
    minion.set_grains("{role: db}");
    let report = master.run(job(by_grain("role:web"), 0)).await;
    assert_eq!(report.silent, [(id("web1"), NoReturnReason::Stale)]);
    pass_seconds(2).await;
    assert_eq!(master.cached("grains", "web1", "role"), Some("db".into()));
}

#[tokio::test(start_paused = true)]
async fn a_job_is_not_sent_if_its_reader_leaves_on_hearing_its_id() {
    let master = TestMaster::start("{}").await;
    let minion = master.enrol("web1", "{}").await;
    let mut updates = master.submit(job(Selector::everyone(), 0));
    assert!(matches!(
        updates.next().await,
        Some(Ok(JobUpdate::Sent { .. }))
    ));
    drop(updates);
    pass_seconds(1).await;
    minion.catch_up().await;
    pass_seconds(1).await;
    assert_eq!(minion.runs_of(WORK).len(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_job_that_cannot_be_stored_is_not_sent() {
    let master = TestMaster::start("{}").await;
    let minion = master.enrol("web1", "{}").await;
    master.job_store.set_down(true);
    let report = master.run(job(Selector::everyone(), 0)).await;
    assert_eq!(report.error.unwrap().kind(), FleetErrorKind::Outage);
    pass_seconds(1).await;
    assert_eq!(minion.runs_of(WORK).len(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_return_that_cannot_be_stored_is_shown_but_not_acknowledged() {
    let master = TestMaster::start("{}").await;
    let minion = master.enrol("web1", "{}").await;
    let running = master.run(job(Selector::everyone(), 2));
    pass_seconds(1).await;
    master.job_store.set_down(true);
    assert_eq!(running.await.returned, [id("web1")]);
    pass_seconds(1).await;
    assert!(!minion.runs_of(WORK)[0].is_acknowledged);
}

#[tokio::test(start_paused = true)]
async fn a_job_records_its_principal_and_each_event_its_origin() {
    let master = TestMaster::start("{}").await;
    master.enrol("web1", "{}").await;
    let mut events = master.services.events.listen();
    let jid = master.run(job(Selector::everyone(), 0)).await.jid.unwrap();
    let load = master.job_store.load(&jid).await.unwrap().unwrap();
    assert_eq!(load.view().text("user"), Some("sudo_alice"));
    for (tag, origin) in [
        (jid.to_string(), Origin::Master),
        (format!("salt/job/{jid}/new"), Origin::Master),
        (
            format!("salt/job/{jid}/ret/web1"),
            Origin::Minion(id("web1")),
        ),
    ] {
        let event = events.next().await.unwrap();
        assert_eq!((event.tag, event.origin), (tag, origin));
    }
}
