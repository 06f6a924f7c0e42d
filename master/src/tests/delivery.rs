//! Who is sent a job, and when.

use std::net::Ipv4Addr;
use std::time::Duration;

use salt_rs_model::Fields;
use salt_rs_targeting::TargetKind;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use super::support::{Health, TestMaster, TestMinion, WORK, by_grain, id, job, pass_seconds};
use crate::delivery::{Notice, PING};
use crate::jobs::{Call, JobRequest, NoReturnReason, Selector, TargetText};

fn times_heard(minion: &TestMinion, function: &str) -> usize {
    minion
        .heard()
        .iter()
        .filter(|(name, _)| name == function)
        .count()
}

#[tokio::test(start_paused = true)]
async fn a_minion_hears_nothing_of_the_jobs_of_others() {
    let master = TestMaster::start("{}").await;
    master.enrol("web1", "{role: web}").await;
    let other = master.enrol("db1", "{role: db}").await;
    for selector in [by_grain("role:web"), Selector::Ids(vec![id("web1")])] {
        assert_eq!(master.run(job(selector, 20)).await.returned, [id("web1")]);
    }
    assert_eq!(other.heard(), []);
}

#[tokio::test(start_paused = true)]
async fn a_subscription_gets_only_the_jobs_of_the_minion_that_answers_its_probe() {
    let master = TestMaster::start("{}").await;
    master.enrol("web1", "{}").await;
    let spy = master.enrol("spy", "{}").await;
    let subscribers = master.services.publisher.subscribers();
    let mut tap = subscribers.join(Ipv4Addr::LOCALHOST.into(), CancellationToken::new());
    let Some(Notice::Send(probe)) = tap.next().await else {
        panic!("no probe");
    };
    master.run(job(Selector::everyone(), 0)).await;
    assert!(timeout(Duration::from_secs(1), tap.next()).await.is_err());

    let probe = spy.open(&probe).unwrap();
    let answer = Fields::new().with_some("jid", probe.view().get("jid"));
    spy.request("_return", answer.with("return", true))
        .await
        .unwrap();
    assert!(matches!(tap.next().await, Some(Notice::Named(name)) if name == id("spy")));
    master.run(job(Selector::Ids(vec![id("web1")]), 0)).await;
    assert!(timeout(Duration::from_mins(10), tap.next()).await.is_err());
}

#[tokio::test(start_paused = true)]
async fn a_minion_that_never_asks_is_sent_the_job_when_it_is_back() {
    let master = TestMaster::start("{}").await;
    let minion = master.enrol("web1", "{}").await;
    minion.disconnect();
    let running = master.run(job(Selector::everyone(), 30));
    pass_seconds(4).await;
    assert!(minion.connect().await);
    let report = running.await;
    assert_eq!(report.returned, [id("web1")]);
    assert_eq!(report.seconds, 34);
}

#[tokio::test(start_paused = true)]
async fn only_a_ping_is_sent_twice_and_nothing_thrice() {
    let ping = JobRequest::new(by_grain("role:web"), Call::of(PING));
    for (request, function, times) in [(job(by_grain("role:web"), 0), WORK, 1), (ping, PING, 2)] {
        let master = TestMaster::start("{}").await;
        let minion = master.enrol("web1", "{role: web}").await;
        minion.set_grains("{role: db}");
        let running = master.run(request);
        for _ in 0..3 {
            pass_seconds(1).await;
            assert!(minion.connect().await);
        }
        // It may have lost the job with a connection, so its denial is no refusal.
        assert_eq!(running.await.silent, [(id("web1"), NoReturnReason::NotRun)]);
        assert_eq!(times_heard(&minion, function), times);
    }
}

#[tokio::test(start_paused = true)]
async fn a_job_that_nobody_waits_for_goes_only_to_subscriptions_that_were_open() {
    let master = TestMaster::start("{}").await;
    let [slow, away] = [
        master.enrol("slow", "{}").await,
        master.enrol("away", "{}").await,
    ];
    away.disconnect();
    slow.set_health(Health::Busy);
    assert!(slow.connect().await);
    let mut request = job(Selector::everyone(), 0);
    request.following = crate::jobs::Following::Nobody;
    master.run(request).await;
    slow.set_health(Health::Well);
    assert!(away.connect().await);
    pass_seconds(10).await;
    assert_eq!(
        [&slow, &away].map(|minion| times_heard(minion, WORK)),
        [1, 0]
    );
}

#[tokio::test(start_paused = true)]
async fn a_minion_that_returns_nothing_is_named_by_an_event() {
    let master = TestMaster::start("{busy_minion_timeout: 0}").await;
    let minion = master.enrol("web1", "{}").await;
    minion.set_health(Health::Mute);
    assert!(minion.connect().await);
    let report = master.run(job(Selector::everyone(), 0)).await;
    assert_eq!(report.silent, [(id("web1"), NoReturnReason::NoResponse)]);
    assert_eq!(minion.runs_of(WORK).len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_minion_with_no_subscription_is_reported_and_not_sent_the_job_later() {
    let master = TestMaster::start("{}").await;
    let minion = master.enrol("web1", "{}").await;
    master.enrol("web2", "{}").await;
    assert!(minion.connect_without_subscribing().await);
    let running = master.run(job(Selector::everyone(), 60));
    pass_seconds(16).await;
    minion.subscribe();
    assert_eq!(
        running.await.silent,
        [(id("web1"), NoReturnReason::NotSubscribed)]
    );
    assert_eq!(minion.heard(), []);
}

#[tokio::test(start_paused = true)]
async fn a_minion_that_is_too_busy_for_its_probe_is_waited_for() {
    let master = TestMaster::start("{}").await;
    let minion = master.enrol("web1", "{}").await;
    minion.set_health(Health::Busy);
    assert!(minion.connect().await);
    let running = master.run(job(Selector::everyone(), 0));
    pass_seconds(40).await;
    minion.set_health(Health::Well);
    assert_eq!(running.await.returned, [id("web1")]);
}

#[tokio::test(start_paused = true)]
async fn a_job_brings_the_next_probe_forward() {
    let master = TestMaster::start("{}").await;
    let minion = master.enrol("web1", "{}").await;
    minion.set_health(Health::Busy);
    assert!(minion.connect().await);
    pass_seconds(1000).await;
    minion.set_health(Health::Well);
    let report = master.run(job(Selector::everyone(), 0)).await;
    assert_eq!(report.returned, [id("web1")]);
    assert_eq!(report.seconds, 0);
}

#[tokio::test(start_paused = true)]
async fn a_job_that_nobody_waits_for_outlasts_a_slow_start() {
    let master = TestMaster::start("{missed_job_timeout: 0}").await;
    let minion = master.enrol("web1", "{}").await;
    minion.set_health(Health::Busy);
    assert!(minion.connect().await);
    let mut request = job(Selector::everyone(), 0);
    request.following = crate::jobs::Following::Nobody;
    master.run(request).await;
    minion.catch_up().await;
    pass_seconds(80).await;
    assert!(minion.runs_of(WORK).is_empty());
    minion.set_health(Health::Well);
    pass_seconds(80).await;
    assert_eq!(minion.runs_of(WORK).len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_job_that_was_sealed_with_a_past_key_is_lost_and_not_declined() {
    let ping = JobRequest::new(by_grain("role:web"), Call::of(PING));
    let lost = vec![(id("web1"), NoReturnReason::NotRun)];
    for (request, silent) in [(job(by_grain("role:web"), 0), lost), (ping, vec![])] {
        let master = TestMaster::start("{}").await;
        let minion = master.enrol("web1", "{role: web}").await;
        let leaver = master.enrol("db1", "{role: db}").await;
        minion.set_health(Health::Busy);
        let running = master.run(request);
        pass_seconds(1).await;
        leaver.request("revoke_auth", Fields::new()).await;
        minion.set_health(Health::Well);
        assert_eq!(running.await.silent, silent);
    }
}

#[tokio::test(start_paused = true)]
async fn a_target_that_brings_no_nodegroups_is_read_with_the_daemons() {
    let master = TestMaster::start("{nodegroups: {front: 'web*'}}").await;
    master.enrol("web1", "{}").await;
    master.enrol("db1", "{}").await;
    let selector = Selector::Target(TargetText::new(TargetKind::Compound, "N@front"));
    assert_eq!(master.run(job(selector, 0)).await.returned, [id("web1")]);
}

#[tokio::test(start_paused = true)]
async fn a_job_that_was_sent_late_with_a_new_key_can_be_declined() {
    let master = TestMaster::start("{}").await;
    let minion = master.enrol("web1", "{role: web}").await;
    let leaver = master.enrol("db1", "{role: db}").await;
    minion.set_grains("{role: db}");
    minion.disconnect();
    let running = master.run(job(by_grain("role:web"), 0));
    pass_seconds(1).await;
    leaver.request("revoke_auth", Fields::new()).await;
    assert!(minion.connect().await);
    assert_eq!(running.await.silent, [(id("web1"), NoReturnReason::Stale)]);
}

#[tokio::test(start_paused = true)]
async fn jobs_do_not_bring_on_the_probe_that_has_its_function_in_a_list() {
    let master = TestMaster::start("{}").await;
    let reader = master.enrol("web1", "{}").await;
    let subscribers = master.services.publisher.subscribers();
    let mut silent = subscribers.join(Ipv4Addr::LOCALHOST.into(), CancellationToken::new());
    let began = Instant::now();
    let mut probes = Vec::new();
    while probes.len() < 8
        && let Some(Notice::Send(probe)) = silent.next().await
    {
        let is_listed = reader.open(&probe).unwrap().view().text("fun").is_none();
        probes.push((began.elapsed().as_secs(), is_listed));
        subscribers.hurry_probes();
    }
    let usual = [0, 3, 9, 19, 21, 31, 41].map(|second| (second, false));
    assert_eq!(probes, [&usual[..], &[(45, true)]].concat());
}
