//! The subscriptions on the publish port, and whose each one is. One that has no name gets only probes.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use salt_rs_model::MinionId;
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;
use tracing::warn;

use super::probe::{Probe, ProbeQueue, Secret};
use super::subscription::{Queued, Subscription};
use crate::metrics::{Limit, Metrics};
use crate::outbox::{Outbox, outbox};

/// How far a subscriber may fall behind. All that do share the same bytes.
const BACKLOG_BYTES: usize = 32 << 20;

/// A point in the order in which subscriptions are opened, named and closed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Moment(u64);

/// One subscription that is known to be a certain minion's.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Route {
    secret: Secret,
    pub(crate) opened: Moment,
    pub(crate) named: Moment,
}

pub(crate) struct Subscribers {
    state: Mutex<State>,
    has_probes: Notify,
    has_new_names: Notify,
    pub(super) hurry: watch::Sender<()>,
    metrics: Arc<Metrics>,
}

#[derive(Default)]
struct State {
    open: HashMap<Secret, Subscriber>,
    /// A minion has several while a lost connection has not timed out, or if its host was cloned.
    routes: HashMap<MinionId, Vec<Route>>,
    unnamed: usize,
    probes: ProbeQueue,
    newly_named: Vec<MinionId>,
    now: Moment,
}

struct Subscriber {
    outbox: Outbox<Queued>,
    address: IpAddr,
    close: CancellationToken,
    opened: Moment,
    /// That is usually one minion, but a proxy subscribes for many.
    names: Vec<MinionId>,
    /// The serial of the last job that was queued.
    serial: u64,
}

impl State {
    fn advance(&mut self) -> Moment {
        self.now.0 += 1;
        self.now
    }

    fn is_unnamed(&self, secret: Secret) -> bool {
        let subscriber = self.open.get(&secret);
        subscriber.is_some_and(|subscriber| subscriber.names.is_empty())
    }

    fn close(&mut self, secret: Secret) {
        let Some(subscriber) = self.open.remove(&secret) else {
            return;
        };
        self.advance();
        subscriber.close.cancel();
        if subscriber.names.is_empty() {
            self.unnamed -= 1;
        }
        for id in subscriber.names {
            let routes = self.routes.entry(id.clone()).or_default();
            routes.retain(|route| route.secret != secret);
            if routes.is_empty() {
                self.routes.remove(&id);
            }
        }
    }
}

impl Subscribers {
    pub(super) fn new(metrics: Arc<Metrics>) -> Self {
        Self {
            state: Mutex::default(),
            has_probes: Notify::new(),
            has_new_names: Notify::new(),
            hurry: watch::Sender::default(),
            metrics,
        }
    }

    /// Opens a subscription with no name. `close` ends its connection.
    pub(crate) fn join(&self, address: IpAddr, close: CancellationToken) -> Subscription<'_> {
        let (outbox, inbox) = outbox(BACKLOG_BYTES, close.clone());
        let secret = Secret::generate();
        let mut state = self.state.lock();
        let subscriber = Subscriber {
            outbox,
            address,
            close,
            opened: state.advance(),
            names: Vec::new(),
            serial: 0,
        };
        state.open.insert(secret, subscriber);
        state.unnamed += 1;
        Subscription::new(self, secret, address, inbox)
    }

    pub(super) fn leave(&self, secret: Secret) {
        self.state.lock().close(secret);
    }

    /// Takes the subscription with this secret for one of `id`'s. `is_revoked` is asked under the lock
    /// that [`disconnect`](Self::disconnect) takes, so no name outlives its key.
    pub(crate) fn name(&self, secret: Secret, id: &MinionId, is_revoked: impl FnOnce() -> bool) {
        let state = &mut *self.state.lock();
        let named = state.advance();
        let Some(subscriber) = state.open.get_mut(&secret) else {
            return;
        };
        if subscriber.names.contains(id) || is_revoked() {
            return;
        }
        if subscriber.names.is_empty() {
            state.unnamed -= 1;
        }
        subscriber.names.push(id.clone());
        subscriber.outbox.send(Queued::Name(id.clone()), 0);
        let route = Route {
            secret,
            opened: subscriber.opened,
            named,
        };
        state.routes.entry(id.clone()).or_default().push(route);
        state.newly_named.push(id.clone());
        self.has_new_names.notify_one();
    }

    /// Waits for subscriptions to be named, and returns their minions, sorted. One task may call this.
    pub(crate) async fn newly_named(&self) -> Vec<MinionId> {
        self.has_new_names.notified().await;
        let mut ids = std::mem::take(&mut self.state.lock().newly_named);
        ids.sort_unstable();
        ids.dedup();
        ids
    }

    /// The subscriptions of `id`, in the order in which they were named.
    pub(crate) fn routes(&self, id: &MinionId) -> Vec<Route> {
        let state = self.state.lock();
        state.routes.get(id).cloned().unwrap_or_default()
    }

    /// Whether a job can be sent to `id` now.
    pub(crate) fn includes(&self, id: &MinionId) -> bool {
        self.state.lock().routes.contains_key(id)
    }

    pub(crate) fn now(&self) -> Moment {
        self.state.lock().now
    }

    pub(crate) fn count(&self) -> usize {
        self.state.lock().open.len()
    }

    pub(crate) fn count_unnamed(&self) -> usize {
        self.state.lock().unnamed
    }

    pub(crate) fn longest_backlog(&self) -> usize {
        let state = self.state.lock();
        let backlogs = state.open.values().map(|one| one.outbox.bytes());
        backlogs.max().unwrap_or(0)
    }

    pub(crate) fn disconnect(&self, ids: &[MinionId]) {
        let mut state = self.state.lock();
        for id in ids {
            for route in state.routes.get(id).cloned().unwrap_or_default() {
                state.close(route.secret);
            }
        }
    }

    /// Queues a job, unless the subscription has just had it for another of its minions. Returns false if
    /// the subscription has closed.
    pub(super) fn send_job(&self, route: &Route, job: &Bytes, serial: u64) -> bool {
        let mut state = self.state.lock();
        let subscriber = state.open.get_mut(&route.secret);
        let Some(subscriber) = subscriber.filter(|one| !one.close.is_cancelled()) else {
            return false;
        };
        if std::mem::replace(&mut subscriber.serial, serial) == serial {
            return true;
        }
        let is_queued = subscriber.outbox.send(Queued::Job(job.clone()), job.len());
        if !is_queued {
            self.metrics.shed(Limit::SubscriberBacklog);
            let address = subscriber.address;
            let limit = BACKLOG_BYTES >> 20;
            warn!("dropped a subscriber at {address}: it is more than {limit} MiB of jobs behind");
            state.close(route.secret);
        }
        is_queued
    }

    /// A job is for a minion with no known subscription. So those with no name are probed again soon.
    pub(crate) fn hurry_probes(&self) {
        self.hurry.send_replace(());
    }

    pub(super) fn queue_probe(&self, address: IpAddr, probe: Probe) {
        self.state.lock().probes.push(address, probe);
        self.has_probes.notify_one();
    }

    /// Waits until a probe is queued. One task may call this.
    pub(crate) async fn wait_for_probes(&self) {
        while self.state.lock().probes.is_empty() {
            self.has_probes.notified().await;
        }
    }

    /// Up to `most` of the queued probes whose subscriptions are still open, and still have no name.
    pub(super) fn take_probes(&self, most: usize) -> Vec<Probe> {
        let mut state = self.state.lock();
        let mut taken = Vec::new();
        while taken.len() < most
            && let Some(probe) = state.probes.pop()
        {
            if state.is_unnamed(probe.secret) {
                taken.push(probe);
            }
        }
        taken
    }

    pub(super) fn send_probe(&self, secret: Secret, job: Bytes) {
        if let Some(subscriber) = self.state.lock().open.get(&secret) {
            let bytes = job.len();
            subscriber.outbox.send(Queued::Probe(job), bytes);
        }
    }
}
