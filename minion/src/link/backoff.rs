//! Waits that grow, and that differ from minion to minion so that a fleet does not come back at once.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

/// An endless series of waits, whose step doubles from the first to the longest.
pub(super) struct Backoff {
    policy: ExponentialBuilder,
    waits: ExponentialBackoff,
}

impl Backoff {
    pub(super) fn new([first, longest]: [Duration; 2]) -> Self {
        // Jitter adds up to the delay again, so the delays are half of the steps.
        let policy = ExponentialBuilder::new()
            .with_min_delay(first / 2)
            .with_max_delay(longest.max(first) / 2)
            .with_jitter()
            .without_max_times();
        let waits = policy.build();
        Self { policy, waits }
    }

    /// The next wait, which is from half of the current step to all of it.
    pub(super) fn next(&mut self) -> Duration {
        self.waits.next().unwrap_or_default()
    }

    pub(super) fn reset(&mut self) {
        self.waits = self.policy.build();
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

    #[test]
    fn two_minions_do_not_wait_alike() {
        let waits = || {
            let mut backoff = Backoff::new([1, 10].map(Duration::from_secs));
            [backoff.next(), backoff.next(), backoff.next()]
        };
        assert_ne!(waits(), waits());
    }
}
