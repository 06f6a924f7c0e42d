//! Putting a job on the wire, and the small jobs that the master sends of its own accord.

use std::collections::HashSet;
use std::sync::Arc;

use salt_rs_model::{Fields, Jid, MinionId};
use salt_rs_targeting::Published;
use salt_rs_wire::{WireError, publish};
use tokio::time::timeout;
use tracing::error;

use super::PING;
use crate::state::Master;

/// Each part costs a signature.
const IDS_IN_A_PART: usize = 100;

/// A job as minions get it. `call` is the function, its arguments and who asks.
pub(super) fn job(master: &Master, jid: &Jid, call: Fields, target: &Published) -> Fields {
    (call.with("jid", jid).with("tgt", &target.target))
        .with("tgt_type", target.kind.name())
        .with_some("master_id", master.settings.master_id.as_ref())
}

/// `job` is for all of `audience`. If it lists them, `part` gives the same job for only some.
///
/// A list of 10,000 ids to each of 10,000 subscribers is gigabytes. So one that has said who it is
/// gets a list that is short, and has its id.
pub(super) async fn publish(
    master: &Arc<Master>,
    job: Fields,
    audience: &[MinionId],
    part: impl Fn(&[MinionId]) -> Option<Fields>,
) -> Result<(), WireError> {
    let is_split = audience.len() > IDS_IN_A_PART && master.subscribers.any_has_a_name();
    let parts = audience
        .chunks(IDS_IN_A_PART)
        .filter(|_| is_split)
        .map_while(part);
    let jobs = Vec::from_iter([job].into_iter().chain(parts));
    let mut last_serial = master.subscribers.serial.lock().await;
    *last_serial += 1;
    let serial = *last_serial;
    let seal_all = move |Master {
                             credentials,
                             settings,
                             ..
                         }: &Master| {
        let shared = credentials.shared();
        let signer = &credentials.identity.key;
        let seal = |job| {
            Ok(settings.transport.publication(&publish::seal(
                job,
                serial,
                shared.key(),
                signer,
                settings.publish_digest,
            )?))
        };
        jobs.into_iter()
            .map(seal)
            .collect::<Result<Vec<_>, WireError>>()
    };
    let sealed = master.blocking(seal_all).await?;
    let own = |position: usize| {
        sealed
            .get(1 + position / IDS_IN_A_PART)
            .unwrap_or(&sealed[0])
    };
    master.subscribers.send(
        &sealed[0],
        audience
            .iter()
            .enumerate()
            .map(|(position, id)| (id, own(position))),
        &master.metrics,
    );
    Ok(())
}

pub(super) async fn publish_own(
    master: &Arc<Master>,
    jid: &Jid,
    function: &str,
    arguments: &[&str],
    ids: &[MinionId],
) {
    let job = |ids: &[MinionId]| {
        job(
            master,
            jid,
            own_call(function, arguments),
            &Published::ids(ids),
        )
    };
    if !ids.is_empty()
        && let Err(error) = publish(master, job(ids), ids, |some| Some(job(some))).await
    {
        error!("cannot publish {function}: {error}");
    }
}

fn own_call(function: &str, arguments: &[&str]) -> Fields {
    Fields::new()
        .with("fun", function)
        .with("arg", arguments)
        .with("ret", "")
        .with("user", "salt-rs")
}

/// Has `ids` run a function, and with them every minion whose subscription has no name.
pub(crate) async fn prompt_everyone(master: &Arc<Master>, function: &str, ids: &[MinionId]) {
    let job = job(
        master,
        &Jid::generate(),
        own_call(function, &[]),
        &Published::everyone(),
    );
    if let Err(error) = publish(master, job, ids, |_| None).await {
        error!("cannot publish {function}: {error}");
    }
}

/// Has `ids` run a function for its side effects.
pub(crate) async fn prompt(master: &Arc<Master>, function: &str, ids: &[MinionId]) {
    publish_own(master, &Jid::generate(), function, &[], ids).await;
}

/// Those of `ids` that do not answer within the `timeout` setting.
pub(crate) async fn ping(master: &Arc<Master>, ids: Vec<MinionId>) -> HashSet<MinionId> {
    let mut watch = master.active_jobs.watch();
    publish_own(master, &watch.own_job(), PING, &[], &ids).await;
    let mut silent = HashSet::from_iter(ids);
    let gather = async {
        while !silent.is_empty()
            && let Some(answer) = watch.next().await
        {
            silent.remove(&answer.id);
        }
    };
    let _ = timeout(master.settings.timeout, gather).await;
    silent
}
