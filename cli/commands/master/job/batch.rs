//! `--batch`: a ping to find who is there and agrees with the target, then the job to a few at a time.

use std::collections::VecDeque;

use futures_util::stream::{self, SelectAll, StreamExt};
use salt_rs_master::control::{
    Client, JobRequest, NoReturnReason, Selector, Standing, Update, Updates,
};
use salt_rs_model::{MinionId, python};
use tokio::time::{Instant, sleep_until};

use super::report::Report;
use crate::exit::Failure;
use crate::flags::{BatchSize, JobFlags};

/// Each job under way takes a connection to the master.
const MOST_JOBS: usize = 200;

pub(super) async fn run(
    client: &Client,
    job_request: JobRequest,
    size: BatchSize,
    flags: &JobFlags,
    report: &mut Report<'_>,
) -> Result<(), Failure> {
    let mut queue = responsive(client, &job_request, report).await?;
    report.expect_batch(&queue);
    // When each free place can be used again, in order.
    let mut places = VecDeque::from(vec![Instant::now(); size.of(queue.len()).min(queue.len())]);
    let mut jobs = SelectAll::new();
    loop {
        let may_start = !queue.is_empty()
            && jobs.len() < MOST_JOBS
            && !(flags.failhard && report.has_failure());
        let next_place = places.front().copied().filter(|_| may_start);
        tokio::select! {
                    // A failure that has arrived must be seen before anything more is started.
                    biased;
                    Some(update) = jobs.next(), if !jobs.is_empty() => {
                        let awaited = report.awaited();
                        report.take(Result::<Update, _>::map_err(update, Failure::from)?)?;
                        let free_at = Instant::now() + flags.batch_wait.unwrap_or_default();
                        places.extend((report.awaited() < awaited).then_some(free_at));
                    }
                    () = sleep_until(next_place.unwrap_or_else(Instant::now)), if next_place.is_some() => {
                        let free = places.partition_point(|at| *at <= Instant::now()).min(queue.len());
                        places.drain(..free);
                        let ids = Vec::from_iter(queue.drain(..free));
                        let names = Vec::from_iter(ids.iter().map(|id| python::quote(id.as_str()))).join(", ");
                        report.say(&format!("\nExecuting run on [{names}]\n"))?;
                        report.start(&ids);
                        let mut part = job_request.clone();
                        part.selector = Selector::Ids(ids);
        part.subset = None;
                        jobs.push(updates_of(client.send(part).await?));
                    }
                    else => return Ok(()),
                }
    }
}

fn updates_of(
    updates: Updates,
) -> stream::LocalBoxStream<'static, Result<Update, salt_rs_fleet::FleetError>> {
    let next = async |mut updates: Updates| Some((updates.next().await.transpose()?, updates));
    stream::unfold(updates, next).boxed_local()
}

/// Sorted.
async fn responsive(
    client: &Client,
    job_request: &JobRequest,
    report: &mut Report<'_>,
) -> Result<Vec<MinionId>, Failure> {
    let mut ping = JobRequest::simple(job_request.selector.clone(), "test.ping");
    ping.subset = job_request.subset;
    ping.waiting = job_request.waiting;
    let mut updates = client.send(ping).await?;
    let mut ids = Vec::new();
    while let Some(update) = updates.next().await? {
        match update {
            Update::Sent { .. } => report.has_matched = true,
            Update::Returned(answer) => {
                ids.extend((answer.standing == Standing::Expected).then_some(answer.id))
            }
            Update::Silent { id, why, .. } if why != NoReturnReason::NoMatch => {
                report.skip(id, why)?
            }
            other => report.take(other)?,
        }
    }
    ids.sort_unstable();
    ids.dedup();
    Ok(ids)
}
