//! The checks that every sealed request passes, once, before any handler sees it.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use salt_rs_fleet::blocking;
use salt_rs_fleet::keys::KeyError;
use salt_rs_model::{Config, ConfigError, MinionId};
use salt_rs_wire::request::{Request, Sealed};
use salt_rs_wire::{PublicKey, SealKey, WireError};
use tokio::time::Instant;

use super::Revocation;
use crate::sessions::{Freshness, History, Session, Sessions};

/// Up to this size, opening a request takes less time than handing it to another thread.
const OPENED_IN_PLACE_BYTES: usize = 16 << 10;
/// Answers are kept for many minutes, and for every minion.
const KEPT_ANSWER_BYTES: usize = 4 << 10;

#[derive(Clone, Copy)]
pub(crate) struct VerifierSettings {
    /// How far a request's time may be from ours.
    request_lifetime: Option<Duration>,
}

impl VerifierSettings {
    pub(crate) fn from_config(config: &Config) -> Result<Self, ConfigError> {
        let lifetime = config.seconds("request_server_ttl")?;
        Ok(Self {
            request_lifetime: lifetime.filter(|time| !time.is_zero()),
        })
    }
}

/// A minion that has proved who it is. Only this file can make one, so no handler can forget the checks.
#[derive(Clone)]
pub(crate) struct VerifiedMinion {
    id: MinionId,
    session: Arc<Session>,
    sessions: Arc<Sessions>,
}

impl VerifiedMinion {
    pub(crate) fn id(&self) -> &MinionId {
        &self.id
    }

    pub(crate) fn key(&self) -> &PublicKey {
        self.session.holder()
    }

    /// Whether the minion's key has been revoked since it was verified.
    pub(crate) fn is_revoked(&self) -> bool {
        !self.sessions.is_still_held(&self.id, &self.session)
    }
}

/// A request that has passed the checks.
pub(crate) struct VerifiedRequest {
    pub(crate) request: Request,
    minion: Option<VerifiedMinion>,
    /// Whether a repeat would be noticed. In version 2 it is not.
    is_guarded: bool,
    is_repeat: bool,
    /// This is taken before the checks, which may take longer for one request than for the next.
    arrived: Instant,
}

impl VerifiedRequest {
    /// The sender. It is `None` only in version 2, whose file requests name nobody.
    pub(crate) fn minion(&self) -> Option<&VerifiedMinion> {
        self.minion.as_ref()
    }

    /// Whether the request was seen before. It is answered again, but must not act twice.
    pub(crate) fn is_repeat(&self) -> bool {
        self.is_repeat
    }

    /// Makes the request's change. A repeat changes nothing: it gets the outcome of the first, with
    /// `failed_before` as its error, and waits for that if need be.
    pub(crate) async fn once<E>(
        &self,
        change: impl Future<Output = Result<(), E>>,
        failed_before: E,
    ) -> Result<(), E> {
        let without_answer = async { change.await.map(|()| Bytes::new()) };
        self.answer_once(without_answer, failed_before)
            .await
            .map(drop)
    }

    /// Like [`once`](Self::once), for a change that has an answer. A repeat fails if that was large.
    pub(crate) async fn answer_once<E>(
        &self,
        change: impl Future<Output = Result<Bytes, E>>,
        failed_before: E,
    ) -> Result<Bytes, E> {
        let mut own = None;
        let attempt = || async {
            let answer = own.insert(change.await).as_ref().ok()?;
            (answer.len() <= KEPT_ANSWER_BYTES).then(|| answer.clone())
        };
        let kept = self.history().outcome.get_or_init(attempt).await.clone();
        own.unwrap_or_else(|| kept.ok_or(failed_before))
    }

    /// When the request came, or the first of its repeats.
    pub(crate) fn first_seen(&self) -> Instant {
        self.history().first_seen
    }

    fn history(&self) -> Arc<History> {
        match &self.minion {
            Some(minion) if self.is_guarded => {
                minion.session.history(self.request.nonce, self.arrived)
            }
            _ => History::new(self.arrived),
        }
    }
}

/// Why a request does not pass.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Denial {
    #[error("it has no session")]
    NoSession,
    #[error("its key is out of date")]
    OutdatedKey,
    #[error("its clock has moved, or its request is an old one")]
    NotFresh,
    #[error(transparent)]
    Malformed(WireError),
    #[error("cannot read the key: {0}")]
    UnreadableKey(#[from] KeyError),
    #[error("the key that {0} signed in with is no longer accepted")]
    Revoked(MinionId),
    #[error("its token is not from the key of {0}")]
    ForeignToken(MinionId),
    #[error("the clock of {id} is {seconds} s from ours, past request_server_ttl")]
    ClockIsOff { id: MinionId, seconds: u64 },
}

impl Denial {
    /// Whether it is what a restart or a rotation leads to.
    pub(crate) fn is_routine(&self) -> bool {
        matches!(self, Self::NoSession | Self::OutdatedKey | Self::NotFresh)
    }
}

impl From<WireError> for Denial {
    fn from(error: WireError) -> Self {
        match error {
            WireError::WrongKey => Self::OutdatedKey,
            error => Self::Malformed(error),
        }
    }
}

pub(crate) struct Verifier {
    settings: VerifierSettings,
    sessions: Arc<Sessions>,
    revocation: Arc<Revocation>,
}

impl Verifier {
    pub(crate) fn new(
        settings: VerifierSettings,
        sessions: Arc<Sessions>,
        revocation: Arc<Revocation>,
    ) -> Self {
        Self {
            settings,
            sessions,
            revocation,
        }
    }

    /// Opens a sealed request, and checks whose it is.
    pub(crate) async fn verify(&self, sealed: Sealed) -> Result<VerifiedRequest, Denial> {
        let arrived = Instant::now();
        let Some(id) = sealed.sender().cloned() else {
            return self.verify_version_2(sealed, arrived).await;
        };
        let session = self.sessions.get(&id);
        let session = session.filter(|session| self.sessions.is_current(session));
        let session = session.ok_or(Denial::NoSession)?;
        let request = open(sealed, session.key()).await?;
        let minion = self.check_key(id, session).await?;
        check_token(&minion, &request)?;
        Ok(VerifiedRequest {
            is_repeat: self.check_time(&minion, &request)?,
            is_guarded: true,
            minion: Some(minion),
            request,
            arrived,
        })
    }

    /// All minions share the key, and returns and pillar requests have no token. So any accepted minion
    /// can send those in another's name, which is why the operator has to allow this version.
    async fn verify_version_2(
        &self,
        sealed: Sealed,
        arrived: Instant,
    ) -> Result<VerifiedRequest, Denial> {
        let request = open(sealed, self.sessions.shared().key()).await?;
        let mut minion = None;
        if let Some(id) = &request.id {
            let session = self.sessions.get(id).ok_or(Denial::NoSession)?;
            let named = self.check_key(id.clone(), session).await?;
            if request.token.is_some() || !matches!(request.command(), "_return" | "_pillar") {
                check_token(&named, &request)?;
            }
            minion = Some(named);
        }
        Ok(VerifiedRequest {
            request,
            minion,
            is_guarded: false,
            is_repeat: false,
            arrived,
        })
    }

    /// The key is read for each request, so that removing it takes effect at once.
    async fn check_key(
        &self,
        id: MinionId,
        session: Arc<Session>,
    ) -> Result<VerifiedMinion, Denial> {
        if !self.revocation.confirm(&id, &session).await? {
            return Err(Denial::Revoked(id));
        }
        Ok(VerifiedMinion {
            id,
            session,
            sessions: self.sessions.clone(),
        })
    }

    /// Returns whether the request is a repeat.
    fn check_time(&self, minion: &VerifiedMinion, request: &Request) -> Result<bool, Denial> {
        let now = jiff::Timestamp::now().as_second();
        let sent_at = request.sent_at.unwrap_or_default();
        let seconds = now.abs_diff(sent_at);
        let lifetime = self.settings.request_lifetime;
        if lifetime.is_some_and(|most| seconds > most.as_secs()) {
            let id = minion.id.clone();
            return Err(Denial::ClockIsOff { id, seconds });
        }
        match minion.session.check_freshness(request.nonce, sent_at, now) {
            Freshness::New => Ok(false),
            Freshness::Repeat => Ok(true),
            Freshness::Unknowable => Err(Denial::NotFresh),
        }
    }
}

async fn open(sealed: Sealed, key: &SealKey) -> Result<Request, WireError> {
    if sealed.bytes() <= OPENED_IN_PLACE_BYTES {
        return sealed.open(key);
    }
    let key = key.clone();
    blocking(move || sealed.open(&key)).await
}

fn check_token(minion: &VerifiedMinion, request: &Request) -> Result<(), Denial> {
    match &request.token {
        Some(token) if minion.session.has_made(token) => Ok(()),
        _ => Err(Denial::ForeignToken(minion.id.clone())),
    }
}
