//! `saltutil.*`, less the syncing.

use std::collections::BTreeSet;

use salt_rs_model::{Jid, Map, Value};
use salt_rs_process::Signal;
use salt_rs_targeting::NamePattern;

use super::{Arguments, Call, Failure, Function, Outcome, Reply, function, reply};
use crate::jobs::listing;

pub(super) const FUNCTIONS: &[Function] = &[
    function(
        "saltutil.find_job",
        "jid",
        "The job, if it is running or its return is on the way.",
        |call| {
            let job = jid(call)?.map(|jid| describe(call, &jid)).transpose()?;
            reply(job.flatten().unwrap_or_default())
        },
    )
    .instant(),
    function(
        "saltutil.running",
        "",
        "The jobs that are running.",
        |call| reply(Value::from_iter(others(call)?)),
    )
    .instant(),
    function(
        "saltutil.is_running",
        "fun",
        "Those of them whose function fits a glob.",
        |call| {
            let glob = NamePattern::glob(&call.args.required_text("fun")?);
            reply(Value::from_iter(others(call)?.into_iter().filter(|job| {
                job.at("fun")
                    .and_then(Value::as_str)
                    .is_some_and(|name| glob.matches(name))
            })))
        },
    )
    .instant(),
    function(
        "saltutil.kill_job",
        "jid",
        "Kills a job, and all that it started.",
        |call| signal_one(call, Signal::KILL),
    )
    .instant(),
    function(
        "saltutil.term_job",
        "jid",
        "Sends SIGTERM to a job, and all that it started.",
        |call| signal_one(call, Signal::TERM),
    )
    .instant(),
    function(
        "saltutil.signal_job",
        "jid sig",
        "Sends them the signal with that number.",
        |call| {
            let number = call
                .args
                .number("sig")?
                .filter(|number| (1..32).contains(number));
            signal_one(
                call,
                Signal(number.ok_or_else(|| Arguments::invalid("sig", "a number from 1 to 31"))?),
            )
        },
    )
    .instant(),
    function("saltutil.kill_all_jobs", "", "Kills every job.", |call| {
        signal_all(call, Signal::KILL)
    })
    .instant(),
    function(
        "saltutil.term_all_jobs",
        "",
        "Sends SIGTERM to every job.",
        |call| signal_all(call, Signal::TERM),
    )
    .instant(),
    function(
        "saltutil.refresh_grains",
        "* refresh_pillar? clean_pillar_cache?",
        "Collects the grains again, and refreshes pillar.",
        |call| refresh(call, call.args.flag("refresh_pillar", true)?).and_then(|()| reply(true)),
    ),
    function(
        "saltutil.refresh_pillar",
        "wait? timeout? clean_cache?",
        "Fetches pillar, and sends the grains. It always waits.",
        |call| refresh(call, true).and_then(|()| reply(true)),
    ),
    function(
        "saltutil.refresh_modules",
        "",
        "Collects the grains again. Modules are read at each call.",
        |call| refresh(call, false).and_then(|()| reply(true)),
    ),
];

/// Collects the grains again, and then fetches pillar if asked. As in Salt, new pillar is always
/// for new grains.
pub(super) fn refresh(call: &Call<'_>, with_pillar: bool) -> Result<(), Failure> {
    call.minion.grains.refresh(call.minion);
    if with_pillar {
        call.source.refresh_every_pillar()?;
    }
    Ok(())
}

/// The argument `jid`. Text that is not a jid gives `None`, as no such job can be running.
fn jid(call: &Call<'_>) -> Result<Option<Jid>, Failure> {
    Ok(Jid::new(&call.args.required_text("jid")?).ok())
}

/// The job, if this process or another on the host is running it.
fn describe(call: &Call<'_>, jid: &Jid) -> Result<Option<Map>, Failure> {
    match call.minion.running.describe(jid) {
        None => Ok(listing::describe(call.minion, jid)?),
        own => Ok(own),
    }
}

fn other_jids(call: &Call<'_>) -> Result<Vec<Jid>, Failure> {
    let own = call.job.at("jid").and_then(Value::scalar_text);
    let mut jids = BTreeSet::from_iter(listing::jids(call.minion)?);
    jids.extend(call.minion.running.jids());
    jids.retain(|jid| own.as_deref() != Some(jid.as_str()));
    Ok(jids.into_iter().collect())
}

fn others(call: &Call<'_>) -> Result<Vec<Map>, Failure> {
    let jids = other_jids(call)?;
    jids.iter()
        .filter_map(|jid| describe(call, jid).transpose())
        .collect()
}

/// What was done, or `None` if the job is not running.
fn send(call: &Call<'_>, jid: &Jid, signal: Signal) -> Result<Option<String>, Failure> {
    let Some(control) = call.minion.running.control(jid) else {
        return match listing::describe(call.minion, jid)? {
            None => Ok(None),
            Some(job) if job.at("tgt") == Some(&"salt-call".into()) => {
                Err(Failure::failed(format!(
                    "job {jid} is a call: to end it, send SIGTERM to the process {}",
                    Value::from(job.at("pid")).scalar_text().unwrap_or_default()
                )))
            }
            Some(_) => Err(Failure::failed(format!(
                "job {jid} is the daemon's: signal it from the master"
            ))),
        };
    };
    let pid = control.pid();
    control.signal(signal);
    Ok(Some(format!(
        "Signal {} sent to job {jid} at pid {pid}",
        signal.0
    )))
}

fn signal_one(call: &Call<'_>, signal: Signal) -> Outcome {
    let sent = jid(call)?.map(|jid| send(call, &jid, signal)).transpose()?;
    reply(sent.flatten().unwrap_or_default())
}

fn signal_all(call: &Call<'_>, signal: Signal) -> Outcome {
    // Those that wait go first, or each would take the turn that another had just left.
    let mut jids = other_jids(call)?;
    jids.reverse();
    jids.sort_by_cached_key(|jid| {
        call.minion
            .running
            .control(jid)
            .is_some_and(|control| control.pid() != std::process::id())
    });
    let mut lines = Vec::new();
    let mut retcode = 0;
    for jid in &jids {
        match send(call, jid, signal) {
            Ok(Some(line)) => lines.push(line),
            Ok(None) => {}
            Err(failure) => {
                lines.push(failure.in_function(call.name).to_string());
                retcode = 1;
            }
        }
    }
    let value = Value::from_iter(lines);
    Ok(Reply::new(value, retcode))
}
