//! Salt's target language, and the one matcher.
//!
//! Nothing in this crate is stable: all of it is internal to salt-rs, and may change in any release.
//!
//! A target means here what it means on a Python minion, quirks included, because such minions
//! match each job themselves. This crate does no I/O, so no caller can get a different answer for
//! the same data.
//!
//! ```
//! use salt_rs_model::{MinionId, yaml};
//! use salt_rs_targeting::{Evidence, Parser, Source, TargetKind, Verdict};
//!
//! let target = Parser::default().parse(TargetKind::Compound, "web* and G@os:debian")?;
//! let web1 = MinionId::new("web1")?;
//!
//! let mut evidence = Evidence::default();
//! assert_eq!(target.verdict(&web1, &evidence)?, Verdict::Unknown);
//!
//! let grains = yaml::load("os: Debian")?.pack()?;
//! target.examine(Source::Grains, grains.view(), &mut evidence)?;
//! assert_eq!(target.verdict(&web1, &evidence)?, Verdict::Yes);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod comparison;
mod compound;
mod error;
mod evidence;
mod filter_by;
mod glob;
mod hint;
mod index;
mod lookup;
mod name;
mod nodegroups;
mod outline;
mod parser;
mod path;
mod pattern;
mod publish;
mod regex;
mod subnet;
mod target;
mod term;
mod traps;
mod typos;
mod verdict;
mod version;

pub use comparison::parse_age;
pub use error::TargetError;
pub use evidence::Evidence;
pub use filter_by::{FilterError, filter_by};
pub use hint::{Hint, HintSearch};
pub use index::Index;
pub use name::{NameFilter, NamePattern};
pub use outline::Branch;
pub use parser::Parser;
pub use path::{DataPath, follow_path, members};
pub use publish::Published;
pub use regex::{Groups, Search};
pub use subnet::{in_subnet, is_private};
pub use target::{Source, Target};
pub use term::TargetKind;
pub use typos::{Typo, TypoSearch};
pub use verdict::Verdict;
