//! Finding which fields of a hash of values were written, from the hash of their write times.
//!
//! Redis names only the hash. A time is a whole second, so a second write within it looks like none.
//! An entry whose time has only just changed therefore counts as written by every write to the bank.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use redis::{FromRedisValue, cmd};
use salt_rs_cache::{CacheError, ErrorKind, Key, Timestamp};

use super::connection::Connection;
use crate::stamp;

/// How long after a time is first seen another write can bring the same one: a second, and its way to Redis.
const SAME_TIME: Duration = Duration::from_secs(2);
/// At a first look, times that are so few seconds old by our clock may be new by their writer's.
const CLOCK_SKEW_SECONDS: i64 = 10;

type Field = Vec<u8>;
type Time = Vec<u8>;
/// Each field and its time, in the order that Redis gave them.
type Times = Vec<(Field, Time)>;

pub(super) struct WriteTimes {
    hashes: BankHashes,
    last: Reading,
    /// The fields that could be written again under the same time.
    recent: HashMap<Field, Recent>,
}

struct Recent {
    /// `None` if the field was removed.
    time: Option<Time>,
    first_seen: Instant,
}

impl Recent {
    fn now(time: Option<&Time>) -> Self {
        Self {
            time: time.cloned(),
            first_seen: Instant::now(),
        }
    }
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
    /// What `command` gives for the hash of times, and how many more values there are than that.
    async fn ask<T>(&self, redis: &Connection, command: &str) -> Result<(Vec<T>, i64), CacheError>
    where
        T: FromRedisValue,
    {
        // Not a transaction, which a full server refuses. A write between the two only costs a whole read.
        let mut both = redis::pipe();
        both.cmd(command).arg(&self.times);
        both.cmd("HLEN").arg(&self.values);
        let (items, values): (Vec<T>, i64) = redis.pipeline(&both).await?;
        let surplus = values - items.len() as i64;
        Ok((items, surplus))
    }

    async fn read(&self, redis: &Connection) -> Result<Reading, CacheError> {
        let (times, surplus) = self.ask(redis, "HGETALL").await?;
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
        let recent = recent.map(|(field, time)| (field.clone(), Recent::now(Some(time))));
        Ok(Self {
            recent: recent.collect(),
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
        if !self.follow_times_alone(redis).await? {
            let before = std::mem::replace(&mut self.last, self.hashes.read(redis).await?);
            for (field, time) in differing(&before.times, &self.last.times) {
                self.recent.insert(field.clone(), Recent::now(time));
            }
            if before.surplus != self.last.surplus {
                return Ok(None);
            }
        }
        let names = self
            .recent
            .keys()
            .filter_map(|field| str::from_utf8(field).ok());
        Ok(Some(names.filter_map(|name| Key::new(name).ok()).collect()))
    }

    /// Catches up by reading the times without their fields, which costs half as much. Returns false if
    /// the fields have to be read.
    ///
    /// Redis mostly keeps their order, so a time's position suggests its field. The guess is then checked,
    /// along with all recent fields. No other field can have been written, because every new time in the
    /// hash is then accounted for.
    async fn follow_times_alone(&mut self, redis: &Connection) -> Result<bool, CacheError> {
        let known = &mut self.last.times;
        let (times, surplus) = match self.hashes.ask::<Time>(redis, "HVALS").await {
            Err(error) if error.kind() == ErrorKind::Denied => return Ok(false),
            answer => answer?,
        };
        if times.len() != known.len() || surplus != self.last.surplus {
            return Ok(false);
        }
        let changed = Vec::from_iter((0..times.len()).filter(|at| times[*at] != known[*at].1));
        let recent = self
            .recent
            .iter()
            .map(|(field, recent)| (field, recent.time.as_ref()));
        let guesses = changed.iter().map(|at| (&known[*at].0, Some(&times[*at])));
        let expected = HashMap::<_, _>::from_iter(recent.chain(guesses));
        if expected.is_empty() || expected.len() > known.len() / 2 {
            return Ok(expected.is_empty());
        }
        let mut check = cmd("HMGET");
        check
            .arg(&self.hashes.times)
            .arg(Vec::from_iter(expected.keys()));
        let found: Vec<Option<Time>> = redis.command(&check).await?;
        if !found.iter().map(Option::as_ref).eq(expected.into_values()) {
            return Ok(false);
        }
        for at in changed {
            let (field, time) = &mut known[at];
            time.clone_from(&times[at]);
            self.recent.insert(field.clone(), Recent::now(Some(time)));
        }
        Ok(true)
    }

    /// Every write until `time` has been dealt with.
    pub(super) fn settle(&mut self, time: Instant) {
        self.recent
            .retain(|_, recent| time < recent.first_seen + SAME_TIME);
    }
}

/// The fields that are in only one of the two, or have another time, each with its time in `new`.
fn differing<'a>(old: &'a Times, new: &'a Times) -> Vec<(&'a Field, Option<&'a Time>)> {
    let mut rest = HashMap::<_, _>::from_iter(old.iter().map(|(field, time)| (field, time)));
    let written = new
        .iter()
        .filter(|(field, time)| rest.remove(field) != Some(time));
    let mut found = Vec::from_iter(written.map(|(field, time)| (field, Some(time))));
    found.extend(rest.into_keys().map(|field| (field, None)));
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
            let mut found =
                Vec::from_iter(differing(&old, &new).iter().map(|(field, _)| &field[..]));
            found.sort_unstable();
            assert_eq!(found.concat(), expected.as_bytes());
        }
    }
}
