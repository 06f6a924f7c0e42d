//! The site's own Python Salt, as supervised child processes.
//!
//! This crate is internal to salt-rs and may change in any release.
//!
//! A [`Host`] starts children, which run the Python in the folder `host`. Each carries out one [`Call`]
//! at a time, and a [`Pool`] keeps some ready. Everything here blocks.

pub mod bus;
mod child;
mod code;
mod host;
mod interpreter;
mod output;
mod pool;

pub use child::{Call, Child, PythonError};
pub use code::Module;
pub use host::{Host, Role};
pub use interpreter::{HOW_TO_SET_UP, Interpreter};
pub use pool::Pool;
