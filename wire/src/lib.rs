//! Salt's protocol, for both ends and both transports, free of sockets and clocks.
//!
//! Nothing in this crate is stable: all of it is internal to salt-rs, and may change in any release.
//!
//! A [`Link`] turns bytes into messages. [`sign_in`], [`request`] and [`publish`] write and read
//! those messages, each with the minion's half beside the master's.
//!
//! ```
//! use bytes::BytesMut;
//! use salt_rs_wire::{Incoming, Link, Role, Transport};
//!
//! let mut minion = Link::new(Transport::ZeroMq, Role::Requester);
//! let mut master = Link::new(Transport::ZeroMq, Role::Replier);
//! let (_, request) = minion.request(b"\xa2hi");
//! let mut sent = BytesMut::from(&[minion.opening(), request].concat()[..]);
//!
//! assert!(matches!(master.decode(&mut sent)?, Some(Incoming::Ready)));
//! let Some(Incoming::Message { body, .. }) = master.decode(&mut sent)? else { panic!() };
//! assert_eq!(body, &b"\xa2hi"[..]);
//! # Ok::<(), salt_rs_wire::WireError>(())
//! ```

mod crypto;
mod error;
mod fields;
mod link;
pub mod publish;
pub mod request;
pub mod sign_in;

pub use crypto::{Algorithms, Digest, InvalidKey, Nonce, PrivateKey, PublicKey, SealKey};
pub use error::WireError;
pub use link::{Incoming, Link, Role, Route, Transport};
