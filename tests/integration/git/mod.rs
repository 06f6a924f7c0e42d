//! gitfs and git_pillar.

mod fetching;
mod parity;
