//! A parsed target, and how it reaches a verdict.

use std::sync::Arc;

use salt_rs_model::{MinionId, View};

use crate::comparison::{Check, Comparison};
use crate::error::Place;
use crate::term::{DataTest, IdTest};
use crate::{Evidence, TargetError, TargetKind, Verdict};

/// Marks a pillar that rendered only in part. A Python master caches such a pillar.
pub(crate) const PILLAR_ERRORS: &str = "_errors";

/// A record about a minion that a term can look into.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// What the minion reports about itself.
    Grains,
    /// What the master assigns to the minion.
    Pillar,
}

/// A target, compiled once to be matched against many minions.
///
/// Matching has two steps so that records can stream past in any order and then be dropped:
/// [`examine`](Self::examine) each record that the target [`needs`](Self::needs), then ask for the
/// [`verdict`](Self::verdict). Either step fails if a pattern turns out to be invalid or runs away.
#[derive(Debug)]
pub struct Target {
    pub(crate) kind: TargetKind,
    pub(crate) text: Arc<str>,
    /// Whether a nodegroup, an alias or a comparison went into it.
    pub(crate) is_expanded: bool,
    pub(crate) root: Expr,
    pub(crate) data_terms: Vec<DataTerm>,
}

#[derive(Debug)]
pub(crate) enum Expr {
    /// The last part is the term as a word of a compound target, if it has that form.
    Id(IdTest, Place, Option<String>),
    /// An index into the target's data terms, and so into any evidence.
    Data(usize),
    Not(Box<Expr>),
    All(Vec<Expr>),
    Any(Vec<Expr>),
}

#[derive(Debug)]
pub(crate) struct DataTerm {
    pub(crate) source: Source,
    pub(crate) test: DataTest,
    pub(crate) place: Place,
    pub(crate) text: String,
    pub(crate) word: Option<String>,
    pub(crate) is_from_alias: bool,
    /// Whether it is a regex, or a glob with a wildcard.
    pub(crate) is_pattern: bool,
}

impl Expr {
    pub(crate) fn operands(&self) -> &[Self] {
        match self {
            Self::Id(..) | Self::Data(_) => &[],
            Self::Not(operand) => std::slice::from_ref(operand),
            Self::All(operands) | Self::Any(operands) => operands,
        }
    }
}

impl DataTerm {
    pub(crate) fn label(&self) -> String {
        match (&self.test, &self.word) {
            (DataTest::Comparison(_), _) => format!("where {}", self.text),
            (_, Some(word)) if word.get(1..3) == Some(":@") => [&word[..1], &word[2..]].concat(),
            (_, word) => word.as_ref().unwrap_or(&self.text).clone(),
        }
    }

    pub(crate) fn asks_only_presence(&self) -> bool {
        matches!(
            self.test,
            DataTest::Comparison(Comparison::Value(_, Check::Presence(_)))
        )
    }

    fn is_about_age(&self) -> bool {
        matches!(self.test, DataTest::Comparison(Comparison::Age(..)))
    }
}

impl Target {
    /// Whether any term looks into `source`.
    pub fn needs(&self, source: Source) -> bool {
        self.terms_on(source).next().is_some()
    }

    /// Whether it matches pillar against a pattern that was typed, with which a value can be guessed
    /// a letter at a time. Those of nodegroups and aliases do not count.
    pub fn has_typed_pillar_pattern(&self) -> bool {
        self.terms_on(Source::Pillar)
            .any(|(_, term)| term.is_pattern && term.place.via.is_none())
    }

    /// The terms that look into `source`, by their number.
    pub(crate) fn terms_on(&self, source: Source) -> impl Iterator<Item = (usize, &DataTerm)> {
        self.data_terms
            .iter()
            .enumerate()
            .filter(move |(_, term)| term.source == source && !term.is_about_age())
    }

    pub(crate) fn test(
        &self,
        term: &DataTerm,
        record: View<'_>,
    ) -> Result<Option<bool>, TargetError> {
        term.test
            .matches(record)
            .map_err(|problem| problem.at(&self.text, &term.place))
    }

    /// Whether any comparison asks when the grains were cached.
    pub fn needs_age(&self) -> bool {
        self.data_terms.iter().any(DataTerm::is_about_age)
    }

    /// Whether the target has [comparisons](Self::narrowed), which only a master can judge.
    pub fn is_narrowed(&self) -> bool {
        self.data_terms
            .last()
            .is_some_and(|term| matches!(term.test, DataTest::Comparison(_)))
    }

    /// Decides the comparisons of age, given that of one minion's grains.
    pub fn examine_age(&self, seconds: i64, evidence: &mut Evidence) {
        for (number, term) in self.data_terms.iter().enumerate() {
            if let DataTest::Comparison(Comparison::Age(holds, limit)) = term.test {
                evidence.set(number, holds((seconds as f64).total_cmp(&limit)).into());
            }
        }
    }

    /// Decides every term that looks into `source`, given that record of one minion.
    pub fn examine(
        &self,
        source: Source,
        record: View<'_>,
        evidence: &mut Evidence,
    ) -> Result<(), TargetError> {
        let is_whole = source == Source::Grains || record.get(PILLAR_ERRORS).is_none();
        for (number, term) in self.data_terms.iter().enumerate() {
            if term.source == source {
                // What a part shows is so, but a file that failed may have held what it lacks.
                let is_pattern = !matches!(term.test, DataTest::Comparison(_));
                let is_certain = |found: &bool| is_whole || *found && is_pattern;
                if let Some(found) = self.test(term, record)?.filter(is_certain) {
                    evidence.set(number, found.into());
                }
            }
        }
        Ok(())
    }

    /// Whether the target selects the minion, as far as the evidence goes.
    pub fn verdict(&self, id: &MinionId, evidence: &Evidence) -> Result<Verdict, TargetError> {
        self.trace(id, evidence, |_, _| {})
    }

    /// Examines the records and gives the verdict, for one minion whose records are at hand. A
    /// missing record is unknown.
    pub fn verdict_on(
        &self,
        id: &MinionId,
        grains: Option<View<'_>>,
        pillar: Option<View<'_>>,
    ) -> Result<Verdict, TargetError> {
        let mut evidence = Evidence::default();
        for (source, record) in [(Source::Grains, grains), (Source::Pillar, pillar)] {
            if let Some(record) = record {
                self.examine(source, record, &mut evidence)?;
            }
        }
        self.verdict(id, &evidence)
    }

    /// The verdict of `expr`. `next` numbers the branches, each before its operands.
    pub(crate) fn evaluate(
        &self,
        expr: &Expr,
        id: &MinionId,
        evidence: &Evidence,
        next: &mut usize,
        each: &mut impl FnMut(usize, Verdict),
    ) -> Result<Verdict, TargetError> {
        let position = *next;
        *next += 1;
        let mut evaluate = |operand| self.evaluate(operand, id, evidence, next, each);
        let verdict = match expr {
            Expr::Id(test, place, _) => test
                .matches(id.as_str())
                .map_err(|problem| problem.at(&self.text, place))?
                .into(),
            Expr::Data(index) => evidence.of_term(*index),
            Expr::Not(operand) => !evaluate(operand)?,
            Expr::All(operands) => operands.iter().try_fold(Verdict::Yes, |all, operand| {
                evaluate(operand).map(|one| all.min(one))
            })?,
            Expr::Any(operands) => operands.iter().try_fold(Verdict::No, |any, operand| {
                evaluate(operand).map(|one| any.max(one))
            })?,
        };
        each(position, verdict);
        Ok(verdict)
    }
}
