//! Rules with targets, which only a selection can decide, and jobs under a jid of the caller's choice.

use salt_rs_fleet::FleetErrorKind;
use salt_rs_fleet::keys::KeyState;
use salt_rs_model::Jid;
use salt_rs_targeting::TargetKind;

use super::support::{TestMaster, WORK, by_grain, id, job, pass_seconds};
use crate::jobs::store::JobStore;
use crate::jobs::{Following, JobRequest, Selector, TargetText};

fn glob(target: &str) -> Selector {
    Selector::Target(TargetText::new(TargetKind::Glob, target))
}

#[tokio::test(start_paused = true)]
async fn one_rule_must_cover_every_minion_that_is_selected() {
    let master = TestMaster::start("publisher_acl: {al: ['web*': ['.*'], 'db*': ['.*']]}").await;
    let web = master.enrol("web1", "{os: Debian}").await;
    let db = master.enrol("db1", "{os: Debian}").await;
    for selector in [
        glob("*"),
        by_grain("os:Debian"),
        Selector::Ids(vec![id("web1"), id("db1")]),
    ] {
        let error = master.run_as("al", job(selector, 0)).await.error.unwrap();
        assert_eq!(error.kind(), FleetErrorKind::Forbidden);
    }
    assert!(web.runs_of(WORK).is_empty() && db.runs_of(WORK).is_empty());
    assert!(master.job_store.jids().await.unwrap().is_empty());

    let report = master.run_as("al", job(glob("*b1"), 0)).await;
    assert!(report.error.is_some());
    let report = master.run_as("al", job(glob("w*"), 0)).await;
    assert_eq!(report.returned, [id("web1")]);
    let load = master
        .job_store
        .load(&report.jid.unwrap())
        .await
        .unwrap()
        .unwrap();
    assert_eq!(load.view().text("user"), Some("al"));
}

#[tokio::test(start_paused = true)]
async fn cve_2022_22941_an_empty_selection_allows_nothing() {
    let master = TestMaster::start("publisher_acl: {al: ['web*': ['.*']]}").await;
    let db = master.enrol("db1", "{os: Debian}").await;
    // By its own grains it would take the job, and the cache does not know that.
    db.set_grains("{os: Rocky}");
    let report = master.run_as("al", job(by_grain("os:Rocky"), 0)).await;
    assert!(report.jid.is_none() && db.runs_of(WORK).is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_rule_does_not_cover_a_minion_whose_data_is_unknown() {
    let master = TestMaster::start("publisher_acl: {al: ['not G@role:db': ['.*']]}").await;
    master.enrol("web1", "{role: web}").await;
    master.put_key(KeyState::Accepted, "new", 2).await;
    assert!(master.run_as("al", job(glob("*"), 0)).await.error.is_some());
    assert_eq!(
        master.run_as("al", job(glob("web*"), 0)).await.returned,
        [id("web1")]
    );
}

fn batch(minion: &str, seconds: u64) -> JobRequest {
    JobRequest {
        following: Following::Caller,
        jid: Some(Jid::new("20260101000000000000").unwrap()),
        ..job(Selector::Ids(vec![id(minion)]), seconds)
    }
}

#[tokio::test(start_paused = true)]
async fn a_jid_is_shared_only_by_the_batches_of_one_job() {
    let master = TestMaster::start("publisher_acl: {'*': ['.*']}").await;
    let first = master.enrol("a", "{}").await;
    let second = master.enrol("b", "{}").await;
    let jid = master.run_as("al", batch("a", 60)).await.jid.unwrap();
    for (user, request) in [
        ("al", batch("a", 60)),
        ("bo", batch("b", 60)),
        ("al", batch("b", 1)),
    ] {
        let error = master.run_as(user, request).await.error.unwrap();
        assert!(error.to_string().contains("is in use"), "{error}");
    }
    assert!(master.run_as("al", batch("b", 60)).await.error.is_none());
    pass_seconds(120).await;
    assert_eq!(
        [first, second].map(|minion| minion.runs_of(WORK).len()),
        [1, 1]
    );
    assert_eq!(
        master.job_store.recipients(&jid).await.unwrap(),
        [id("a"), id("b")]
    );
    assert_eq!(
        master.job_store.returned(&jid).await.unwrap(),
        [id("a"), id("b")]
    );
    let load = master.job_store.load(&jid).await.unwrap().unwrap();
    assert_eq!(load.view().text("user"), Some("al"));
}

#[tokio::test(start_paused = true)]
async fn a_job_that_its_caller_follows_is_on_offer_only_until_the_timeout() {
    for (away, runs) in [(3, 1), (8, 0)] {
        let master = TestMaster::start("{}").await;
        let minion = master.enrol("a", "{}").await;
        minion.disconnect();
        let _following = master.run(batch("a", 0));
        pass_seconds(away).await;
        assert!(minion.connect().await);
        minion.catch_up().await;
        pass_seconds(1).await;
        assert_eq!(minion.runs_of(WORK).len(), runs, "after {away} s");
    }
}
