//! Matching `path:pattern` against grains or pillar.
//!
//! Nothing marks where the path ends, so every split at the delimiter is tried, longest path
//! first. When a path leads to a map, the rest of the term is split again inside it. Every pattern
//! that can come up is therefore a suffix of the term, and each is compiled once.

use std::collections::BTreeMap;

use salt_rs_model::{Node, View};

use crate::error::{Problem, quoted};
use crate::path::{DataPath, Step};
use crate::pattern::{Pattern, Syntax};

/// Salt uses this below the top level, whatever delimiter was asked for.
pub(crate) const DEFAULT_DELIMITER: &str = ":";
const WILDCARD: &str = "*:";
const MAX_DELIMITERS: usize = 64;
const MAX_BYTES: usize = 16 << 10;
/// How many values one term may look at in one record. Only stacked wildcards over deeply nested
/// data come near it.
const MAX_STEPS: u32 = 5_000_000;

#[derive(Debug)]
pub(crate) struct Lookup {
    text: String,
    top: Splits,
    /// The path that all of `text` but its last pattern spells.
    path: DataPath,
    /// The patterns that can come up, by their offset in `text`.
    suffixes: BTreeMap<usize, Suffix>,
}

#[derive(Debug)]
struct Suffix {
    pattern: Pattern,
    splits: Splits,
}

/// Some text cut at each delimiter. Split `n` has the path `steps[..=n]`.
#[derive(Debug)]
struct Splits {
    start: usize,
    steps: Vec<Step>,
}

impl Lookup {
    pub(crate) fn new(syntax: Syntax, text: &str, delimiter: &str) -> Result<Self, Problem> {
        if delimiter.is_empty() {
            return Err(Problem::new("the delimiter is empty"));
        }
        let count = |delimiter| text.matches(delimiter).count();
        if text.len() > MAX_BYTES || count(delimiter).max(count(DEFAULT_DELIMITER)) > MAX_DELIMITERS
        {
            let limit = format!("{} KiB and {MAX_DELIMITERS} delimiters", MAX_BYTES >> 10);
            return Err(Problem::new(format!("a term is limited to {limit}")));
        }
        let top = Splits::new(text, 0, delimiter);
        if top.steps.is_empty() {
            let form = format!("expected NAME{delimiter}VALUE");
            let problem = format!("{} has no '{delimiter}'; {form}", quoted(text));
            return Err(Problem::new(problem));
        }
        let after_colons = text.match_indices(DEFAULT_DELIMITER).map(|(at, _)| at + 1);
        let mut suffixes = BTreeMap::new();
        for start in top.rests().chain(after_colons).chain([0]) {
            suffixes.entry(start).or_insert_with(|| Suffix {
                pattern: Pattern::new(syntax, &text[start..]),
                splits: Splits::new(text, start, DEFAULT_DELIMITER),
            });
        }
        let path = DataPath::new(
            &text[..top.rests().last().unwrap_or(0) - delimiter.len()],
            delimiter,
        );
        let lookup = Self {
            text: text.into(),
            path,
            top,
            suffixes,
        };
        lookup.check_some_split_is_valid()?;
        Ok(lookup)
    }

    pub(crate) fn matches(&self, data: View<'_>) -> Result<bool, Problem> {
        let mut search = Search {
            lookup: self,
            steps_left: MAX_STEPS,
        };
        search.any_split(&self.top, data)
    }

    pub(crate) fn first_name(&self) -> Option<&str> {
        self.top.steps.first()?.plain_name()
    }

    pub(crate) fn path(&self) -> &DataPath {
        &self.path
    }

    /// What follows the last delimiter, as text and compiled.
    pub(crate) fn last_pattern(&self) -> (&str, &Pattern) {
        let start = self.top.rests().last().unwrap_or(0);
        (&self.text[start..], &self.suffixes[&start].pattern)
    }

    /// Roughly how many bytes the term's regexes take once compiled.
    pub(crate) fn weight(&self) -> usize {
        let weights = self.suffixes.values().map(|suffix| match &suffix.pattern {
            Pattern::Regex(regex) => regex.weight,
            _ => 0,
        });
        weights.max().unwrap_or(0)
    }

    fn check_some_split_is_valid(&self) -> Result<(), Problem> {
        // A lone `*` is no regex, but it matches any map without being compiled.
        let problems = self
            .top
            .rests()
            .map(|at| match &self.suffixes[&at].pattern {
                Pattern::Invalid(problem) if &self.text[at..] != "*" => Some(problem),
                _ => None,
            });
        match problems.collect::<Option<Vec<_>>>().as_deref() {
            Some([first, ..]) => Err((*first).clone()),
            _ => Ok(()),
        }
    }
}

impl Splits {
    fn new(text: &str, start: usize, delimiter: &str) -> Self {
        let mut names: Vec<_> = text[start..].split(delimiter).collect();
        names.pop();
        let mut rest = start;
        let steps = names.into_iter().map(|name| {
            rest += name.len() + delimiter.len();
            Step::new(name, rest)
        });
        let steps = steps.collect();
        Self { start, steps }
    }

    fn rests(&self) -> impl Iterator<Item = usize> {
        self.steps.iter().map(|step| step.rest)
    }
}

/// One term being matched against one record.
struct Search<'a> {
    lookup: &'a Lookup,
    steps_left: u32,
}

impl Search<'_> {
    fn any_split(&mut self, splits: &Splits, data: View<'_>) -> Result<bool, Problem> {
        if self.along(&splits.steps, data, true)? {
            return Ok(true);
        }
        // A path of `*` alone stands for the map itself, and keeps its place in the pattern.
        match splits.steps.first() {
            Some(first) if first.name == "*" => self.at_path(data, splits.start),
            _ => Ok(false),
        }
    }

    /// Follows `steps` as far as they lead, then tries each split on the way back.
    fn along(&mut self, steps: &[Step], from: View<'_>, is_first: bool) -> Result<bool, Problem> {
        let Some((step, deeper)) = steps.split_first() else {
            return Ok(false);
        };
        self.take_step()?;
        let Some(found) = step.follow(from) else {
            return Ok(false);
        };
        let is_wildcard = is_first && step.name == "*";
        Ok(self.along(deeper, found, false)? || !is_wildcard && self.at_path(found, step.rest)?)
    }

    fn at_path(&mut self, found: View<'_>, suffix: usize) -> Result<bool, Problem> {
        if let Some(entries) = found.as_map() {
            return Ok(entries.len() > 0 && self.in_map(found, suffix)?);
        }
        let pattern = &self.lookup.suffixes[&suffix].pattern;
        match found.as_list() {
            Some(members) => self.any(members, |search, member| {
                let is_map = member.as_map().is_some();
                Ok(is_map && search.in_map(member, suffix)? || pattern.matches_value(member)?)
            }),
            None => pattern.matches_value(found),
        }
    }

    /// A map matches by a key, by a further split, or after `*:` by any of its values.
    fn in_map(&mut self, map: View<'_>, mut suffix: usize) -> Result<bool, Problem> {
        let lookup = self.lookup;
        let is_wildcard = lookup.text[suffix..].starts_with(WILDCARD);
        if is_wildcard {
            suffix += WILDCARD.len();
        }
        let text = &lookup.text[suffix..];
        let Suffix { pattern, splits } = &lookup.suffixes[&suffix];
        let entries = || map.as_map().into_iter().flatten();
        // A literal finds its own text among the keys anyway.
        if text == "*"
            || !matches!(pattern, Pattern::Literal(_)) && map.get(text).is_some()
            || self.any(entries(), |_, (key, _)| pattern.matches_value(key))?
            || self.any_split(splits, map)?
        {
            return Ok(true);
        }
        if !is_wildcard {
            return Ok(false);
        }
        self.any(entries(), |search, (_, value)| match value.node() {
            Node::Map(_) => search.in_map(value, suffix),
            Node::List(members) => search.any(members, |_, member| pattern.matches_value(member)),
            _ => pattern.matches_value(value),
        })
    }

    fn any<T>(
        &mut self,
        items: impl Iterator<Item = T>,
        mut matches: impl FnMut(&mut Self, T) -> Result<bool, Problem>,
    ) -> Result<bool, Problem> {
        for item in items {
            self.take_step()?;
            if matches(self, item)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn take_step(&mut self) -> Result<(), Problem> {
        self.steps_left = self.steps_left.checked_sub(1).ok_or_else(|| {
            Problem::new(format!(
                "matching one minion took more than the limit of {MAX_STEPS} steps"
            ))
        })?;
        Ok(())
    }
}
