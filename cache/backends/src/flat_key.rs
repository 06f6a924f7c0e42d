//! Keys in stores where a slash would start a child bank.
//!
//! No key holds a backslash, so that can stand for the slash.

use salt_rs_cache::Key;

pub(crate) fn encode(key: &Key) -> String {
    key.as_str().replace('/', "\\")
}

/// `None` for a name that no key encodes to.
pub(crate) fn decode(name: &str) -> Option<Key> {
    Key::new(&name.replace('\\', "/")).ok()
}
