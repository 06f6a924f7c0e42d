//! Salt's data, read the way Salt reads it.
//!
//! [`Config`] and [`ConfigError`] are stable, for backends that read their own settings; the rest is
//! internal to salt-rs, and may change in any release.
//!
//! Text becomes a [`Value`] through [`yaml`] or [`args`]. Stored data stays in its msgpack form, a
//! [`Packed`], and is looked at in place through a [`View`].
//!
//! ```
//! use salt_rs_model::{python, yaml};
//!
//! let grains = yaml::load("{os: Debian, efi: yes, mode: 0644}")?.pack()?;
//! assert_eq!(grains.view().get("os").and_then(|os| os.as_str()), Some("Debian"));
//! assert_eq!(python::repr(grains.view()), "{'os': 'Debian', 'efi': True, 'mode': 644}");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

pub mod args;
pub mod binding;
mod config;
mod document;
pub mod files;
mod hash;
mod jid;
pub mod json;
mod minion_id;
mod msgpack;
pub mod platform;
pub mod python;
pub mod terminal;
pub mod text;
mod value;
pub mod yaml;

pub use config::{Config, ConfigError, Unsupported};
pub use document::Document;
pub use hash::HashType;
pub use jid::{InvalidJid, Jid};
pub use minion_id::{InvalidMinionId, MinionId};
pub use msgpack::{
    Binary, Constant, DateTime, Entries, Fields, Items, MsgpackError, Node, Pack, Packed, Scanner,
    View,
};
pub use value::{Map, Value};

/// The deepest nesting of lists and maps in any document, msgpack or YAML.
pub const MAX_DEPTH: usize = 128;

/// The release of Salt that salt-rs follows where releases differ, and gives as its Salt version.
pub const SALT_VERSION: &str = "3008.4";
