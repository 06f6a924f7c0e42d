//! Other masters' jobs, for minions that are connected to this one.

use salt_rs_model::{Fields, Jid, MinionId};
use salt_rs_targeting::{Published, TargetKind};
use tracing::{debug, warn};

use super::{Jobs, Return};
use crate::group::{MemberId, Membership, Message, Relay, RelayPart, RelayedReturn};

impl Jobs {
    /// Sends a job of the master `from`, and tells that one who did not get it.
    pub(crate) async fn take_relay(&self, from: MemberId, relay: Relay) {
        let Some(group) = &self.uses.group else {
            return;
        };
        let is_ready = group.clock() <= relay.deadline && self.prepare_for(&relay).await;
        let mut not_sent = Vec::new();
        for part in &relay.parts {
            if is_ready {
                not_sent.extend(self.send_part(group, &relay, part).await);
            } else {
                not_sent.extend_from_slice(&part.ids);
            }
        }
        if relay.is_stored && !not_sent.is_empty() {
            group.post(Message::NotSent {
                to: from,
                jid: relay.jid,
                ids: not_sent,
            });
        }
    }

    /// Says whether the returns of the job would have somewhere to go.
    async fn prepare_for(&self, relay: &Relay) -> bool {
        let jid = &relay.jid;
        if !relay.is_stored {
            self.active.remember(jid, None);
            return true;
        }
        let ids = Vec::from_iter(relay.parts.iter().flat_map(|part| part.ids.iter().cloned()));
        // A key that was replaced a moment ago must not be able to open the job.
        let reviewing = async {
            let revocation = &self.uses.revocation;
            revocation.review_all().await?;
            revocation.review_overwritten(&ids).await;
            Ok::<_, Box<dyn std::error::Error + Send + Sync>>(())
        };
        let recalling = async {
            let known = self.active.get(jid).and_then(|job| job.recipients);
            if known.is_some_and(|it| ids.iter().all(|id| it.expected.binary_search(id).is_ok())) {
                return Ok(true);
            }
            self.uses.store.keep_nearby(jid).await?;
            Ok(self.recall(jid).await?.is_some())
        };
        let preparing = tokio::try_join!(reviewing, recalling);
        let preparing =
            preparing.inspect_err(|error| debug!("cannot send job {jid} on yet: {error}"));
        preparing.is_ok_and(|((), is_known)| is_known)
    }

    /// Gives those of the part's minions that were not sent the job.
    async fn send_part(
        &self,
        group: &Membership,
        relay: &Relay,
        part: &RelayPart,
    ) -> Vec<MinionId> {
        let publisher = &self.uses.publisher;
        let Some(kind) = TargetKind::from_name(&part.kind) else {
            return part.ids.clone();
        };
        let target = part.target.view().into();
        let job = publisher.job(
            &relay.jid,
            Fields::copy(relay.call.view(), &[]),
            &Published { kind, target },
        );
        let sealed = publisher.seal(job).await;
        let sealed = sealed.inspect_err(|error| warn!("cannot send job {} on: {error}", relay.jid));
        let Some(sealed) = sealed.ok().filter(|_| group.clock() <= relay.deadline) else {
            return part.ids.clone();
        };
        let is_sent = |id: &MinionId| {
            let routes = publisher.subscribers().routes(id);
            routes.iter().filter(|route| sealed.send(route)).count() > 0
        };
        part.ids.iter().filter(|id| !is_sent(id)).cloned().collect()
    }

    /// Tells the group of a return, since the master that sent its job may be waiting.
    pub(super) fn pass_on_return(&self, id: &MinionId, jid: &Jid, report: &Return) {
        if let Some(group) = &self.uses.group {
            group.post(Message::Return(RelayedReturn {
                jid: jid.clone(),
                id: id.clone(),
                value: report.value.clone(),
                retcode: report.retcode,
                outputter: report.outputter.clone(),
            }));
        }
    }
}
