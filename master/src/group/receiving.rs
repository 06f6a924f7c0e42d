//! Reading the other masters' envelopes from the log.

use std::time::Duration;

use salt_rs_fleet::group::Entries;
use tokio::time::{Instant, sleep};
use tracing::warn;

use super::messages::{Envelope, LOG, MemberId, Message};
use super::{HEARTBEAT, Membership, Standing};

const RETRY_PAUSE: Duration = Duration::from_millis(50);

impl Membership {
    /// Hands `take` each message that is meant for this master, with its sender, in order and once.
    pub(crate) async fn keep_receiving(&self, take: impl Fn(MemberId, Message)) {
        let group = &self.uses.group;
        let wait_for_store = async || {
            sleep(RETRY_PAUSE).await;
            group.is_up().await;
        };
        let mut cursor = loop {
            match group.end_of(LOG).await {
                Ok(cursor) => break cursor,
                Err(_) => wait_for_store().await,
            }
        };
        loop {
            match group.read::<Envelope>(&mut cursor, HEARTBEAT).await {
                Ok(Entries::Next(envelopes)) => {
                    // The answer to a call says whether the store may lack something of this master's.
                    if envelopes
                        .iter()
                        .any(|it| self.members.lock().is_new_call(it))
                    {
                        let _ = group.confirmed_disruptions().await;
                    }
                    envelopes.into_iter().for_each(|it| self.open(it, &take));
                }
                // The numbers of the envelopes show whose were lost.
                Ok(Entries::None | Entries::Gap) => {}
                Err(_) => wait_for_store().await,
            }
        }
    }

    /// Two masters under one name would hide each other's silence.
    fn give_way_to_namesake(&self, other: &str) {
        let mut name = self.name.lock();
        if *name == other {
            *name = format!("{other}~{:04x}", self.id.0 as u16);
            warn!("another master has this host name and port, so this one is now {name}");
        }
    }

    fn open(&self, envelope: Envelope, take: impl Fn(MemberId, Message)) {
        let from = envelope.from;
        let is_older = envelope.clock > self.clock();
        let status = &envelope.status;
        let name = status.name.clone();
        let standing = if status.is_stopping && !status.has_backlog {
            Standing::Stopped
        } else {
            Standing::Running
        };
        if from == self.id {
            return;
        }
        let known = self.members.lock().arrivals.len();
        let messages = self.members.lock().hear(envelope, Instant::now());
        // It may be waiting to be named, or for the list of minions.
        self.has_news.notify_one();
        let Some(messages) = messages else { return };
        if is_older {
            self.give_way_to_namesake(&name);
        }
        if let Some(roll) = &mut *self.roll() {
            roll.note(&name, standing);
        }
        if self.members.lock().arrivals.len() > known {
            self.has_arrivals.notify_one();
        }
        for message in messages {
            match &message {
                Message::Relay(relay) if relay.to != self.id => {}
                Message::NotSent { to, .. } if *to != self.id => {}
                _ => take(from, message),
            }
        }
    }
}
