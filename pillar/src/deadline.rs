//! `pillar_timeout`: how long one compilation may take.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// Once the timeout has passed, each remaining file or command gets this share of it.
const SHARE_AFTER_TIMEOUT: f64 = 0.1;

pub(crate) struct Deadline {
    timeout: Duration,
    end: Mutex<Instant>,
}

#[derive(Debug, thiserror::Error)]
#[error("the pillar took more than the limit of {timeout:?} (pillar_timeout)")]
pub(crate) struct OutOfTime {
    timeout: Duration,
}

impl Deadline {
    pub(crate) fn after(timeout: Duration) -> Self {
        let end = Mutex::new(Instant::now() + timeout);
        Self { timeout, end }
    }

    /// Called before each file or command, so that one which hangs does not take the rest with it.
    pub(crate) fn start_source(&self) {
        let earliest = Instant::now() + self.timeout.mul_f64(SHARE_AFTER_TIMEOUT);
        let mut end = self.end.lock();
        *end = earliest.max(*end);
    }

    pub(crate) fn time_left(&self) -> Result<Duration, OutOfTime> {
        let left = self.end.lock().checked_duration_since(Instant::now());
        left.ok_or_else(|| self.error())
    }

    /// The error for work that was stopped at this deadline.
    pub(crate) fn error(&self) -> OutOfTime {
        OutOfTime {
            timeout: self.timeout,
        }
    }
}
