//! The connections on the publish port, and the queue of each.

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use parking_lot::Mutex;
use salt_rs_model::MinionId;
use salt_rs_wire::publish;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tracing::warn;

use crate::metrics::{Limit, Metrics};
use crate::outbox::{Inbox, Outbox, outbox};

/// How far a subscriber may fall behind. All that do share the same bytes.
const BACKLOG_BYTES: usize = 32 << 20;

pub(crate) struct Subscribers {
    /// Those that are sent jobs, by the number of their connection.
    started: Mutex<HashMap<u64, Subscriber>>,
    arrivals: AtomicU64,
    metrics: Arc<Metrics>,
}

#[derive(Clone)]
struct Subscriber {
    outbox: Outbox<Bytes>,
    address: IpAddr,
    /// When the subscriber started to get jobs.
    since: Instant,
    /// The [`publish::topic`] of the one minion that it wants jobs for. Anyone can claim one.
    topic: Option<Bytes>,
    close: CancellationToken,
}

pub(crate) struct Subscription<'a> {
    subscribers: &'a Subscribers,
    number: u64,
    subscriber: Subscriber,
    inbox: Inbox<Bytes>,
    has_started: bool,
}

impl Subscribers {
    pub(super) fn new(metrics: Arc<Metrics>) -> Self {
        Self {
            started: Mutex::default(),
            arrivals: AtomicU64::new(0),
            metrics,
        }
    }

    /// A subscription for the connection with this number. It gets no job until it is started.
    pub(crate) fn join(
        &self,
        number: u64,
        address: IpAddr,
        close: CancellationToken,
    ) -> Subscription<'_> {
        let (outbox, inbox) = outbox(BACKLOG_BYTES, close.clone());
        let subscriber = Subscriber {
            outbox,
            address,
            since: Instant::now(),
            topic: None,
            close,
        };
        Subscription {
            subscribers: self,
            number,
            subscriber,
            inbox,
            has_started: false,
        }
    }

    pub(crate) fn count(&self) -> usize {
        self.started.lock().len()
    }

    pub(crate) fn longest_backlog(&self) -> usize {
        let started = self.started.lock();
        let backlogs = started.values().map(|subscriber| subscriber.outbox.bytes());
        backlogs.max().unwrap_or(0)
    }

    /// How many subscriptions have ever started.
    pub(crate) fn arrivals(&self) -> u64 {
        self.arrivals.load(Ordering::Relaxed)
    }

    /// The addresses of the subscriptions that have started since `time`.
    pub(crate) fn addresses_of_those_since(&self, time: Instant) -> HashSet<IpAddr> {
        let started = self.started.lock();
        let later = started.values().filter(|one| one.since >= time);
        later.map(|one| one.address).collect()
    }

    pub(super) fn any_has_a_name(&self) -> bool {
        self.started
            .lock()
            .values()
            .any(|subscriber| subscriber.topic.is_some())
    }

    /// Queues `whole` for those that have not said who they are, and its own form for each of `audience` that has.
    pub(super) fn send<'a>(
        &self,
        whole: &Bytes,
        mut audience: impl Iterator<Item = (&'a MinionId, &'a Bytes)>,
    ) {
        let mut by_topic: Option<HashMap<Bytes, _>> = None;
        self.started.lock().retain(|_, subscriber| {
            let job = (subscriber.topic.as_ref()).map_or(Some(whole), |topic| {
                let all = || {
                    audience
                        .by_ref()
                        .map(|(id, job)| (publish::topic(id).into(), job))
                        .collect()
                };
                by_topic.get_or_insert_with(all).get(topic).copied()
            });
            let Some(job) = job.filter(|_| !subscriber.close.is_cancelled()) else {
                return true;
            };
            let is_queued = subscriber.outbox.send(job.clone(), job.len());
            if !is_queued {
                self.metrics.shed(Limit::SubscriberBacklog);
                let address = subscriber.address;
                let limit = BACKLOG_BYTES >> 20;
                warn!(
                    "dropped a subscriber at {address}: it is more than {limit} MiB of jobs behind"
                );
            }
            is_queued
        });
    }

    pub(crate) fn disconnect(&self, ids: &[MinionId]) {
        let topics = topics_of(ids);
        for subscriber in self.started.lock().values() {
            if subscriber
                .topic
                .as_ref()
                .is_some_and(|topic| topics.contains(topic))
            {
                subscriber.close.cancel();
            }
        }
    }
}

fn topics_of(ids: &[MinionId]) -> HashSet<Bytes> {
    ids.iter().map(|id| publish::topic(id).into()).collect()
}

impl Subscription<'_> {
    pub(crate) fn start(&mut self) {
        if !std::mem::replace(&mut self.has_started, true) {
            self.subscriber.since = Instant::now();
            (self.subscribers.started.lock()).insert(self.number, self.subscriber.clone());
            self.subscribers.arrivals.fetch_add(1, Ordering::Relaxed);
        }
    }

    /// Limits the subscription to the jobs of the minion that has this topic.
    pub(crate) fn narrow(&mut self, topic: &[u8]) {
        // A syndic subscribes to a word, and wants the jobs of many.
        if topic.iter().all(u8::is_ascii_hexdigit) {
            self.subscriber.topic = Some(Bytes::copy_from_slice(topic));
            if let Some(started) = self.subscribers.started.lock().get_mut(&self.number) {
                started.topic = self.subscriber.topic.clone();
            }
        }
    }

    pub(crate) async fn next(&mut self) -> Option<Bytes> {
        self.inbox.next().await
    }
}

impl Drop for Subscription<'_> {
    fn drop(&mut self) {
        self.subscribers.started.lock().remove(&self.number);
    }
}
