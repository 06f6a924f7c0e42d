//! Names that cannot leave the directory or prefix they are stored under.

use std::fmt;
use std::sync::Arc;

const MAX_BYTES: usize = 1024;
const MAX_SEGMENTS: usize = 32;

/// The text cannot be a bank or a key.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{name:?} cannot be a {role}: {why}")]
pub struct InvalidName {
    name: String,
    role: &'static str,
    why: String,
}

fn checked(name: Arc<str>, role: &'static str) -> Result<Arc<str>, InvalidName> {
    let why = if name.len() > MAX_BYTES || name.split('/').nth(MAX_SEGMENTS).is_some() {
        format!("it is past the limit of {MAX_BYTES} bytes or {MAX_SEGMENTS} parts")
    } else if name.bytes().any(|byte| matches!(byte, b'\\' | 0)) {
        "it holds a backslash or a NUL".into()
    } else if name.split('/').any(|part| matches!(part, "" | "." | "..")) {
        "no part of it may be empty, '.' or '..'".into()
    } else {
        return Ok(name);
    };
    let name = name.chars().take(80).collect();
    Err(InvalidName { name, role, why })
}

/// A path of one or more parts, such as `grains` or `minions/web1`.
///
/// No part is empty, `.` or `..`, and none holds a backslash or a NUL.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Bank(Arc<str>);

impl Bank {
    /// Checks that `path` is a valid bank. As in Salt, a slash at the end means nothing.
    pub fn new(path: &str) -> Result<Self, InvalidName> {
        checked(path.trim_end_matches('/').into(), "bank").map(Self)
    }

    /// The path as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The bank called `name` inside this one.
    pub fn child(&self, name: &str) -> Result<Self, InvalidName> {
        Self::new(&[&self.0, "/", name].concat())
    }

    /// The address of `key` in this bank.
    pub fn at(&self, key: Key) -> Address {
        let bank = self.clone();
        Address { bank, key }
    }

    /// What follows `ancestor/` in this path, if this bank is below `ancestor`.
    pub fn below(&self, ancestor: &Self) -> Option<&str> {
        self.0.strip_prefix(ancestor.as_str())?.strip_prefix('/')
    }

    /// Whether this is `bank` or a bank below it.
    pub fn is_within(&self, bank: &Self) -> bool {
        self == bank || self.below(bank).is_some()
    }
}

/// The name of an entry in a bank.
///
/// It follows the rules of a [`Bank`], so it may hold a slash, as Salt's `<id>:<pillarenv>` can.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key(Arc<str>);

impl Key {
    /// Checks that `name` is a valid key.
    pub fn new(name: &str) -> Result<Self, InvalidName> {
        Self::try_from(Arc::from(name))
    }

    /// The name as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<Arc<str>> for Key {
    type Error = InvalidName;

    fn try_from(name: Arc<str>) -> Result<Self, InvalidName> {
        checked(name, "key").map(Self)
    }
}

/// The bank and the key of one entry.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Address {
    bank: Bank,
    key: Key,
}

impl Address {
    /// Checks both names.
    pub fn new(bank: &str, key: &str) -> Result<Self, InvalidName> {
        Ok(Bank::new(bank)?.at(Key::new(key)?))
    }

    /// The bank that holds the entry.
    pub fn bank(&self) -> &Bank {
        &self.bank
    }

    /// The entry's name in its bank.
    pub fn key(&self) -> &Key {
        &self.key
    }
}

impl fmt::Display for Bank {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.bank, self.key)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_name_can_escape() {
        let long = "x".repeat(2000);
        let deep = "a/".repeat(40) + "a";
        let names = [
            "", "/", "/etc", "..", "a/../b", "a/./b", "a//b", r"..\a", "a\0",
        ];
        for name in names.into_iter().chain([&*long, &*deep]) {
            assert!(Bank::new(name).is_err(), "{name}");
            assert!(Key::new(name).is_err(), "{name}");
        }
    }

    #[test]
    fn a_shared_prefix_is_not_ancestry() {
        let bank = |path| Bank::new(path).unwrap();
        assert_eq!(bank("a/b/c").below(&bank("a/")), Some("b/c"));
        assert!(bank("web1").is_within(&bank("web1")));
        assert!(!bank("web10").is_within(&bank("web1")));
    }
}
