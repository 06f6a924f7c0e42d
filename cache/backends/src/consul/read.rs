//! Reading many keys, in answers of a bounded size.

use async_stream::try_stream;
use futures_util::{StreamExt, TryStreamExt, stream};
use salt_rs_cache::{Batches, CacheError, ErrorKind};

use super::pairs::Pair;
use super::plan::{self, Read, Wanted};
use super::transaction::MAX_OPERATIONS;
use super::{Consul, REQUESTS_IN_FLIGHT};
use crate::batching::Batching;

/// Keys whose values may come to more than this are read by name, a few at a time.
const MOST_BYTES_BY_PREFIX: usize = 16 << 20;
/// How many values are looked at to judge that.
const SAMPLES: usize = 4;
/// How many keys of one nested bank are looked at.
const MOST_BESIDE: usize = MAX_OPERATIONS / SAMPLES;

impl Consul {
    pub(super) fn read_many(&self, mut wanted: Vec<Wanted>) -> Batches<'_, Pair> {
        Box::pin(try_stream! {
            wanted.sort_unstable();
            // Planned for each top-level bank, so that no prefix takes in another program's keys.
            let top = |(key, _): &Wanted| self.names.top_folder(key).to_owned();
            let plans = wanted.chunk_by(|a, b| a.0.starts_with(&top(b))).flat_map(plan::plan);
            let reads = Vec::from_iter(plans.map(|read| self.perform(read)));
            let mut batches = stream::iter(reads).flatten_unordered(REQUESTS_IN_FLIGHT);
            while let Some(batch) = batches.try_next().await? {
                yield batch;
            }
        })
    }

    fn perform<'a>(&'a self, read: Read<'a>) -> Batches<'a, Pair> {
        match read {
            Read::One(key) => Box::pin(stream::once(async {
                Ok(Vec::from_iter(self.read_one(key).await?))
            })),
            Read::Named(keys) => self.read_by_name(keys.iter().collect()),
            Read::Prefix(prefix, keys) => self.read_by_prefix(prefix, keys),
        }
    }

    async fn read_one(&self, (key, position): &Wanted) -> Result<Option<Pair>, CacheError> {
        Ok(self.client.get(key).await?.map(|value| (*position, value)))
    }

    fn read_by_name<'a>(&'a self, keys: Vec<&'a Wanted>) -> Batches<'a, Pair> {
        Box::pin(try_stream! {
            let batching = Batching::new(MAX_OPERATIONS);
            for range in batching.ranges(keys.len()) {
                let pairs = self.read_together(&keys[range]).await?;
                batching.note(pairs.iter().map(|(_, value)| value.len()));
                yield pairs;
            }
        })
    }

    /// A transaction fails whole if a key is missing, and passes over one that the ACL hides. So what
    /// it leaves unanswered is asked for again, and in the end alone, which Consul refuses openly.
    async fn read_together(&self, keys: &[&Wanted]) -> Result<Vec<Pair>, CacheError> {
        let (mut pairs, mut unanswered) = self.client.get_many(keys).await?;
        if pairs.is_empty() && !unanswered.is_empty() && unanswered.len() < keys.len() {
            (pairs, unanswered) = self.client.get_many(&unanswered).await?;
        }
        for key in unanswered {
            pairs.extend(self.read_one(key).await?);
        }
        Ok(pairs)
    }

    /// The most that a read by prefix brings for one of a few of `keys`. With a time it brings the value,
    /// and with an entry of a nested bank the rest of that bank.
    async fn most_bytes_beside(&self, keys: &[Wanted]) -> Result<usize, CacheError> {
        let samples = keys.iter().step_by(keys.len().div_ceil(SAMPLES));
        let mut names = Vec::new();
        for (sample, (key, _)) in samples.enumerate() {
            let beside = match self.names.nested_folder(key) {
                Some(folder) => self.client.keys(folder, false).await?,
                None => vec![self.names.without_stamp(key).to_owned()],
            };
            names.extend(
                beside
                    .into_iter()
                    .take(MOST_BESIDE)
                    .map(|name| (name, sample)),
            );
        }
        let mut bytes = [0; SAMPLES];
        for (sample, value) in self.read_together(&Vec::from_iter(&names)).await? {
            bytes[sample] += value.len();
        }
        Ok(bytes.into_iter().max().unwrap_or(0))
    }

    fn read_by_prefix<'a>(&'a self, prefix: &'a str, keys: &'a [Wanted]) -> Batches<'a, Pair> {
        Box::pin(try_stream! {
            let mut missing = Vec::from_iter(keys);
            let is_small = match self.most_bytes_beside(keys).await {
                // What the ACL hides may be a key that is not wanted.
                Err(error) if error.kind() == ErrorKind::Denied => false,
                bytes => bytes? * keys.len() <= MOST_BYTES_BY_PREFIX,
            };
            if is_small {
                let mut found = Vec::new();
                for await batch in self.client.pairs(prefix, keys) {
                    let batch = batch?;
                    found.extend(batch.iter().map(|(position, _)| *position));
                    yield batch;
                }
                found.sort_unstable();
                missing.retain(|(_, position)| found.binary_search(position).is_err());
                // A read by prefix leaves out what the ACL forbids, and not every server says so.
                if missing.len() > MAX_OPERATIONS && !self.client.may_have_acls().await? {
                    missing.clear();
                }
            }
            for await batch in self.read_by_name(missing) {
                yield batch?;
            }
        })
    }
}
