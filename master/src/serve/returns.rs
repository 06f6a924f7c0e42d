//! `_return`. It is on disk before the minion is told that it arrived.

use std::io;

use salt_rs_model::{Fields, Jid, Node, Packed, View};
use salt_rs_wire::request::{Envelope, Request, SENT_BY};
use tracing::{debug, error, warn};

use crate::auth::{Call, VerifiedMinion};
use crate::control::{Answer, Standing};
use crate::jobs;
use crate::metrics::Fault;
use crate::state::Master;

/// This blocks.
pub(super) fn take(master: &Master, minion: &VerifiedMinion, call: &Call) -> Vec<u8> {
    let (id, request) = (minion.id(), &call.request);
    let Some(value) = request
        .get("return")
        .filter(|_| request.get("resource_id").is_none_or(|r| !r.is_truthy()))
    else {
        warn!("refused a return from {id}: it has no value, or is in the name of a resource");
        return request.answer(());
    };
    let answer = |jid| Answer {
        id: id.clone(),
        jid,
        value: value.into(),
        retcode: retcode(request),
        outputter: request.text("out").map(String::from),
        standing: Standing::Expected,
    };
    let outcome = match request.text("jid").unwrap_or_default() {
        // `salt-call` and the minion's scheduler run jobs that no master sent.
        "req" | "nocache" if call.is_repeat() => Ok(()),
        "req" => take_unasked(master, request, answer(Jid::generate())),
        "nocache" => {
            announce(master, request, minion.id().as_str(), "nocache");
            Ok(())
        }
        jid => match Jid::new(jid) {
            Ok(jid) => take_asked(master, request, answer(jid)),
            Err(error) => {
                warn!("refused a return from {id}: {error}");
                Ok(())
            }
        },
    };
    match outcome {
        Ok(()) => {
            master.metrics.returns.inc();
            request.answer(())
        }
        Err(error) => {
            master.metrics.fail(Fault::JobCache);
            error!("cannot store a return from {id}: {error}");
            Envelope::bad_load()
        }
    }
}

fn take_unasked(master: &Master, request: &Request, answer: Answer) -> io::Result<()> {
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
    master
        .job_cache
        .save_job(jid, &load, std::slice::from_ref(id))?;
    save(master, request, &answer)?;
    announce(master, request, id.as_str(), jid.as_str());
    Ok(())
}

fn take_asked(master: &Master, request: &Request, mut answer: Answer) -> io::Result<()> {
    let (id, jid) = (answer.id.clone(), answer.jid.clone());
    master.offers.withdraw(&jid, &id);
    let Some(job) = master.ledger.find(master, &jid)? else {
        // Its minion has failed over. It is kept for `jobs.lookup_jid`, and nobody is told.
        if request.get(SENT_BY).is_some() {
            return save(master, request, &answer).map(drop);
        }
        match request.text("fun") {
            Some(jobs::PING | jobs::FIND_JOB | jobs::REFRESH | jobs::MINE_UPDATE) => {
                debug!("nobody waits for {id} in job {jid}")
            }
            _ => warn!("refused a return from {id}: job {jid} is not in this master's job cache"),
        }
        return Ok(());
    };
    let Some(addressees) = &job.addressees else {
        job.deliver(answer);
        return Ok(());
    };
    answer.standing = addressees.standing(&id);
    if answer.standing == Standing::Refused {
        warn!("refused a return from {id}: job {jid} could not have targeted it");
        job.deliver(Answer {
            value: Packed::empty_map(),
            ..answer
        });
        return Ok(());
    }
    let saved = save(master, request, &answer);
    // With a full disk, whoever is waiting should still see it.
    if !matches!(saved, Ok(false)) {
        announce(master, request, id.as_str(), jid.as_str());
        job.deliver(answer);
    }
    saved.map(drop)
}

fn save(master: &Master, request: &Request, answer: &Answer) -> io::Result<bool> {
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
