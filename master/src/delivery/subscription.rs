//! One connection's end of a subscription. It asks for probes until it has a name.

use std::net::IpAddr;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use bytes::Bytes;
use salt_rs_model::MinionId;
use tokio::time::{Instant, sleep_until};
use tracing::warn;

use super::Subscribers;
use super::probe::{Probe, Secret};
use crate::outbox::Inbox;

/// The pauses between probes that get no answer.
const PAUSES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_secs(3))
    .with_max_delay(Duration::from_mins(5))
    .without_max_times();
/// After so many probes with no answer, which take 45 s, the subscription is logged.
const PROBES_BEFORE_WARNING: u32 = 4;

pub(super) enum Queued {
    Job(Bytes),
    Probe(Bytes),
    Name(MinionId),
}

/// What the connection of a subscription is to do next.
pub(crate) enum Notice {
    Send(Bytes),
    /// The other end has turned out to be this minion.
    Named(MinionId),
}

pub(crate) struct Subscription<'a> {
    subscribers: &'a Subscribers,
    secret: Secret,
    address: IpAddr,
    inbox: Inbox<Queued>,
    /// `None` once it has a name.
    probing: Option<Probing>,
}

struct Probing {
    /// `None` while a probe waits to be signed.
    next: Option<Instant>,
    sent: u32,
    pauses: ExponentialBackoff,
}

impl<'a> Subscription<'a> {
    pub(super) fn new(
        subscribers: &'a Subscribers,
        secret: Secret,
        address: IpAddr,
        inbox: Inbox<Queued>,
    ) -> Self {
        let probing = Probing {
            next: Some(Instant::now()),
            sent: 0,
            pauses: PAUSES.build(),
        };
        Self {
            subscribers,
            secret,
            address,
            inbox,
            probing: Some(probing),
        }
    }

    /// What [`Subscribers::name`] knows it by.
    pub(crate) fn secret(&self) -> Secret {
        self.secret
    }

    /// Moves the next probe to `delay` from now. The first is otherwise sent at once.
    pub(crate) fn probe_after(&mut self, delay: Duration) {
        if let Some(next) = self
            .probing
            .as_mut()
            .and_then(|probing| probing.next.as_mut())
        {
            *next = Instant::now() + delay;
        }
    }

    /// `None` once the subscription is closed. Nothing is lost if this is dropped before it is done.
    pub(crate) async fn next(&mut self) -> Option<Notice> {
        if let Some(due) = self.probing.as_ref().and_then(|probing| probing.next) {
            tokio::select! {
                biased;
                queued = self.inbox.next() => return Some(self.take(queued?)),
                () = sleep_until(due) => self.ask_for_probe(),
            }
        }
        let queued = self.inbox.next().await?;
        Some(self.take(queued))
    }

    fn ask_for_probe(&mut self) {
        let Some(probing) = &mut self.probing else {
            return;
        };
        if probing.sent == PROBES_BEFORE_WARNING {
            warn!(
                "the subscriber at {} has not shown which minion it is, and gets no jobs until it does",
                self.address
            );
        }
        probing.next = None;
        let probe = Probe {
            secret: self.secret,
            is_repeat: probing.sent > 0,
        };
        self.subscribers.queue_probe(self.address, probe);
    }

    fn take(&mut self, queued: Queued) -> Notice {
        match queued {
            Queued::Job(job) => Notice::Send(job),
            Queued::Probe(job) => {
                if let Some(probing) = &mut self.probing {
                    probing.sent += 1;
                    probing.next = probing.pauses.next().map(|pause| Instant::now() + pause);
                }
                Notice::Send(job)
            }
            Queued::Name(id) => {
                self.probing = None;
                Notice::Named(id)
            }
        }
    }
}

impl Drop for Subscription<'_> {
    fn drop(&mut self) {
        self.subscribers.leave(self.secret);
    }
}
