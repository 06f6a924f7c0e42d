//! Cutting a bulk operation into batches of about the same number of bytes.
//!
//! No store tells the sizes beforehand, so each batch of a read is sized by the values in the one before.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

pub(crate) const BATCH_BYTES: usize = 2 << 20;
const FIRST_BATCH: usize = 16;

#[derive(Clone)]
pub(crate) struct Batching {
    most: usize,
    next: Arc<AtomicUsize>,
}

impl Batching {
    /// No batch has more than `most` entries.
    pub(crate) fn new(most: usize) -> Self {
        Self {
            most,
            next: Arc::new(FIRST_BATCH.min(most).into()),
        }
    }

    /// Covers `0..count`. Each range is sized when it is asked for.
    pub(crate) fn ranges(&self, count: usize) -> impl Iterator<Item = Range<usize>> + use<> {
        let next = self.next.clone();
        let mut end = 0;
        std::iter::from_fn(move || {
            let start = end;
            end = count.min(start + next.load(Ordering::Relaxed));
            (start < end).then_some(start..end)
        })
    }

    /// Takes in the sizes of the values that a batch has found.
    pub(crate) fn note(&self, sizes: impl ExactSizeIterator<Item = usize>) {
        let count = sizes.len();
        let fitting = (BATCH_BYTES * count).checked_div(sizes.sum());
        let next = fitting.unwrap_or(self.most).clamp(1, self.most);
        self.next.store(next, Ordering::Relaxed);
    }
}

/// Cuts a bulk write into batches. An item that is larger than a batch has one to itself.
pub(crate) fn by_bytes<T>(items: &[T], size: fn(&T) -> usize) -> Vec<&[T]> {
    let mut rest = items;
    let next = || {
        let mut bytes = 0;
        let fitting = rest.iter().take_while(|item| {
            bytes += size(item);
            bytes <= BATCH_BYTES
        });
        rest.split_off(..fitting.count().max(1))
    };
    std::iter::from_fn(next).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lengths(count: usize, value_bytes: usize) -> Vec<usize> {
        let batching = Batching::new(100);
        let read = |range: Range<usize>| {
            batching.note(range.clone().map(|_| value_bytes));
            range.len()
        };
        batching.ranges(count).map(read).collect()
    }

    #[test]
    fn larger_values_make_for_smaller_batches() {
        assert_eq!(lengths(250, 3000), [16, 100, 100, 34]);
        assert_eq!(lengths(40, 200_000), [16, 10, 10, 4]);
        assert_eq!(lengths(18, 5_000_000), [16, 1, 1]);
        assert_eq!(lengths(120, 0), [16, 100, 4]);
    }
}
