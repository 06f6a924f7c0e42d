//! Storing a job and announcing it, before it is sent.

use std::sync::Arc;

use salt_rs_fleet::counted;
use salt_rs_model::{Fields, MinionId, Pack, Value};
use salt_rs_targeting::{Published, Target};
use tracing::{error, info, warn};

use super::active_jobs::Recipients;
use super::outgoing::Outgoing;
use super::store::Durable;
use super::{Following, JobError, JobRequest, Jobs};
use crate::access::{Permit, Principal};
use crate::events::Origin;

impl Jobs {
    /// A job that cannot be stored is not sent, because its returns would have nowhere to go.
    pub(super) async fn record(
        &self,
        job: &Outgoing,
        permit: &Permit<JobRequest>,
        missing: &[MinionId],
    ) -> Result<(), JobError> {
        let Outgoing { jid, call, .. } = job;
        let Recipients { expected, target } = &*job.recipients;
        let typed = target
            .as_ref()
            .map_or_else(|| Published::ids(expected), Target::as_typed);
        let load = call
            .clone()
            .with("jid", jid)
            .with("tgt", &typed.target)
            .with("tgt_type", typed.kind.name());
        let durable = match permit.request().jid {
            Some(_) => self.store_under_chosen_jid(job, load.clone()).await?,
            None => self.store_new(job, load.clone()).await?,
        };
        // The job need not wait for the disk: each of its returns is made durable after it.
        tokio::spawn(async {
            if let Err(error) = durable.await {
                error!("cannot sync a job to the disk: {error}");
            }
        });
        let principal = permit.principal();
        if let Principal::LocalUser(user) = principal
            && permit.request().following == Following::Caller
            && !user.is_root_or_own()
            && let Err(error) = self.uses.store.show_to(jid, user.uid()).await
        {
            warn!("{principal} may not find job {jid} in the job cache: {error}");
        }
        let minions = counted(expected.len(), "minion");
        info!("sending job {jid} to {minions}, for {principal}");
        let events = &self.uses.events;
        events.fire(
            Origin::Master,
            jid.as_str(),
            Fields::new().with("minions", expected),
        );
        let event = load.with("minions", expected).with("missing", missing);
        events.fire(Origin::Master, &format!("salt/job/{jid}/new"), event);
        Ok(())
    }

    async fn store_new(&self, job: &Outgoing, load: Fields) -> Result<Durable, JobError> {
        let creating = (self.uses.store).create(&job.jid, load, &job.recipients.expected);
        let durable = creating.await.map_err(JobError::Unstored)?;
        self.active.open(&job.jid, job.recipients.clone());
        Ok(durable)
    }

    /// `salt --batch` of 3008 sends every batch under one jid.
    async fn store_under_chosen_jid(
        &self,
        job: &Outgoing,
        load: Fields,
    ) -> Result<Durable, JobError> {
        let _turn = self.chosen_jids.lock().await;
        let store = &self.uses.store;
        let jid = &job.jid;
        let in_use = || JobError::JidInUse(jid.clone());
        let Some(earlier) = store.load(jid).await.map_err(JobError::Unstored)? else {
            return match self.active.get(jid) {
                Some(_) => Err(in_use()),
                None => self.store_new(job, load).await,
            };
        };
        let load = load.packed().map_err(|_| in_use())?;
        let is_same = |field| {
            let [earlier, own] = [&earlier, &load].map(|load| load.view().get(field));
            earlier.map(Value::from) == own.map(Value::from)
        };
        let mut all = store.recipients(jid).await.map_err(JobError::Unstored)?;
        let own = &job.recipients.expected;
        if !["user", "fun", "arg"].into_iter().all(is_same)
            || own.iter().any(|id| all.binary_search(id).is_ok())
        {
            return Err(in_use());
        }
        all.extend_from_slice(own);
        all.sort_unstable();
        let durable = store.set_recipients(jid, &all).await;
        let durable = durable.map_err(JobError::Unstored)?;
        let recipients = Recipients {
            expected: all,
            target: None,
        };
        self.active.open(jid, Arc::new(recipients));
        Ok(durable)
    }
}
