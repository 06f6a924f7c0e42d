//! Every setting of a Salt master or minion is obeyed, known to be harmless, or refused by name.
//! This crate has the table that says which, and judges a config by it.
//!
//! This crate is internal to salt-rs and may change in any release.
//!
//! ```
//! use salt_rs_model::Config;
//! use salt_rs_settings::{Program, Review};
//!
//! let mut config = Config::default();
//! config.set("open_mode", true);
//! config.set("worker_threads", "20");
//! config.set("auto_acept", true);
//! let review = Review::of(&config, Program::Master)?;
//! assert_eq!(review.stopping.problems().count(), 1);
//! assert!(review.unknown[0].to_string().ends_with("the nearest is auto_accept"));
//! # Ok::<(), salt_rs_model::ConfigError>(())
//! ```

mod group;
mod in_pillar;
mod review;
mod table;

pub use group::{Class, Refusal, Role, class_of, names};
pub use in_pillar::{InPillar, unsupported_in_pillar};
pub use review::{Program, Review, for_python, refused, value_for_python};
