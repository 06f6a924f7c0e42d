//! Learning what has changed in a bank, without reading it.

use std::any::Any;
use std::sync::Arc;

use crate::Address;

/// What may have been written or removed between two looks at a bank.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Changes {
    /// Only the listed entries may have changed. Any of them may be unchanged, or may never have
    /// existed.
    Only(Vec<Address>),
    /// Any entry may have changed.
    Any,
}

impl Changes {
    /// No entry at all.
    pub const NONE: Self = Self::Only(Vec::new());

    /// No entry if `is_unchanged`, and otherwise any. This suits a store that can tell only whether
    /// something has changed.
    pub fn any_unless(is_unchanged: bool) -> Self {
        if is_unchanged { Self::NONE } else { Self::Any }
    }
}

/// What a backend remembers from one look at a bank to the next. The default remembers nothing.
///
/// A look consumes it. So one that fails or is dropped cannot leave a watch that has missed something.
#[derive(Debug, Default)]
pub struct Watch {
    state: Option<Box<dyn Any + Send>>,
    interest: Option<Arc<[Address]>>,
}

impl Watch {
    /// Makes a watch that keeps a backend's `state` until the next look.
    pub fn holding(state: impl Any + Send) -> Self {
        Self {
            state: Some(Box::new(state)),
            interest: None,
        }
    }

    /// Tells the next look that only changes to `addresses` matter. The caller reads any that were
    /// not among them last time.
    pub fn limited_to(self, addresses: Arc<[Address]>) -> Self {
        Self {
            interest: Some(addresses),
            ..self
        }
    }

    /// The addresses that this look is [limited to](Self::limited_to). A backend need not use them.
    pub fn interest(&self) -> Option<Arc<[Address]>> {
        self.interest.clone()
    }

    /// Takes the watch, and leaves one that remembers nothing but has the same interest.
    pub(crate) fn take(&mut self) -> Self {
        Self {
            state: self.state.take(),
            interest: self.interest(),
        }
    }

    /// Gives back the state that [`holding`](Self::holding) kept, if there is one of type `T`.
    pub fn into_state<T: Any>(self) -> Option<T> {
        self.state?.downcast().ok().map(|state| *state)
    }
}
