//! Many records, arranged so that a term is tested once for each value and not once for each minion.
//!
//! Nearly every term looks at one top-level entry of a record. So the matcher is shown a map of that
//! entry alone, and its verdict goes to every row that has the same entry.

mod column;

use std::collections::{BTreeMap, HashMap};

use salt_rs_model::{Packed, View};

use column::Column;

use crate::target::PILLAR_ERRORS;
use crate::{Evidence, HintSearch, Source, Target, TargetError, TypoSearch, Verdict};

/// A record with more top-level entries is not taken apart.
const MAX_ENTRIES: usize = 1000;

/// The grains, or the pillar, of numbered rows. It gives what [`Target::examine`] would, for each record.
#[derive(Debug, Default)]
pub struct Index {
    columns: HashMap<Box<[u8]>, Column>,
    /// Records with a repeated name, one that is not text, too many, or the mark of a partial pillar.
    whole: BTreeMap<usize, Packed>,
    is_in_columns: Vec<bool>,
}

/// Some rows of an [`Index`], each at a position among the caller's minions.
pub(crate) struct RowSelection<'a> {
    index: &'a Index,
    positions: Vec<Option<u32>>,
}

impl Index {
    /// Changes a row's record. `old` must be the last one that it was given.
    pub fn replace(&mut self, row: usize, old: Option<&Packed>, new: Option<&Packed>) {
        self.is_in_columns
            .resize(self.is_in_columns.len().max(row + 1), false);
        let before = old.and_then(entries).unwrap_or_default();
        let after = new.and_then(entries);
        self.is_in_columns[row] = after.is_some();
        match new.filter(|_| after.is_none()) {
            Some(new) => self.whole.insert(row, new.clone()),
            None => self.whole.remove(&row),
        };
        let after = after.unwrap_or_default();
        for (name, entry) in before
            .iter()
            .filter(|(name, entry)| after.get(*name) != Some(entry))
        {
            if let Some(column) = self.columns.get_mut(*name) {
                column.remove(row as u32, entry);
                if column.is_empty() {
                    self.columns.remove(*name);
                }
            }
        }
        for (name, entry) in after
            .iter()
            .filter(|(name, entry)| before.get(*name) != Some(entry))
        {
            self.columns
                .entry((*name).into())
                .or_default()
                .add(row as u32, entry);
        }
    }

    /// Whether an index can decide all that `target` asks of `source`. A path that starts with `*`
    /// or a number needs the whole record.
    pub fn can_examine(target: &Target, source: Source) -> bool {
        target
            .terms_on(source)
            .all(|(_, term)| term.test.first_name().is_some())
    }

    /// Examines and observes the record of each of `rows`, whose `evidence` is in the same order.
    pub fn examine(
        &self,
        target: &Target,
        source: Source,
        rows: &[usize],
        evidence: &mut [Evidence],
        (hints, typos): (&mut HintSearch<'_>, &mut TypoSearch<'_>),
    ) -> Result<(), TargetError> {
        let mut selection = RowSelection {
            index: self,
            positions: vec![None; self.is_in_columns.len()],
        };
        for (position, row) in rows.iter().enumerate().take(evidence.len()) {
            if let Some(slot) = selection.positions.get_mut(*row) {
                *slot = Some(position as u32);
            }
        }
        for (number, term) in target.terms_on(source) {
            let Some(name) = term.test.first_name() else {
                continue;
            };
            let decide = |record: View<'_>| {
                Ok(target
                    .test(term, record)?
                    .map_or(Verdict::Unknown, Verdict::from))
            };
            let without = decide(Packed::empty_map().view())?;
            for position in selection.in_columns() {
                evidence[position].set(number, without);
            }
            for (entry, rows) in selection.entries(name) {
                let verdict = decide(entry)?;
                for position in selection.positions_of(rows) {
                    evidence[position].set(number, verdict);
                }
            }
        }
        for (position, record) in selection.whole() {
            target.examine(source, record, &mut evidence[position])?;
        }
        typos.observe_index(source, &selection);
        if source == Source::Grains {
            hints.observe_index(&selection, evidence);
        }
        Ok(())
    }
}

/// Each entry of `record` as a map of its own, unless the record must stay whole.
fn entries(record: &Packed) -> Option<HashMap<&[u8], Packed>> {
    let all = record
        .view()
        .as_map()
        .filter(|all| all.len() <= MAX_ENTRIES && record.view().get(PILLAR_ERRORS).is_none())?;
    let count = all.len();
    let apart =
        all.map(|(name, value)| Some((name.as_bytes()?, Packed::map([(name, value)]).ok()?)));
    apart
        .collect::<Option<HashMap<_, _>>>()
        .filter(|apart| apart.len() == count)
}

impl<'a> RowSelection<'a> {
    pub(crate) fn positions_of(&self, rows: &'a [u32]) -> impl Iterator<Item = usize> {
        rows.iter()
            .filter_map(|row| Some(self.positions[*row as usize]? as usize))
    }

    pub(crate) fn in_columns(&self) -> impl Iterator<Item = usize> {
        let rows = self.positions.iter().zip(&self.index.is_in_columns);
        rows.filter_map(|(position, is_in)| Some(position.filter(|_| *is_in)? as usize))
    }

    pub(crate) fn whole(&self) -> impl Iterator<Item = (usize, View<'a>)> {
        self.index
            .whole
            .iter()
            .filter_map(|(row, record)| Some((self.positions[*row]? as usize, record.view())))
    }

    /// The distinct entries called `name` that some of these rows have.
    pub(crate) fn entries(&self, name: &str) -> impl Iterator<Item = (View<'a>, &'a [u32])> {
        self.index
            .columns
            .get(name.as_bytes())
            .into_iter()
            .flat_map(|column| self.entries_of(column))
    }

    /// One entry of each name.
    pub(crate) fn samples(&self) -> impl Iterator<Item = View<'a>> {
        self.index
            .columns
            .values()
            .filter_map(|column| Some(self.entries_of(column).next()?.0))
    }

    /// All distinct entries or, given a `text`, at least those that hold it in any case.
    pub(crate) fn entries_holding(
        &self,
        text: Option<&str>,
    ) -> impl Iterator<Item = (View<'a>, &'a [u32])> {
        let may_hold = move |column: &&Column| text.is_none_or(|text| column.may_hold(text));
        self.index
            .columns
            .values()
            .filter(may_hold)
            .flat_map(|column| self.entries_of(column))
    }

    fn entries_of(&self, column: &'a Column) -> impl Iterator<Item = (View<'a>, &'a [u32])> {
        column
            .values()
            .filter(|(_, rows)| self.positions_of(rows).next().is_some())
    }
}
