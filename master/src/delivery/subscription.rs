//! One connection's end of a subscription. It asks for probes until it has a name.

use std::net::IpAddr;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use bytes::Bytes;
use salt_rs_model::MinionId;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};
use tracing::warn;

use super::Subscribers;
use super::probe::{Form, Probe, Secret};
use crate::outbox::Inbox;

const LONGEST_PAUSE: Duration = Duration::from_mins(5);
/// The pauses between probes that get no answer.
const PAUSES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_secs(3))
    .with_max_delay(LONGEST_PAUSE)
    .without_max_times();
/// After so many probes with no answer, which take 45 s, the usual forms are taken not to work.
const USUAL_PROBES: u32 = 4;
/// A job that may be for the subscription adds a probe, no sooner than this after the last.
const HURRIED_PAUSE: Duration = Duration::from_secs(10);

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
    last: Instant,
    /// When the next probe is due if no job adds one.
    regular: Instant,
    /// How many regular probes have been sent.
    sent: u32,
    pauses: ExponentialBackoff,
    hurry: watch::Receiver<()>,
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
            last: Instant::now(),
            regular: Instant::now(),
            sent: 0,
            pauses: PAUSES.build(),
            hurry: subscribers.hurry.subscribe(),
        };
        Self {
            subscribers,
            secret,
            address,
            inbox,
            probing: Some(probing),
        }
    }

    /// `None` once the subscription is closed. Nothing is lost if this is dropped before it is done.
    pub(crate) async fn next(&mut self) -> Option<Notice> {
        while let Some(probing) = &mut self.probing
            && let Some(due) = probing.next
        {
            tokio::select! {
                biased;
                queued = self.inbox.next() => return Some(self.take(queued?)),
                () = sleep_until(due) => self.ask_for_probe(),
                _ = probing.hurry.changed() => probing.next = Some(due.min(probing.last + HURRIED_PAUSE)),
            }
        }
        let queued = self.inbox.next().await?;
        Some(self.take(queued))
    }

    fn ask_for_probe(&mut self) {
        let Some(probing) = &mut self.probing else {
            return;
        };
        let is_regular = probing.regular <= Instant::now();
        if is_regular && probing.sent == USUAL_PROBES {
            warn!(
                "the subscriber at {} has not shown which minion it is, and gets no jobs until it does",
                self.address
            );
        }
        probing.next = None;
        let probe = Probe {
            secret: self.secret,
            form: match probing.sent {
                0 => Form::Ping,
                USUAL_PROBES.. if is_regular => Form::ListedEvent,
                _ => Form::Event,
            },
        };
        self.subscribers.queue_probe(self.address, probe);
    }

    fn take(&mut self, queued: Queued) -> Notice {
        match queued {
            Queued::Job(job) => Notice::Send(job),
            Queued::Probe(job) => {
                if let Some(probing) = &mut self.probing {
                    probing.last = Instant::now();
                    if probing.regular <= probing.last {
                        probing.sent += 1;
                        probing.regular =
                            probing.last + probing.pauses.next().unwrap_or(LONGEST_PAUSE);
                    }
                    probing.next = Some(probing.regular);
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
