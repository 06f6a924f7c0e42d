//! The leaves of a target.

use std::collections::HashSet;

use salt_rs_model::View;

use crate::Source;
use crate::comparison::Comparison;
use crate::error::Problem;
use crate::glob::Glob;
use crate::lookup::{DEFAULT_DELIMITER, Lookup};
use crate::pattern::Syntax;
use crate::regex::Regex;
use crate::subnet::Subnet;

/// How the text of a target is read. Salt calls this `tgt_type`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum TargetKind {
    /// A glob on the id.
    Glob,
    /// Ids separated by commas.
    List,
    /// A regex on the id.
    Regex,
    /// `path:glob` on grains.
    Grain,
    /// `path:regex` on grains.
    GrainRegex,
    /// `path:glob` on pillar.
    Pillar,
    /// `path:regex` on pillar.
    PillarRegex,
    /// `path:text` on pillar.
    PillarExact,
    /// An address or a network that holds one of the minion's addresses.
    Subnet,
    /// The name of a nodegroup.
    Nodegroup,
    /// Terms of the other kinds, joined by `and`, `or` and `not`.
    Compound,
}

impl TargetKind {
    const NAMES: [(&str, Self); 11] = [
        ("glob", Self::Glob),
        ("list", Self::List),
        ("pcre", Self::Regex),
        ("grain", Self::Grain),
        ("grain_pcre", Self::GrainRegex),
        ("pillar", Self::Pillar),
        ("pillar_pcre", Self::PillarRegex),
        ("pillar_exact", Self::PillarExact),
        ("ipcidr", Self::Subnet),
        ("nodegroup", Self::Nodegroup),
        ("compound", Self::Compound),
    ];

    /// The kind that Salt calls `name`, such as `grain_pcre`.
    pub fn from_name(name: &str) -> Option<Self> {
        let (_, kind) = Self::NAMES.into_iter().find(|(known, _)| *known == name)?;
        Some(kind)
    }

    /// Salt's name for the kind.
    pub fn name(self) -> &'static str {
        let named = Self::NAMES.into_iter().find(|(_, kind)| *kind == self);
        named.map_or("", |(name, _)| name)
    }

    /// Every name that [`from_name`](Self::from_name) knows.
    pub fn names() -> impl Iterator<Item = &'static str> {
        Self::NAMES.into_iter().map(|(name, _)| name)
    }

    /// The record and the syntax of the kinds that take `path:pattern`.
    fn lookup(self) -> Option<(Source, Syntax)> {
        Some(match self {
            Self::Grain => (Source::Grains, Syntax::Glob),
            Self::GrainRegex => (Source::Grains, Syntax::Regex),
            Self::Pillar => (Source::Pillar, Syntax::Glob),
            Self::PillarRegex => (Source::Pillar, Syntax::Regex),
            Self::PillarExact => (Source::Pillar, Syntax::Exact),
            _ => return None,
        })
    }
}

/// A term as it was written.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Written<'a> {
    pub(crate) kind: TargetKind,
    pub(crate) delimiter: &'a str,
    pub(crate) text: &'a str,
}

/// A key that is equal for two terms that can only differ in the case of the value, which Salt
/// ignores.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct TermKey(TargetKind, String, String);

impl<'a> Written<'a> {
    /// Reads one word of a compound target: `G@os:Debian`, `G|@url|http://x`, or else a glob.
    pub(crate) fn from_word(word: &'a str) -> Result<Self, Problem> {
        let term = |kind, delimiter, text| Self {
            kind,
            delimiter,
            text,
        };
        let glob = term(TargetKind::Glob, DEFAULT_DELIMITER, word);
        let after_at = |text: &'a str| text.strip_prefix('@').filter(|rest| !rest.is_empty());
        let Some((letter, rest)) = word.split_at_checked(1) else {
            return Ok(glob);
        };
        let kind = match letter {
            "G" => TargetKind::Grain,
            "P" => TargetKind::GrainRegex,
            "I" => TargetKind::Pillar,
            "J" => TargetKind::PillarRegex,
            "L" => TargetKind::List,
            "E" => TargetKind::Regex,
            "S" => TargetKind::Subnet,
            "N" => TargetKind::Nodegroup,
            "R" | "T" | "M" if after_at(rest).is_some() => {
                return Err(Problem::new(format!("{letter}@ targets are not supported")));
            }
            _ => return Ok(glob),
        };
        let (delimiter, delimited) = rest.split_at(rest.ceil_char_boundary(1));
        Ok(match (after_at(delimited), after_at(rest)) {
            (Some(text), _) if kind.lookup().is_some() => term(kind, delimiter, text),
            (_, Some(text)) => term(kind, DEFAULT_DELIMITER, text),
            _ => glob,
        })
    }

    pub(crate) fn key(self) -> TermKey {
        match self
            .kind
            .lookup()
            .and(self.text.rsplit_once(self.delimiter))
        {
            Some((path, value)) => {
                let text = [path, self.delimiter, &value.to_lowercase()].concat();
                TermKey(self.kind, self.delimiter.into(), text)
            }
            None => TermKey(self.kind, String::new(), self.text.into()),
        }
    }

    pub(crate) fn compile(self) -> Result<Test, Problem> {
        if let Some((source, syntax)) = self.kind.lookup() {
            let lookup = Lookup::new(syntax, self.text, self.delimiter)?;
            return Ok(Test::Data(source, DataTest::Lookup(lookup)));
        }
        Ok(match self.kind {
            TargetKind::Subnet => {
                Test::Data(Source::Grains, DataTest::Subnet(Subnet::new(self.text)?))
            }
            TargetKind::Regex => Test::Id(IdTest::Regex(Box::new(Regex::new(self.text)?))),
            TargetKind::List => Test::Id(IdTest::List {
                ids: self.text.split(',').map(Box::from).collect(),
                padded: format!(",{},", self.text),
            }),
            _ => Test::Id(IdTest::Glob(Glob::new(self.text))),
        })
    }
}

pub(crate) enum Test {
    Id(IdTest),
    Data(Source, DataTest),
}

#[derive(Debug)]
pub(crate) enum IdTest {
    Glob(Glob),
    List {
        ids: HashSet<Box<str>>,
        padded: String,
    },
    /// Ids that came as a list, so that a comma in one is just a comma.
    Among(HashSet<Box<str>>),
    Regex(Box<Regex>),
}

impl IdTest {
    pub(crate) fn matches(&self, id: &str) -> Result<bool, Problem> {
        Ok(match self {
            Self::Glob(glob) => glob.matches(id),
            // A minion searches the text for its id, so `a,b` also selects a minion named `a,b`.
            Self::List { padded, .. } if id.contains(',') => padded.contains(&format!(",{id},")),
            Self::List { ids, .. } | Self::Among(ids) => ids.contains(id),
            Self::Regex(regex) => regex.matches(id)?,
        })
    }
}

#[derive(Debug)]
pub(crate) enum DataTest {
    Lookup(Lookup),
    Subnet(Subnet),
    Comparison(Comparison),
}

impl DataTest {
    /// The name of the one top-level entry that decides it, if it is sure to be only that.
    pub(crate) fn first_name(&self) -> Option<&str> {
        match self {
            Self::Lookup(lookup) => lookup.first_name(),
            Self::Subnet(subnet) => Some(subnet.grain()),
            Self::Comparison(Comparison::Value(path, _)) => path.first_name(),
            Self::Comparison(Comparison::Age(..)) => None,
        }
    }

    /// `None` for a test that the record's contents do not decide.
    pub(crate) fn matches(&self, data: View<'_>) -> Result<Option<bool>, Problem> {
        Ok(match self {
            Self::Lookup(lookup) => Some(lookup.matches(data)?),
            Self::Subnet(subnet) => Some(subnet.matches(data)),
            Self::Comparison(Comparison::Value(path, check)) => {
                Some(check.passes(path.follow(data)))
            }
            Self::Comparison(Comparison::Age(..)) => None,
        })
    }
}
