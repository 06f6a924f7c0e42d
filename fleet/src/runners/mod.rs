//! The functions behind the `cache.*` runners. The master's registry gives each its name.

mod banks;
mod health;
mod holdings;
mod minions;
mod prune;
mod sealing;
mod survey;

pub use banks::{fetch, flush, list, store};
pub use health::status;
pub use minions::{clear, clear_mine_function, show};
pub use prune::prune;
pub use sealing::{seal, unseal};
pub use survey::{paths, summary};

pub use crate::migrate::{export, import, migrate};
