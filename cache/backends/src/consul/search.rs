//! Finding which keys have changed, by asking for the index of ever longer prefixes.
//!
//! A prefix's index is that of the last write or deletion under it. Deleting a shorter prefix leaves
//! no mark there, so an empty prefix always counts as changed.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::{StreamExt, TryStreamExt, stream};
use salt_rs_cache::{Address, CacheError, Changes};

use super::client::Client;
use super::names::{Names, is_addressable};
use super::plan::{self, Wanted};

/// A bank with no more records is cheaper to read than to search.
const SMALL_BANK: usize = 50;
/// The search stops at groups of one in so many of the bank's records, and reports them whole.
const SMALLEST_SHARE: usize = 500;
/// A request costs about as much as reading so many records. The search may cost as much as the bank.
const RECORDS_PER_REQUEST: usize = 20;
const LEAST_REQUESTS: usize = 100;
const LONGEST_SEARCH: Duration = Duration::from_secs(1);
const REQUESTS_IN_FLIGHT: usize = 8;

pub(super) struct Search {
    interest: Arc<[Address]>,
    /// Their keys, sorted.
    keys: Vec<Wanted>,
    /// The index that each prefix had when it was last asked about.
    indexes: HashMap<String, u64>,
    /// Whether the last search found a write.
    pub(super) is_busy: bool,
}

/// Keys that share a prefix, and an index up to which all their changes have been reported.
#[derive(Clone, Copy)]
struct Group<'a> {
    keys: &'a [Wanted],
    reported: u64,
}

impl Search {
    /// A search among `interest` that carries on from `earlier`, if there are enough for it to pay.
    pub(super) fn among(
        interest: Arc<[Address]>,
        earlier: Option<Self>,
        names: &Names,
    ) -> Option<Self> {
        let indexes = match earlier {
            Some(same) if Arc::ptr_eq(&same.interest, &interest) => return Some(same),
            Some(earlier) => earlier.indexes,
            None => HashMap::new(),
        };
        let mut keys = Vec::from_iter(interest.iter().map(|address| names.key(address)).zip(0..));
        keys.retain(|(key, _)| is_addressable(key));
        keys.sort_unstable();
        keys.dedup_by(|a, b| a.0 == b.0);
        (keys.len() > SMALL_BANK).then_some(Self {
            interest,
            keys,
            indexes,
            is_busy: false,
        })
    }

    /// Starts afresh, before the bank is read whole, and learns the indexes on the way to the write at
    /// `newest`. A restored snapshot undoes that write, which shows there even if another write follows.
    pub(super) async fn restart(&mut self, client: &Client, newest: u64) -> Result<(), CacheError> {
        self.indexes.clear();
        self.changes(client, newest.saturating_sub(1)).await?;
        self.is_busy = false;
        Ok(())
    }

    /// What has changed since the last search. `reported` is an index that the bank had before that.
    pub(super) async fn changes(
        &mut self,
        client: &Client,
        reported: u64,
    ) -> Result<Changes, CacheError> {
        let began = Instant::now();
        self.is_busy = false;
        let smallest = (self.keys.len() / SMALLEST_SHARE).max(1);
        let mut requests_left = (self.keys.len() / RECORDS_PER_REQUEST).max(LEAST_REQUESTS);
        let mut found = Vec::new();
        let mut changed = vec![Group {
            keys: &self.keys,
            reported,
        }];
        while !changed.is_empty() {
            let mut next = Vec::new();
            for group in changed.drain(..) {
                let is_worth_it = group.keys.len() > smallest && began.elapsed() < LONGEST_SEARCH;
                let parts = if is_worth_it {
                    split(group.keys)
                } else {
                    Vec::new()
                };
                if parts.is_empty() || parts.len() > requests_left {
                    found.extend(group.keys);
                    continue;
                }
                requests_left -= parts.len();
                for (position, keys) in parts.iter().enumerate() {
                    // The index of `web1` is also that of `web10`, and costs as much as all of them.
                    let is_stem = |later: &&[Wanted]| later[0].0.starts_with(&keys[0].0);
                    if keys.len() == 1 && parts.get(position + 1).is_some_and(is_stem) {
                        found.extend(*keys);
                    } else {
                        next.push(Group { keys, ..group });
                    }
                }
            }
            let asked = Vec::from_iter(next.iter().map(|group| group.keys));
            for (group, index) in next.into_iter().zip(indexes_of(client, &asked).await?) {
                let Some(index) = index else {
                    found.extend(group.keys);
                    continue;
                };
                let prefix = plan::common_prefix(group.keys);
                let known = self.indexes.insert(prefix.into(), index);
                // A snapshot was restored, or the marker of a deletion has been reaped.
                if known.is_some_and(|known| index < known) {
                    return Ok(Changes::Any);
                }
                let reported = known.unwrap_or(group.reported);
                if index > reported {
                    self.is_busy = true;
                    changed.push(Group { reported, ..group });
                }
            }
        }
        let address = |(_, position): &Wanted| self.interest[*position].clone();
        Ok(Changes::Only(found.into_iter().map(address).collect()))
    }
}

async fn indexes_of(client: &Client, groups: &[&[Wanted]]) -> Result<Vec<Option<u64>>, CacheError> {
    let ask = |keys: &&[Wanted]| {
        let prefix = plan::requestable(plan::common_prefix(keys)).to_owned();
        // The answer lists names up to a separator. An early one keeps them short, and folds times into them.
        let rest = keys.first().map_or("", |(key, _)| &key[prefix.len()..]);
        let separator = rest.chars().find(char::is_ascii_punctuation).unwrap_or('.');
        async move { client.index_of(&prefix, separator).await }
    };
    let requests = stream::iter(Vec::from_iter(groups.iter().map(ask)));
    requests.buffered(REQUESTS_IN_FLIGHT).try_collect().await
}

/// Cuts distinct `sorted` keys into runs with longer prefixes, each of at most half of them.
fn split(sorted: &[Wanted]) -> Vec<&[Wanted]> {
    let mut parts = Vec::new();
    let mut pending = vec![sorted];
    while let Some(group) = pending.pop() {
        if group.len() <= (sorted.len() / 2).max(1) {
            parts.push(group);
        } else {
            pending.extend(plan::by_next_character(group).rev());
        }
    }
    parts
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_split_keeps_the_order_and_at_least_halves() {
        let ids = (0..300)
            .map(|n| format!("grains/web{n}"))
            .chain(["grains/db".into()]);
        let mut keys = Vec::from_iter(ids.zip(0..));
        keys.sort();
        let parts = split(&keys);
        assert_eq!(parts.concat(), keys);
        let prefixes = Vec::from_iter(parts.iter().map(|part| &plan::common_prefix(part)[7..]));
        assert_eq!(
            prefixes.join(" "),
            "db web0 web1 web2 web3 web4 web5 web6 web7 web8 web9"
        );
    }
}
