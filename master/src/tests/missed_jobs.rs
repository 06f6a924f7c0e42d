//! A minion that was away when a job was sent.

use std::sync::Arc;

use super::support::{TestMaster, TestMinion, WORK, id, job, pass_seconds};
use crate::jobs::{NoReturnReason, Selector};

/// A master, and a minion that asks for missed jobs and has just lost its connection.
async fn cut_off() -> (TestMaster, Arc<TestMinion>) {
    let master = TestMaster::start("{}").await;
    let minion = master.enrol("web1", "{}").await;
    minion.catch_up().await;
    minion.disconnect();
    (master, minion)
}

/// Returns how many jobs the minion has run in all.
async fn come_back(minion: &Arc<TestMinion>) -> usize {
    assert!(minion.connect().await);
    minion.catch_up().await;
    pass_seconds(1).await;
    minion.runs_of(WORK).len()
}

#[tokio::test(start_paused = true)]
async fn it_gets_the_job_while_the_command_waits() {
    let (master, minion) = cut_off().await;
    let running = master.run(job(Selector::everyone(), 0));
    pass_seconds(3).await;
    assert_eq!(come_back(&minion).await, 1);
    assert_eq!(running.await.returned, [id("web1")]);
}

#[tokio::test(start_paused = true)]
async fn it_never_gets_a_job_that_was_given_up() {
    let (master, minion) = cut_off().await;
    master.enrol("web2", "{}").await;
    // The command goes on waiting for the other minion.
    let running = master.run(job(Selector::everyone(), 60));
    pass_seconds(10).await;
    assert_eq!(come_back(&minion).await, 0);
    assert_eq!(
        running.await.silent,
        [(id("web1"), NoReturnReason::NotConnected)]
    );
}

#[tokio::test(start_paused = true)]
async fn a_job_that_nobody_waits_for_is_kept_for_a_minute() {
    for (away, runs) in [(59, 1), (61, 0)] {
        let (master, minion) = cut_off().await;
        let mut request = job(Selector::everyone(), 0);
        request.following = crate::jobs::Following::Nobody;
        master.run(request).await;
        pass_seconds(away).await;
        assert_eq!(come_back(&minion).await, runs);
    }
}

#[tokio::test(start_paused = true)]
async fn only_the_selected_minions_are_offered_a_job() {
    let (master, minion) = cut_off().await;
    master.enrol("web2", "{}").await.disconnect();
    let running = master.run(job(Selector::Ids(vec![id("web2")]), 0));
    pass_seconds(1).await;
    assert!(minion.connect().await);
    let offered = |name| {
        master
            .services
            .jobs
            .missed_by(&id(name), std::iter::empty())
            .len()
    };
    assert_eq!([offered("web1"), offered("web2")], [0, 1]);
    running.await;
}
