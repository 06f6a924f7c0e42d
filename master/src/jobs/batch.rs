//! Batches: a ping to find who is there and agrees with the target, then the job to a few at a time.
//!
//! This runs on the side of whoever wants the batch, and submits each part as a job of its own. So
//! nothing more is sent once that side stops reading, and each part needs its own permit.

use std::collections::{HashSet, VecDeque};
use std::num::NonZero;
use std::str::FromStr;
use std::time::Duration;

use async_fn_stream::{TryStreamEmitter, try_fn_stream};
use futures_util::stream::SelectAll;
use futures_util::{Stream, StreamExt, TryStreamExt};
use salt_rs_fleet::FleetError;
use salt_rs_model::MinionId;
use tokio::time::{Instant, sleep_until};

use super::{Call, JobRequest, JobUpdate, NoReturnReason, Selector, Standing};
use crate::delivery::PING;

/// How many parts may be under way at once. Each may take a connection to the master.
const MOST_JOBS: usize = 200;

type Updates = TryStreamEmitter<BatchUpdate, FleetError>;

/// How to run a job in batches.
#[derive(Clone, Copy, Debug)]
pub struct Batch {
    /// How many minions run the job at once.
    pub size: BatchSize,
    /// How long a place stays free after its minion is done.
    pub pause: Duration,
    /// Whether no more minions start once one has failed or stayed silent.
    pub stops_at_failure: bool,
}

/// How many minions run a job at once.
#[derive(Clone, Copy, Debug)]
pub enum BatchSize {
    /// This many.
    Count(NonZero<usize>),
    /// This share of those that answered the ping.
    Percent(f64),
}

/// One step in the life of a batch.
#[derive(Debug)]
pub enum BatchUpdate {
    /// The target has selected someone, and the ping is on its way.
    Pinging,
    /// This minion did not answer the ping, and is not sent the job.
    Skipped(MinionId, NoReturnReason),
    /// These minions answered the ping, and wait their turn. They are sorted.
    Queued(Vec<MinionId>),
    /// These minions are about to be sent the job.
    Starting(Vec<MinionId>),
    /// News of one part, or a remark on the ping.
    Job(JobUpdate),
}

impl Batch {
    /// Runs `request` in batches. `submit` sends one job and follows it.
    pub fn run<S>(
        self,
        request: JobRequest,
        submit: impl Fn(JobRequest) -> S,
    ) -> impl Stream<Item = Result<BatchUpdate, FleetError>>
    where
        S: Stream<Item = Result<JobUpdate, FleetError>> + Unpin,
    {
        try_fn_stream(move |updates| async move {
            let ping = JobRequest {
                call: Call::of(PING),
                ..request.clone()
            };
            let queue = responsive(submit(ping), &updates).await?;
            updates.emit(BatchUpdate::Queued(queue.clone())).await;
            let submit_to = |ids| {
                submit(JobRequest {
                    selector: Selector::Ids(ids),
                    subset: None,
                    ..request.clone()
                })
            };
            self.work_off(queue, submit_to, &updates).await
        })
    }

    async fn work_off<S>(
        self,
        mut queue: Vec<MinionId>,
        submit_to: impl Fn(Vec<MinionId>) -> S,
        updates: &Updates,
    ) -> Result<(), FleetError>
    where
        S: Stream<Item = Result<JobUpdate, FleetError>> + Unpin,
    {
        // When each free place can be used again, in order.
        let mut places = VecDeque::from(vec![
            Instant::now();
            self.size.of(queue.len()).min(queue.len())
        ]);
        let mut running = HashSet::new();
        let mut has_failed = false;
        let mut parts = SelectAll::<S>::new();
        loop {
            let is_stopped = queue.is_empty() || self.stops_at_failure && has_failed;
            let may_start = !is_stopped && parts.len() < MOST_JOBS;
            let next_place = places.front().copied().filter(|_| may_start);
            let update = tokio::select! {
                // A failure that has arrived must be seen before anything more is started.
                biased;
                Some(update) = parts.next(), if !parts.is_empty() => Some(update?),
                () = sleep_until(next_place.unwrap_or_else(Instant::now)), if next_place.is_some() => None,
                else => return Ok(()),
            };
            if let Some(update) = update {
                if let Some((id, is_failure)) = ending(&update)
                    && running.remove(id)
                {
                    has_failed |= is_failure;
                    places.push_back(Instant::now() + self.pause);
                }
                updates.emit(BatchUpdate::Job(update)).await;
            } else {
                let free = places
                    .partition_point(|at| *at <= Instant::now())
                    .min(queue.len());
                places.drain(..free);
                let ids = Vec::from_iter(queue.drain(..free));
                running.extend(ids.iter().cloned());
                updates.emit(BatchUpdate::Starting(ids.clone())).await;
                parts.push(submit_to(ids));
            }
        }
    }
}

/// The minion whose turn `update` ends, and whether that is a failure.
fn ending(update: &JobUpdate) -> Option<(&MinionId, bool)> {
    match update {
        JobUpdate::Returned(answer) if answer.standing == Standing::Expected => {
            Some((&answer.id, answer.retcode != 0))
        }
        JobUpdate::Silent { id, why, .. } => Some((id, *why != NoReturnReason::NoMatch)),
        _ => None,
    }
}

/// The minions that answer `ping`, sorted.
async fn responsive(
    mut ping: impl Stream<Item = Result<JobUpdate, FleetError>> + Unpin,
    updates: &Updates,
) -> Result<Vec<MinionId>, FleetError> {
    let mut ids = Vec::new();
    while let Some(update) = ping.try_next().await? {
        match update {
            JobUpdate::Sent { .. } => updates.emit(BatchUpdate::Pinging).await,
            JobUpdate::Returned(answer) if answer.standing == Standing::Expected => {
                ids.push(answer.id)
            }
            JobUpdate::Returned(_) => {}
            JobUpdate::Silent { id, why, .. } if why != NoReturnReason::NoMatch => {
                updates.emit(BatchUpdate::Skipped(id, why)).await;
            }
            other => updates.emit(BatchUpdate::Job(other)).await,
        }
    }
    ids.sort_unstable();
    ids.dedup();
    Ok(ids)
}

impl BatchSize {
    /// A share is rounded down, but never to nothing.
    fn of(self, minions: usize) -> usize {
        match self {
            Self::Count(count) => count.get(),
            Self::Percent(percent) => ((percent * minions as f64 / 100.0) as usize).max(1),
        }
    }
}

impl FromStr for BatchSize {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let size = match text.strip_suffix('%').or(text.strip_prefix('%')) {
            Some(percent) => percent
                .parse()
                .ok()
                .filter(|percent| *percent > 0.0)
                .map(Self::Percent),
            None => text.parse().ok().map(Self::Count),
        };
        size.ok_or("expected a number above zero, such as 3 or 10%")
    }
}
