//! Telling from one small answer whether anything under a prefix has changed.

use std::time::{Duration, Instant};

use salt_rs_cache::{Bytes, Changes};

/// A deletion raises the index only until its marker is reaped, by default after 15 minutes.
const LONGEST_GAP: Duration = Duration::from_mins(10);
/// How long a follower is given to catch up, where reads may be stale.
const FOLLOWER_LAG: Duration = Duration::from_secs(5);

/// The index of a prefix, and the names directly under it.
///
/// Deleting a shorter prefix leaves the index alone and shows only in the names. A restore can lower
/// the index. So two of these are compared whole, and only for equality.
#[derive(PartialEq)]
pub(super) struct PrefixState {
    pub(super) index: u64,
    pub(super) names: Option<Bytes>,
}

pub(super) struct Observation {
    prefix_state: PrefixState,
    /// The time from which a read is sure to be as new as the observed state.
    settles: Instant,
    at: Instant,
}

impl Observation {
    pub(super) fn after(
        earlier: Option<Self>,
        prefix_state: PrefixState,
        reads_may_lag: bool,
        now: Instant,
    ) -> (Changes, Self) {
        let same = earlier.filter(|earlier| {
            earlier.prefix_state == prefix_state && now - earlier.at < LONGEST_GAP
        });
        let changes =
            Changes::any_unless(same.as_ref().is_some_and(|same| same.at >= same.settles));
        let lag = if reads_may_lag {
            FOLLOWER_LAG
        } else {
            Duration::ZERO
        };
        (
            changes,
            Self {
                prefix_state,
                settles: same.map_or(now + lag, |same| same.settles),
                at: now,
            },
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Which of the looks, each a second and an index, find no change.
    fn quiet(reads_may_lag: bool, looks: &[(u64, u64)]) -> Vec<bool> {
        let start = Instant::now();
        let mut last = None;
        let mut look = |&(second, index): &(u64, u64)| {
            let prefix_state = PrefixState { index, names: None };
            let now = start + Duration::from_secs(second);
            let (changes, observation) =
                Observation::after(last.take(), prefix_state, reads_may_lag, now);
            last = Some(observation);
            changes == Changes::NONE
        };
        looks.iter().map(&mut look).collect()
    }

    #[test]
    fn an_index_that_moves_either_way_or_was_long_unseen_is_a_change() {
        let looks = [(0, 5), (1, 5), (2, 6), (3, 4), (4, 4), (700, 4)];
        assert_eq!(
            quiet(false, &looks),
            [false, true, false, false, true, false]
        );
    }

    #[test]
    fn stale_reads_are_repeated_once_followers_have_caught_up() {
        assert_eq!(
            quiet(true, &[(0, 5), (1, 5), (6, 5), (7, 5)]),
            [false, false, false, true]
        );
    }
}
