//! Matching `path:pattern` against grains or pillar.
//!
//! Nothing marks where the path ends, so every split at the delimiter is tried, longest path
//! first. When a path leads to a map, the rest of the term is split again inside it. Every pattern
//! that can come up is therefore a suffix of the term, and each is compiled once.

use std::collections::BTreeMap;

use salt_rs_model::{Node, Value, View, args, python};

use crate::error::{Problem, quoted};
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
    /// All but the last pattern.
    path: DataPath,
    /// By their offset in `text`.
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

#[derive(Debug)]
struct Step {
    name: String,
    /// The name as a position in a list.
    index: Option<i128>,
    /// The name read as YAML, for keys such as `80` and `True`.
    typed: Option<Value>,
    /// Where the text resumes after this step's delimiter.
    rest: usize,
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

    /// Roughly how many bytes its regexes take once compiled.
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

/// The value at `path`, such as `ip4_interfaces:eth0:0`, as `grains.get` and targets find it.
pub fn follow_path<'a>(data: View<'a>, path: &str, delimiter: &str) -> Option<View<'a>> {
    DataPath::new(path, delimiter).follow(data)
}

/// The members of a list, the keys of a map, or else the value alone.
pub fn members(value: View<'_>) -> impl Iterator<Item = View<'_>> {
    let list = value.as_list();
    let map = value.as_map();
    let alone = (list.is_none() && map.is_none()).then_some(value);
    list.into_iter()
        .flatten()
        .chain(map.into_iter().flatten().map(|(key, _)| key))
        .chain(alone)
}

/// A path into grains or pillar, read once to be followed in many records.
#[derive(Debug)]
pub struct DataPath {
    steps: Vec<Step>,
    delimiter: String,
}

impl DataPath {
    /// Such as `ip4_interfaces:eth0:0`.
    pub fn new(path: &str, delimiter: &str) -> Self {
        let steps = path
            .split(delimiter)
            .map(|name| Step::new(name, 0))
            .collect();
        Self {
            steps,
            delimiter: delimiter.into(),
        }
    }

    /// The value there.
    pub fn follow<'a>(&self, data: View<'a>) -> Option<View<'a>> {
        self.steps
            .iter()
            .try_fold(data, |from, step| step.follow(from))
    }

    pub(crate) fn first_name(&self) -> Option<&str> {
        self.steps.first()?.plain_name()
    }

    /// How many steps `data` has, and where they lead.
    pub(crate) fn follow_far<'a>(&self, mut data: View<'a>) -> (usize, View<'a>) {
        for (taken, step) in self.steps.iter().enumerate() {
            match step.follow(data) {
                Some(found) => data = found,
                None => return (taken, data),
            }
        }
        (self.steps.len(), data)
    }

    pub(crate) fn len(&self) -> usize {
        self.steps.len()
    }

    pub(crate) fn name(&self, step: usize) -> &str {
        &self.steps[step].name
    }

    /// The first `steps` of it.
    pub(crate) fn text(&self, steps: usize) -> String {
        Vec::from_iter((0..steps).map(|step| self.name(step))).join(&self.delimiter)
    }

    pub(crate) fn with_last(&self, steps: usize, name: &str) -> String {
        Vec::from_iter((0..steps).map(|step| self.name(step)).chain([name])).join(&self.delimiter)
    }
}

impl Step {
    fn new(name: &str, rest: usize) -> Self {
        Self {
            name: name.into(),
            index: python_int(name),
            typed: Some(args::parse_value(name)).filter(|typed| typed.as_str() != Some(name)),
            rest,
        }
    }

    /// Its name, unless it can also stand for other keys of a map.
    fn plain_name(&self) -> Option<&str> {
        (self.typed.is_none() && self.name != "*").then_some(&self.name)
    }

    fn follow<'a>(&self, from: View<'a>) -> Option<View<'a>> {
        let Some(mut items) = from.as_list() else {
            return from
                .get(&self.name)
                .or_else(|| get_typed(from, self.typed.as_ref()?));
        };
        // In a list, a key of any member that is a map wins over a position.
        let Some(index) = self.index else {
            return items.find_map(|member| member.get(&self.name));
        };
        let as_key = items
            .clone()
            .find_map(|member| get_typed(member, &Value::Int(index)));
        as_key.or_else(|| {
            let from_end = if index < 0 { items.len() as i128 } else { 0 };
            items.nth((index + from_end).try_into().ok()?)
        })
    }
}

/// Looks `key` up as Python does, where `1`, `1.0` and `True` are the same key.
fn get_typed<'a>(map: View<'a>, key: &Value) -> Option<View<'a>> {
    let wanted = match key {
        Value::Str(text) => return map.get(text),
        Value::Null => Node::Null,
        Value::Bool(flag) => Node::Int((*flag).into()),
        Value::Int(number) => Node::Int(*number),
        Value::Float(number) => Node::Float(*number),
        _ => return None,
    };
    let is_wanted = |candidate| match (candidate, &wanted) {
        (Node::Null, Node::Null) => true,
        (Node::Int(a), Node::Int(b)) => a == *b,
        (Node::Float(a), Node::Float(b)) => a == *b,
        (Node::Int(a), &Node::Float(b)) | (Node::Float(b), &Node::Int(a)) => a as f64 == b,
        _ => false,
    };
    let (_, value) = map.as_map()?.find(|(key, _)| match key.node() {
        Node::Bool(flag) => is_wanted(Node::Int(flag.into())),
        other => is_wanted(other),
    })?;
    Some(value)
}

/// Python's `int()` of text, which allows padding, a sign, and single underscores between digits.
fn python_int(text: &str) -> Option<i128> {
    let text = text.trim_matches(python::is_space);
    let digits = text.strip_prefix(['+', '-']).unwrap_or(text);
    if digits.split('_').any(str::is_empty) {
        return None;
    }
    text.replace('_', "").parse().ok()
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
