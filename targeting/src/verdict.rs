//! Three-valued logic.

/// Whether a target selects a minion.
// Ordered so that `and` is the lesser of two verdicts and `or` the greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    /// The minion is not selected, whatever the missing data holds.
    No,
    /// The answer depends on a record that is absent or unreadable.
    Unknown,
    /// The minion is selected, whatever the missing data holds.
    Yes,
}

impl From<bool> for Verdict {
    fn from(matched: bool) -> Self {
        if matched { Self::Yes } else { Self::No }
    }
}

impl std::ops::Not for Verdict {
    type Output = Self;

    fn not(self) -> Self {
        match self {
            Self::No => Self::Yes,
            Self::Unknown => Self::Unknown,
            Self::Yes => Self::No,
        }
    }
}
