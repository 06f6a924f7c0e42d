//! The publish port: each connection has its own queue, so a slow one delays no other.

use std::convert::Infallible;
use std::time::Duration;

use bytes::{Buf, Bytes};
use salt_rs_wire::{Transport, publish};

use super::MinionPorts;
use super::connection::{Connection, Disconnection, Step};
use super::limiter::Trust;
use crate::delivery::{Notice, Subscription};

/// How long a subscriber on TCP has to prove by itself who it is, which saves it a probe.
const HELLO_TIME: Duration = Duration::from_secs(1);

impl MinionPorts {
    pub(super) async fn serve_subscriber(
        &self,
        connection: &mut Connection<'_>,
    ) -> Result<Infallible, Disconnection> {
        let is_tcp = self.settings.transport == Transport::Tcp;
        let mut prefix = Bytes::new();
        if is_tcp {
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
        let mut may_say_hello = is_tcp;
        if may_say_hello {
            subscription.probe_after(HELLO_TIME);
        }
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
                    Step::Message(_, hello) if may_say_hello => {
                        may_say_hello = false;
                        self.take_hello(hello, &mut subscription).await;
                    }
                    Step::Message(..) | Step::Subscribe(_) => {}
                },
            }
        }
    }

    /// After a restart, a minion may seal its hello with the old key, and never send another.
    async fn take_hello(&self, hello: Bytes, subscription: &mut Subscription<'_>) {
        match self.verifier.identify(hello).await {
            Some(minion) => {
                let subscribers = self.publisher.subscribers();
                subscribers.name(subscription.secret(), minion.id(), || minion.is_revoked());
            }
            None => subscription.probe_after(Duration::ZERO),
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
