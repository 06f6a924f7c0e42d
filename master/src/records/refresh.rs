//! Asking the connected minions that a target cannot judge for their data, and waiting for it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use salt_rs_fleet::first_few;
use salt_rs_model::{MinionId, Packed};
use tracing::info;

use super::arrivals::Progress;
use crate::jobs;
use crate::state::{Master, every};

const LOOK_PERIOD: Duration = Duration::from_millis(20);
/// However long the timeout, the wait ends once nothing has come for this long.
const LONGEST_SILENCE: Duration = Duration::from_secs(30);
const WRITE_TIMEOUT: Duration = Duration::from_secs(2);

/// The wait of one job or one `mine.get`. It must be made before the cache is first read.
pub(crate) struct Refresh<'a> {
    master: &'a Arc<Master>,
    start: Instant,
    timeout: Duration,
    tried: HashSet<MinionId>,
    /// The grains of minions that wait for their pillar, if that is not waited for.
    early_grains: Option<HashMap<MinionId, Packed>>,
}

impl<'a> Refresh<'a> {
    pub(crate) fn new(master: &'a Arc<Master>, timeout: Duration) -> Self {
        Self {
            master,
            start: Instant::now(),
            timeout,
            tried: HashSet::new(),
            early_grains: None,
        }
    }

    /// Waits for no pillar. A render that waited for another could be waiting for itself.
    pub(super) fn of_grains_only(mut self) -> Self {
        self.early_grains = Some(HashMap::new());
        self
    }

    pub(super) fn early_grains(&self, id: &MinionId) -> Option<Packed> {
        self.early_grains.as_ref()?.get(id).cloned()
    }

    /// Waits for the data of those of the `unknown` that are connected, and have not been waited for.
    /// Returns whether there were any, in which case the target is worth judging again.
    pub(crate) async fn wait_for(&mut self, unknown: &[MinionId]) -> bool {
        let master = self.master;
        let is_new = |id: &&MinionId| master.presence.contains(id) && !self.tried.contains(*id);
        let mut wanted = Vec::from_iter(unknown.iter().filter(is_new).cloned());
        if wanted.is_empty() || !master.roster.caches_minion_data() {
            return false;
        }
        self.tried.extend(wanted.iter().cloned());
        let mut timer = every(LOOK_PERIOD);
        let mut last_news = Instant::now();
        loop {
            timer.tick().await;
            if self.strike_off_answered(&mut wanted) {
                last_news = Instant::now();
            }
            let is_late =
                self.start.elapsed() >= self.timeout || last_news.elapsed() >= LONGEST_SILENCE;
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

    /// Also strikes off those that have left. Returns whether any data has come or is being rendered.
    fn strike_off_answered(&mut self, wanted: &mut Vec<MinionId>) -> bool {
        let mut has_news = false;
        wanted.retain(|id| {
            let progress = self.master.arrivals.progress(id, self.start);
            has_news |= !matches!(progress, Progress::Awaited);
            match (progress, &mut self.early_grains) {
                (Progress::Delivered, _) => false,
                (Progress::Rendering(grains), Some(early)) => {
                    early.insert(id.clone(), grains);
                    false
                }
                _ => self.master.presence.contains(id),
            }
        });
        has_news
    }
}
