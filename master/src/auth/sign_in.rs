//! Answering `_auth`. It takes no credential and costs RSA work, so strangers queue apart from
//! accepted minions.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use salt_rs_fleet::{blocking, keys};
use salt_rs_model::MinionId;
use salt_rs_wire::sign_in::{Offer, Refusal};
use salt_rs_wire::{InvalidKey, PublicKey, WireError};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{Instant, sleep_until, timeout_at};
use tracing::warn;

use super::admission::{Admission, Applicant, Verdict};
use crate::metrics::{Limit, Metrics, Queue};
use crate::presence::Presence;
use crate::sessions::Sessions;

/// A stock minion gives up on a try after 5 s, so a later answer would be wasted. In a storm nearly
/// every answer comes at this limit, which must therefore leave time for the way there and back.
const LONGEST_WAIT: Duration = Duration::from_secs(2);
/// Keys that are not accepted are answered one at a time, and at most 200 in a second.
const STRANGER_SLOT: Duration = Duration::from_millis(5);

pub(crate) struct SignIns {
    admission: Admission,
    sessions: Arc<Sessions>,
    presence: Arc<Presence>,
    metrics: Arc<Metrics>,
    accepted_queue: Semaphore,
    stranger_queue: Semaphore,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum SignInError {
    #[error("the queue for sign-ins is too long")]
    Overloaded,
    #[error(transparent)]
    Sealing(#[from] WireError),
}

#[derive(Debug, thiserror::Error)]
enum InvalidOffer {
    #[error("refused a sign-in from {0}: its id is not a plain file name")]
    Id(IpAddr),
    #[error("refused the key of {0} from {1}: {2}")]
    Key(MinionId, IpAddr, #[source] InvalidKey),
}

impl SignIns {
    pub(crate) fn new(
        admission: Admission,
        sessions: Arc<Sessions>,
        presence: Arc<Presence>,
        metrics: Arc<Metrics>,
    ) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self {
            admission,
            sessions,
            presence,
            metrics,
            accepted_queue: Semaphore::new(cores),
            stranger_queue: Semaphore::new(1),
        }
    }

    /// Waits for as long as an accepted minion would that signed in now.
    pub(crate) async fn wait_in_queue(&self) {
        drop(self.accepted_queue.acquire().await);
    }

    /// The answer to `offer`, ready to send.
    pub(crate) async fn answer(
        &self,
        offer: Offer,
        address: IpAddr,
    ) -> Result<Vec<u8>, SignInError> {
        let _place = self.metrics.join(Queue::SignIns);
        let deadline = Instant::now() + LONGEST_WAIT;
        let has_accepted_id = |id| self.presence.accepted().binary_search(id).is_ok();
        if offer.id.as_ref().is_some_and(has_accepted_id) {
            let _turn = self.take_turn(&self.accepted_queue, deadline).await?;
            // With another key it is a stranger after all, and has cost this queue no RSA work.
            if let Ok(applicant) = read(&offer, address)
                && let Some(verdict) = self.admission.admit_if_accepted(&applicant).await
            {
                return self.seal(offer, verdict).await;
            }
        }
        let _turn = self.take_turn(&self.stranger_queue, deadline).await?;
        let slot_end = Instant::now() + STRANGER_SLOT;
        let verdict = match read(&offer, address) {
            Ok(applicant) => self.admission.admit(&applicant).await,
            Err(invalid) => {
                warn!("{invalid}");
                Verdict::Refused(Refusal::Refused)
            }
        };
        let answer = self.seal(offer, verdict).await;
        sleep_until(slot_end).await;
        answer
    }

    async fn take_turn<'a>(
        &self,
        queue: &'a Semaphore,
        deadline: Instant,
    ) -> Result<SemaphorePermit<'a>, SignInError> {
        let Ok(Ok(turn)) = timeout_at(deadline, queue.acquire()).await else {
            self.metrics.shed(Limit::SignIns);
            return Err(SignInError::Overloaded);
        };
        Ok(turn)
    }

    async fn seal(&self, offer: Offer, verdict: Verdict) -> Result<Vec<u8>, SignInError> {
        let sessions = self.sessions.clone();
        let sealing = blocking(move || match verdict {
            Verdict::Admitted { session, shared } => offer.accept(
                sessions.identity(),
                session.holder(),
                &shared,
                session.key(),
            ),
            Verdict::Refused(refusal) => offer.refuse(sessions.identity(), refusal),
        });
        Ok(sealing.await?)
    }
}

fn read(offer: &Offer, address: IpAddr) -> Result<Applicant, InvalidOffer> {
    let id = offer.id.clone().filter(keys::can_hold);
    let id = id.ok_or(InvalidOffer::Id(address))?;
    match PublicKey::from_pem(&offer.public_text) {
        Ok(key) => Ok(Applicant {
            id,
            key,
            address,
            autosign_grains: offer.autosign_grains.clone(),
        }),
        Err(error) => Err(InvalidOffer::Key(id, address, error)),
    }
}
