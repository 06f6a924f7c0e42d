//! The checks that every sealed request passes, once, before any handler sees it.

use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use salt_rs_model::MinionId;
use salt_rs_wire::request::{Request, Sealed};
use salt_rs_wire::{PublicKey, WireError, publish};

use super::credentials::Session;
use super::replay::{Freshness, History};
use super::revocation::review;
use crate::state::Master;

/// Only this file can make one, so no handler can forget the checks.
#[derive(Clone)]
pub(crate) struct VerifiedMinion {
    id: MinionId,
    session: Arc<Session>,
}

impl VerifiedMinion {
    pub(crate) fn id(&self) -> &MinionId {
        &self.id
    }

    pub(crate) fn key(&self) -> &PublicKey {
        &self.session.holder
    }

    /// Whether its key has been revoked since it was verified.
    pub(crate) fn is_revoked(&self, master: &Master) -> bool {
        let current = master.credentials.session(&self.id);
        current.is_none_or(|current| current.holder != self.session.holder)
    }
}

/// A request that has passed.
pub(crate) struct Call {
    pub(crate) request: Request,
    minion: Option<VerifiedMinion>,
    /// Whether a repeat would be noticed. In version 2 it is not.
    is_guarded: bool,
    is_repeat: bool,
}

impl Call {
    /// `None` only in version 2, whose file requests name nobody.
    pub(crate) fn minion(&self) -> Option<&VerifiedMinion> {
        self.minion.as_ref()
    }

    /// Whether it was seen before. It is answered again, but must not act twice.
    pub(crate) fn is_repeat(&self) -> bool {
        self.is_repeat
    }

    /// Makes the request's change, and tells whether that succeeded. A repeat changes nothing: it
    /// gets the outcome of the first, and waits for that if need be.
    pub(crate) async fn once(&self, change: impl Future<Output = bool>) -> bool {
        *self.history().has_succeeded.get_or_init(|| change).await
    }

    /// When this was first asked about the request or any repeat of it.
    pub(crate) fn first_seen(&self) -> Instant {
        self.history().first_seen
    }

    fn history(&self) -> Arc<History> {
        match (&self.minion, self.is_guarded) {
            (Some(minion), true) => {
                (minion.session.checks.lock().replay).history(self.request.nonce)
            }
            _ => History::new(),
        }
    }
}

pub(crate) enum Denial {
    /// What a restart or a rotation leads to.
    Routine(&'static str),
    Suspect(String),
}

impl From<WireError> for Denial {
    fn from(error: WireError) -> Self {
        match error {
            WireError::WrongKey => Self::Routine("its key is out of date"),
            _ => Self::Suspect(error.to_string()),
        }
    }
}

/// Opens a sealed request, and checks whose it is. This blocks.
pub(crate) fn authenticate(master: &Master, sealed: &Sealed) -> Result<Call, Denial> {
    let Some(id) = sealed.sender() else {
        return authenticate_version_2(master, sealed);
    };
    let session = (master.credentials.session(id))
        .filter(|session| master.credentials.is_current(session))
        .ok_or(Denial::Routine("it has no session"))?;
    let request = sealed.open(&session.key)?;
    check_key(master, id, &session)?;
    check_token(id, &request, &session)?;
    let is_repeat = check_time(master, id, &request, &session)?;
    let minion = Some(VerifiedMinion {
        id: id.clone(),
        session,
    });
    Ok(Call {
        request,
        minion,
        is_guarded: true,
        is_repeat,
    })
}

/// All minions share the key, and returns and pillar requests have no token. So any accepted minion
/// can send those in another's name, which is why the operator has to allow this version.
fn authenticate_version_2(master: &Master, sealed: &Sealed) -> Result<Call, Denial> {
    let request = sealed.open(master.credentials.shared().key())?;
    let mut minion = None;
    if let Some(id) = &request.id {
        let session = master
            .credentials
            .session(id)
            .ok_or(Denial::Routine("it has no session"))?;
        check_key(master, id, &session)?;
        if request.token.is_some() || !matches!(request.command(), "_return" | "_pillar") {
            check_token(id, &request, &session)?;
        }
        minion = Some(VerifiedMinion {
            id: id.clone(),
            session,
        });
    }
    Ok(Call {
        request,
        minion,
        is_guarded: false,
        is_repeat: false,
    })
}

/// Who a subscriber on TCP is, if it proves that. This blocks.
pub(crate) fn identify(master: &Master, hello: Bytes) -> Option<MinionId> {
    let (id, token) = publish::read_hello(hello, master.credentials.shared().key()).ok()?;
    token
        .is_from(&master.credentials.session(&id)?.holder)
        .then_some(id)
}

/// The file is read each time, so that moving it takes effect at once.
fn check_key(master: &Master, id: &MinionId, session: &Session) -> Result<(), Denial> {
    let text = master.minions.keys().read_accepted(id);
    let text = text.map_err(|error| Denial::Suspect(format!("cannot read the key: {error}")))?;
    if text.is_some() && session.checks.lock().key_file == text {
        return Ok(());
    }
    if text
        .as_deref()
        .is_some_and(|text| session.holder.is_in(text))
    {
        session.checks.lock().key_file = text;
        return Ok(());
    }
    review(master, std::slice::from_ref(id));
    Err(Denial::Suspect(format!(
        "the key that {id} signed in with is no longer accepted"
    )))
}

fn check_token(id: &MinionId, request: &Request, session: &Session) -> Result<(), Denial> {
    let mut checks = session.checks.lock();
    match &request.token {
        Some(token) if checks.token.as_ref() == Some(token) => {}
        Some(token) if token.is_from(&session.holder) => checks.token = Some(token.clone()),
        _ => {
            return Err(Denial::Suspect(format!(
                "its token is not from the key of {id}"
            )));
        }
    }
    Ok(())
}

/// Returns whether the request is a repeat.
fn check_time(
    master: &Master,
    id: &MinionId,
    request: &Request,
    session: &Session,
) -> Result<bool, Denial> {
    let now = jiff::Timestamp::now().as_second();
    let sent_at = request.sent_at.unwrap_or_default();
    let distance = now.abs_diff(sent_at);
    if master
        .settings
        .request_lifetime
        .is_some_and(|most| distance > most.as_secs())
    {
        let why = format!("the clock of {id} is {distance} s from ours, past request_server_ttl");
        return Err(Denial::Suspect(why));
    }
    let mut checks = session.checks.lock();
    match checks.replay.check(request.nonce, sent_at, now) {
        Freshness::New => Ok(false),
        Freshness::Repeat => Ok(true),
        Freshness::Unknowable => {
            // Under a new key nothing from before can be replayed, and the clock is read afresh.
            checks.is_spent = true;
            Err(Denial::Routine(
                "its clock has moved, or its request is an old one",
            ))
        }
    }
}
