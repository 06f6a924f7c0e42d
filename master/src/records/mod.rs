//! Keeping the minion data cache true: writing what minions report, and asking for what is missing.

mod arrivals;
mod healer;
mod mine;
mod pass;
mod queue;
mod refresh;

pub(crate) use arrivals::Arrivals;
pub(crate) use healer::{Healer, heal};
pub(crate) use mine::read_mine;
pub(crate) use pass::RenderPass;
pub(crate) use queue::{Stored, WriteQueue, write};
pub(crate) use refresh::Refresh;
