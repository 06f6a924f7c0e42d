//! Keeping the minion data cache true: writing what minions report, and asking for what is missing.

mod healer;
mod queue;

pub(crate) use healer::{Healer, heal};
pub(crate) use queue::{WriteQueue, write};
