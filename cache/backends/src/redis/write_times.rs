//! Finding which fields of a hash of values were written, from the hash of their write times.
//!
//! Redis names only the hash. A time is a whole second, so a second write within it looks like none.
//! An entry whose time has only just changed therefore counts as written by every write to the bank.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use salt_rs_cache::{CacheError, Key, Timestamp};

use super::connection::Connection;
use crate::stamp;

/// How long after a time is first seen another write can bring the same one: a second, and its way to Redis.
const SAME_TIME: Duration = Duration::from_secs(2);
/// At a first look, times that are so few seconds old by our clock may be new by their writer's.
const CLOCK_SKEW_SECONDS: i64 = 10;

/// Each field and its time, in the order that Redis gave them.
type Times = Vec<(Vec<u8>, Vec<u8>)>;

pub(super) struct WriteTimes {
    hashes: BankHashes,
    last: Reading,
    /// The fields that could be written again under the same time, and when that time was first seen.
    recent: HashMap<Vec<u8>, Instant>,
}

/// The keys of a bank's two hashes.
pub(super) struct BankHashes {
    pub(super) values: String,
    pub(super) times: String,
}

struct Reading {
    times: Times,
    /// How many more values there are than times.
    surplus: i64,
}

impl BankHashes {
    async fn read(&self, redis: &Connection) -> Result<Reading, CacheError> {
        let mut both = redis::pipe();
        both.atomic();
        both.cmd("HGETALL").arg(&self.times);
        both.cmd("HLEN").arg(&self.values);
        let (times, values): (Times, i64) = redis.pipeline(&both).await?;
        let surplus = values - times.len() as i64;
        Ok(Reading { times, surplus })
    }
}

impl WriteTimes {
    pub(super) async fn read(redis: &Connection, hashes: BankHashes) -> Result<Self, CacheError> {
        let last = hashes.read(redis).await?;
        let oldest = Timestamp::now().unix_seconds() - CLOCK_SKEW_SECONDS;
        let is_recent =
            |time| stamp::decode(time).is_some_and(|time| time.unix_seconds() >= oldest);
        let recent = last.times.iter().filter(|(_, time)| is_recent(time));
        let now = Instant::now();
        Ok(Self {
            recent: recent.map(|(field, _)| (field.clone(), now)).collect(),
            hashes,
            last,
        })
    }

    /// The keys that may have been written or removed. `None` if values have come or gone without
    /// their times, as in an eviction.
    pub(super) async fn written_keys(
        &mut self,
        redis: &Connection,
    ) -> Result<Option<Vec<Key>>, CacheError> {
        let before = std::mem::replace(&mut self.last, self.hashes.read(redis).await?);
        let now = Instant::now();
        for field in differing(&before.times, &self.last.times) {
            self.recent.insert(field.to_vec(), now);
        }
        if before.surplus != self.last.surplus {
            return Ok(None);
        }
        let names = self
            .recent
            .keys()
            .filter_map(|field| str::from_utf8(field).ok());
        Ok(Some(names.filter_map(|name| Key::new(name).ok()).collect()))
    }

    /// Every write until `time` has been dealt with.
    pub(super) fn settle(&mut self, time: Instant) {
        self.recent.retain(|_, seen| time < *seen + SAME_TIME);
    }
}

/// The fields that are in only one of the two, or have another time.
fn differing<'a>(old: &'a Times, new: &'a Times) -> Vec<&'a [u8]> {
    // The order stays while no field comes or goes, and comparing in order is much quicker.
    let in_order = old.iter().zip(new).take_while(|(old, new)| old.0 == new.0);
    let mut aligned = 0;
    let mut found = Vec::new();
    for ((field, before), (_, after)) in in_order {
        aligned += 1;
        if before != after {
            found.push(&field[..]);
        }
    }
    let mut rest = HashMap::<_, _>::from_iter(
        old[aligned..]
            .iter()
            .map(|(field, time)| (&field[..], time)),
    );
    for (field, time) in &new[aligned..] {
        if rest.remove(&field[..]) != Some(time) {
            found.push(field);
        }
    }
    found.extend(rest.into_keys());
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `a1` is the field `a` with the time `1`.
    fn times(text: &str) -> Times {
        let pair = |word: &str| (word[..1].into(), word[1..].into());
        text.split_whitespace().map(pair).collect()
    }

    #[test]
    fn a_difference_is_found_in_any_order() {
        for (old, new, expected) in [
            ("a1 b1 c1", "a1 b2 c1", "b"),
            ("a1 b1 c1", "c1 a1 b1", ""),
            ("a1 b1 c1", "a2 d1 c1", "abd"),
            ("a1 b1", "a1", "b"),
            ("", "a1", "a"),
        ] {
            let old = times(old);
            let new = times(new);
            let mut found = differing(&old, &new);
            found.sort_unstable();
            assert_eq!(found.concat(), expected.as_bytes());
        }
    }
}
