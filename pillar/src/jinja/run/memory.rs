//! The large values that a template holds. They count while they live, so that a list or a text can
//! grow by being copied again and again.

use std::collections::HashMap;
use std::sync::Arc;

use minijinja::Value;
use minijinja::value::Tuple;

use crate::jinja::lazy::Lazy;
use crate::jinja::values::{Dict, List};
use crate::jinja::{Result, problem};

const MAX_BYTES: usize = 512 << 20;
/// How much may be added before looking for values that are gone, beside an eighth of the rest.
const BYTES_BETWEEN_SWEEPS: usize = 1 << 20;

#[derive(Default)]
pub(super) struct Memory {
    by_address: HashMap<usize, LargeValue>,
    bytes: usize,
    next_sweep: usize,
}

pub(super) struct LargeValue {
    /// No other value can have this address, because `is_alive` has a weak reference.
    address: usize,
    bytes: usize,
    is_alive: Box<dyn Fn() -> bool + Send>,
}

impl LargeValue {
    /// `None` for a kind of value whose end cannot be seen.
    pub(super) fn of(value: &Value, bytes: usize) -> Option<Self> {
        if value.kind() == minijinja::value::ValueKind::String {
            return Self::watching(value.to_str(), bytes);
        }
        Self::watching(value.downcast_object::<List>(), bytes)
            .or_else(|| Self::watching(value.downcast_object::<Dict>(), bytes))
            .or_else(|| Self::watching(value.downcast_object::<Tuple>(), bytes))
            .or_else(|| Self::watching(value.downcast_object::<Lazy>(), bytes))
    }

    fn watching<T>(shared: Option<Arc<T>>, bytes: usize) -> Option<Self>
    where
        T: ?Sized + Send + Sync + 'static,
    {
        let weak = Arc::downgrade(&shared?);
        Some(Self {
            address: weak.as_ptr().addr(),
            bytes,
            is_alive: Box::new(move || weak.strong_count() > 0),
        })
    }
}

impl Memory {
    /// Counts `value` against the limit. It counts once, however often it is looked up.
    pub(super) fn hold(&mut self, value: LargeValue) -> Result<()> {
        self.bytes += value.bytes;
        if let Some(earlier) = self.by_address.insert(value.address, value) {
            self.bytes -= earlier.bytes;
        }
        if self.bytes <= self.next_sweep {
            return Ok(());
        }
        self.by_address.retain(|_, value| (value.is_alive)());
        self.bytes = self.by_address.values().map(|value| value.bytes).sum();
        self.next_sweep = self.bytes + self.bytes / 8 + BYTES_BETWEEN_SWEEPS;
        match self.bytes {
            ..=MAX_BYTES => Ok(()),
            _ => Err(problem(format!(
                "the template's values are past the limit of {} MiB",
                MAX_BYTES >> 20
            ))),
        }
    }
}
