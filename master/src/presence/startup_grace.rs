//! The time after a start when an absent minion may only be on its way back. It is told the time.
//!
//! A large fleet takes a minute or more, so that time lasts for as long as minions keep arriving.

use std::collections::HashMap;
use std::time::Duration;

use salt_rs_model::MinionId;
use tokio::time::Instant;

/// Salt's minions wait up to 11 s between tries to reconnect.
const RECONNECT_TIME: Duration = Duration::from_secs(15);
/// A fleet that keeps growing would never be whole.
const LONGEST: Duration = Duration::from_mins(15);
const SUBSCRIBERS_CALLED_PER_SECOND: f64 = 500.0;

/// A roll call is a message to each subscriber, so a larger fleet is called less often. Otherwise the
/// calls alone would keep a returning fleet too busy to sign in.
pub(crate) fn pause_between_roll_calls(subscribers: usize) -> Duration {
    Duration::from_secs_f64(subscribers as f64 / SUBSCRIBERS_CALLED_PER_SECOND)
}

pub(super) struct StartupGrace {
    started: Instant,
    last_arrival: Instant,
    arrivals: HashMap<MinionId, Instant>,
    fleet_size: usize,
}

impl StartupGrace {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            started: now,
            last_arrival: now,
            arrivals: HashMap::new(),
            fleet_size: 0,
        }
    }

    pub(super) fn set_fleet_size(&mut self, fleet_size: usize) {
        self.fleet_size = fleet_size;
    }

    pub(super) fn note_arrival(&mut self, id: &MinionId, now: Instant) {
        if now < self.end() && !self.arrivals.contains_key(id) {
            self.arrivals.insert(id.clone(), now);
            self.last_arrival = now;
        }
    }

    pub(super) fn awaited(&self, id: &MinionId, at: Instant) -> bool {
        at < self.end() && self.arrivals.get(id).is_none_or(|arrival| *arrival > at)
    }

    /// Minions that reconnect silently arrive only at a roll call.
    fn end(&self) -> Instant {
        let lull = RECONNECT_TIME + pause_between_roll_calls(self.fleet_size);
        (self.last_arrival + lull).min(self.started + LONGEST)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn id(number: u64) -> MinionId {
        MinionId::new(&format!("m{number}")).unwrap()
    }

    /// For a fleet of `size`, of which each of `arrivals` comes in the second of its number.
    fn awaits(size: usize, arrivals: impl IntoIterator<Item = u64>) -> impl Fn(u64, u64) -> bool {
        let start = Instant::now();
        let mut startup_grace = StartupGrace::new(start);
        let at = move |s| start + Duration::from_secs(s);
        startup_grace.set_fleet_size(size);
        for number in arrivals {
            startup_grace.note_arrival(&id(number), at(number));
        }
        move |number, second| startup_grace.awaited(&id(number), at(second))
    }

    #[test]
    fn it_lasts_while_minions_keep_arriving() {
        let is_awaited = awaits(9, [10, 20, 30, 60]);
        assert!(is_awaited(0, 44) && !is_awaited(0, 46));
        assert!(is_awaited(20, 19) && !is_awaited(20, 21));
        assert!(!is_awaited(0, 61), "a latecomer does not start it again");
    }

    #[test]
    fn it_outlasts_the_wait_for_a_roll_call_but_not_its_limit() {
        let is_awaited = awaits(10_000, []);
        assert!(is_awaited(0, 34) && !is_awaited(0, 36));
        let is_awaited = awaits(9, 1..2000);
        assert!(is_awaited(0, 899) && !is_awaited(0, 901));
    }
}
