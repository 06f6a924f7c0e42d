//! The name of a minion.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// A minion's id. One that exists is safe as a single file name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct MinionId(Arc<str>);

/// The text cannot be a minion's id.
#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not a minion id: it must be a file name of 1 to 255 bytes, without / or \\")]
pub struct InvalidMinionId(String);

impl MinionId {
    /// Checks that `id` can name a key file.
    pub fn new(id: &str) -> Result<Self, InvalidMinionId> {
        let forbidden = |byte| matches!(byte, b'/' | b'\\' | 0);
        if matches!(id, "" | "." | "..") || id.len() > 255 || id.bytes().any(forbidden) {
            return Err(InvalidMinionId(id.into()));
        }
        Ok(Self(id.into()))
    }

    /// The id as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The id as text, without a copy.
    pub fn shared_text(&self) -> Arc<str> {
        self.0.clone()
    }
}

impl TryFrom<String> for MinionId {
    type Error = InvalidMinionId;

    fn try_from(id: String) -> Result<Self, InvalidMinionId> {
        Self::new(&id)
    }
}

impl fmt::Display for MinionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_is_one_file_name() {
        for id in ["web1", "a b", "münchen", "fe80::1", "glob[1]", "..a"] {
            assert_eq!(MinionId::new(id).unwrap().as_str(), id);
        }
        for id in ["", ".", "..", "a/b", "a\\b", "a\0", &"x".repeat(256)] {
            assert!(MinionId::new(id).is_err(), "{id:?}");
        }
    }
}
