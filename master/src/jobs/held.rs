//! Jobs whose caller is only told the jid, and gathers the returns by itself.

use std::sync::Arc;

use futures_util::TryStreamExt;
use salt_rs_fleet::{FleetError, FleetErrorKind, first_few};
use salt_rs_model::{Jid, MinionId};
use tokio::sync::oneshot;
use tracing::error;

use super::{JobRequest, JobUpdate, Jobs};
use crate::access::Permit;

/// A job that is stored. It goes out when it is [released](Self::release), and never if it is dropped.
pub(crate) struct HeldJob {
    pub(crate) jid: Jid,
    pub(crate) minions: Vec<MinionId>,
    pub(crate) missing: Vec<MinionId>,
    release: oneshot::Sender<()>,
}

impl HeldJob {
    pub(crate) fn release(self) {
        let _ = self.release.send(());
    }
}

type Prepared = Result<Option<HeldJob>, FleetError>;

impl Jobs {
    /// Chooses the minions and stores the job. It is `None` if the target selects nobody.
    pub(crate) async fn prepare(self: &Arc<Self>, permit: Permit<JobRequest>) -> Prepared {
        let (tell, prepared) = oneshot::channel();
        tokio::spawn(self.clone().hold_and_send(permit, tell));
        let stopped = |_| FleetErrorKind::Outage.because("the master is stopping");
        prepared.await.map_err(stopped)?
    }

    async fn hold_and_send(
        self: Arc<Self>,
        permit: Permit<JobRequest>,
        tell: oneshot::Sender<Prepared>,
    ) {
        let mut updates = self.submit(permit);
        let (release, released) = oneshot::channel();
        let mut undecided = Vec::new();
        let prepared = loop {
            match updates.try_next().await {
                Ok(Some(JobUpdate::Sent {
                    jid,
                    minions,
                    missing,
                })) => {
                    break Ok(Some(HeldJob {
                        jid,
                        minions,
                        missing,
                        release,
                    }));
                }
                Ok(Some(JobUpdate::Undecided(ids))) => undecided = ids,
                Ok(Some(_)) => {}
                Ok(None) if undecided.is_empty() => break Ok(None),
                Ok(None) => {
                    break Err(FleetErrorKind::Operation.because(format!(
                        "the job is not sent to minions that are connected but still unknown: {}",
                        first_few(&undecided)
                    )));
                }
                Err(error) => break Err(error),
            }
        };
        let is_held = matches!(prepared, Ok(Some(_)));
        if tell.send(prepared).is_ok()
            && is_held
            && released.await.is_ok()
            && let Err(error) = updates.try_for_each(async |_| Ok(())).await
        {
            error!("cannot send a job: {error}");
        }
    }
}
