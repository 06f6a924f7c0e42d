//! What becomes of a key that a minion offers.

use std::net::IpAddr;
use std::slice;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use salt_rs_fleet::blocking;
use salt_rs_fleet::keys::{KeyEdit, KeyError, KeyState, KeyStore, Transition};
use salt_rs_model::{Config, ConfigError, Fields, HashType, MinionId, Packed};
use salt_rs_wire::sign_in::{Refusal, SharedKey};
use salt_rs_wire::{InvalidKey, PublicKey};
use tokio::time::Instant;
use tracing::{error, info, warn};

use super::Revocation;
use super::autosign::{Autosign, Ruling};
use crate::events::{Events, Origin};
use crate::keys::explain_denied;
use crate::metrics::{Limit, Metrics};
use crate::presence::Presence;
use crate::sessions::{HeldByAnother, Session, Sessions};

/// How long a count of the keys in one state is used.
const RECOUNT: Duration = Duration::from_secs(1);
/// How often a decision is made again because someone changed the id's keys meanwhile.
const MOST_ATTEMPTS: usize = 4;

pub(crate) struct AdmissionSettings {
    autosign: Arc<Autosign>,
    hash: HashType,
    max_minions: Option<usize>,
    max_pending_keys: usize,
    fires_auth_events: bool,
}

impl AdmissionSettings {
    pub(crate) fn from_config(config: &Config) -> Result<Self, ConfigError> {
        let count = |name| config.number(name, 0..=usize::MAX);
        Ok(Self {
            autosign: Autosign::from_config(config)?.into(),
            hash: HashType::from_config(config)?,
            max_minions: count("max_minions")?.filter(|most| *most > 0),
            max_pending_keys: count("max_pending_keys")?.unwrap_or(20_000),
            fires_auth_events: config.flag("auth_events")?.unwrap_or(true),
        })
    }
}

pub(crate) struct Admission {
    settings: AdmissionSettings,
    keys: Arc<dyn KeyStore>,
    sessions: Arc<Sessions>,
    revocation: Arc<Revocation>,
    presence: Arc<Presence>,
    events: Arc<Events>,
    metrics: Arc<Metrics>,
    /// For each state: when its keys were last counted, and their number with those stored since.
    counts: Mutex<[Option<(Instant, usize)>; KeyState::ALL.len()]>,
}

/// A minion that asks to sign in. Nothing about it has been proved.
pub(super) struct Applicant {
    pub(super) id: MinionId,
    pub(super) key: PublicKey,
    pub(super) address: IpAddr,
    pub(super) autosign_grains: Option<Packed>,
}

pub(super) enum Verdict {
    Admitted {
        session: Arc<Session>,
        shared: Arc<SharedKey>,
    },
    Refused(Refusal),
}

#[derive(Clone, Copy, PartialEq)]
enum Decision {
    Accept,
    Pend,
    Reject,
    Deny,
    Full,
}

/// Why no decision can be made now.
#[derive(Debug, thiserror::Error)]
enum Undecided {
    #[error(transparent)]
    Store(#[from] KeyError),
    #[error("{place}: {source}")]
    Damaged { place: String, source: InvalidKey },
    #[error("its keys keep changing")]
    Contended,
}

/// The keys of an id that a decision rests on. It has no rejected one.
struct StoredKeys {
    accepted: Option<String>,
    pending: Option<String>,
}

impl Admission {
    pub(crate) fn new(
        settings: AdmissionSettings,
        keys: Arc<dyn KeyStore>,
        sessions: Arc<Sessions>,
        revocation: Arc<Revocation>,
        presence: Arc<Presence>,
        events: Arc<Events>,
        metrics: Arc<Metrics>,
    ) -> Self {
        Self {
            settings,
            keys,
            sessions,
            revocation,
            presence,
            events,
            metrics,
            counts: Mutex::default(),
        }
    }

    /// Like [`admit`](Self::admit), but it does nothing unless the key is already in force.
    pub(super) async fn admit_if_accepted(&self, applicant: &Applicant) -> Option<Verdict> {
        if !self.is_accepted(applicant).await {
            return None;
        }
        let decision = if self.is_full_for(&applicant.id) {
            Decision::Full
        } else {
            Decision::Accept
        };
        Some(self.conclude(applicant, decision).await)
    }

    /// Decides on the key, stores it if need be, and starts a session if it is accepted.
    pub(super) async fn admit(&self, applicant: &Applicant) -> Verdict {
        let decision = self.decide(applicant).await.unwrap_or_else(|error| {
            let id = &applicant.id;
            error!("cannot decide on the key of {id}, which will ask again: {error}");
            Decision::Pend
        });
        self.conclude(applicant, decision).await
    }

    async fn conclude(&self, applicant: &Applicant, decision: Decision) -> Verdict {
        let refusal = match decision {
            Decision::Accept => return self.start_session(applicant).await,
            Decision::Pend => Refusal::Pending,
            Decision::Reject | Decision::Deny => Refusal::Refused,
            Decision::Full => Refusal::Full,
        };
        self.revocation.review(slice::from_ref(&applicant.id)).await;
        self.announce(applicant, decision);
        Verdict::Refused(refusal)
    }

    async fn start_session(&self, applicant: &Applicant) -> Verdict {
        let id = &applicant.id;
        let (session, shared) = loop {
            // The shared key is taken first, so that revoking the session always outdates it.
            let shared = self.sessions.shared();
            match self.sessions.start(id, &applicant.key) {
                Ok(session) => break (session, shared),
                Err(HeldByAnother(old)) => self.revocation.revoke(vec![(id.clone(), old)]).await,
            }
        };
        // A deletion before the session began found nothing to revoke, so the key is read once more.
        if !matches!(self.revocation.confirm(id, &session).await, Ok(true)) {
            self.announce(applicant, Decision::Pend);
            return Verdict::Refused(Refusal::Pending);
        }
        self.announce(applicant, Decision::Accept);
        self.metrics.sign_ins.inc();
        Verdict::Admitted { session, shared }
    }

    async fn is_accepted(&self, applicant: &Applicant) -> bool {
        let in_force = self.keys.in_force(&applicant.id).await;
        matches!(in_force, Ok(Some(text)) if applicant.key.is_in(&text))
    }

    fn is_full_for(&self, id: &MinionId) -> bool {
        let Some(most) = self.settings.max_minions else {
            return false;
        };
        let is_full = self.presence.count() >= most && !self.presence.contains(id);
        if is_full {
            warn!("turned {id} away: {most} minions are connected (max_minions)");
            self.metrics.shed(Limit::MaxMinions);
        }
        is_full
    }

    async fn decide(&self, applicant: &Applicant) -> Result<Decision, Undecided> {
        let id = &applicant.id;
        if self.is_full_for(id) {
            return Ok(Decision::Full);
        }
        if self.is_accepted(applicant).await {
            return Ok(Decision::Accept);
        }
        for _ in 0..MOST_ATTEMPTS {
            if self.keys.get(KeyState::Rejected, id).await?.is_some() {
                info!("the key of {id} is rejected");
                return Ok(Decision::Reject);
            }
            let stored = StoredKeys {
                accepted: self.keys.get(KeyState::Accepted, id).await?,
                pending: self.keys.get(KeyState::Pending, id).await?,
            };
            let decision = match &stored.accepted {
                Some(accepted) => {
                    self.decide_on_known_id(applicant, &stored, accepted)
                        .await?
                }
                None => self.decide_on_new_id(applicant, &stored).await?,
            };
            if let Some(decision) = decision {
                return Ok(decision);
            }
        }
        Err(Undecided::Contended)
    }

    /// `None` if the id's keys are no longer the `stored` ones.
    async fn decide_on_known_id(
        &self,
        applicant: &Applicant,
        stored: &StoredKeys,
        accepted: &str,
    ) -> Result<Option<Decision>, Undecided> {
        if !applicant.key.is_in(accepted) {
            // A damaged key says nothing against this minion, and a denial would shut it down.
            PublicKey::from_pem(accepted).map_err(|source| Undecided::Damaged {
                place: format!("{}/{}", self.keys.place(KeyState::Accepted), applicant.id),
                source,
            })?;
            return self.deny(applicant, stored).await;
        }
        // The key was pre-seeded while one was pending.
        let edit = if stored.has_other_pending(applicant) {
            KeyEdit::Move {
                from: KeyState::Pending,
                to: KeyState::Denied,
            }
        } else {
            KeyEdit::Remove(KeyState::Pending)
        };
        let is_done = self.edit(applicant, stored, edit).await?;
        Ok(is_done.then_some(Decision::Accept))
    }

    /// `None` if the id's keys are no longer the `stored` ones.
    async fn decide_on_new_id(
        &self,
        applicant: &Applicant,
        stored: &StoredKeys,
    ) -> Result<Option<Decision>, Undecided> {
        let Applicant { id, address, .. } = applicant;
        let is_rival = stored.has_other_pending(applicant);
        let (decision, state) = match self.apply_rules(applicant, !is_rival).await {
            Ruling::Reject => (Decision::Reject, KeyState::Rejected),
            _ if is_rival => return self.deny(applicant, stored).await,
            Ruling::Accept => (Decision::Accept, KeyState::Accepted),
            Ruling::LeaveToOperator => (Decision::Pend, KeyState::Pending),
        };
        let edit = match stored.pending {
            Some(_) if decision == Decision::Pend => None,
            Some(_) => Some(KeyEdit::Move {
                from: KeyState::Pending,
                to: state,
            }),
            None if decision != Decision::Accept && !self.take_room(id, state).await? => {
                return Ok(Some(decision));
            }
            None => Some(KeyEdit::Write(state, applicant.key.to_pem())),
        };
        if let Some(edit) = edit
            && !self.edit(applicant, stored, edit).await?
        {
            return Ok(None);
        }
        info!("the key of {id}, from {address}, is {}", state.name());
        Ok(Some(decision))
    }

    /// If a rule cannot be read, the key waits for an operator.
    async fn apply_rules(&self, applicant: &Applicant, may_accept: bool) -> Ruling {
        let autosign = self.settings.autosign.clone();
        let id = applicant.id.clone();
        let grains = applicant.autosign_grains.clone();
        let ruling = blocking(move || autosign.rule_on(&id, grains.as_ref(), may_accept));
        ruling.await.unwrap_or_else(|error| {
            error!("the key of {} is left pending: {error}", applicant.id);
            Ruling::LeaveToOperator
        })
    }

    async fn deny(
        &self,
        applicant: &Applicant,
        stored: &StoredKeys,
    ) -> Result<Option<Decision>, Undecided> {
        let write = KeyEdit::Write(KeyState::Denied, applicant.key.to_pem());
        if !self.edit(applicant, stored, write).await? {
            return Ok(None);
        }
        let explanation = explain_denied(&*self.keys, self.settings.hash, &applicant.id).await?;
        warn!(
            "denied a key from {}: {}",
            applicant.address,
            explanation.join(" ")
        );
        Ok(Some(Decision::Deny))
    }

    /// Makes `edit` if the id's keys are still the `stored` ones, and tells whether they were.
    async fn edit(
        &self,
        applicant: &Applicant,
        stored: &StoredKeys,
        edit: KeyEdit,
    ) -> Result<bool, KeyError> {
        let transition = Transition::new(&applicant.id, [edit])
            .expecting(KeyState::Rejected, None)
            .expecting(KeyState::Accepted, stored.accepted.as_deref())
            .expecting(KeyState::Pending, stored.pending.as_deref());
        self.keys.transition(transition).await
    }

    /// Counts one more key in `state`, unless that is full. Listing the keys for each new one would
    /// take the square of a new fleet's size. Strangers come one at a time, so no count is lost.
    async fn take_room(&self, id: &MinionId, state: KeyState) -> Result<bool, KeyError> {
        let known = self.counts.lock()[state as usize];
        let (counted_at, count) = match known.filter(|(at, _)| at.elapsed() < RECOUNT) {
            Some(recent) => recent,
            None => (Instant::now(), self.keys.list(state).await?.len()),
        };
        let limit = self.settings.max_pending_keys;
        let has_room = count < limit;
        self.counts.lock()[state as usize] = Some((counted_at, count + usize::from(has_room)));
        if !has_room {
            self.metrics.shed(Limit::PendingKeys);
            let state = state.name();
            warn!("not storing the key of {id}: {limit} keys are {state} (max_pending_keys)");
        }
        Ok(has_room)
    }

    fn announce(&self, applicant: &Applicant, decision: Decision) {
        if !self.settings.fires_auth_events || !self.events.has_listeners() {
            return;
        }
        let (result, act) = match decision {
            Decision::Accept => (true, "accept"),
            Decision::Pend => (true, "pend"),
            Decision::Reject => (false, "reject"),
            Decision::Deny => (false, "denied"),
            Decision::Full => (false, "full"),
        };
        let data = Fields::new()
            .with("result", result)
            .with("act", act)
            .with("id", &applicant.id)
            .with("pub", applicant.key.to_pem().trim_end());
        self.events.fire(Origin::Master, "salt/auth", data);
    }
}

impl StoredKeys {
    fn has_other_pending(&self, applicant: &Applicant) -> bool {
        let pending = self.pending.as_deref();
        pending.is_some_and(|pending| !applicant.key.is_in(pending))
    }
}
