//! The one place where a handler's outcome becomes Salt's answer.
//!
//! Salt's protocol has no errors. So each failure gets the answer that its caller takes for one: a
//! sealed `False`, or `bad load`, on which a minion signs in again, retries, and then fails its job.

use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use salt_rs_cache::CacheError;
use salt_rs_fleet::{FleetError, blocking};
use salt_rs_model::{Pack, Packed};
use salt_rs_wire::request::Envelope;
use salt_rs_wire::{PublicKey, WireError};
use tokio::sync::Semaphore;
use tracing::{debug, error, warn};

use crate::auth::{RevokeError, VerifiedRequest};
use crate::files::{FileError, UploadError};
use crate::jobs::store::JobStoreError;
use crate::pillar::NoPillar;
use crate::sessions::Sessions;

/// Up to this size, sealing an answer takes less time than handing it to another thread.
const SEALED_IN_PLACE_BYTES: usize = 16 << 10;

/// Sealing makes copies, and more threads than cores would only hold more of those at once.
static LARGE_SEALS: LazyLock<Semaphore> =
    LazyLock::new(|| Semaphore::new(std::thread::available_parallelism().map_or(1, usize::from)));

/// A handler's answer, before it is sealed.
pub(super) enum Reply {
    /// Any value, encoded.
    Msgpack(Bytes),
    /// A pillar, which is signed, and sealed for the holder of this key alone.
    Pillar(Packed, PublicKey),
}

impl Reply {
    pub(super) fn of(value: impl Pack) -> Self {
        Self::Msgpack(value.to_msgpack().into())
    }
}

/// Why a request that has passed screening is not carried out.
#[derive(Debug, thiserror::Error)]
pub(super) enum RequestError {
    #[error("salt-rs does not serve it")]
    NotServed,
    #[error("it lacks {0}")]
    Incomplete(&'static str),
    #[error("it repeats a request that failed")]
    FailedBefore,
    #[error(transparent)]
    Pillar(#[from] NoPillar),
    #[error(transparent)]
    PillarSealing(WireError),
    #[error(transparent)]
    Return(#[from] JobStoreError),
    #[error(transparent)]
    MineChange(CacheError),
    #[error(transparent)]
    MineQuery(FleetError),
    #[error(transparent)]
    Revoke(#[from] RevokeError),
    #[error(transparent)]
    Files(#[from] FileError),
    #[error(transparent)]
    Upload(#[from] UploadError),
    #[error(transparent)]
    Peer(FleetError),
}

pub(super) async fn seal(
    outcome: Result<Reply, RequestError>,
    verified: Arc<VerifiedRequest>,
    sessions: &Arc<Sessions>,
) -> Vec<u8> {
    let sealed = match outcome {
        Ok(reply) => seal_reply(reply, verified.clone(), sessions).await,
        Err(error) => Err(error),
    };
    sealed.unwrap_or_else(|error| {
        log(&error, &verified);
        if takes_false_for_failure(&error, &verified) {
            verified.request.answer(false)
        } else {
            Envelope::bad_load()
        }
    })
}

async fn seal_reply(
    reply: Reply,
    verified: Arc<VerifiedRequest>,
    sessions: &Arc<Sessions>,
) -> Result<Vec<u8>, RequestError> {
    match reply {
        Reply::Msgpack(value) if value.len() <= SEALED_IN_PLACE_BYTES => {
            Ok(verified.request.answer(Encoded(value)))
        }
        Reply::Msgpack(value) => {
            let _turn = LARGE_SEALS.acquire().await;
            Ok(blocking(move || verified.request.answer(Encoded(value))).await)
        }
        Reply::Pillar(pillar, holder) => {
            let sessions = sessions.clone();
            let seal = move || {
                verified
                    .request
                    .answer_with_pillar(pillar, &sessions.identity().key, &holder)
            };
            blocking(seal).await.map_err(RequestError::PillarSealing)
        }
    }
}

/// No failure is answered with an empty value, which would pass for an empty folder, the end of a file,
/// or a load balancer's empty list of servers.
fn takes_false_for_failure(error: &RequestError, verified: &VerifiedRequest) -> bool {
    match (verified.request.command(), error) {
        (
            "_mine" | "_mine_delete" | "_mine_flush",
            RequestError::Incomplete(_) | RequestError::NotServed,
        ) => true,
        // A Python minion takes any sealed answer for success, and tries again with a new nonce.
        // Only ours repeats a request, and reads the answer.
        ("_mine" | "_mine_delete" | "_mine_flush", _) => verified.is_repeat(),
        ("_file_recv", _) => true,
        // These callers would hand on `False` as a result or as the silence of all peers, or take it for success.
        ("minion_pub" | "minion_publish" | "pub_ret" | "minion_runner" | "revoke_auth", _) => false,
        (_, error) => matches!(error, RequestError::NotServed),
    }
}

fn log(error: &RequestError, verified: &VerifiedRequest) {
    let sender = verified
        .minion()
        .map_or("a minion", |minion| minion.id().as_str());
    let command = verified.request.command();
    match error {
        RequestError::NotServed => {
            warn!("{sender} sent the command '{command:.40}', which salt-rs does not serve")
        }
        RequestError::Incomplete(_) => warn!("refused {command} from {sender}: {error}"),
        RequestError::FailedBefore | RequestError::Pillar(_) => {
            debug!("refused {command} from {sender}: {error}")
        }
        RequestError::PillarSealing(_) => error!("cannot seal the pillar of {sender}: {error}"),
        RequestError::Return(_) => error!("cannot store a return from {sender}: {error}"),
        RequestError::MineChange(_) => error!("cannot change the mine of {sender}: {error}"),
        RequestError::MineQuery(_) => error!("cannot read the mine for {sender}: {error}"),
        RequestError::Revoke(RevokeError::NotAllowed) => {
            warn!("{sender} asked to revoke its key, and {error}")
        }
        RequestError::Revoke(_) => error!("cannot delete the key of {sender}: {error}"),
        RequestError::Upload(_) => warn!("refused a file from {sender}: {error}"),
        RequestError::Peer(_) => error!("cannot carry out {command} for {sender}: {error}"),
        RequestError::Files(_) => error!("cannot serve files: {error}"),
    }
}

/// A value that is msgpack already.
struct Encoded(Bytes);

impl Pack for Encoded {
    fn pack_into(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.0);
    }
}
