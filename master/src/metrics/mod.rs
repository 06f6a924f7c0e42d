//! What the master counts and times. Every label is a word from this folder, so nothing that a
//! minion sends can reach a scrape.

mod cache;

use std::sync::atomic::{AtomicBool, Ordering};

use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;
use tokio::time::Instant;

pub(crate) use cache::Measured;

type Labelled<M> = Family<[(&'static str, &'static str); 1], M>;

const SECONDS: [f64; 14] = [
    0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 30.0, 120.0, 600.0,
];

/// What went wrong.
#[derive(Clone, Copy)]
pub(crate) enum Fault {
    Cache,
    Git,
    JobCache,
    Pillar,
    Request,
}

/// The limit that made the master turn something away.
#[derive(Clone, Copy)]
pub(crate) enum Limit {
    Connections,
    MessageMemory,
    SignIns,
    MaxMinions,
    PendingKeys,
    QueuedWrites,
    SubscriberBacklog,
}

/// Where work waits its turn.
#[derive(Clone, Copy)]
pub(crate) enum Queue {
    SignIns,
    Pillars,
    Jobs,
    Writes,
}

const FAULTS: [&str; 5] = ["cache", "git", "job_cache", "pillar", "request"];
const LIMITS: [&str; 7] = [
    "connections",
    "message_memory",
    "sign_ins",
    "max_minions",
    "pending_keys",
    "queued_writes",
    "subscriber_backlog",
];
const QUEUES: [&str; 4] = ["sign_ins", "pillars", "jobs", "writes"];

pub(crate) struct Metrics {
    registry: Registry,
    pub(crate) sign_ins: Counter,
    pub(crate) returns: Counter,
    pub(crate) unanswered: Counter,
    pub(crate) unknown_minions: Gauge,
    pub(crate) failing_git_remotes: Gauge,
    pub(crate) job_seconds: Histogram,
    pub(crate) selection_seconds: Histogram,
    cache_seconds: Labelled<Histogram>,
    cache_is_down: AtomicBool,
    faults: [Counter; FAULTS.len()],
    shed: [Counter; 7],
    queues: [Gauge; 4],
    gauges: [Gauge; GAUGES.len()],
}

/// The sizes that are read from the services when metrics are asked for.
pub(crate) struct Readings {
    pub(crate) accepted_minions: usize,
    pub(crate) connected_minions: usize,
    pub(crate) subscribers: usize,
    pub(crate) unnamed_subscribers: usize,
    pub(crate) connections: usize,
    pub(crate) max_connections: usize,
    pub(crate) queued_writes: usize,
    pub(crate) queued_write_bytes: usize,
    pub(crate) subscriber_backlog_bytes: usize,
}

/// A gauge's name, its help, and where its value is.
type GaugeSource = (&'static str, &'static str, fn(&Readings) -> usize);

const GAUGES: [GaugeSource; 8] = [
    ("minions_accepted", "Accepted keys", |now| {
        now.accepted_minions
    }),
    (
        "minions_connected",
        "Minions with an authenticated connection",
        |now| now.connected_minions,
    ),
    (
        "subscribers",
        "Connections that are subscribed to jobs",
        |now| now.subscribers,
    ),
    (
        "subscribers_unnamed",
        "Subscribers that have not shown which minion they are",
        |now| now.unnamed_subscribers,
    ),
    ("connections", "Open connections on both ports", |now| {
        now.connections
    }),
    (
        "connections_limit",
        "How many connections there may be",
        |now| now.max_connections,
    ),
    (
        "queued_write_bytes",
        "Minion data that waits for the cache",
        |now| now.queued_write_bytes,
    ),
    (
        "subscriber_backlog_bytes",
        "Jobs that the slowest subscriber has not read",
        |now| now.subscriber_backlog_bytes,
    ),
];

/// A place in a queue, until it is dropped.
pub(crate) struct QueuePlace(Gauge);

impl Drop for QueuePlace {
    fn drop(&mut self) {
        self.0.dec();
    }
}

fn add<M: prometheus_client::registry::Metric + Clone>(
    registry: &mut Registry,
    name: &str,
    help: &str,
    metric: M,
) -> M {
    registry.register(name, help, metric.clone());
    metric
}

/// Makes the metric of each label now, so that a scraper sees its first rise.
fn each<M: Clone + Default, const N: usize>(
    family: Labelled<M>,
    label: &'static str,
    words: [&'static str; N],
) -> [M; N] {
    words.map(|word| family.get_or_create_owned(&[(label, word)]))
}

impl Metrics {
    pub(crate) fn new() -> Self {
        let mut registry = Registry::with_prefix("salt");
        let all = &mut registry;
        let timer: fn() -> Histogram = || Histogram::new(SECONDS);
        Self {
            gauges: GAUGES.map(|(name, help, _)| add(all, name, help, Gauge::default())),
            unknown_minions: add(
                all,
                "minions_unknown",
                "Accepted minions that lack usable grains or pillar in the cache",
                Gauge::default(),
            ),
            failing_git_remotes: add(
                all,
                "git_remotes_failing",
                "Remotes of gitfs and git_pillar whose last fetch failed",
                Gauge::default(),
            ),
            sign_ins: add(
                all,
                "sign_ins",
                "Sign-ins that were accepted",
                Counter::default(),
            ),
            returns: add(
                all,
                "returns",
                "Returns that were acknowledged",
                Counter::default(),
            ),
            unanswered: add(
                all,
                "missing_returns",
                "Returns that a command waited for in vain",
                Counter::default(),
            ),
            job_seconds: add(
                all,
                "job_seconds",
                "From sending a job to the end of the wait for it",
                timer(),
            ),
            selection_seconds: add(
                all,
                "selection_seconds",
                "From a target to its minions",
                timer(),
            ),
            cache_seconds: add(
                all,
                "cache_seconds",
                "Waiting for the cache, retries included",
                Family::new_with_constructor(timer),
            ),
            faults: each(
                add(
                    all,
                    "errors",
                    "Failed operations and refused requests",
                    Family::default(),
                ),
                "kind",
                FAULTS,
            ),
            shed: each(
                add(
                    all,
                    "shed",
                    "What was turned away at a limit",
                    Family::default(),
                ),
                "limit",
                LIMITS,
            ),
            queues: each(
                add(
                    all,
                    "queue_depth",
                    "Work that is waiting or under way",
                    Family::default(),
                ),
                "queue",
                QUEUES,
            ),
            cache_is_down: AtomicBool::new(false),
            registry,
        }
    }

    pub(crate) fn fail(&self, fault: Fault) {
        self.faults[fault as usize].inc();
    }

    pub(crate) fn shed(&self, limit: Limit) {
        self.shed[limit as usize].inc();
    }

    pub(crate) fn join(&self, queue: Queue) -> QueuePlace {
        let depth = self.queues[queue as usize].clone();
        depth.inc();
        QueuePlace(depth)
    }

    /// Whether the last operation on the cache found it unreachable.
    pub(crate) fn is_cache_down(&self) -> bool {
        self.cache_is_down.load(Ordering::Relaxed)
    }

    /// All metrics, in the OpenMetrics text format.
    pub(crate) fn report(&self, readings: &Readings) -> String {
        for (gauge, (_, _, read)) in self.gauges.iter().zip(GAUGES) {
            gauge.set(read(readings) as i64);
        }
        self.queues[Queue::Writes as usize].set(readings.queued_writes as i64);
        let mut text = String::new();
        encode(&mut text, &self.registry).expect("a string takes any text");
        text
    }
}

pub(crate) fn time_since(start: Instant, histogram: &Histogram) {
    histogram.observe(start.elapsed().as_secs_f64());
}
