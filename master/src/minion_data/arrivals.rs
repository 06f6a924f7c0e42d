//! Minions' data on its way here: who has been asked for it, and whose pillar is being rendered.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;
use salt_rs_model::MinionId;
use tokio::time::Instant;

/// How many minions are asked in one [`PERIOD`], however many jobs wait for them.
const MOST_ASKED: usize = 100;
/// The period of the rate limit, and the least time between two requests to one minion.
const PERIOD: Duration = Duration::from_secs(1);
/// After this long without an answer, a minion may have missed the request.
const ANSWER_TIME: Duration = Duration::from_secs(5);
const MEMORY: Duration = Duration::from_mins(10);

#[derive(Default)]
pub(super) struct Arrivals(Mutex<State>);

#[derive(Default)]
struct State {
    /// How many requests of each minion wait for its pillar.
    rendering: HashMap<MinionId, usize>,
    asked: HashMap<MinionId, Asked>,
    period_start: Option<Instant>,
    asked_in_period: usize,
}

#[derive(Default)]
struct Asked {
    at: Option<Instant>,
    delivered_at: Option<Instant>,
}

/// A minion counts as waiting for its pillar until this is dropped.
pub(crate) struct Arrival<'a> {
    arrivals: &'a Arrivals,
    id: MinionId,
}

/// How far a minion is with sending its data.
pub(super) enum Progress {
    Awaited,
    Rendering,
    /// The data is in the queue for the cache, or past it.
    Delivered,
}

impl Arrivals {
    pub(super) fn start(&self, id: &MinionId) -> Arrival<'_> {
        *self.0.lock().rendering.entry(id.clone()).or_default() += 1;
        Arrival {
            arrivals: self,
            id: id.clone(),
        }
    }

    pub(super) fn delivered(&self, id: &MinionId) {
        let asked = &mut self.0.lock().asked;
        asked.entry(id.clone()).or_default().delivered_at = Some(Instant::now());
    }

    /// Those of `ids` whose data is not on its way.
    pub(super) fn without_expected(&self, ids: &[MinionId]) -> Vec<MinionId> {
        let state = self.0.lock();
        let now = Instant::now();
        let is_expected = |id: &MinionId| {
            state.rendering.contains_key(id)
                || state.asked.get(id).is_some_and(|asked| !asked.is_due(now))
        };
        ids.iter().filter(|id| !is_expected(id)).cloned().collect()
    }

    /// A delivery counts only if it came after `since`.
    pub(super) fn progress(&self, id: &MinionId, since: Instant) -> Progress {
        let state = self.0.lock();
        let delivered_at = state.asked.get(id).and_then(|asked| asked.delivered_at);
        match state.rendering.get(id) {
            _ if delivered_at >= Some(since) => Progress::Delivered,
            Some(_) => Progress::Rendering,
            None => Progress::Awaited,
        }
    }

    /// Those of the `wanted` that the caller is to ask now.
    pub(super) fn take_due(&self, wanted: &[MinionId], now: Instant) -> Vec<MinionId> {
        let state = &mut *self.0.lock();
        if state.period_start.is_none_or(|start| start + PERIOD <= now) {
            state.period_start = Some(now);
            state.asked_in_period = 0;
            (state.asked).retain(|_, asked| {
                let last = asked.at.max(asked.delivered_at);
                last.is_some_and(|last| now < last + MEMORY)
            });
        }
        let mut due = Vec::new();
        for id in wanted {
            let asked = state.asked.entry(id.clone()).or_default();
            let has_room = state.asked_in_period < MOST_ASKED;
            if has_room && asked.is_due(now) && !state.rendering.contains_key(id) {
                asked.at = Some(now);
                state.asked_in_period += 1;
                due.push(id.clone());
            }
        }
        due
    }
}

impl Asked {
    fn is_due(&self, now: Instant) -> bool {
        let has_answered = self.delivered_at >= self.at;
        let pause = if has_answered { PERIOD } else { ANSWER_TIME };
        self.at.is_none_or(|at| at + pause <= now)
    }
}

impl Drop for Arrival<'_> {
    fn drop(&mut self) {
        let rendering = &mut self.arrivals.0.lock().rendering;
        match rendering.get_mut(&self.id) {
            Some(requests) if *requests > 1 => *requests -= 1,
            _ => {
                rendering.remove(&self.id);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn minions_are_asked_at_a_bounded_rate_and_not_again_while_they_answer() {
        let ids = Vec::from_iter((0..250).map(|n| MinionId::new(&format!("web{n}")).unwrap()));
        let arrivals = Arrivals::default();
        let start = Instant::now();
        let _last = arrivals.start(&ids[249]);
        let counts = [0, 500, 1000, 2000, 3000, 5000]
            .map(|ms| arrivals.take_due(&ids, start + Duration::from_millis(ms)))
            .map(|due| due.len());
        assert_eq!(counts, [100, 0, 100, 49, 0, 100]);
    }
}
