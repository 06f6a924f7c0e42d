//! The keys, and what is done with them.

mod algorithms;
mod engine;
mod passphrase;
mod rsa;
mod seal;

pub use algorithms::{Algorithms, Digest};
pub use rsa::{InvalidKey, PrivateKey, PublicKey};
pub use seal::{Nonce, SealKey};
