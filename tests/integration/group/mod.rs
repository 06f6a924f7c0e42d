//! Groups of masters.

pub(crate) mod stores;
