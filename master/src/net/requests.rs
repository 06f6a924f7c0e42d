//! The request port. A connection's requests are answered in turn, except for those that may wait long.

use std::convert::Infallible;
use std::sync::Arc;

use bytes::Bytes;
use salt_rs_wire::Route;
use salt_rs_wire::request::Envelope;
use tokio::task::JoinSet;
use tracing::{debug, warn};

use super::limiter::Trust;
use super::peer::{Fault, Peer, Step};
use crate::auth::{self, Call, Denial};
use crate::metrics::Fault as Failure;
use crate::presence::ConnectionPresence;
use crate::serve;
use crate::state::Master;

/// With so many requests waiting, no more is read from their connection.
const MOST_WAITING: usize = 8;

/// Requests that wait while their connection is still read. So they are dropped when their minion
/// leaves, and on TCP, where it keeps the connection, they meet its repeats.
type Waiting = JoinSet<(Route, Vec<u8>)>;

enum Screened {
    Answered(Vec<u8>),
    Passed(Call),
}

pub(super) async fn serve(peer: &mut Peer<'_>, master: &Arc<Master>) -> Result<Infallible, Fault> {
    let mut waiting = Waiting::new();
    let Err(fault) = converse(peer, master, &mut waiting).await;
    // A master that is stopping still answers what it has taken.
    while peer.slot.close.is_cancelled()
        && let Some(Ok((route, answer))) = waiting.join_next().await
    {
        peer.send(peer.link.answer(&route, &answer)).await?;
    }
    Err(fault)
}

async fn converse(
    peer: &mut Peer<'_>,
    master: &Arc<Master>,
    waiting: &mut Waiting,
) -> Result<Infallible, Fault> {
    let slot = &peer.slot;
    let mut presence = master
        .presence
        .attend(slot.number, slot.address, slot.close.clone());
    loop {
        let has_room = waiting.len() < MOST_WAITING;
        let step = tokio::select! {
            biased;
            Some(ended) = waiting.join_next() => {
                let (route, answer) = ended.map_err(|_| Fault::Closed)?;
                peer.send(peer.link.answer(&route, &answer)).await?;
                continue;
            }
            step = peer.next(), if has_room => step?,
        };
        match step {
            Step::Message(route, body) => {
                let answer = match screen(body, peer, &mut presence, master).await? {
                    Screened::Answered(answer) => answer,
                    Screened::Passed(call) if serve::may_wait(&call) => {
                        let master = master.clone();
                        waiting.spawn(async move { (route, serve::answer(&master, call).await) });
                        continue;
                    }
                    Screened::Passed(call) => Box::pin(serve::answer(master, call)).await,
                };
                peer.send(peer.link.answer(&route, &answer)).await?;
            }
            Step::Send(bytes) => peer.send(bytes).await?,
            Step::Alive => presence.answered_heartbeat(),
            Step::Subscribe(_) => {}
        }
    }
}

/// Answers a sign-in, and any request that does not pass.
async fn screen(
    body: Bytes,
    peer: &Peer<'_>,
    presence: &mut ConnectionPresence<'_>,
    master: &Arc<Master>,
) -> Result<Screened, Fault> {
    let address = peer.slot.address;
    let least = master.settings.least_version;
    let sealed = match Envelope::read(body) {
        Err(error) => {
            warn!("refused a request from {address}: {error}");
            master.metrics.fail(Failure::Request);
            return Ok(Screened::Answered(Envelope::unreadable(&error)));
        }
        Ok((_, Envelope::Clear)) => {
            warn!("refused a command from {address}: only _auth may come in the clear");
            master.metrics.fail(Failure::Request);
            return Ok(Screened::Answered(Envelope::unknown_command()));
        }
        Ok((version, envelope)) if version < least => {
            let id = match &envelope {
                Envelope::SignIn(offer) => offer.id.as_ref(),
                _ => None,
            };
            warn!(
                "refused a request from {} at {address}: it is of protocol version {version}, and \
                 minimum_auth_version is {least}. Upgrade that minion, or lower the setting",
                id.map_or("a minion", |id| id.as_str())
            );
            master.metrics.fail(Failure::Request);
            return Ok(Screened::Answered(Envelope::bad_load()));
        }
        Ok((_, Envelope::SignIn(offer))) => {
            return auth::sign_in(master, offer, address)
                .await
                .map(Screened::Answered)
                .ok_or(Fault::Overloaded);
        }
        Ok((_, Envelope::Sealed(sealed))) => sealed,
    };
    match master
        .blocking(move |master| auth::authenticate(master, &sealed))
        .await
    {
        Ok(call) => {
            // Anyone who saw a request can send it again, from anywhere.
            if let Some(minion) = call.minion().filter(|_| !call.is_repeat()) {
                peer.slot.promote(Trust::Authenticated);
                presence.heard_from(minion.id());
            }
            Ok(Screened::Passed(call))
        }
        Err(Denial::Routine(why)) => {
            debug!("asked {address} to sign in again: {why}");
            Ok(Screened::Answered(Envelope::bad_load()))
        }
        Err(Denial::Suspect(why)) => {
            warn!("refused a request from {address}: {why}");
            master.metrics.fail(Failure::Request);
            Ok(Screened::Answered(Envelope::bad_load()))
        }
    }
}
