//! Finding the path that the operator probably meant.

use std::collections::HashSet;

use salt_rs_model::{Packed, View};

use crate::comparison::Comparison;
use crate::index::RowSelection;
use crate::path::DataPath;
use crate::term::DataTest;
use crate::{Source, Target};

const MAX_TERMS: usize = 8;
const MAX_NAMES: usize = 10_000;
const MAX_SUGGESTED: usize = 3;

/// Watches records for paths that no minion has. It keeps names, and never a value.
#[derive(Debug, Default)]
pub struct TypoSearch<'t>(Vec<MissingPath<'t>>);

#[derive(Debug)]
struct MissingPath<'t> {
    source: Source,
    path: &'t DataPath,
    /// Whether the path may be shorter than it looks. In `url:http://x`, what looks like more of
    /// the path may be the pattern.
    may_end_early: bool,
    /// The most steps that any record had, and the names that could have come next.
    furthest: Option<usize>,
    names: HashSet<Box<[u8]>>,
}

/// A path that no minion has.
#[derive(Clone, Debug)]
pub struct Typo {
    /// A sentence that says which path no minion has, with the nearest real paths.
    pub message: String,
    /// Whether the message names any real paths.
    pub has_suggestions: bool,
}

impl<'t> TypoSearch<'t> {
    /// Starts a search for the paths in the first few terms of `target`.
    pub fn new(target: &'t Target) -> Self {
        let mut search = Self::default();
        for term in target.data_terms.iter().filter(|term| !term.is_from_alias) {
            match &term.test {
                DataTest::Lookup(lookup) => search.add(term.source, lookup.path(), true),
                DataTest::Comparison(Comparison::Value(path, _)) => {
                    search.add(term.source, path, false)
                }
                _ => {}
            }
        }
        search.0.truncate(MAX_TERMS);
        search
    }

    /// Starts a search for the first few of `paths`.
    pub fn of_paths(source: Source, paths: &'t [DataPath]) -> Self {
        let mut search = Self::default();
        for path in paths.iter().take(MAX_TERMS) {
            search.add(source, path, false);
        }
        search
    }

    fn add(&mut self, source: Source, path: &'t DataPath, may_end_early: bool) {
        if (0..path.len()).all(|step| path.name(step) != "*") {
            self.0.push(MissingPath {
                source,
                path,
                may_end_early,
                furthest: None,
                names: HashSet::new(),
            });
        }
    }

    /// Takes in one record. It costs nothing once every path has been found.
    pub fn observe(&mut self, source: Source, record: View<'_>) {
        self.0
            .retain_mut(|missing| missing.source != source || !missing.is_in(record));
    }

    pub(crate) fn observe_index(&mut self, source: Source, selection: &RowSelection<'_>) {
        let empty = Packed::empty_map();
        self.0.retain_mut(|missing| {
            let first = missing.path.name(0);
            // If the first step is missing, these show the names that there are.
            let others = selection
                .samples()
                .chain(selection.in_columns().take(1).map(|_| empty.view()));
            let mut records = selection
                .entries(first)
                .map(|(entry, _)| entry)
                .chain(selection.whole().map(|(_, record)| record))
                .chain(others);
            missing.source != source || !records.any(|record| missing.is_in(record))
        });
    }

    /// The paths that were in no record. Without any records, nothing is known.
    pub fn finish(self) -> Vec<Typo> {
        self.0
            .into_iter()
            .filter_map(MissingPath::into_typo)
            .collect()
    }
}

impl MissingPath<'_> {
    fn is_in(&mut self, record: View<'_>) -> bool {
        let (steps, reached) = self.path.follow_while_present(record);
        if steps == self.path.len() || self.may_end_early && reached.as_map().is_none() {
            return true;
        }
        if Some(steps) > self.furthest {
            self.furthest = Some(steps);
            self.names = HashSet::new();
        }
        if Some(steps) == self.furthest && self.names.len() < MAX_NAMES {
            for name in reached
                .as_map()
                .into_iter()
                .flatten()
                .filter_map(|(name, _)| name.as_bytes())
            {
                if !self.names.contains(name) {
                    self.names.insert(name.into());
                }
            }
        }
        false
    }

    fn into_typo(self) -> Option<Typo> {
        let steps = self.furthest?;
        let typed = self.path.name(steps).to_lowercase();
        let distance = |name: &str| {
            let name = name.to_lowercase();
            let most = typed.len().div_ceil(4).min(3);
            let edits = (name.len().abs_diff(typed.len()) <= most && name.len() < 100)
                .then(|| strsim::osa_distance(&name, &typed));
            let is_part = name.len().min(typed.len()) >= 3
                && (name.contains(&typed) || typed.contains(&name));
            edits
                .filter(|edits| *edits <= most)
                .or(is_part.then(|| most + name.len().abs_diff(typed.len())))
        };
        let names = self
            .names
            .iter()
            .filter_map(|name| str::from_utf8(name).ok());
        let mut near = Vec::from_iter(names.filter_map(|name| Some((distance(name)?, name))));
        near.sort_unstable();
        let near = Vec::from_iter(
            near.iter()
                .take(MAX_SUGGESTED)
                .map(|(_, name)| format!("'{}'", self.path.with_last(steps, name))),
        );
        let kind = if self.source == Source::Grains {
            "grain"
        } else {
            "pillar"
        };
        let mut message = format!("no minion has the {kind} '{}'", self.path.text(steps + 1));
        if !near.is_empty() {
            message += &format!("; did you mean {}?", near.join(" or "));
        }
        Some(Typo {
            message,
            has_suggestions: !near.is_empty(),
        })
    }
}
