//! The request port: one request at a time on each connection, and every one is answered.

use std::convert::Infallible;
use std::sync::Arc;

use bytes::Bytes;
use salt_rs_wire::request::Envelope;
use tracing::{debug, warn};

use super::gate::Standing;
use super::peer::{Fault, Peer, Step};
use crate::auth::{self, Denial};
use crate::metrics::Fault as Failure;
use crate::presence::Attendance;
use crate::serve;
use crate::state::Master;

pub(super) async fn serve(peer: &mut Peer<'_>, master: &Arc<Master>) -> Result<Infallible, Fault> {
    let pass = &peer.pass;
    let mut attendance = master
        .presence
        .attend(pass.number, pass.address, pass.close.clone());
    loop {
        match peer.next().await? {
            Step::Message(route, body) => {
                let answer = answer(body, peer, &mut attendance, master).await?;
                peer.send(peer.link.answer(&route, &answer)).await?;
            }
            Step::Send(bytes) => peer.send(bytes).await?,
            Step::Alive => attendance.answered_heartbeat(),
            Step::Subscribe(_) => {}
        }
    }
}

async fn answer(
    body: Bytes,
    peer: &Peer<'_>,
    attendance: &mut Attendance<'_>,
    master: &Arc<Master>,
) -> Result<Vec<u8>, Fault> {
    let (address, least) = (peer.pass.address, master.settings.least_version);
    let sealed = match Envelope::read(body) {
        Err(error) => {
            warn!("refused a request from {address}: {error}");
            master.metrics.fail(Failure::Request);
            return Ok(Envelope::unreadable(&error));
        }
        Ok((_, Envelope::Clear)) => {
            warn!("refused a command from {address}: only _auth may come in the clear");
            master.metrics.fail(Failure::Request);
            return Ok(Envelope::unknown_command());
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
            return Ok(Envelope::bad_load());
        }
        Ok((_, Envelope::SignIn(offer))) => {
            return auth::sign_in(master, offer, address)
                .await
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
                peer.pass.promote(Standing::Authenticated);
                attendance.heard_from(minion.id());
            }
            Ok(serve::answer(master, call).await)
        }
        Err(Denial::Routine(why)) => {
            debug!("asked {address} to sign in again: {why}");
            Ok(Envelope::bad_load())
        }
        Err(Denial::Suspect(why)) => {
            warn!("refused a request from {address}: {why}");
            master.metrics.fail(Failure::Request);
            Ok(Envelope::bad_load())
        }
    }
}
