//! A daemon's jobs, from their arrival until a master has the return.

mod dispatcher;
mod job;
mod journal;
mod line;
pub(crate) mod listing;
mod running;

pub(crate) use dispatcher::Dispatcher;
pub(crate) use journal::Journal;
pub(crate) use running::Running;
