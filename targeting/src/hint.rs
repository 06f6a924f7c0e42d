//! Finding the grain that the operator probably meant.
//!
//! `os:Linux` selects almost nothing, because `os` holds the distribution. A target is never
//! widened silently, so the operator is told where the value does occur.

use std::collections::HashMap;
use std::fmt;

use salt_rs_model::{Node, View, python};

use crate::index::RowSelection;
use crate::pattern::Pattern;
use crate::term::DataTest;
use crate::{Evidence, Source, Target, Verdict};

/// Searching reads the whole of each record, so only the first few terms of a target get a hint.
const MAX_TERMS: usize = 8;
const MAX_PATHS_COUNTED: usize = 1_000;
const MAX_PATHS_SHOWN: usize = 3;

/// Watches grains as they are matched, for terms that no minion satisfies.
///
/// Pillar is never searched: a hint would tell where a secret is kept.
#[derive(Debug)]
pub struct HintSearch<'t>(Vec<Unmatched<'t>>);

#[derive(Debug)]
struct Unmatched<'t> {
    index: usize,
    term: &'t str,
    value: &'t str,
    pattern: &'t Pattern,
    minions_by_path: HashMap<String, usize>,
}

/// A grain term that matched no minion, and the grains that do hold its value.
#[derive(Clone, Debug)]
pub struct Hint {
    term: String,
    value: String,
    minions_by_path: Vec<(String, usize)>,
}

impl<'t> HintSearch<'t> {
    /// Starts a search for the grain terms of `target`.
    pub fn new(target: &'t Target) -> Self {
        let terms = target
            .data_terms
            .iter()
            .enumerate()
            .filter_map(|(index, term)| {
                let DataTest::Lookup(lookup) = &term.test else {
                    return None;
                };
                let (value, pattern) = lookup.last_pattern();
                let is_specific = matches!(pattern.matches(""), Ok(false));
                (term.source == Source::Grains && !term.is_from_alias && is_specific).then(|| {
                    Unmatched {
                        index,
                        term: &term.text,
                        value,
                        pattern,
                        minions_by_path: HashMap::new(),
                    }
                })
            });
        Self(terms.take(MAX_TERMS).collect())
    }

    /// Takes in one minion's grains, after [`Target::examine`] has put them into `evidence`.
    /// It costs nothing once every term has matched some minion.
    pub fn observe(&mut self, grains: View<'_>, evidence: &Evidence) {
        self.0.retain_mut(|term| {
            let is_unmatched = evidence.of_term(term.index) != Verdict::Yes;
            if is_unmatched {
                term.search(grains, &mut Vec::new(), 1);
            }
            is_unmatched
        });
    }

    pub(crate) fn observe_index(&mut self, selection: &RowSelection<'_>, evidence: &[Evidence]) {
        self.0.retain(|term| {
            evidence
                .iter()
                .all(|own| own.of_term(term.index) != Verdict::Yes)
        });
        for term in &mut self.0 {
            let literal = match term.pattern {
                Pattern::Literal(text) => Some(text.as_str()),
                _ => None,
            };
            let entries = selection
                .entries_holding(literal)
                .map(|(entry, rows)| (entry, selection.positions_of(rows).count()));
            for (grains, minions) in entries.chain(selection.whole().map(|(_, record)| (record, 1)))
            {
                term.search(grains, &mut Vec::new(), minions);
            }
        }
    }

    /// The hints, once every minion has been observed.
    pub fn finish(self) -> Vec<Hint> {
        let found = self
            .0
            .into_iter()
            .filter(|term| !term.minions_by_path.is_empty());
        let hints = found.map(|term| {
            let mut minions_by_path: Vec<_> = term.minions_by_path.into_iter().collect();
            minions_by_path.sort_by(|(a, of_a), (b, of_b)| of_b.cmp(of_a).then(a.cmp(b)));
            minions_by_path.truncate(MAX_PATHS_SHOWN);
            Hint {
                term: term.term.into(),
                value: term.value.into(),
                minions_by_path,
            }
        });
        hints.collect()
    }
}

impl Unmatched<'_> {
    fn is_match(&self, text: &[u8]) -> bool {
        // This runs on every string of every minion, and nearly all are ruled out by their length.
        if matches!(self.pattern, Pattern::Literal(literal) if literal.len() != text.len()) {
            return false;
        }
        str::from_utf8(text).is_ok_and(|text| matches!(self.pattern.matches(text), Ok(true)))
    }

    /// Counts `minions` for each path in `value` that matches. Only text counts: any number or
    /// boolean occurs somewhere by chance.
    fn search<'a>(&mut self, value: View<'a>, path: &mut Vec<View<'a>>, minions: usize) {
        let is_here = match value.as_bytes() {
            Some(text) => self.is_match(text),
            None => match value.node() {
                Node::List(items) => items.filter_map(View::as_bytes).any(|t| self.is_match(t)),
                Node::Map(entries) => {
                    for (key, inner) in entries {
                        path.push(key);
                        self.search(inner, path, minions);
                        path.pop();
                    }
                    false
                }
                _ => false,
            },
        };
        if is_here {
            let path: Vec<_> = path.iter().copied().map(python::str).collect();
            let path = path.join(":");
            let counts = &mut self.minions_by_path;
            if counts.len() < MAX_PATHS_COUNTED || counts.contains_key(&path) {
                *counts.entry(path).or_default() += minions;
            }
        }
    }
}

impl fmt::Display for Hint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "no minion has {}", self.term)?;
        for (position, (path, count)) in self.minions_by_path.iter().enumerate() {
            let joiner = if position == 0 { ", but" } else { ";" };
            let have = if *count == 1 {
                "minion has"
            } else {
                "minions have"
            };
            write!(f, "{joiner} {count} {have} {path}:{}", self.value)?;
        }
        Ok(())
    }
}
