//! Answering `_auth`: what becomes of an offered key.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use salt_rs_fleet::{KeyEditor, KeyState, KeyStore};
use salt_rs_model::{Config, ConfigError, Fields, HashType, MinionId};
use salt_rs_wire::request::Envelope;
use salt_rs_wire::sign_in::{Offer, Refusal};
use salt_rs_wire::{PublicKey, WireError};
use tokio::sync::Semaphore;
use tokio::time::error::Elapsed;
use tokio::time::{Instant, sleep_until, timeout_at};
use tracing::{error, info, warn};

use super::autosign::Autosign;
use super::revocation::review;
use crate::keys;
use crate::metrics::{Limit, Queue};
use crate::state::Master;

/// A stock minion gives up on a try after 5 s, so a later answer would be wasted. In a storm nearly
/// every answer comes at this limit, which must therefore leave time for the way there and back.
const LONGEST_WAIT: Duration = Duration::from_secs(2);
/// Keys that are not accepted are answered one at a time, and at most 200 in a second.
const STRANGER_SLOT: Duration = Duration::from_millis(5);

const RECOUNT: Duration = Duration::from_secs(1);

/// Signing in takes no credential and costs RSA work, so strangers queue apart from accepted minions.
pub(crate) struct Admission {
    autosign: Autosign,
    hash: HashType,
    accepted_lane: Semaphore,
    stranger_lane: Semaphore,
    /// For each state: when its keys were last counted, and their number with those stored since.
    counts: Mutex<[Option<(Instant, usize)>; 4]>,
}

impl Admission {
    pub(crate) fn from_config(config: &Config) -> Result<Self, ConfigError> {
        Ok(Self {
            autosign: Autosign::from_config(config)?,
            hash: HashType::from_config(config)?,
            accepted_lane: Semaphore::new(
                std::thread::available_parallelism().map_or(1, usize::from),
            ),
            stranger_lane: Semaphore::new(1),
            counts: Mutex::default(),
        })
    }

    /// Whether accepted minions are queueing to sign in.
    pub(crate) fn is_busy(&self) -> bool {
        self.accepted_lane.available_permits() == 0
    }

    /// Counts one more key in `state`, unless there are `limit`. Listing them for each new key would
    /// take the square of a new fleet's size.
    fn take_room(&self, keys: &KeyStore, state: KeyState, limit: usize) -> io::Result<bool> {
        let known = &mut self.counts.lock()[state as usize];
        let (_, count) = match known.take().filter(|(at, _)| at.elapsed() < RECOUNT) {
            Some(recent) => known.insert(recent),
            None => known.insert((Instant::now(), keys.list(state)?.len())),
        };
        let has_room = *count < limit;
        *count += usize::from(has_room);
        Ok(has_room)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Decision {
    Accept,
    Pend,
    Reject,
    Deny,
    Full,
}

struct SignInRequest {
    id: MinionId,
    key: PublicKey,
    address: IpAddr,
}

/// `None` if the queue was too long.
pub(crate) async fn sign_in(
    master: &Arc<Master>,
    offer: Offer,
    address: IpAddr,
) -> Option<Vec<u8>> {
    let _place = master.metrics.join(Queue::SignIns);
    let answer = answer_in_turn(master, offer.into(), address).await;
    let answer = answer
        .inspect_err(|_| master.metrics.shed(Limit::SignIns))
        .ok()?;
    Some(answer.unwrap_or_else(|error| {
        error!("cannot answer {address}: {error}");
        Envelope::bad_load()
    }))
}

async fn answer_in_turn(
    master: &Arc<Master>,
    offer: Arc<Offer>,
    address: IpAddr,
) -> Result<Result<Vec<u8>, WireError>, Elapsed> {
    let admission = &master.admission;
    let deadline = Instant::now() + LONGEST_WAIT;
    let is_expected = |id| master.presence.expected().binary_search(id).is_ok();
    if offer.id.as_ref().is_some_and(is_expected) {
        let _turn = timeout_at(deadline, admission.accepted_lane.acquire()).await?;
        let offer = offer.clone();
        // With another key it is a stranger after all, and has cost this lane no RSA work.
        let answer = master.blocking(move |master| {
            let sign_in_request = SignInRequest::read(&offer, address).ok()?;
            sign_in_request
                .is_accepted(master)
                .then(|| sign_in_request.answer(master, &offer))
        });
        if let Some(answer) = answer.await {
            return Ok(answer);
        }
    }
    let _turn = timeout_at(deadline, admission.stranger_lane.acquire()).await?;
    let slot_end = Instant::now() + STRANGER_SLOT;
    let answer = master.blocking(move |master| match SignInRequest::read(&offer, address) {
        Ok(sign_in_request) => sign_in_request.answer(master, &offer),
        Err(complaint) => {
            warn!("{complaint}");
            offer.refuse(&master.credentials.identity, Refusal::Refused)
        }
    });
    let answer = answer.await;
    sleep_until(slot_end).await;
    Ok(answer)
}

impl SignInRequest {
    fn read(offer: &Offer, address: IpAddr) -> Result<Self, String> {
        let id = (offer.id.clone().filter(KeyStore::can_hold)).ok_or_else(|| {
            format!("refused a sign-in from {address}: its id is not a plain file name")
        })?;
        let key = PublicKey::from_pem(&offer.public_text)
            .map_err(|error| format!("refused the key of {id} from {address}: {error}"))?;
        Ok(Self { id, key, address })
    }

    fn holds(&self, text: &str) -> bool {
        self.key.is_in(text)
    }

    fn is_accepted(&self, master: &Master) -> bool {
        matches!(master.minions.keys().read_accepted(&self.id), Ok(Some(text)) if self.holds(&text))
    }

    fn answer(&self, master: &Master, offer: &Offer) -> Result<Vec<u8>, WireError> {
        let credentials = &master.credentials;
        let id = &self.id;
        // A session under this same key stands or falls with the decision below.
        let has_same_key = credentials
            .session(id)
            .is_some_and(|session| *session.holder == self.key);
        if !has_same_key {
            review(master, std::slice::from_ref(id));
        }
        // Taken before the key is looked at, so that one deleted meanwhile never gets its successor.
        let shared = credentials.shared();
        let decision = self.decide(master, offer).unwrap_or_else(|error| {
            error!("cannot decide on the key of {id}, which will ask again: {error}");
            Decision::Pend
        });
        if has_same_key && decision != Decision::Accept {
            review(master, std::slice::from_ref(id));
        }
        self.announce(master, decision);
        let refusal = match decision {
            Decision::Accept => {
                master.metrics.sign_ins.inc();
                let session = credentials.start_session(id, &self.key);
                return offer.accept(&credentials.identity, &self.key, &shared, &session.key);
            }
            Decision::Pend => Refusal::Pending,
            Decision::Reject | Decision::Deny => Refusal::Refused,
            Decision::Full => Refusal::Full,
        };
        offer.refuse(&credentials.identity, refusal)
    }

    fn decide(&self, master: &Master, offer: &Offer) -> io::Result<Decision> {
        let keys = master.minions.keys();
        let id = &self.id;
        if let Some(most) = master.settings.max_minions
            && master.presence.count() >= most
            && !master.presence.contains(id)
        {
            warn!("turned {id} away: {most} minions are connected (max_minions)");
            master.metrics.shed(Limit::MaxMinions);
            return Ok(Decision::Full);
        }
        if self.is_accepted(master) {
            return Ok(Decision::Accept);
        }
        let editor = keys.edit()?;
        if keys.has(KeyState::Rejected, id)? {
            info!("the key of {id} is rejected");
            return Ok(Decision::Reject);
        }
        let pending = keys.read(KeyState::Pending, id)?;
        match (keys.read(KeyState::Accepted, id)?, pending) {
            // It was pre-seeded while a key was pending.
            (Some(accepted), pending) if self.holds(&accepted) => {
                match pending.is_none_or(|pending| self.holds(&pending)) {
                    true => editor.remove(KeyState::Pending, id)?,
                    false => editor.shift(KeyState::Pending, KeyState::Denied, id)?,
                }
                Ok(Decision::Accept)
            }
            (Some(accepted), _) => {
                // A damaged file says nothing against this minion, and a denial would shut it down.
                let path = keys.path(KeyState::Accepted, id);
                PublicKey::from_pem(&accepted)
                    .map_err(|error| io::Error::other(format!("{}: {error}", path.display())))?;
                self.deny(master, &editor)
            }
            (None, pending) => self.decide_on_new(master, offer, &editor, pending.as_deref()),
        }
    }

    fn decide_on_new(
        &self,
        master: &Master,
        offer: &Offer,
        editor: &KeyEditor<'_>,
        pending: Option<&str>,
    ) -> io::Result<Decision> {
        let autosign = &master.admission.autosign;
        let id = &self.id;
        let address = self.address;
        // If a rule cannot be read, the key waits for an operator.
        let or_pending = |error| error!("the key of {id} is left pending: {error}");
        let rejects = autosign.rejects(id).map_err(or_pending);
        let (decision, state) = match rejects {
            Ok(true) => (Decision::Reject, KeyState::Rejected),
            _ if pending.is_some_and(|pending| !self.holds(pending)) => {
                return self.deny(master, editor);
            }
            Ok(false)
                if autosign
                    .accepts(id, offer.autosign_grains.as_ref())
                    .map_err(or_pending)
                    == Ok(true) =>
            {
                (Decision::Accept, KeyState::Accepted)
            }
            _ => (Decision::Pend, KeyState::Pending),
        };
        let limit = master.settings.max_pending_keys;
        match pending {
            Some(_) if decision == Decision::Pend => {}
            Some(_) => editor.shift(KeyState::Pending, state, id)?,
            None if decision != Decision::Accept
                && !master
                    .admission
                    .take_room(master.minions.keys(), state, limit)? =>
            {
                master.metrics.shed(Limit::PendingKeys);
                warn!(
                    "not storing the key of {id}: {limit} keys are {} (max_pending_keys)",
                    state.name()
                );
                return Ok(decision);
            }
            None => editor.write(state, id, &self.key.to_pem())?,
        }
        info!("the key of {id}, from {address}, is {}", state.name());
        Ok(decision)
    }

    fn deny(&self, master: &Master, editor: &KeyEditor<'_>) -> io::Result<Decision> {
        editor.write(KeyState::Denied, &self.id, &self.key.to_pem())?;
        let explanation =
            keys::explain_denied(master.minions.keys(), master.admission.hash, &self.id)?;
        warn!(
            "denied a key from {}: {}",
            self.address,
            explanation.join(" ")
        );
        Ok(Decision::Deny)
    }

    fn announce(&self, master: &Master, decision: Decision) {
        if master.settings.fires_auth_events && master.events.has_listeners() {
            let data = Fields::new()
                .with(
                    "result",
                    matches!(decision, Decision::Accept | Decision::Pend),
                )
                .with(
                    "act",
                    ["accept", "pend", "reject", "denied", "full"][decision as usize],
                )
                .with("id", &self.id)
                .with("pub", self.key.to_pem().trim_end());
            master.events.fire("salt/auth", data);
        }
    }
}
