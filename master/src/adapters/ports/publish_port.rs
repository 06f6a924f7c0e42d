//! The publish port: each connection has its own queue, so a slow one delays no other.

use std::convert::Infallible;

use bytes::{Buf, Bytes};
use salt_rs_wire::{Transport, publish};

use super::MinionPorts;
use super::connection::{Connection, Disconnection, Step};
use super::limiter::Trust;
use crate::delivery::Notice;

impl MinionPorts {
    pub(super) async fn serve_subscriber(
        &self,
        connection: &mut Connection<'_>,
    ) -> Result<Infallible, Disconnection> {
        let mut prefix = Bytes::new();
        if self.settings.transport == Transport::Tcp {
            connection.slot.promote(Trust::Greeted);
        } else {
            prefix = wait_for_subscription(connection).await?;
        }
        let slot = &connection.slot;
        let mut presence = self
            .presence
            .track(slot.number, slot.address, slot.close.clone());
        let subscribers = self.publisher.subscribers();
        let mut subscription = subscribers.join(slot.address, slot.close.clone());
        loop {
            tokio::select! {
                notice = subscription.next() => match notice.ok_or(Disconnection::Closed)? {
                    Notice::Send(job) => connection.send(prefix.clone().chain(job)).await?,
                    Notice::Named(id) => {
                        connection.slot.promote(Trust::Authenticated);
                        presence.heard_from(&id);
                    }
                },
                step = connection.next() => match step? {
                    Step::Send(bytes) => connection.send(bytes).await?,
                    Step::Alive => presence.answered_heartbeat(),
                    // A hello on TCP names a minion, but anyone who has seen one can send it again.
                    Step::Message(..) | Step::Subscribe(_) => {}
                },
            }
        }
    }
}

/// Returns what must come before each job for a subscriber on ZeroMQ to take it.
///
/// With `zmq_filtering` a minion also subscribes to a topic of its own. Anyone can claim one, so that is ignored.
async fn wait_for_subscription(connection: &mut Connection<'_>) -> Result<Bytes, Disconnection> {
    loop {
        match connection.next().await? {
            Step::Subscribe(topic) if topic.is_empty() => return Ok(Bytes::new()),
            Step::Subscribe(topic) if topic == publish::BROADCAST => {
                return Ok(connection.link.topic(publish::BROADCAST));
            }
            Step::Send(bytes) => connection.send(bytes).await?,
            Step::Subscribe(_) | Step::Message(..) | Step::Alive => {}
        }
    }
}
