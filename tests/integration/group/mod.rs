//! Groups of masters.

mod faults;
mod serving;
pub(crate) mod stores;
