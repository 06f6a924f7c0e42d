//! The publish port: each connection has its own queue, so a slow one delays no other.

use std::convert::Infallible;
use std::sync::Arc;

use bytes::Buf;
use salt_rs_wire::{Transport, publish};

use super::limiter::Trust;
use super::peer::{Fault, Peer, Step};
use crate::auth;
use crate::state::Master;

pub(super) async fn serve(peer: &mut Peer<'_>, master: &Arc<Master>) -> Result<Infallible, Fault> {
    let slot = &peer.slot;
    let mut subscription = master
        .subscribers
        .join(slot.number, slot.address, slot.close.clone());
    let mut prefix = bytes::Bytes::new();
    // After a restart a minion may say who it is under the old key, and never again. So on TCP
    // every connection gets every job until it is known.
    if master.settings.transport == Transport::Tcp {
        peer.slot.promote(Trust::Greeted);
        subscription.start();
    }
    let mut may_say_hello = true;
    loop {
        let step = tokio::select! {
            step = peer.next() => step?,
            job = subscription.next() => {
                peer.send(prefix.clone().chain(job.ok_or(Fault::Closed)?)).await?;
                continue;
            }
        };
        match step {
            Step::Send(bytes) => peer.send(bytes).await?,
            Step::Subscribe(topic) if topic.is_empty() => subscription.start(),
            Step::Subscribe(topic) if topic == publish::BROADCAST => {
                prefix = peer.link.topic(publish::BROADCAST);
                subscription.start();
            }
            Step::Subscribe(topic) => subscription.narrow(&topic),
            Step::Message(_, hello) if std::mem::take(&mut may_say_hello) => {
                if let Some(id) = master
                    .blocking(|master| auth::identify(master, hello))
                    .await
                {
                    peer.slot.promote(Trust::Authenticated);
                    subscription.narrow(publish::topic(&id).as_bytes());
                }
            }
            Step::Message(..) | Step::Alive => {}
        }
    }
}
