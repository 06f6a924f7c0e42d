//! Targets that are valid, and rarely mean what they seem to.

use std::sync::Arc;

use crate::error::{Place, quoted};
use crate::target::Expr;
use crate::term::{DataTest, IdTest};
use crate::{Target, TargetKind};

const MAX_NOTES: usize = 3;

impl Target {
    /// Notes on how the target is read. The uncertain ones are given only with `is_in_doubt`, as
    /// when the target selects nobody.
    pub fn traps(&self, is_in_doubt: bool) -> Vec<String> {
        let mut notes = Vec::new();
        self.find_traps(&self.root, is_in_doubt, &mut notes);
        notes.truncate(MAX_NOTES);
        notes
    }

    fn place(&self, term: &Expr) -> Option<Place> {
        match term {
            Expr::Id(_, place, _) => Some(place.clone()),
            Expr::Data(index) => Some(self.data_terms[*index].place.clone()),
            _ => None,
        }
    }

    /// A nodegroup that has one term right under this `or`, and another in an `and` with a term from outside it.
    fn split_nodegroup(&self, expr: &Expr) -> Option<Arc<str>> {
        let Expr::Any(operands) = expr else {
            return None;
        };
        let first_place = |operand: &Expr| {
            std::iter::successors(Some(operand), |expr| expr.operands().first())
                .last()
                .and_then(|term| self.place(term))
        };
        operands
            .windows(2)
            .flat_map(|pair| [(&pair[0], &pair[1]), (&pair[1], &pair[0])])
            .find_map(|(alone, joined)| {
                let own = self
                    .place(alone)
                    .filter(|_| matches!(joined, Expr::All(_)))?;
                let is_own = |operand: &Expr| {
                    first_place(operand).is_some_and(|place| place.span == own.span)
                };
                own.via.clone().filter(|_| {
                    joined.operands().iter().any(is_own) && !joined.operands().iter().all(is_own)
                })
            })
    }

    fn find_traps(&self, expr: &Expr, is_in_doubt: bool, notes: &mut Vec<String>) {
        if let Some(origin) = self.split_nodegroup(expr) {
            notes.push(format!("as in Salt, {origin} gets no brackets, so 'and' takes only one side of its 'or'; write ( N@name )"));
        }
        let is_compound = matches!(self.kind, TargetKind::Compound | TargetKind::Nodegroup);
        let (text, doubt) = match expr {
            Expr::Id(IdTest::Glob(_), _, Some(text)) => (text, about_id(text, is_compound)),
            Expr::Id(IdTest::Glob(_), _, None) => {
                (&self.text.to_string(), about_id(&self.text, is_compound))
            }
            Expr::Data(index) => {
                let term = &self.data_terms[*index];
                match &term.test {
                    DataTest::Lookup(lookup) => (
                        &term.text,
                        about_data(&term.text, lookup.last_pattern().0, term.word.as_deref()),
                    ),
                    _ => return,
                }
            }
            _ => {
                for operand in expr.operands() {
                    self.find_traps(operand, is_in_doubt, notes);
                }
                return;
            }
        };
        let could_be_a_function =
            matches!(expr, Expr::Id(..)) && self.is_narrowed() && text.matches('.').count() == 1;
        let doubt = doubt.or(could_be_a_function.then_some(
            "this is the target; for a job on every minion, put '*' before the function",
        ));
        let is_unbalanced =
            text.matches('(').count() != text.matches(')').count() && !text.contains('\\');
        let is_bracketed = text.starts_with('(') || text.ends_with(')') && is_unbalanced;
        let trap = (is_compound && is_bracketed)
            .then_some("a bracket needs a space on each side, or it is part of the term");
        if let Some(trap) = trap.or(doubt.filter(|_| is_in_doubt)) {
            notes.push(format!("{}: {trap}", quoted(text)));
        }
    }
}

fn about_id(text: &str, is_compound: bool) -> Option<&'static str> {
    let has_operator = [" and ", " or ", "not "]
        .iter()
        .any(|word| text.contains(word));
    Some(match (text.get(1..2) == Some("@"), is_compound) {
        (true, true) => {
            "this is a glob on the id; the letters before @ are G, P, I, J, L, E, S and N, in upper case"
        }
        (true, false) => "this is a glob on the id; a compound target needs -C",
        _ if has_operator => "this is a glob on the id; a compound target needs -C",
        _ if text.contains(':') => {
            "this is a glob on the id; a grain needs -G, or G@ in a compound target"
        }
        _ if text.contains(',') => {
            "this is a glob on the id; a list needs -L, or L@ in a compound target"
        }
        _ if text.contains(['|', '^', '$', '\\']) => {
            "this is a glob; a regex needs -E, or E@ in a compound target"
        }
        _ => return None,
    })
}

fn about_data(text: &str, pattern: &str, word: Option<&str>) -> Option<&'static str> {
    let is_glob = word.is_some_and(|word| word.starts_with(['G', 'I']));
    if text.get(1..2) == Some("@") || text.contains(" and ") || text.contains(" or ") {
        Some("this is one term; a compound target needs -C")
    } else if pattern.starts_with(['<', '>', '=', '!']) {
        Some("a pattern cannot compare; use --where, as in --where 'num_cpus>=16'")
    } else if is_glob && pattern.contains(['|', '^', '$']) {
        Some("this is a glob; a regex needs -P or P@ for grains, and -J or J@ for pillar")
    } else if pattern.starts_with(' ') {
        Some("the space after the colon is part of the pattern")
    } else {
        None
    }
}
