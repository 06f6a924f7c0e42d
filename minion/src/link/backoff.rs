//! Waits that grow, and that differ from minion to minion so that a fleet does not come back at once.

use std::time::Duration;

pub(super) struct Backoff {
    first: Duration,
    longest: Duration,
    next: Duration,
}

impl Backoff {
    pub(super) fn new([first, longest]: [Duration; 2]) -> Self {
        Self {
            first,
            longest: longest.max(first),
            next: first,
        }
    }

    /// Between a half of the current step and all of it.
    pub(super) fn next(&mut self) -> Duration {
        let step = self.next;
        self.next = self.longest.min(step * 2);
        step.mul_f64(rand::random_range(0.5..=1.0))
    }

    pub(super) fn reset(&mut self) {
        self.next = self.first;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waits_double_up_to_the_limit_and_are_spread() {
        let mut backoff = Backoff::new([1, 10].map(Duration::from_secs));
        for step in [1.0, 2.0, 4.0, 8.0, 10.0, 10.0] {
            assert!((step / 2.0..=step).contains(&backoff.next().as_secs_f64()));
        }
        assert_ne!(backoff.next(), backoff.next());
        backoff.reset();
        assert!(backoff.next() <= Duration::from_secs(1));
    }
}
