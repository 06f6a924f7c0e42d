//! Telling from one small answer whether anything in a bank has changed, and then [what](Search).

use std::time::{Duration, Instant};

use salt_rs_cache::{Bank, Bytes, CacheError, Changes, Watch};

use super::Consul;
use super::search::Search;

/// A deletion raises the index only until its marker is reaped, by default after 15 minutes.
const LONGEST_GAP: Duration = Duration::from_mins(10);
/// How long a follower is given to catch up, where reads may be stale.
const FOLLOWER_LAG: Duration = Duration::from_secs(5);

/// For so long after a look has found a change, the next one expects another.
const BUSY_FOR: Duration = Duration::from_secs(1);

/// The index of a prefix, and the names directly under it.
///
/// Deleting a shorter prefix leaves the index alone and shows only in the names. A restore can lower
/// the index. So two of these are compared whole, and only for equality.
#[derive(PartialEq)]
pub(super) struct PrefixState {
    pub(super) index: u64,
    pub(super) names: Option<Bytes>,
}

struct Watcher {
    observation: Observation,
    search: Option<Search>,
}

impl Consul {
    pub(super) async fn look(
        &self,
        bank: &Bank,
        since: Watch,
    ) -> Result<(Changes, Watch), CacheError> {
        let client = &self.client;
        let now = Instant::now();
        // Stale answers may come from different servers, so their indexes cannot be compared.
        let interest = since.interest().filter(|_| !client.reads_may_lag());
        let (earlier, search) = match since.into_state::<Watcher>() {
            Some(last) => (Some(last.observation), last.search),
            None => (None, None),
        };
        let mut search = interest.and_then(|among| Search::among(among, search, &self.names));
        let is_busy = search.as_ref().is_some_and(|search| search.is_busy);
        // Asking about the whole bank costs the server as much as the search, which is likely to follow.
        let prefix_state = match &earlier {
            Some(earlier) if is_busy && now - earlier.at < BUSY_FOR => None,
            _ => {
                let folder = self.names.folder(Some(bank));
                Some(client.prefix_state(folder.trim_end_matches('/')).await?)
            }
        };
        let reported = earlier
            .as_ref()
            .and_then(|earlier| earlier.leads_to(prefix_state.as_ref(), now));
        let (mut changes, observation) = match (prefix_state, earlier) {
            (Some(state), earlier) => {
                Observation::after(earlier, state, client.reads_may_lag(), now)
            }
            (None, Some(earlier)) => (
                Changes::Any,
                Observation {
                    at: now,
                    is_outdated: true,
                    ..earlier
                },
            ),
            (None, None) => return Ok((Changes::Any, Watch::default())),
        };
        // An empty bank has the index of the whole store, and costs nothing to read.
        search.take_if(|_| observation.prefix_state.names.is_none());
        if let Some(search) = search.as_mut().filter(|_| changes == Changes::Any) {
            if let Some(reported) = reported {
                changes = search.changes(client, reported).await?;
            }
            if changes == Changes::Any {
                search
                    .restart(client, observation.prefix_state.index)
                    .await?;
            }
        }
        let watcher = Watcher {
            observation,
            search,
        };
        Ok((changes, Watch::holding(watcher)))
    }
}

struct Observation {
    prefix_state: PrefixState,
    /// The time from which a read is sure to be as new as the observed state.
    settles: Instant,
    /// Whether searches have since gone on without it. The same state again may then be a restore.
    is_outdated: bool,
    at: Instant,
}

impl Observation {
    /// The index that was observed, if the indexes of the keys still tell what has changed since.
    fn leads_to(&self, later: Option<&PrefixState>, now: Instant) -> Option<u64> {
        let PrefixState { index, names } = &self.prefix_state;
        let follows = later.is_none_or(|later| later.names == *names && later.index >= *index);
        (follows && now - self.at < LONGEST_GAP).then_some(*index)
    }

    fn after(
        earlier: Option<Self>,
        prefix_state: PrefixState,
        reads_may_lag: bool,
        now: Instant,
    ) -> (Changes, Self) {
        let same = earlier.filter(|earlier| {
            earlier.prefix_state == prefix_state
                && !earlier.is_outdated
                && now - earlier.at < LONGEST_GAP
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
                is_outdated: false,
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
