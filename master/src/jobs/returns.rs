//! Taking in a minion's return. It is durable before the minion is told that it arrived.

use std::slice;
use std::time::{Duration, SystemTime};

use salt_rs_model::{Fields, Jid, MinionId, Node, Packed, View};
use salt_rs_targeting::{Target, TargetKind};
use tracing::{debug, warn};

use super::active_jobs::{Entry, Recipients};
use super::store::{AddedReturn, JobStoreError, StoredReturn};
use super::{Answer, Jobs, Standing};
use crate::auth::VerifiedMinion;
use crate::delivery::{FIND_JOB, MINE_UPDATE, PING, REFRESH};
use crate::events::Origin;
use crate::metrics::Fault;

/// What a minion reports when a function has ended.
pub(crate) struct Return {
    pub(crate) job: ReturnedJob,
    pub(crate) value: Packed,
    /// The one status that stands for all the job's functions.
    pub(crate) retcode: i64,
    pub(crate) outputter: Option<String>,
    /// The minion's own `retcode` and `success`, which are stored beside the value.
    pub(crate) status: Fields,
    /// All that the minion sent, less `id` and `jid`, for the event.
    pub(crate) details: Fields,
}

/// Which job a return is for.
pub(crate) enum ReturnedJob {
    /// A job that a master sent.
    Sent {
        jid: Jid,
        function: String,
        /// Whether the minion says that another master sent it.
        is_foreign: bool,
    },
    /// A job of `salt-call` or the minion's scheduler, with this function, arguments and user.
    Unasked(Fields),
    /// Such a job that is not to be stored.
    Uncached,
}

/// The one status for a return's `retcode` and `success`. A job of several functions has a code for each,
/// and has failed if any has.
pub(crate) fn overall_retcode(retcode: Option<View<'_>>, success: Option<View<'_>>) -> i64 {
    let code = |code: View<'_>| code.as_int().unwrap_or(code.is_truthy().into());
    let codes = match retcode.map(|codes| (codes, codes.node())) {
        Some((_, Node::Map(codes))) => codes.map(|(_, one)| code(one)).collect(),
        Some((_, Node::List(codes))) => codes.map(code).collect(),
        Some((one, _)) => vec![code(one)],
        None => vec![success.is_some_and(|success| !success.is_truthy()).into()],
    };
    codes
        .into_iter()
        .filter(|code| *code != 0)
        .max()
        .unwrap_or(0)
}

impl Jobs {
    /// Stores the return, and passes it to whoever waits. One that is refused is no error, because the
    /// minion would only send it again.
    pub(crate) async fn take_return(
        &self,
        minion: &VerifiedMinion,
        report: Return,
    ) -> Result<(), JobStoreError> {
        let id = minion.id();
        let outcome = match &report.job {
            ReturnedJob::Sent {
                jid,
                function,
                is_foreign,
            } => match self.find(jid, id).await {
                Ok(Some(job)) => self.take_awaited(id, jid, &job, &report).await,
                Ok(None) => {
                    self.take_stray(id, jid, function, *is_foreign, &report)
                        .await
                }
                Err(error) => Err(error),
            },
            ReturnedJob::Unasked(call) => self.take_unasked(id, call, &report).await,
            ReturnedJob::Uncached => {
                self.announce(id, "nocache", &report);
                Ok(())
            }
        };
        if outcome.is_ok() {
            self.uses.metrics.returns.inc();
        } else {
            self.uses.metrics.fail(Fault::JobCache);
        }
        outcome
    }

    /// The job that `id` has returned for, even if it was sent before a restart or by a Python master.
    async fn find(&self, jid: &Jid, id: &MinionId) -> Result<Option<Entry>, JobStoreError> {
        self.offers.withdraw(jid, id);
        if let Some(job) = self.active.get(jid) {
            return Ok(Some(job));
        }
        self.recall(jid).await
    }

    /// Reads a job from the store, and keeps it for its next returns.
    pub(super) async fn recall(&self, jid: &Jid) -> Result<Option<Entry>, JobStoreError> {
        let Some(load) = self.uses.store.load(jid).await? else {
            return Ok(None);
        };
        let recipients = Recipients {
            expected: self.uses.store.recipients(jid).await?,
            target: self.stored_target(load.view()),
        };
        Ok(Some(self.active.remember(jid, Some(recipients))))
    }

    fn stored_target(&self, load: View<'_>) -> Option<Target> {
        let kind = TargetKind::from_name(load.text("tgt_type").unwrap_or("glob"))?;
        self.settings.parser.parse(kind, load.text("tgt")?).ok()
    }

    async fn take_awaited(
        &self,
        id: &MinionId,
        jid: &Jid,
        job: &Entry,
        report: &Return,
    ) -> Result<(), JobStoreError> {
        let answer = |standing, value| Answer {
            id: id.clone(),
            jid: jid.clone(),
            value,
            retcode: report.retcode,
            outputter: report.outputter.clone(),
            standing,
        };
        let Some(recipients) = &job.recipients else {
            job.deliver(answer(Standing::Expected, report.value.clone()));
            if job.may_be_foreign {
                self.pass_on_return(id, jid, report);
            }
            return Ok(());
        };
        let standing = recipients.standing(id);
        if standing == Standing::Refused {
            warn!("refused a return from {id}: job {jid} could not have targeted it");
            job.deliver(answer(standing, Packed::empty_map()));
            return Ok(());
        }
        let added = self.add(id, jid, report).await;
        let is_repeat = added.as_ref().is_ok_and(|added| !added.is_first);
        // With a full disk, whoever is waiting should still see it.
        if !is_repeat {
            self.announce(id, jid.as_str(), report);
            job.deliver(answer(standing, report.value.clone()));
            if job.may_be_foreign {
                self.pass_on_return(id, jid, report);
            }
        }
        added?.durable.await
    }

    /// Takes a return for a job that is not in the store.
    async fn take_stray(
        &self,
        id: &MinionId,
        jid: &Jid,
        function: &str,
        is_foreign: bool,
        report: &Return,
    ) -> Result<(), JobStoreError> {
        let may_be_own = [PING, FIND_JOB, REFRESH, MINE_UPDATE].contains(&function);
        // In a group, the job may be that of a master that is cut off from the store.
        let may_be_unseen = self.uses.group.is_some() && !may_be_own;
        // Its minion has failed over, or is late. It is kept for `jobs.lookup_jid`, and fires no event.
        if is_foreign || may_be_unseen || self.may_have_expired(jid).await {
            let added = self.add(id, jid, report).await?;
            if added.is_first {
                self.pass_on_return(id, jid, report);
            }
            return added.durable.await;
        }
        if may_be_own {
            debug!("nobody waits for {id} in job {jid}");
        } else {
            warn!("refused a return from {id}: job {jid} is not in this master's job cache");
        }
        Ok(())
    }

    async fn take_unasked(
        &self,
        id: &MinionId,
        call: &Fields,
        report: &Return,
    ) -> Result<(), JobStoreError> {
        let (jid, job_is_durable) = loop {
            let jid = Jid::generate();
            let load = call
                .clone()
                .with("jid", &jid)
                .with("tgt", id)
                .with("tgt_type", "glob");
            match self
                .uses
                .store
                .create(&jid, load, slice::from_ref(id))
                .await
            {
                Err(JobStoreError::Taken(_)) => {}
                creation => break (jid, creation?),
            }
        };
        let added = self.add(id, &jid, report).await?;
        self.announce(id, jid.as_str(), report);
        job_is_durable.await?;
        added.durable.await
    }

    /// Whether a job of that time could have been in the store, and been removed for its age.
    async fn may_have_expired(&self, jid: &Jid) -> bool {
        let micros = jid
            .time()
            .and_then(|time| u64::try_from(time.as_microsecond()).ok());
        let Some((micros, lifetime)) = micros.zip(self.settings.lifetime) else {
            return false;
        };
        let sent = SystemTime::UNIX_EPOCH + Duration::from_micros(micros);
        sent.elapsed().is_ok_and(|age| age > lifetime)
            && self
                .uses
                .store
                .began()
                .await
                .is_none_or(|began| began <= sent)
    }

    async fn add(
        &self,
        id: &MinionId,
        jid: &Jid,
        report: &Return,
    ) -> Result<AddedReturn, JobStoreError> {
        if !self.settings.keeps_returns {
            return Ok(AddedReturn {
                is_first: true,
                durable: Box::pin(async { Ok(()) }),
            });
        }
        let stored = StoredReturn {
            value: report.value.clone(),
            status: report.status.clone(),
            outputter: report.outputter.clone(),
        };
        self.uses.store.add_return(jid, id, stored).await
    }

    fn announce(&self, id: &MinionId, jid: &str, report: &Return) {
        let events = &self.uses.events;
        if events.has_listeners() {
            let data = report.details.clone().with("id", id).with("jid", jid);
            events.fire(
                Origin::Minion(id.clone()),
                &format!("salt/job/{jid}/ret/{id}"),
                data,
            );
        }
    }
}
