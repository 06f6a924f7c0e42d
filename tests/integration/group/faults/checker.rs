//! The promises of a group, checked against what the minions and the commands have recorded.

use std::collections::{BTreeSet, HashMap};

use super::workload::{Fleet, Job, KeyChanges};
use crate::support::{Master, eventually};

/// Gives the number of runs.
pub(super) fn each_job_ran_once_and_within_its_preview(jobs: &[Job], fleet: &Fleet) -> usize {
    let jobs = HashMap::<_, _>::from_iter(jobs.iter().map(|job| (&job.text, job)));
    let mut seen = BTreeSet::new();
    for (text, id) in fleet.runs() {
        assert!(
            jobs[&text].preview.contains(&id),
            "{text} ran on {id}, outside its preview"
        );
        assert!(
            seen.insert((text.clone(), id.clone())),
            "{text} ran twice on {id}"
        );
    }
    seen.len()
}

/// Gives the number of answers that claimed to be whole.
pub(super) fn no_answer_is_short_without_saying_so(jobs: &[Job]) -> usize {
    for Job {
        text,
        preview,
        outcome,
    } in jobs
    {
        let has_returned =
            |id: &String| outcome.stdout.contains(&format!(r#"{{"{id}": "{text}"}}"#));
        let is_named =
            |id: &String| outcome.stdout.contains(id) || outcome.stderr.contains("unknown");
        match outcome.status {
            Some(0) => assert!(
                preview.iter().all(has_returned),
                "{text} is short: {outcome:#?}"
            ),
            Some(1) => assert!(
                preview.iter().all(is_named),
                "{text} passes over some: {outcome:#?}"
            ),
            _ => assert!(
                outcome.status == Some(69) && !outcome.stderr.is_empty(),
                "{outcome:#?}"
            ),
        }
    }
    jobs.iter()
        .filter(|job| job.outcome.status == Some(0))
        .count()
}

/// `newcomer` has nothing but the store. Gives the number of returns.
pub(super) fn no_acknowledged_return_is_lost(newcomer: &Master, fleet: &Fleet) -> usize {
    let acknowledged = fleet.acknowledged();
    for (jid, ids) in &acknowledged {
        let lookup = newcomer.ask(&format!("run jobs.lookup_jid {jid}"));
        let found = lookup.json();
        assert!(
            ids.iter().all(|id| found.get(id).is_some()),
            "{jid} lacks some of {ids:?}: {lookup:#?}"
        );
    }
    acknowledged.values().map(BTreeSet::len).sum()
}

pub(super) fn every_master_has_the_acknowledged_keys(masters: &[Master], keys: &KeyChanges) {
    for master in masters {
        eventually(|| {
            let accepted = master.ask("key -l acc").exits(0).stdout;
            let mut changes = keys.is_accepted.iter();
            changes.find(|(id, is_accepted)| accepted.contains(*id) != **is_accepted)
        });
    }
}
