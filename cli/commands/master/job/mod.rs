//! Sending a job and printing its returns.

mod call;
mod interrupt;
mod report;

use std::pin::pin;

use futures_util::TryStreamExt;
use salt_rs_fleet::{Outcome, Status};
use salt_rs_master::control::Client;
use salt_rs_master::jobs::{Batch, BatchSize, Following, JobRequest, JobUpdate};
use salt_rs_model::Fields;

use super::{Context, preview};
use crate::exit::{Exit, Failure};
use crate::flags::{JobFlags, TargetFlags};
use interrupt::Interrupt;
use report::Report;
pub(super) use report::reason;

pub(super) async fn run(
    context: &Context<'_>,
    target: &str,
    function: &str,
    flags: &TargetFlags,
) -> Result<Exit, Failure> {
    let job = &flags.job;
    if job.is_async && (job.is_static || job.batch.is_some()) {
        return Err(
            Exit::Usage.because("--async does not wait, so it cannot go with --static or --batch")
        );
    }
    let (kind, text) = preview::read_target(context, target, flags);
    let selector = preview::selector(kind, &text, flags);
    preview::check_comparisons(&flags.comparisons)?;
    let mut request = JobRequest::new(selector, call::build(function, &flags.arguments, job)?);
    request.waiting.timeout = context.timeout;
    request.subset = job.subset;

    let client = Client::new(context.config)?;
    let interrupt = Interrupt::listen().map_err(|error| Exit::Failed.because(error))?;
    let mut report = Report::new(context, job, &interrupt)?;
    let work = async {
        match batch_size(context, &client, &request, job).await? {
            Some(size) => run_in_batches(&client, request, size, job, &mut report).await,
            None if job.is_async => send_only(context, &client, request, &mut report).await,
            None => {
                let mut updates = client.submit(request);
                while let Some(update) = updates.try_next().await? {
                    report.take(update)?;
                }
                Ok(())
            }
        }
    };
    let outcome = tokio::select! {
        outcome = work => outcome,
        () = interrupt.pressed() => Err(Exit::Failed.because("interrupted")),
    };
    match outcome {
        Ok(()) => report.finish(),
        Err(failure) => report.abandon().and(Err(failure)),
    }
}

async fn batch_size(
    context: &Context<'_>,
    client: &Client,
    request: &JobRequest,
    job: &JobFlags,
) -> Result<Option<BatchSize>, Failure> {
    let (None, Some(limit @ 1..)) = (job.batch, job.batch_safe_limit) else {
        return Ok(job.batch);
    };
    if client.select(request).await?.len() < limit {
        return Ok(None);
    }
    if job.is_async {
        return Err(Exit::Usage.because(format!(
            "the target selects at least {limit} minions (--batch-safe-limit), and --async cannot send batches"
        )));
    }
    let notice = "\nNOTICE: Too many minions targeted, switching to batch execution.";
    context.printer.say(context.console, notice)?;
    Ok(Some(job.batch_safe_size))
}

async fn run_in_batches(
    client: &Client,
    request: JobRequest,
    size: BatchSize,
    flags: &JobFlags,
    report: &mut Report<'_>,
) -> Result<(), Failure> {
    let batch = Batch {
        size,
        pause: flags.batch_wait.unwrap_or_default(),
        stops_at_failure: flags.failhard,
    };
    let mut updates = pin!(batch.run(request, |part| client.submit(part)));
    while let Some(update) = updates.try_next().await? {
        report.take_from_batch(update)?;
    }
    Ok(())
}

async fn send_only(
    context: &Context<'_>,
    client: &Client,
    mut request: JobRequest,
    report: &mut Report<'_>,
) -> Result<(), Failure> {
    request.following = Following::Nobody;
    let mut updates = client.submit(request);
    let mut sent = None;
    while let Some(update) = updates.try_next().await? {
        match update {
            JobUpdate::Sent { jid, .. } => sent = Some(jid),
            JobUpdate::Note(_) | JobUpdate::Undecided(_) => report.take(update)?,
            _ => {}
        }
    }
    if let Some(jid) = sent {
        report.has_matched = true;
        context.printer.say(
            context.console,
            &format!("Executed command with job ID: {jid}"),
        )?;
        if context.printer.is_for_programs() {
            context
                .printer
                .print(&Outcome::of(Fields::new().with("jid", jid), Status::Success)?.document)?;
        }
    }
    Ok(())
}
