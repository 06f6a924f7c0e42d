//! What must have held throughout a simulation.

use salt_rs_model::Value;
use tokio::time::Instant;

use super::world::{Member, SimulatedJob, TargetChoice, World};
use crate::jobs::store::JobStore;
use crate::tests::support::WORK;

/// A line for each breach of a rule.
pub(super) async fn breaches(world: &World) -> Vec<String> {
    let mut found = Vec::new();
    for (number, member) in world.members.iter().enumerate() {
        let mut own = newer_wins(world, member);
        own.extend(acknowledged_means_stored(world, member).await);
        for job in world.jobs.lock().iter() {
            let mut of_job = failure_is_not_absence(job, member, job.settled[number]);
            of_job.extend(the_selection_bounds_the_job(
                job,
                member,
                job.settled[number],
            ));
            let at = job.submitted - world.began;
            own.extend(
                of_job
                    .iter()
                    .map(|line| format!("the job at {at:?} {line}")),
            );
        }
        let id = member.minion.id();
        found.extend(own.iter().map(|line| format!("{id}: {line}")));
    }
    found
}

fn matches(target: TargetChoice, is_web: bool) -> bool {
    match target {
        TargetChoice::All => true,
        TargetChoice::Web => is_web,
        TargetChoice::NotWeb => !is_web,
    }
}

/// A job that ends without an error accounts for every connected minion that its target describes.
fn failure_is_not_absence(
    job: &SimulatedJob,
    member: &Member,
    is_web: Option<bool>,
) -> Vec<&'static str> {
    let id = member.minion.id();
    let report = &job.report;
    let mut found = Vec::new();
    if !job.was_read_to_the_end || report.error.is_some() {
        return found;
    }
    let should_run = is_web.is_some_and(|is_web| matches(job.target, is_web));
    if should_run && !report.sent_to.contains(id) && !report.undecided.contains(id) {
        found.push("passed over it without a word");
    }
    let has_verdict =
        report.returned.contains(id) || report.silent.iter().any(|(other, _)| other == id);
    if report.sent_to.contains(id) && !has_verdict {
        found.push("ended without a return or a reason");
    }
    found
}

/// A job runs only where the master chose, once, and not after its reader has gone.
fn the_selection_bounds_the_job(
    job: &SimulatedJob,
    member: &Member,
    is_web: Option<bool>,
) -> Vec<&'static str> {
    let is_selected = job.report.sent_to.contains(member.minion.id());
    let mut runs = member.minion.runs_of(WORK);
    runs.retain(|run| Some(&run.jid) == job.report.jid.as_ref());
    let mut found = Vec::new();
    if is_selected && is_web.is_some_and(|is_web| !matches(job.target, is_web)) {
        found.push("selected it by grains that it had replaced");
    }
    if runs.len() > 1 {
        found.push("ran twice");
    }
    let Some(run) = runs.first() else {
        return found;
    };
    if run.received > job.ended {
        found.push("reached it after it was given up");
    }
    if !is_selected {
        found.push("ran there without selecting it");
    }
    if !had_key(member, job.submitted, job.ended) {
        found.push("ran there, though its key was not in force");
    }
    found
}

/// Whether the minion's key was in force at any time in that period.
fn had_key(member: &Member, start: Instant, end: Instant) -> bool {
    let history = member.truth.lock().key_history.clone();
    let last_before = history.iter().rposition(|(at, _)| *at < start).unwrap_or(0);
    history[last_before..]
        .iter()
        .any(|(at, is_in_force)| *is_in_force && *at <= end)
}

/// What the master told a minion that it had taken is in a store.
async fn acknowledged_means_stored(world: &World, member: &Member) -> Vec<String> {
    let lost = member.truth.lock().lost_mine_entries.clone();
    let mut found = Vec::from_iter(lost.iter().map(|entry| format!("the mine lost {entry}")));
    for run in member.minion.runs_of(WORK) {
        let stored = world.master.job_store.returned(&run.jid).await.unwrap();
        if run.is_acknowledged && !stored.contains(member.minion.id()) {
            found.push(format!(
                "the return for the job at {:?} was lost",
                run.received - world.began
            ));
        }
    }
    found
}

/// The cache never goes back in time, ends with the newest data, and keeps none after a purge.
fn newer_wins(world: &World, member: &Member) -> Vec<String> {
    let name = member.minion.id().as_str();
    let mut found = Vec::new();
    let written = world.master.written_versions(name);
    if !written.is_sorted() {
        found.push(format!("its grains were written in the order {written:?}"));
    }
    let cached = world.master.cached("grains", name, "version");
    if let Some(truth) = member.settled()
        && cached != Some(Value::Int(truth.version.into()))
    {
        found.push(format!(
            "the cache ends with {cached:?}, and not with version {}",
            truth.version
        ));
    }
    if member.truth.lock().must_be_purged && cached.is_some() {
        found.push("its grains outlived the deletion of its key".into());
    }
    found
}
