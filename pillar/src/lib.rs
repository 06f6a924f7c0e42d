//! Pillar: the same data as Salt, or an error that names the file, the line and the cause.
//!
//! This crate is internal to salt-rs and may change in any release.
//!
//! What only Python Salt can do is handed to that, if the request has one.
//!
//! Nothing is remembered between compilations, so an edited file takes effect at once.
//!
//! ```
//! use salt_rs_model::{Config, Map, MinionId, Value};
//! use salt_rs_pillar::{Compiler, PillarRequest};
//!
//! let root = tempfile::tempdir()?;
//! std::fs::write(root.path().join("top.sls"), "base: {'G@os:Debian': [web]}")?;
//! std::fs::write(root.path().join("web.sls"), "host: {{ grains.id | upper }}")?;
//! let mut config = Config::default();
//! config.set("pillar_roots", Map::default().with("base", root.path().to_str()));
//!
//! let grains = Map::default().with("id", "web1").with("os", "Debian");
//! let pillar = Compiler::new(&config)?.compile(PillarRequest::new(MinionId::new("web1")?, grains))?;
//! assert_eq!(Value::from(pillar.view()), Map::default().with("host", "WEB1").into());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod compiler;
mod data;
mod deadline;
mod error;
mod external;
mod file;
mod gpg;
mod guards;
mod jinja;
mod master_id;
mod merge;
mod python;
mod render;
mod scope;
mod session;
mod settings;
mod sls;
mod top;

pub use compiler::{Compiled, Compiler, PillarRequest, Runners};
pub use error::PillarError;
pub use jinja::has_default_in_salt;
pub use master_id::of as master_id;
