//! Running a job on a few minions at a time.

use std::time::Duration;

use futures_util::TryStreamExt;
use tokio::time::Instant;

use super::support::{TestMaster, job};
use crate::jobs::{Batch, BatchUpdate, Selector};

fn batch(size: &str, pause: u64, stops_at_failure: bool) -> Batch {
    Batch {
        size: size.parse().unwrap(),
        pause: Duration::from_secs(pause),
        stops_at_failure,
    }
}

/// Runs a job of ten seconds, and tells in which second each minion started or was skipped.
async fn schedule(master: &TestMaster, batch: Batch) -> Vec<String> {
    let start = Instant::now();
    let mut lines = Vec::new();
    let mut updates =
        std::pin::pin!(batch.run(job(Selector::everyone(), 10), |part| master.submit(part)));
    while let Some(update) = updates.try_next().await.unwrap() {
        let second = start.elapsed().as_secs();
        match update {
            BatchUpdate::Starting(ids) => {
                lines.extend(ids.iter().map(|id| format!("{second} {id}")))
            }
            BatchUpdate::Skipped(id, _) => lines.push(format!("{second} skip {id}")),
            _ => {}
        }
    }
    lines
}

#[tokio::test(start_paused = true)]
async fn a_place_is_used_again_after_its_pause() {
    let master = TestMaster::start("{}").await;
    for name in ["a", "b", "c", "d"] {
        master.enrol(name, "{}").await;
    }
    master.enrol("gone", "{}").await.disconnect();
    assert_eq!(
        schedule(&master, batch("50%", 3, true)).await,
        ["5 skip gone", "5 a", "5 b", "18 c", "18 d"]
    );
}

#[tokio::test(start_paused = true)]
async fn a_failure_stops_the_batch_only_if_that_is_asked_for() {
    for (stops, started) in [(true, 1), (false, 2)] {
        let master = TestMaster::start("{}").await;
        let first = master.enrol("a", "{}").await;
        master.enrol("b", "{}").await;
        let cut = async {
            super::support::pass_seconds(1).await;
            first.disconnect();
        };
        let (lines, ()) = tokio::join!(schedule(&master, batch("1", 0, stops)), cut);
        assert_eq!(lines.len(), started);
    }
}
