//! Noticing a request that has been seen before.
//!
//! A request's time is compared with the minion's own clock, as its first request showed it. So a
//! minion whose clock is hours out works, and yet nonces need to be kept for minutes only.

use std::collections::{HashMap, HashSet};
use std::hash::BuildHasher;
use std::sync::Arc;

use bytes::Bytes;
use salt_rs_wire::Nonce;
use tokio::sync::OnceCell;
use tokio::time::Instant;

/// Longer than the three tries of 60 s that a minion gives a request.
const WINDOW_SECONDS: i64 = 300;
const MAX_NONCES: usize = 100_000;

#[derive(Debug, PartialEq)]
pub(crate) enum Freshness {
    New,
    Repeat,
    /// The request is too old or too far ahead to tell, or there are too many to remember.
    Unknowable,
}

/// What a request shares with its repeats.
pub(crate) struct History {
    pub(crate) first_seen: Instant,
    /// The answer, if the request has succeeded and that was small enough to keep.
    pub(crate) outcome: OnceCell<Option<Bytes>>,
}

impl History {
    pub(crate) fn new(first_seen: Instant) -> Arc<Self> {
        Arc::new(Self {
            first_seen,
            outcome: OnceCell::new(),
        })
    }
}

#[derive(Default)]
pub(super) struct ReplayGuard {
    /// The minion's clock less ours.
    offset: Option<i64>,
    /// Digests of the nonces of this period and the one before.
    seen: [HashSet<u64>; 2],
    /// The histories of the same two periods, for the requests that have asked for one.
    histories: [HashMap<u64, Arc<History>>; 2],
    period: i64,
    hasher: std::hash::RandomState,
}

impl ReplayGuard {
    /// `sent_at` is by the minion's clock and `now` by ours, both in Unix seconds.
    pub(super) fn check(&mut self, nonce: Nonce, sent_at: i64, now: i64) -> Freshness {
        let offset = sent_at.saturating_sub(now);
        if offset.abs_diff(*self.offset.get_or_insert(offset)) > WINDOW_SECONDS as u64 {
            return Freshness::Unknowable;
        }
        // A request that is as far ahead as can be stays acceptable for twice the window.
        let period = now.div_euclid(2 * WINDOW_SECONDS + 1);
        match period - std::mem::replace(&mut self.period, period) {
            ..=0 => {}
            1 => {
                self.seen = [HashSet::new(), std::mem::take(&mut self.seen[0])];
                self.histories = [HashMap::new(), std::mem::take(&mut self.histories[0])];
            }
            _ => {
                self.seen = Default::default();
                self.histories = Default::default();
            }
        }
        let digest = self.hasher.hash_one(nonce);
        if self.seen[1].contains(&digest) || !self.seen[0].insert(digest) {
            return Freshness::Repeat;
        }
        match self.seen[0].len() {
            ..=MAX_NONCES => Freshness::New,
            _ => Freshness::Unknowable,
        }
    }

    /// A history is kept for at least as long as the nonce is.
    pub(super) fn history(&mut self, nonce: Nonce, arrived: Instant) -> Arc<History> {
        let digest = self.hasher.hash_one(nonce);
        let [current, previous] = &mut self.histories;
        match previous.get(&digest) {
            Some(history) => history.clone(),
            None => current
                .entry(digest)
                .or_insert_with(|| History::new(arrived))
                .clone(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_is_new_only_once_whenever_it_comes_back() {
        const SKEW: i64 = -7200;
        for start in (0..700).step_by(50) {
            for lead in [-300, 0, 300] {
                let mut guard = ReplayGuard::default();
                let nonce = Nonce::generate();
                assert_eq!(
                    guard.check(Nonce::generate(), start + SKEW, start),
                    Freshness::New
                );
                let sent_at = start + SKEW + lead;
                assert_eq!(guard.check(nonce, sent_at, start), Freshness::New);
                for now in start..start + 2000 {
                    assert_ne!(guard.check(nonce, sent_at, now), Freshness::New);
                    assert_eq!(
                        guard.check(Nonce::generate(), now + SKEW, now),
                        Freshness::New
                    );
                }
                assert!(guard.seen.iter().all(|period| period.len() <= 602));
            }
        }
    }

    #[test]
    fn the_time_is_bounded_in_both_directions() {
        let mut guard = ReplayGuard::default();
        guard.check(Nonce::generate(), 1000, 0);
        for sent_at in [699, 1301, i64::MIN, i64::MAX] {
            assert_eq!(
                guard.check(Nonce::generate(), sent_at, 0),
                Freshness::Unknowable
            );
        }
    }
}
