//! Sending a job and printing its returns.

mod batch;
mod call;
mod interrupt;
mod report;

use salt_rs_fleet::runners::{Outcome, Status};
use salt_rs_master::control::{Client, JobRequest, Selector, Update};
use salt_rs_model::Fields;

use super::{Context, preview};
use crate::exit::{Exit, Failure};
use crate::flags::{BatchSize, JobFlags, TargetFlags};
use interrupt::Interrupt;
use report::Report;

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
    let selector = Selector::with_options(kind, &text, &flags.delimiter, flags.include_unknown)
        .narrowed(&flags.comparisons);
    preview::check_comparisons(&flags.comparisons)?;
    let mut job_request = JobRequest::new(selector, call::build(function, &flags.arguments, job)?);
    job_request.waiting.timeout = context.timeout;
    job_request.subset = job.subset;

    let client = Client::new(context.config)?;
    let interrupt = Interrupt::listen().map_err(|error| Exit::Failed.because(error))?;
    let mut report = Report::new(context, job, &interrupt)?;
    let work = async {
        match batch_size(context, &client, &job_request, job).await? {
            Some(size) => batch::run(&client, job_request, size, job, &mut report).await,
            None if job.is_async => send_only(context, &client, job_request, &mut report).await,
            None => {
                let mut updates = client.send(job_request).await?;
                while let Some(update) = updates.next().await? {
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
    job_request: &JobRequest,
    job: &JobFlags,
) -> Result<Option<BatchSize>, Failure> {
    let (None, Some(limit @ 1..)) = (job.batch, job.batch_safe_limit) else {
        return Ok(job.batch);
    };
    let mut updates = client.select(job_request).await?;
    while let Some(update) = updates.next().await? {
        if matches!(update, Update::Selected(ids) if ids.len() >= limit) {
            if job.is_async {
                return Err(Exit::Usage.because(format!("the target selects at least {limit} minions (--batch-safe-limit), and --async cannot send batches")));
            }
            let notice = "\nNOTICE: Too many minions targeted, switching to batch execution.";
            return context
                .printer
                .say(context.console, notice)
                .map(|()| Some(job.batch_safe_size));
        }
    }
    Ok(None)
}

async fn send_only(
    context: &Context<'_>,
    client: &Client,
    mut job_request: JobRequest,
    report: &mut Report<'_>,
) -> Result<(), Failure> {
    job_request.is_async = true;
    let mut updates = client.send(job_request).await?;
    let mut sent = None;
    while let Some(update) = updates.next().await? {
        match update {
            Update::Sent { jid, .. } => sent = Some(jid),
            Update::Note(_) | Update::Undecided(_) => report.take(update)?,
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
