//! Asking the connected minions that a target cannot judge for their data, and waiting for it.

use std::collections::HashSet;
use std::time::Duration;

use salt_rs_fleet::first_few;
use salt_rs_model::MinionId;
use tokio::time::Instant;
use tracing::info;

use super::arrivals::Progress;
use super::{MinionData, WRITE_TIMEOUT};
use crate::delivery::REFRESH;
use crate::tasks::every;

const LOOK_PERIOD: Duration = Duration::from_millis(20);
/// However long the timeout, the wait ends once nothing has come for this long.
const LONGEST_SILENCE: Duration = Duration::from_secs(30);

/// The wait of one job, `mine.get` or pillar.
pub(crate) struct Refresh<'a> {
    data: &'a MinionData,
    /// Data that comes after this may not have been read.
    start: Instant,
    /// When the wait first began.
    waiting_since: Option<Instant>,
    timeout: Duration,
    tried: HashSet<MinionId>,
}

impl MinionData {
    /// Prepares a wait, which must be done before the cache is first read. `timeout` stands in for
    /// the setting of that name.
    pub(crate) fn refresh(&self, timeout: Option<Duration>) -> Refresh<'_> {
        Refresh {
            data: self,
            start: Instant::now(),
            timeout: timeout.unwrap_or(self.settings.timing.timeout),
            tried: HashSet::new(),
            waiting_since: None,
        }
    }

    /// The setting `minion_data_cache`.
    pub(crate) fn is_cached(&self) -> bool {
        self.minions.caches_minion_data()
    }

    /// Whether asking `id` for its data could put that in the cache.
    pub(crate) fn can_ask(&self, id: &MinionId) -> bool {
        self.is_cached() && self.presence.contains(id)
    }
}

impl Refresh<'_> {
    /// Whether the timeout has passed.
    pub(crate) fn is_over(&self) -> bool {
        (self.waiting_since).is_some_and(|since| since.elapsed() >= self.timeout)
    }

    /// Waits for the data of those of the `unknown` that are connected, and have not been waited for.
    /// Returns whether there were any, in which case the target is worth judging again.
    pub(crate) async fn wait_for(&mut self, unknown: &[MinionId]) -> bool {
        let data = self.data;
        let is_new = |id: &&MinionId| data.can_ask(id) && !self.tried.contains(*id);
        let mut wanted = Vec::from_iter(unknown.iter().filter(is_new).cloned());
        if wanted.is_empty() {
            return false;
        }
        self.tried.extend(wanted.iter().cloned());
        self.waiting_since.get_or_insert_with(Instant::now);
        let mut timer = every(LOOK_PERIOD);
        let mut last_news = Instant::now();
        loop {
            timer.tick().await;
            if self.remove_answered(&mut wanted) {
                last_news = Instant::now();
            }
            let is_late = self.is_over() || last_news.elapsed() >= LONGEST_SILENCE;
            if wanted.is_empty() || is_late {
                break;
            }
            let subscribers = data.publisher.subscribers();
            let askable = wanted.iter().filter(|id| subscribers.includes(id));
            let due = data
                .arrivals
                .take_due(&Vec::from_iter(askable.cloned()), Instant::now());
            if !due.is_empty() {
                info!("asking for the grains of {}", first_few(&due));
                data.publisher.prompt(REFRESH, &due).await;
            }
        }
        data.writes.hurry(WRITE_TIMEOUT).await;
        true
    }

    /// Drops the minions that have answered or left. Returns whether any data has come or is being rendered.
    fn remove_answered(&self, wanted: &mut Vec<MinionId>) -> bool {
        let mut has_news = false;
        wanted.retain(|id| {
            let progress = self.data.arrivals.progress(id, self.start);
            has_news |= !matches!(progress, Progress::Awaited);
            !matches!(progress, Progress::Delivered) && self.data.presence.contains(id)
        });
        has_news
    }
}
