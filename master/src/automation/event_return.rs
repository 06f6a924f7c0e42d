//! `event_return`: sending events to returners, in batches.

use std::time::Duration;

use salt_rs_model::{Config, ConfigError, Fields};
use salt_rs_targeting::NamePattern;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;
use tracing::error;

use super::Automation;
use crate::events::Following;
use crate::python::{self, Workers};

/// A batch is sent at this size, whatever the settings, so that it fits in a message.
const MAX_BATCH_BYTES: usize = 1 << 20;
/// Without `event_return_queue_max_seconds`, a batch that does not fill is sent after this long.
const LONGEST_WAIT: Duration = Duration::from_mins(1);

pub(super) struct Settings {
    pub(super) returners: Vec<String>,
    wanted: Vec<NamePattern>,
    unwanted: Vec<NamePattern>,
    batch_size: usize,
    longest_wait: Duration,
}

impl Settings {
    pub(super) fn from_config(config: &Config) -> Result<Option<Self>, ConfigError> {
        let returners = python::names(config, "event_return")?;
        if returners.is_empty() {
            return Ok(None);
        }
        let globs = |globs: Vec<String>| globs.iter().map(|glob| NamePattern::glob(glob)).collect();
        let wait = config.seconds("event_return_queue_max_seconds")?;
        Ok(Some(Self {
            returners,
            wanted: globs(config.texts("event_return_whitelist")?),
            unwanted: globs(config.texts("event_return_blacklist")?),
            batch_size: config
                .number("event_return_queue", 0..=usize::MAX)?
                .unwrap_or(0),
            longest_wait: wait.filter(|wait| !wait.is_zero()).unwrap_or(LONGEST_WAIT),
        }))
    }

    /// The next event that is wanted, and its size.
    async fn next(&self, events: &mut Following) -> (Fields, usize) {
        loop {
            let event = events.next().await;
            let is_in = |globs: &[NamePattern]| globs.iter().any(|glob| glob.matches(&event.tag));
            if (self.wanted.is_empty() || is_in(&self.wanted)) && !is_in(&self.unwanted) {
                let bytes = event.bytes();
                return (
                    Fields::new()
                        .with("tag", event.tag)
                        .with("data", event.data),
                    bytes,
                );
            }
        }
    }

    /// Past its size, a batch still takes the events that are waiting. So a slow returner catches up.
    /// After `stop` it waits for none, and is empty once all have been taken.
    async fn next_batch(&self, events: &mut Following, stop: &CancellationToken) -> Vec<Fields> {
        let mut batch = Vec::new();
        let mut bytes = 0;
        let mut latest = None;
        while bytes < MAX_BATCH_BYTES {
            let is_full = batch.len() >= self.batch_size.max(1);
            let is_due = async {
                match latest {
                    _ if is_full => {}
                    Some(latest) => sleep_until(latest).await,
                    None => std::future::pending().await,
                }
            };
            let (event, more) = tokio::select! {
                biased;
                next = self.next(events) => next,
                () = is_due => break,
                () = stop.cancelled() => break,
            };
            latest.get_or_insert_with(|| Instant::now() + self.longest_wait);
            batch.push(event);
            bytes += more;
        }
        batch
    }
}

/// Listens from now on, and sends once the result is awaited. It sends what it holds after `stop`.
pub(super) fn forward(
    settings: Settings,
    uses: &Automation,
    stop: CancellationToken,
) -> impl Future<Output = ()> + use<> {
    let mut events = uses.events.follow("event_return");
    let workers = Workers::new(&uses.host, 1);
    async move {
        loop {
            let batch = settings.next_batch(&mut events, &stop).await;
            let count @ 1.. = batch.len() else { return };
            let arguments = Fields::new()
                .with("names", &settings.returners)
                .with("events", batch);
            if let Err(error) = workers.ask("returners.send_events", arguments).await {
                error!("event_return has lost {count} events: {error}");
            }
        }
    }
}
