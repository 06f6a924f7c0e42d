//! The services together, on a paused clock, with stores in memory and no process or port.
//!
//! Minions speak the real protocol to the real handlers. Only the sockets are left out.

mod access;
mod admission;
mod batches;
mod delivery;
mod group;
mod healing;
mod layers;
mod missed_jobs;
mod peers;
mod simulation;
pub(crate) mod support;
mod waiting;
mod write_queue;
