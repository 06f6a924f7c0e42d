//! A parsed target, and how it reaches a verdict.

use std::sync::Arc;

use salt_rs_model::{MinionId, View};

use crate::error::Place;
use crate::term::{DataTest, IdTest};
use crate::{TargetError, TargetKind, Verdict};

/// A record about a minion that a term can look into.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// What the minion reports about itself.
    Grains,
    /// What the master assigns to it.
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
    /// Whether a nodegroup or an alias went into it.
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
}

/// What one target has learnt from one minion's records: a byte for each term.
#[derive(Clone, Debug)]
pub struct Evidence(Box<[Verdict]>);

impl Evidence {
    pub(crate) fn of_term(&self, index: usize) -> Verdict {
        self.0.get(index).copied().unwrap_or(Verdict::Unknown)
    }
}

impl Target {
    /// Whether any term looks into `source`.
    pub fn needs(&self, source: Source) -> bool {
        self.data_terms.iter().any(|term| term.source == source)
    }

    /// The evidence about a minion before any of its records is seen.
    pub fn no_evidence(&self) -> Evidence {
        Evidence(vec![Verdict::Unknown; self.data_terms.len()].into())
    }

    /// Decides every term that looks into `source`, given that record of one minion.
    pub fn examine(
        &self,
        source: Source,
        record: View<'_>,
        evidence: &mut Evidence,
    ) -> Result<(), TargetError> {
        for (term, verdict) in self.data_terms.iter().zip(&mut evidence.0) {
            if term.source == source {
                let matched = term.test.matches(record);
                *verdict = (matched.map_err(|problem| problem.at(&self.text, &term.place))?).into();
            }
        }
        Ok(())
    }

    /// Whether the target selects the minion, as far as the evidence goes.
    pub fn verdict(&self, id: &MinionId, evidence: &Evidence) -> Result<Verdict, TargetError> {
        self.evaluate(&self.root, id, evidence)
    }

    /// Both steps at once, for one minion whose records are at hand. A missing one is unknown.
    pub fn verdict_on(
        &self,
        id: &MinionId,
        grains: Option<View<'_>>,
        pillar: Option<View<'_>>,
    ) -> Result<Verdict, TargetError> {
        let mut evidence = self.no_evidence();
        for (source, record) in [(Source::Grains, grains), (Source::Pillar, pillar)] {
            record.map_or(Ok(()), |record| self.examine(source, record, &mut evidence))?;
        }
        self.verdict(id, &evidence)
    }

    fn evaluate(
        &self,
        expr: &Expr,
        id: &MinionId,
        evidence: &Evidence,
    ) -> Result<Verdict, TargetError> {
        let evaluate = |operand| self.evaluate(operand, id, evidence);
        match expr {
            Expr::Id(test, place, _) => match test.matches(id.as_str()) {
                Ok(matched) => Ok(matched.into()),
                Err(problem) => Err(problem.at(&self.text, place)),
            },
            Expr::Data(index) => Ok(evidence.of_term(*index)),
            Expr::Not(operand) => Ok(!evaluate(operand)?),
            Expr::All(operands) => (operands.iter())
                .try_fold(Verdict::Yes, |all, operand| Ok(all.min(evaluate(operand)?))),
            Expr::Any(operands) => (operands.iter())
                .try_fold(Verdict::No, |any, operand| Ok(any.max(evaluate(operand)?))),
        }
    }
}
