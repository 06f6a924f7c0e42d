//! Behaviour that wraps any backend and keeps its promises.
//!
//! The usual order, from the outside in, is [`Memoized`], [`Sealed`], [`Timeout`], [`Retry`], so that
//! one deadline covers all the attempts. [`Routed`] joins two backends that each have those.

mod memoized;
mod retry;
mod routed;
mod sealed;
mod timeout;

pub use memoized::Memoized;
pub use retry::Retry;
pub use routed::Routed;
pub use sealed::{Conversion, Converted, KeySource, Phase, Sealed};
pub use timeout::Timeout;
