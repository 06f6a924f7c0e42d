//! A job in the forms that minions get, and the sending of it.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::OptionFuture;
use salt_rs_model::{Fields, Jid, MinionId, Pack};
use salt_rs_targeting::{Published, Target, TargetKind};
use tracing::error;

use super::active_jobs::Recipients;
use super::{JobError, Jobs};
use crate::delivery::{self, Publisher, TARGET_BYTES};

pub(super) struct Outgoing {
    pub(super) jid: Jid,
    /// The function, its arguments and who asks.
    pub(super) call: Fields,
    pub(super) recipients: Arc<Recipients>,
    /// The target of every copy. Without one, each copy lists the minions that it is for.
    pub(super) unlisted: Option<Published>,
    /// Whether the job only shows that a minion is up, and so does no harm if it runs twice.
    pub(super) is_repeatable: bool,
    /// The least time for which a minion that is sent the job is waited for.
    pub(super) timeout: Duration,
}

/// The form of `target` that needs no list of ids, if it has a short one.
pub(super) fn short_form(target: &Target) -> Option<Published> {
    let is_short = |form: &Published| form.target.to_msgpack().len() <= TARGET_BYTES;
    target.without_list().filter(is_short)
}

impl Outgoing {
    /// The target of the copy for `ids`. No other minion would run it, even if it were passed on.
    pub(super) fn target_for(&self, ids: &[MinionId]) -> Published {
        let target = self.unlisted.clone();
        target.unwrap_or_else(|| self.recipients.limited_to(ids))
    }

    pub(super) fn copy_for(&self, ids: &[MinionId], publisher: &Publisher) -> Fields {
        publisher.job(&self.jid, self.call.clone(), &self.target_for(ids))
    }

    /// Splits `ids` into the lists that each get one copy.
    pub(super) fn parts<'a>(&self, ids: &'a [MinionId]) -> Vec<&'a [MinionId]> {
        if self.unlisted.is_some() && !ids.is_empty() {
            vec![ids]
        } else {
            delivery::parts(ids).collect()
        }
    }

    /// Whether each minion checks its own data against the target.
    pub(super) fn can_be_declined(&self) -> bool {
        self.unlisted.is_none() && self.recipients.limited_to(&[]).kind == TargetKind::Compound
    }
}

impl Jobs {
    /// Sends `job` to each subscription of `ids` that is owed it, here or on another master.
    pub(super) async fn send(&self, job: &Outgoing, ids: &[MinionId]) -> Result<(), JobError> {
        self.send_through_others(job, ids);
        let publisher = &self.uses.publisher;
        let subscribers = publisher.subscribers();
        let is_owed = |id: &&MinionId| self.offers.is_owed(&job.jid, id, &subscribers.routes(id));
        let owed = Vec::from_iter(ids.iter().filter(is_owed).cloned());
        for part in job.parts(&owed) {
            let sealing = publisher.seal(job.copy_for(part, publisher));
            let sealed = sealing.await.map_err(JobError::Unsealed)?;
            for id in part {
                let routes = subscribers.routes(id);
                self.offers.send(&job.jid, id, &routes, &sealed);
            }
        }
        Ok(())
    }

    /// Sends each minion that subscribes the jobs that it is owed, oldest first.
    pub(crate) async fn keep_delivering(self: Arc<Self>) {
        loop {
            let ids = tokio::select! {
                ids = self.uses.publisher.subscribers().newly_named() => ids,
                Some(ids) = OptionFuture::from(self.uses.group.as_ref().map(|it| it.arrivals())) => ids,
            };
            for job in self.offers.jobs() {
                if let Err(error) = self.send(&job, &ids).await {
                    error!("job {}: {error}", job.jid);
                }
            }
        }
    }
}
