//! This master's jobs, for minions that are connected to other masters of its group.

use std::collections::BTreeMap;
use std::time::Duration;

use salt_rs_model::{Fields, Jid, MinionId, Pack};
use salt_rs_targeting::Published;
use tokio::time::Instant;
use tracing::{error, warn};

use super::outgoing::Outgoing;
use super::submit::Updates;
use super::{Answer, JobUpdate, Jobs, NoReturnReason, Standing, overall_retcode};
use crate::delivery::{self, REFRESH};
use crate::group::{MemberId, Membership, Message, Relay, RelayPart, RelayedReturn, RemoteRoute};

/// How long another master has to send a job on. It is within the job's timeout, so that no job starts
/// after its minion was given up on.
const LEAST_RELAY_TIME: Duration = Duration::from_millis(500);
const MOST_RELAY_TIME: Duration = Duration::from_secs(5);
const LOOK_PERIOD: Duration = Duration::from_millis(100);
const LONGEST_WAIT_FOR_DATA: Duration = Duration::from_secs(30);

/// A job, before it is split up among the masters.
struct Relayed<'a> {
    jid: &'a Jid,
    call: &'a Fields,
    is_stored: bool,
    time: Duration,
}

impl Relayed<'_> {
    fn post<'a>(
        &self,
        group: &Membership,
        to: MemberId,
        parts: impl Iterator<Item = (&'a [MinionId], Published)>,
    ) {
        let parts = parts.map(|(ids, target)| {
            Ok(RelayPart {
                ids: ids.to_vec(),
                kind: target.kind.name().into(),
                target: target.target.packed()?,
            })
        });
        let relay = self.call.packed().and_then(|call| {
            Ok(Relay {
                to,
                deadline: group.deadline(to, self.time.clamp(LEAST_RELAY_TIME, MOST_RELAY_TIME)),
                jid: self.jid.clone(),
                call,
                is_stored: self.is_stored,
                parts: parts.collect::<Result<_, _>>()?,
            })
        });
        match relay {
            Ok(relay) => group.post(Message::Relay(relay)),
            Err(error) => error!("cannot pass job {} to another master: {error}", self.jid),
        }
    }
}

impl Jobs {
    /// Whether `id` is connected to this master, or to another of its group.
    pub(super) fn is_connected(&self, id: &MinionId) -> bool {
        self.uses.presence.contains(id) || self.is_connected_elsewhere(id)
    }

    pub(super) fn is_connected_elsewhere(&self, id: &MinionId) -> bool {
        self.uses
            .group
            .as_ref()
            .is_some_and(|group| group.link(id).is_some())
    }

    pub(super) fn remote_route(&self, id: &MinionId) -> Option<RemoteRoute> {
        self.uses.group.as_ref()?.route(id)
    }

    /// Those of `ids` that have no subscription here and that `is_owed` agrees to, by their master.
    fn shares(
        &self,
        ids: &[MinionId],
        is_owed: impl Fn(&MinionId, RemoteRoute) -> bool,
    ) -> BTreeMap<MemberId, Vec<MinionId>> {
        let subscribers = self.uses.publisher.subscribers();
        let mut shares = BTreeMap::<_, Vec<_>>::new();
        for id in ids.iter().filter(|id| !subscribers.includes(id)) {
            if let Some(route) = self.remote_route(id).filter(|route| is_owed(id, *route)) {
                shares.entry(route.member).or_default().push(id.clone());
            }
        }
        shares
    }

    pub(super) fn send_through_others(&self, job: &Outgoing, ids: &[MinionId]) {
        let Some(group) = &self.uses.group else {
            return;
        };
        let relayed = Relayed {
            jid: &job.jid,
            call: &job.call,
            is_stored: true,
            time: job.timeout,
        };
        for (member, ids) in self.shares(ids, |id, route| self.offers.relay(&job.jid, id, route)) {
            let parts = job.parts(&ids).into_iter();
            relayed.post(
                group,
                member,
                parts.map(|part| (part, job.target_for(part))),
            );
        }
    }

    /// Sends a job of the master's own to those of `ids` that are subscribed now, anywhere in the group.
    pub(super) async fn publish_own(
        &self,
        jid: &Jid,
        function: &str,
        arguments: &[&str],
        ids: &[MinionId],
    ) {
        let publisher = &self.uses.publisher;
        let Some(group) = &self.uses.group else {
            return publisher.publish_own(jid, function, arguments, ids).await;
        };
        let relayed = Relayed {
            jid,
            call: &delivery::own_call(function, arguments),
            is_stored: false,
            time: MOST_RELAY_TIME,
        };
        for (member, ids) in self.shares(ids, |_, _| true) {
            relayed.post(
                group,
                member,
                delivery::parts(&ids).map(|part| (part, Published::ids(part))),
            );
        }
        let here = ids.iter().filter(|id| publisher.subscribers().includes(id));
        publisher
            .publish_own(jid, function, arguments, &Vec::from_iter(here.cloned()))
            .await;
    }

    /// Has those of `ids` that only other masters serve send their data again.
    pub(super) async fn ask_elsewhere_for_data(&self, ids: &[MinionId]) {
        let ids = self.only_elsewhere(ids);
        if !ids.is_empty() {
            self.publish_own(&Jid::generate(), REFRESH, &[], &ids).await;
        }
    }

    fn only_elsewhere(&self, ids: &[MinionId]) -> Vec<MinionId> {
        let is_remote =
            |id: &&MinionId| self.remote_route(id).is_some() && !self.uses.presence.contains(id);
        ids.iter().filter(is_remote).cloned().collect()
    }

    /// Waits a moment for the data of those of the `unknown` that only other masters serve, and says
    /// whether the target is worth judging again. `asked` is when they were first asked for it.
    pub(super) async fn wait_for_data_elsewhere(
        &self,
        unknown: &[MinionId],
        timeout: Option<Duration>,
        asked: &mut Option<Instant>,
    ) -> bool {
        let timeout = timeout
            .unwrap_or(self.settings.timing.timeout)
            .min(LONGEST_WAIT_FOR_DATA);
        if !self.uses.data.is_cached() || self.only_elsewhere(unknown).is_empty() {
            return false;
        }
        if asked.is_none() {
            self.ask_elsewhere_for_data(unknown).await;
        }
        let has_time = asked.get_or_insert_with(Instant::now).elapsed() < timeout;
        if has_time {
            tokio::time::sleep(LOOK_PERIOD).await;
        }
        has_time
    }

    /// The master `from` could not send a job on. The minions get it by whichever way comes next.
    pub(crate) fn take_not_sent(&self, from: MemberId, jid: &Jid, ids: Vec<MinionId>) {
        for id in &ids {
            self.offers.note_not_sent(jid, id, from);
        }
        if let Some(group) = &self.uses.group {
            group.try_again(ids);
        }
    }

    /// Passes a return that another master has taken to whoever waits for it here.
    pub(crate) fn take_relayed_return(&self, relayed: RelayedReturn) {
        let RelayedReturn {
            jid,
            id,
            value,
            retcode,
            outputter,
        } = relayed;
        self.offers.withdraw(&jid, &id);
        let Some(job) = self.active.get(&jid) else {
            return;
        };
        let standing = job
            .recipients
            .as_ref()
            .map_or(Standing::Expected, |it| it.standing(&id));
        if standing != Standing::Refused {
            job.deliver(Answer {
                id,
                jid,
                value,
                retcode,
                outputter,
                standing,
            });
        }
    }

    /// Passes on the returns of `silent` minions that are in the store. Their master may have died, or
    /// its word been lost, just after it had stored them.
    pub(super) async fn recover_returns(
        &self,
        jid: &Jid,
        silent: &mut BTreeMap<MinionId, NoReturnReason>,
        updates: &Updates,
    ) {
        if self.uses.group.is_none() || silent.is_empty() {
            return;
        }
        let store = &self.uses.store;
        let recovering = async {
            for id in store.returned(jid).await? {
                if silent.contains_key(&id)
                    && let Some(stored) = store.read_return(jid, &id).await?
                {
                    silent.remove(&id);
                    let status = stored.status.packed().ok();
                    let field = |name| status.as_ref()?.view().get(name);
                    let answer = Answer {
                        id,
                        jid: jid.clone(),
                        value: stored.value,
                        retcode: overall_retcode(field("retcode"), field("success")),
                        outputter: stored.outputter,
                        standing: Standing::Expected,
                    };
                    updates.emit(JobUpdate::Returned(answer)).await;
                }
            }
            Ok::<_, super::JobStoreError>(())
        };
        if let Err(error) = recovering.await {
            warn!("cannot look for the missing returns of job {jid}: {error}");
        }
    }
}
