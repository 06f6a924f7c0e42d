//! Salt 3008 stores a value that expires as a map of exactly `data` and `_expires`.

use salt_rs_cache::Timestamp;
use salt_rs_model::{Node, View};

/// What a stored value stands for: itself, the data in its envelope, or nothing once that expires.
pub(crate) fn open(stored: View<'_>) -> Option<View<'_>> {
    match contents(stored) {
        None => Some(stored),
        Some((data, expires)) => is_ahead(expires).then_some(data),
    }
}

pub(crate) fn will_expire(stored: View<'_>) -> bool {
    contents(stored).is_some_and(|(_, expires)| is_ahead(expires))
}

fn is_ahead(seconds: f64) -> bool {
    seconds > Timestamp::now().unix_seconds() as f64
}

fn contents(stored: View<'_>) -> Option<(View<'_>, f64)> {
    stored.as_map().filter(|entries| entries.len() == 2)?;
    let expires = match stored.get("_expires")?.node() {
        Node::Int(seconds) => seconds as f64,
        Node::Float(seconds) => seconds,
        _ => return None,
    };
    Some((stored.get("data")?, expires))
}
