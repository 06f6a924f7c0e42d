//! `_return`.

use salt_rs_model::{Fields, InvalidJid, Jid, View};
use salt_rs_wire::request::{Request, SENT_BY};
use tracing::warn;

use super::reply::{Reply, RequestError};
use crate::auth::{VerifiedMinion, VerifiedRequest};
use crate::jobs::{Jobs, Return, ReturnedJob, overall_retcode};

#[derive(Debug, thiserror::Error)]
enum InvalidReturn {
    #[error("it has no value, or is in the name of a resource")]
    NoValue,
    #[error(transparent)]
    Jid(#[from] InvalidJid),
}

pub(super) async fn take(
    jobs: &Jobs,
    minion: &VerifiedMinion,
    verified: &VerifiedRequest,
) -> Result<Reply, RequestError> {
    let report = match read(&verified.request) {
        Ok(report) => report,
        // It is acknowledged, because the minion would only send it again.
        Err(invalid) => {
            warn!("refused a return from {}: {invalid}", minion.id());
            return Ok(Reply::of(()));
        }
    };
    let has_jid = matches!(report.job, ReturnedJob::Sent { .. });
    let store = async { Ok(jobs.take_return(minion, report).await?) };
    if has_jid {
        store.await?;
    } else {
        // With no jid of its own, a repeat would be stored as another job.
        verified.once(store, RequestError::FailedBefore).await?;
    }
    Ok(Reply::of(()))
}

fn read(request: &Request) -> Result<Return, InvalidReturn> {
    let is_of_resource = request.get("resource_id").is_some_and(View::is_truthy);
    let value = request.get("return").filter(|_| !is_of_resource);
    let value = value.ok_or(InvalidReturn::NoValue)?;
    let job = match request.text("jid").unwrap_or_default() {
        "req" => ReturnedJob::Unasked(
            Fields::new()
                .with_some("fun", request.get("fun"))
                .with_some("user", request.get("user"))
                .with_some("metadata", request.get("metadata"))
                .with_some("arg", request.get("arg").or(request.get("fun_args"))),
        ),
        "nocache" => ReturnedJob::Uncached,
        jid => ReturnedJob::Sent {
            jid: Jid::new(jid)?,
            function: request.text("fun").unwrap_or_default().into(),
            is_foreign: request.get(SENT_BY).is_some(),
        },
    };
    Ok(Return {
        job,
        value: value.into(),
        retcode: overall_retcode(request.get("retcode"), request.get("success")),
        outputter: request.text("out").map(String::from),
        status: Fields::new()
            .with_some("retcode", request.get("retcode"))
            .with_some("success", request.get("success")),
        // A map can repeat a key, and Python would believe the last.
        details: request.public_fields(&["id", "jid", "_stamp"]),
    })
}
