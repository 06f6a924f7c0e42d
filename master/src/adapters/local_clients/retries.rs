//! Telling a client's second try from a second job.
//!
//! A client that has no answer in time sends the same bytes again, with nothing to mark them. It opens
//! a connection for each command. On TCP its tries share that, and on ZeroMQ it closes one for the next.

use std::time::Duration;

use salt_rs_model::{HashType, Packed};
use tokio::time::Instant;

/// The part of each second of waiting in which an answer is safe, in milliseconds.
const SAFE_TO_ANSWER: std::ops::Range<u32> = 400..700;

/// It covers the key, so only whoever has that can be given the same answer.
pub(super) fn digest(load: &Packed) -> String {
    HashType::SHA256.hex(load.as_bytes())
}

/// The last command of one connection that was carried out, and its answer.
#[derive(Default)]
pub(crate) struct LastCommand(Option<Box<(String, Vec<u8>)>>);

impl LastCommand {
    pub(super) fn answer_to(&self, digest: &str) -> Option<Vec<u8>> {
        let (known, answer) = self.0.as_deref()?;
        (known == digest).then(|| answer.clone())
    }

    pub(super) fn remember(&mut self, digest: String, answer: &[u8]) {
        self.0 = Some(Box::new((digest, answer.into())));
    }
}

/// Waits until no answer can cross with its client's giving up. Clients give up after whole seconds.
/// Between two of those, one has either closed its connection or has time to read.
pub(super) async fn wait_until_safe(asked_at: Instant) {
    tokio::time::sleep(delay(asked_at.elapsed())).await;
}

fn delay(waited: Duration) -> Duration {
    let part = waited.subsec_millis();
    if part < SAFE_TO_ANSWER.end && (waited.as_secs() == 0 || part >= SAFE_TO_ANSWER.start) {
        return Duration::ZERO;
    }
    Duration::from_millis(((1000 + SAFE_TO_ANSWER.start - part) % 1000).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_answer_comes_near_a_whole_second() {
        let after = |waited| waited + delay(Duration::from_millis(waited)).as_millis() as u64;
        assert_eq!(
            [0, 699, 700, 2030, 4500, 4999].map(after),
            [0, 699, 1400, 2400, 4500, 5400]
        );
    }
}
