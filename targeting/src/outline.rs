//! A target as a tree, and what each of its terms looks at.

use std::sync::Arc;

use salt_rs_model::{MinionId, Node, View, python};

use crate::comparison::Comparison;
use crate::target::Expr;
use crate::term::DataTest;
use crate::{Evidence, Source, Target, TargetError, Verdict};

const MAX_SHOWN: usize = 20;

/// An operator or a term.
#[derive(Clone, Debug)]
pub struct Branch {
    /// How many operators are above the branch.
    pub depth: usize,
    /// `and`, `or`, `not`, or the term.
    pub label: String,
    /// The nodegroup or alias that brought the term in.
    pub origin: Option<Arc<str>>,
    term: Option<usize>,
}

impl Target {
    /// The target's tree as a list: each operator, and then its operands.
    pub fn outline(&self) -> Vec<Branch> {
        let mut branches = Vec::new();
        self.add_branches(&self.root, 0, &mut branches);
        branches
    }

    fn add_branches(&self, expr: &Expr, depth: usize, branches: &mut Vec<Branch>) {
        let (label, place, term) = match expr {
            Expr::Id(_, place, word) => (
                word.as_deref()
                    .unwrap_or(&self.text[place.span.clone()])
                    .into(),
                Some(place),
                None,
            ),
            Expr::Data(index) => (
                self.data_terms[*index].label(),
                Some(&self.data_terms[*index].place),
                Some(*index),
            ),
            Expr::Not(_) => ("not".into(), None, None),
            Expr::All(_) => ("and".into(), None, None),
            Expr::Any(_) => ("or".into(), None, None),
        };
        let origin = place.and_then(|place| place.via.clone());
        branches.push(Branch {
            depth,
            label,
            origin,
            term,
        });
        for operand in expr.operands() {
            self.add_branches(operand, depth + 1, branches);
        }
    }

    /// Tells `each` one minion's verdict at every position of the [`outline`](Self::outline).
    pub fn trace(
        &self,
        id: &MinionId,
        evidence: &Evidence,
        mut each: impl FnMut(usize, Verdict),
    ) -> Result<Verdict, TargetError> {
        self.evaluate(&self.root, id, evidence, &mut 0, &mut each)
    }

    /// What the term of `branch` looks at in this record, if it looks into `source`.
    ///
    /// Of pillar it gives only a value whose path the operator typed, and of any map only the keys.
    pub fn looked_at(&self, branch: &Branch, source: Source, record: View<'_>) -> Option<String> {
        let term = self
            .data_terms
            .get(branch.term?)
            .filter(|term| term.source == source)?;
        let path = match &term.test {
            DataTest::Lookup(lookup) => lookup.path(),
            DataTest::Comparison(Comparison::Value(path, _)) => path,
            DataTest::Comparison(Comparison::Age(..)) => return None,
            DataTest::Subnet(subnet) => {
                let name = subnet.grain();
                return Some(format!(
                    "{name} is {}",
                    record.get(name).map_or("absent".into(), shown)
                ));
            }
        };
        let (steps, value) = path.follow_while_present(record);
        let is_typed_path = steps == path.len()
            || value.as_map().is_none() && matches!(term.test, DataTest::Lookup(_));
        Some(if path.name(0) == "*" {
            "every value".into()
        } else if !is_typed_path {
            format!("{} is absent", path.text(steps + 1))
        } else if source == Source::Pillar && branch.origin.is_some() {
            format!("{} is not shown", path.text(steps))
        } else if source == Source::Pillar && term.asks_only_presence() {
            format!("{} is present", path.text(steps))
        } else {
            format!("{} is {}", path.text(steps), shown(value))
        })
    }
}

fn shown(value: View<'_>) -> String {
    let few = |show: &dyn Fn(View<'_>) -> String| {
        let mut members = crate::members(value).map(show);
        let mut text = Vec::from_iter(members.by_ref().take(MAX_SHOWN));
        if members.next().is_some() {
            text.push("...".into());
        }
        text.join(", ")
    };
    match value.node() {
        Node::Map(_) => format!("{{{}}}", few(&|key| python::repr(key) + ": ...")),
        Node::List(_) => format!("[{}]", few(&shown)),
        _ => python::repr(value),
    }
}
