//! Asking the connected minions that a target cannot judge for their data, and waiting for it.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use salt_rs_fleet::first_few;
use salt_rs_model::MinionId;
use tracing::info;

use super::arrivals::Progress;
use crate::jobs;
use crate::state::{Master, every};

const LOOK_PERIOD: Duration = Duration::from_millis(20);
/// However long the timeout, the wait ends once nothing has come for this long.
const LONGEST_SILENCE: Duration = Duration::from_secs(30);
const WRITE_TIMEOUT: Duration = Duration::from_secs(2);

/// The wait of one job, `mine.get` or pillar. It must be made before the cache is first read.
pub(crate) struct Refresh<'a> {
    master: &'a Arc<Master>,
    /// Data that comes after this may not have been read.
    start: Instant,
    /// When the wait first began.
    waiting_since: Option<Instant>,
    timeout: Duration,
    tried: HashSet<MinionId>,
}

impl<'a> Refresh<'a> {
    pub(crate) fn new(master: &'a Arc<Master>, timeout: Duration) -> Self {
        Self {
            master,
            start: Instant::now(),
            timeout,
            tried: HashSet::new(),
            waiting_since: None,
        }
    }

    /// Whether the timeout has passed.
    pub(crate) fn is_over(&self) -> bool {
        (self.waiting_since).is_some_and(|since| since.elapsed() >= self.timeout)
    }

    /// Waits for the data of those of the `unknown` that are connected, and have not been waited for.
    /// Returns whether there were any, in which case the target is worth judging again.
    pub(crate) async fn wait_for(&mut self, unknown: &[MinionId]) -> bool {
        let master = self.master;
        let is_new = |id: &&MinionId| master.presence.contains(id) && !self.tried.contains(*id);
        let mut wanted = Vec::from_iter(unknown.iter().filter(is_new).cloned());
        if wanted.is_empty() || !master.minions.caches_minion_data() {
            return false;
        }
        self.tried.extend(wanted.iter().cloned());
        self.waiting_since.get_or_insert_with(Instant::now);
        let mut timer = every(LOOK_PERIOD);
        let mut last_news = Instant::now();
        loop {
            timer.tick().await;
            if self.strike_off_answered(&mut wanted) {
                last_news = Instant::now();
            }
            let is_late = self.is_over() || last_news.elapsed() >= LONGEST_SILENCE;
            if wanted.is_empty() || is_late {
                break;
            }
            let due = master.arrivals.take_due(&wanted, Instant::now());
            if !due.is_empty() {
                info!("asking for the grains of {}", first_few(&due));
                jobs::prompt(master, jobs::REFRESH, &due).await;
            }
        }
        master.writes.hurry(WRITE_TIMEOUT).await;
        true
    }

    /// Drops the minions that have answered or left. Returns whether any data has come or is being rendered.
    fn strike_off_answered(&self, wanted: &mut Vec<MinionId>) -> bool {
        let mut has_news = false;
        wanted.retain(|id| {
            let progress = self.master.arrivals.progress(id, self.start);
            has_news |= !matches!(progress, Progress::Awaited);
            !matches!(progress, Progress::Delivered) && self.master.presence.contains(id)
        });
        has_news
    }
}
