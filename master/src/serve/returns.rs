//! `_return`. It is on disk before the minion is told that it arrived.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use salt_rs_model::{Fields, Jid, MinionId, Node, Packed, View};
use salt_rs_wire::request::{Envelope, Request, SENT_BY};
use tracing::{debug, error, warn};

use crate::auth::{Call, VerifiedMinion};
use crate::control::{Answer, Standing};
use crate::jobs::{self, SavedReturn};
use crate::metrics::Fault;
use crate::state::Master;

pub(super) async fn take(master: &Arc<Master>, minion: VerifiedMinion, call: Call) -> Vec<u8> {
    let call = Arc::new(call);
    let store = async {
        let id = minion.id().clone();
        let call = call.clone();
        let written = master.blocking(move |master| write(master, &id, &call.request));
        let outcome = async { master.syncer.sync(written.await?).await }.await;
        match &outcome {
            Ok(()) => _ = master.metrics.returns.inc(),
            Err(error) => {
                master.metrics.fail(Fault::JobCache);
                error!("cannot store a return from {}: {error}", minion.id());
            }
        }
        outcome.is_ok()
    };
    let is_stored = match call.request.text("jid") {
        // With no jid of its own, a repeat would be stored as another job.
        Some("req" | "nocache") => call.once(store).await,
        _ => store.await,
    };
    match is_stored {
        true => call.request.answer(()),
        false => Envelope::bad_load(),
    }
}

/// Returns the paths to sync. This blocks.
fn write(master: &Master, id: &MinionId, request: &Request) -> io::Result<Vec<PathBuf>> {
    let Some(value) = request
        .get("return")
        .filter(|_| request.get("resource_id").is_none_or(|r| !r.is_truthy()))
    else {
        warn!("refused a return from {id}: it has no value, or is in the name of a resource");
        return Ok(Vec::new());
    };
    let answer = |jid| Answer {
        id: id.clone(),
        jid,
        value: value.into(),
        retcode: retcode(request),
        outputter: request.text("out").map(String::from),
        standing: Standing::Expected,
    };
    match request.text("jid").unwrap_or_default() {
        // `salt-call` and the minion's scheduler run jobs that no master sent.
        "req" => take_unasked(master, request, answer(Jid::generate())),
        "nocache" => {
            announce(master, request, id.as_str(), "nocache");
            Ok(Vec::new())
        }
        jid => match Jid::new(jid) {
            Ok(jid) => take_asked(master, request, answer(jid)),
            Err(error) => {
                warn!("refused a return from {id}: {error}");
                Ok(Vec::new())
            }
        },
    }
}

fn take_unasked(master: &Master, request: &Request, answer: Answer) -> io::Result<Vec<PathBuf>> {
    let Answer { id, jid, .. } = &answer;
    let load = Fields::from_iter(
        ["fun", "user", "metadata"]
            .map(|name| (name, request.get(name)))
            .into_iter()
            .filter(|(_, v)| v.is_some()),
    )
    .with_some("arg", request.get("arg").or(request.get("fun_args")))
    .with("jid", jid)
    .with("tgt", id)
    .with("tgt_type", "glob");
    let mut unsynced = master
        .job_cache
        .save_job(jid, &load, std::slice::from_ref(id))?;
    unsynced.extend(save(master, request, &answer)?.unsynced);
    announce(master, request, id.as_str(), jid.as_str());
    Ok(unsynced)
}

fn take_asked(master: &Master, request: &Request, mut answer: Answer) -> io::Result<Vec<PathBuf>> {
    let id = answer.id.clone();
    let jid = answer.jid.clone();
    master.offers.withdraw(&jid, &id);
    let Some(job) = master.active_jobs.find(master, &jid)? else {
        // Its minion has failed over, or is late. It is kept for `jobs.lookup_jid`, and nobody is told.
        if request.get(SENT_BY).is_some() || master.job_cache.may_have_expired(&jid) {
            return Ok(save(master, request, &answer)?.unsynced);
        }
        match request.text("fun") {
            Some(jobs::PING | jobs::FIND_JOB | jobs::REFRESH | jobs::MINE_UPDATE) => {
                debug!("nobody waits for {id} in job {jid}")
            }
            _ => warn!("refused a return from {id}: job {jid} is not in this master's job cache"),
        }
        return Ok(Vec::new());
    };
    let Some(recipients) = &job.recipients else {
        job.deliver(answer);
        return Ok(Vec::new());
    };
    answer.standing = recipients.standing(&id);
    if answer.standing == Standing::Refused {
        warn!("refused a return from {id}: job {jid} could not have targeted it");
        job.deliver(Answer {
            value: Packed::empty_map(),
            ..answer
        });
        return Ok(Vec::new());
    }
    let saved = save(master, request, &answer);
    // With a full disk, whoever is waiting should still see it.
    if !saved.as_ref().is_ok_and(|saved| !saved.is_first) {
        announce(master, request, id.as_str(), jid.as_str());
        job.deliver(answer);
    }
    Ok(saved?.unsynced)
}

fn save(master: &Master, request: &Request, answer: &Answer) -> io::Result<SavedReturn> {
    let result = (Fields::new().with("return", &answer.value))
        .with_some("retcode", request.get("retcode"))
        .with_some("success", request.get("success"));
    (master.job_cache).save_return(
        &answer.jid,
        &answer.id,
        &result,
        answer.outputter.as_deref(),
    )
}

fn announce(master: &Master, request: &Request, id: &str, jid: &str) {
    // A map can repeat a key, and Python would believe the last.
    let data = request
        .public_fields(&["id", "jid", "_stamp"])
        .with("id", id)
        .with("jid", jid);
    master
        .events
        .fire(&format!("salt/job/{jid}/ret/{id}"), data);
}

/// A job of several functions has a code for each, and has failed if any has.
fn retcode(request: &Request) -> i64 {
    let code = |code: View<'_>| code.as_int().unwrap_or(code.is_truthy().into());
    let codes = match request.get("retcode").map(|codes| (codes, codes.node())) {
        Some((_, Node::Map(codes))) => codes.map(|(_, one)| code(one)).collect(),
        Some((_, Node::List(codes))) => codes.map(code).collect(),
        Some((one, _)) => vec![code(one)],
        None => vec![
            request
                .get("success")
                .is_some_and(|success| !success.is_truthy())
                .into(),
        ],
    };
    codes
        .into_iter()
        .filter(|code| *code != 0)
        .max()
        .unwrap_or(0)
}
