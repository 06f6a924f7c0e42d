//! What a runner returns.

use salt_rs_model::{Document, Pack, Packed, Value};

use crate::{FleetError, FleetErrorKind};

/// What a runner returned.
#[derive(Debug)]
pub struct Outcome {
    /// What to print.
    pub document: Document,
    /// How the runner went.
    pub status: Status,
    /// How the document is best shown.
    pub shape: Shape,
}

/// What kind of document a runner returned.
#[derive(Debug)]
pub enum Shape {
    /// Any data.
    Data,
    /// A map to numbers of minions.
    Counts {
        /// How many minions there were, and how many were not counted.
        footnote: String,
        /// Whether any minion was not counted.
        is_partial: bool,
    },
    /// The runner has used stdout itself, so nothing may follow there.
    Written,
}

/// How a runner that returned something went.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// The runner did all that was asked.
    Success,
    /// The target selected no minion.
    NothingMatched,
    /// The runner was given no target, and did nothing.
    NoTarget,
    /// Part of the work failed, and the document or a note says which.
    Incomplete,
    /// The runner found something wrong.
    Unhealthy,
}

impl Outcome {
    /// An outcome whose document is `value`.
    pub fn of(value: impl Pack, status: Status) -> Result<Self, FleetError> {
        let document = Document::Whole(pack(&value)?);
        Ok(Self {
            document,
            status,
            shape: Shape::Data,
        })
    }

    /// A map whose values together may be too large for one document.
    pub fn of_entries(
        entries: impl IntoIterator<Item = (impl Pack, impl Pack)>,
        status: Status,
    ) -> Result<Self, FleetError> {
        let entries = (entries.into_iter()).map(|(key, value)| Ok((pack(&key)?, pack(&value)?)));
        let document = Document::Map(entries.collect::<Result<_, FleetError>>()?);
        Ok(Self {
            document,
            status,
            shape: Shape::Data,
        })
    }

    pub(crate) fn new(value: impl Into<Value>, status: Status) -> Result<Self, FleetError> {
        Self::of(value.into(), status)
    }
}

pub(crate) fn pack(value: &impl Pack) -> Result<Packed, FleetError> {
    (value.packed())
        .map_err(|error| FleetErrorKind::Operation.in_context("cannot encode the value", error))
}
