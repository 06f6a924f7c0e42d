//! What this master has written, to notice a store that goes back in time.
//!
//! Redis acknowledges a write before its replicas have it. After a failover the older record is
//! there again, and looks as good as any.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::num::NonZero;
use std::time::Instant;

use parking_lot::Mutex;
use salt_rs_cache::Timestamp;
use salt_rs_model::MinionId;

use crate::storage::layout::Kind;

const REMEMBERED: usize = 4;

/// The hash of a stored value. It is never zero, so that an optional one takes no more room.
pub(super) type Digest = NonZero<u64>;

/// By minion, and by the first kind of data in the record.
#[derive(Default)]
pub(crate) struct Receipts {
    all: Mutex<HashMap<MinionId, [Option<Receipt>; 3]>>,
    hasher: RandomState,
}

#[derive(Clone)]
pub(super) struct Receipt {
    /// `None` for a removal.
    pub(super) digest: Option<Digest>,
    /// `None` once another writer has replaced the record, or its loss has been reported.
    time: Option<Timestamp>,
    /// Our earlier values, the latest first.
    replaced: Vec<Digest>,
    /// Whether it only wrote our last value again. Another master's form of the same data is then as good.
    is_repeat: bool,
    noted: Instant,
}

impl Receipt {
    /// Whether a stored value that is not this one is older. `seen` are values read there before.
    ///
    /// Within one second, or where a cluster has lost a value and kept its time, only the value tells.
    pub(super) fn is_newer_than(
        &self,
        digest: Digest,
        time: Option<Timestamp>,
        seen: &[Option<Digest>],
    ) -> bool {
        let is_former =
            self.replaced.contains(&digest) || !self.is_repeat && seen.contains(&Some(digest));
        time.is_some() && (time < self.time || time == self.time && is_former)
    }
}

impl Receipts {
    pub(super) fn digest(&self, value: &[u8]) -> Digest {
        Digest::new(self.hasher.hash_one(value)).unwrap_or(Digest::MIN)
    }

    /// `time` must be no later than the one that the store has for the write.
    pub(crate) fn note(&self, id: &MinionId, kind: Kind, value: Option<&[u8]>, time: Timestamp) {
        let digest = value.map(|value| self.digest(value));
        let mut all = self.all.lock();
        let receipt = &mut all.entry(id.clone()).or_default()[kind as usize];
        let is_repeat = receipt.as_ref().is_some_and(|last| last.digest == digest);
        let earlier = receipt
            .take()
            .into_iter()
            .flat_map(|last| last.digest.into_iter().chain(last.replaced));
        let replaced = earlier
            .filter(|old| Some(*old) != digest)
            .take(REMEMBERED)
            .collect();
        *receipt = Some(Receipt {
            digest,
            time: Some(time),
            replaced,
            is_repeat,
            noted: Instant::now(),
        });
    }

    /// The write that a read which began at `read` must show, unless there has been a later one.
    pub(super) fn binding(&self, id: &MinionId, kind: Kind, read: Instant) -> Option<Receipt> {
        let all = self.all.lock();
        (all.get(id)?[kind as usize].as_ref())
            .filter(|receipt| receipt.time.is_some() && receipt.noted < read)
            .cloned()
    }

    /// Whether a stored `value` is older than the last one that this master wrote there.
    pub(crate) fn is_outdated(
        &self,
        id: &MinionId,
        kind: Kind,
        value: &[u8],
        time: Option<Timestamp>,
    ) -> bool {
        let digest = self.digest(value);
        self.binding(id, kind, Instant::now())
            .is_some_and(|receipt| {
                receipt.digest != Some(digest) && receipt.is_newer_than(digest, time, &[])
            })
    }

    /// `receipt` no longer binds.
    pub(super) fn retire(&self, id: &MinionId, kind: Kind, receipt: &Receipt) {
        if let Some(Some(held)) = self
            .all
            .lock()
            .get_mut(id)
            .map(|own| &mut own[kind as usize])
            && held.noted == receipt.noted
        {
            held.time = None;
        }
    }

    pub(crate) fn keep_only(&self, sorted: &[MinionId]) {
        self.all
            .lock()
            .retain(|id, _| sorted.binary_search(id).is_ok());
    }

    pub(crate) fn forget(&self, ids: &[MinionId]) {
        let mut all = self.all.lock();
        for id in ids {
            all.remove(id);
        }
    }
}
