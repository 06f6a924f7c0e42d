//! Salt 3008 stores a value that expires as a map of exactly `data` and `_expires`.

use salt_rs_cache::Timestamp;
use salt_rs_model::{Node, View};

/// What a stored value stands for: itself, the data in its envelope, or nothing once that expires.
pub(crate) fn open(stored: View<'_>) -> Option<View<'_>> {
    let envelope = || {
        stored.as_map().filter(|entries| entries.len() == 2)?;
        let expires = match stored.get("_expires")?.node() {
            Node::Int(seconds) => seconds as f64,
            Node::Float(seconds) => seconds,
            _ => return None,
        };
        Some((stored.get("data")?, expires))
    };
    match envelope() {
        None => Some(stored),
        Some((data, expires)) => (expires > Timestamp::now().unix_seconds() as f64).then_some(data),
    }
}
