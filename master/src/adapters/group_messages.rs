//! What the other masters of the group say, turned into calls on the services.

use std::sync::Arc;

use tokio::sync::mpsc;

use crate::events::Events;
use crate::group::{Membership, Message};
use crate::jobs::Jobs;
use crate::minion_data::MinionData;

pub(crate) struct GroupMessages {
    pub(crate) membership: Arc<Membership>,
    pub(crate) jobs: Arc<Jobs>,
    pub(crate) data: Arc<MinionData>,
    pub(crate) events: Arc<Events>,
}

impl GroupMessages {
    pub(crate) async fn serve(self) {
        // Jobs are sent on in their order, and hold up no return. One that waits past its deadline is
        // refused at once, so this queue stays short.
        let (relay, mut relays) = mpsc::unbounded_channel();
        let relaying = async {
            while let Some((from, job)) = relays.recv().await {
                self.jobs.take_relay(from, job).await;
            }
        };
        let receiving = self
            .membership
            .keep_receiving(|from, message| match message {
                Message::Event(event) => self.events.take_in(&event),
                Message::Relay(job) => _ = relay.send((from, job)),
                Message::NotSent { jid, ids, .. } => self.jobs.take_not_sent(from, &jid, ids),
                Message::Return(relayed) => self.jobs.take_relayed_return(relayed),
                Message::Clearing(what, ids) => self.data.expect_clearing(what, &ids),
            });
        tokio::join!(relaying, receiving);
    }
}
