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

pub(super) struct StartupGrace {
    started: Instant,
    last_arrival: Instant,
    arrivals: HashMap<MinionId, Instant>,
}

impl StartupGrace {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            started: now,
            last_arrival: now,
            arrivals: HashMap::new(),
        }
    }

    pub(super) fn note_arrival(&mut self, id: &MinionId, now: Instant) {
        if self.lasts(now) && !self.arrivals.contains_key(id) {
            self.arrivals.insert(id.clone(), now);
            self.last_arrival = now;
        }
    }

    pub(super) fn awaited(&self, id: &MinionId, at: Instant) -> bool {
        self.lasts(at) && self.arrivals.get(id).is_none_or(|arrival| *arrival > at)
    }

    pub(super) fn lasts(&self, now: Instant) -> bool {
        now < self.end()
    }

    fn end(&self) -> Instant {
        (self.last_arrival + RECONNECT_TIME).min(self.started + LONGEST)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn id(number: u64) -> MinionId {
        MinionId::new(&format!("m{number}")).unwrap()
    }

    /// Each of `arrivals` comes in the second of its number.
    fn awaits(arrivals: impl IntoIterator<Item = u64>) -> impl Fn(u64, u64) -> bool {
        let start = Instant::now();
        let mut startup_grace = StartupGrace::new(start);
        let at = move |s| start + Duration::from_secs(s);
        for number in arrivals {
            startup_grace.note_arrival(&id(number), at(number));
        }
        move |number, second| startup_grace.awaited(&id(number), at(second))
    }

    #[test]
    fn it_lasts_while_minions_keep_arriving() {
        let is_awaited = awaits([10, 20, 30, 60]);
        assert!(is_awaited(0, 44) && !is_awaited(0, 46));
        assert!(is_awaited(20, 19) && !is_awaited(20, 21));
        assert!(!is_awaited(0, 61), "a latecomer does not start it again");
    }

    #[test]
    fn it_has_a_limit() {
        let is_awaited = awaits(1..2000);
        assert!(is_awaited(0, 899) && !is_awaited(0, 901));
    }
}
