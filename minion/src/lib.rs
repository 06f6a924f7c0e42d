//! A Salt minion: a [`Daemon`] that runs a master's jobs, and a [`Caller`] that runs one function.
//!
//! Nothing in this crate is stable: all of it is internal to salt-rs, and may change in any release.
//!
//! The network lives on one async thread. Each job has a thread of its own, and functions are plain
//! blocking code, so nothing that a job does can delay another.
//!
//! ```
//! use salt_rs_minion::{CallOptions, Caller};
//! use salt_rs_model::{Config, Value};
//!
//! let mut config = Config::default();
//! config.set("file_client", "local");
//! let call = Caller::new(config, CallOptions::default())?;
//! let call = call.run("test.echo", vec!["hi".into()], std::future::pending());
//! let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
//! assert_eq!(runtime.block_on(call)?.value, Value::from("hi"));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod background;
mod blocking;
mod caller;
mod check;
mod daemon;
mod error;
mod extensions;
mod functions;
mod grains;
mod guards;
mod id;
mod jobs;
mod link;
mod mine_definitions;
mod pillar;
mod private;
mod python;
mod refresh_request;
mod settings;
mod source;
mod state;
mod unsupported;

pub use caller::{CallOptions, Caller};
pub use check::problems_in;
pub use daemon::Daemon;
pub use error::MinionError;
pub use functions::Reply;
#[cfg(unix)]
pub use salt_rs_process::{RUN_AS, run_as};
