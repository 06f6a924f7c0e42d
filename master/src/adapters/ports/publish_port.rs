//! The publish port: each connection has its own queue, so a slow one delays no other.

use std::convert::Infallible;

use bytes::{Buf, Bytes};
use salt_rs_wire::{Transport, publish};

use super::MinionPorts;
use super::connection::{Connection, Disconnection, Step};
use super::limiter::Trust;

impl MinionPorts {
    pub(super) async fn serve_subscriber(
        &self,
        connection: &mut Connection<'_>,
    ) -> Result<Infallible, Disconnection> {
        let slot = &connection.slot;
        let subscribers = self.publisher.subscribers();
        let mut subscription = subscribers.join(slot.number, slot.address, slot.close.clone());
        let mut prefix = Bytes::new();
        // After a restart a minion may say who it is under the old key, and never again. So on TCP
        // every connection gets every job until it is known.
        if self.settings.transport == Transport::Tcp {
            connection.slot.promote(Trust::Greeted);
            subscription.start();
        }
        let mut may_say_hello = true;
        loop {
            let step = tokio::select! {
                step = connection.next() => step?,
                job = subscription.next() => {
                    let job = job.ok_or(Disconnection::Closed)?;
                    connection.send(prefix.clone().chain(job)).await?;
                    continue;
                }
            };
            match step {
                Step::Send(bytes) => connection.send(bytes).await?,
                Step::Subscribe(topic) if topic.is_empty() => subscription.start(),
                Step::Subscribe(topic) if topic == publish::BROADCAST => {
                    prefix = connection.link.topic(publish::BROADCAST);
                    subscription.start();
                }
                Step::Subscribe(topic) => subscription.narrow(&topic),
                Step::Message(_, hello) if may_say_hello => {
                    may_say_hello = false;
                    if let Some(id) = self.verifier.identify(hello).await {
                        connection.slot.promote(Trust::Authenticated);
                        subscription.narrow(publish::topic(&id).as_bytes());
                    }
                }
                Step::Message(..) | Step::Alive => {}
            }
        }
    }
}
