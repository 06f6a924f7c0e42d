//! From a target to minions, and to what is cached about them.

mod lookup;
mod mine;
mod minions;

pub(crate) use lookup::Lookup;
pub use lookup::{Selection, Unknowns};
pub use mine::{MineAnswer, MineChange, MineQuery};
pub use minions::Minions;
