//! What outputters are given.

use crate::Packed;

/// A value to print.
#[derive(Debug)]
pub enum Document {
    /// A value that is one document.
    Whole(Packed),
    /// The keys and values of a map that may be too large for one document.
    Map(Vec<(Packed, Packed)>),
}
