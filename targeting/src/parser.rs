//! From text to a [`Target`], with nodegroups and aliases expanded.

use std::collections::HashMap;
use std::sync::Arc;

use salt_rs_model::{Config, ConfigError, Value, View, python};

use crate::compound::{self, Word, split_words};
use crate::error::{Place, Problem, quoted};
use crate::lookup::DEFAULT_DELIMITER;
use crate::nodegroups::{self, Nodegroups};
use crate::target::{DataTerm, Expr};
use crate::term::{DataTest, IdTest, TermKey, Test, Written};
use crate::{Target, TargetError, TargetKind};

const ALIASES: &str = "target_aliases";
const MAX_BYTES: usize = 4 << 20;
const MAX_TERMS: usize = 20_000;
/// The limit on regexes and on terms that look at data. Each costs compile time, or a byte for
/// every minion.
const MAX_COSTLY_TERMS: usize = 1_000;
const MAX_REGEX_BYTES: usize = 128 << 20;

/// Reads targets. The default one knows no nodegroups and no aliases.
#[derive(Clone, Debug, Default)]
pub struct Parser {
    nodegroups: Nodegroups,
    aliases: HashMap<TermKey, Arc<str>>,
    matches_pillar_exactly: bool,
}

impl Parser {
    /// A parser with the master's `nodegroups`, which gives every target Salt's meaning.
    pub fn from_config(config: &Config) -> Result<Self, ConfigError> {
        Ok(Self {
            nodegroups: Nodegroups::from_config(config)?,
            ..Self::default()
        })
    }

    /// Reads every pillar term as exact text. With globs or regexes, a minion that asks the mine
    /// could guess another's secrets.
    #[must_use]
    pub fn with_exact_pillar(self) -> Self {
        Self {
            matches_pillar_exactly: true,
            ..self
        }
    }

    /// Whether the config defines that nodegroup.
    pub fn has_nodegroup(&self, name: &str) -> bool {
        self.nodegroups.contains(name)
    }

    /// The name of each nodegroup, in the order of the config.
    pub fn nodegroup_names(&self) -> impl Iterator<Item = &str> {
        self.nodegroups.names()
    }

    /// Adds the master's `target_aliases`, for targets that an operator types.
    pub fn with_aliases(mut self, config: &Config) -> Result<Self, ConfigError> {
        let bad_shape = || config.error(ALIASES, "expected a map from terms to compound targets");
        let entries = match config.value(ALIASES) {
            None | Some(Value::Null) => return Ok(self),
            Some(Value::Map(entries)) => entries,
            Some(_) => return Err(bad_shape()),
        };
        let mut aliases = HashMap::new();
        for (term, expression) in entries.iter() {
            let (term, expression) = term
                .as_str()
                .zip(expression.as_str())
                .ok_or_else(bad_shape)?;
            let bad = |why: &str| config.error(ALIASES, format!("{}: {why}", quoted(term)));
            let written = Written::from_word(term)
                .ok()
                .filter(|written| written.kind != TargetKind::Nodegroup)
                .filter(|written| written.compile().is_ok())
                .ok_or_else(|| bad("expected one term, such as G@os:Linux"))?;
            self.parse(TargetKind::Compound, expression)
                .map_err(|error| bad(&error.cause()))?;
            if aliases.insert(written.key(), expression.into()).is_some() {
                return Err(bad("another alias differs from this one only in case"));
            }
        }
        self.aliases = aliases;
        Ok(self)
    }

    /// Parses a target whose paths, if it has any, are delimited by `:`.
    pub fn parse(&self, kind: TargetKind, text: &str) -> Result<Target, TargetError> {
        self.parse_with_delimiter(kind, text, DEFAULT_DELIMITER)
    }

    /// Parses a target with another delimiter. As in Salt, that does not reach into a compound
    /// target or a nodegroup, whose terms each name their own: `G|@url|http://repo`.
    pub fn parse_with_delimiter(
        &self,
        kind: TargetKind,
        text: &str,
        delimiter: &str,
    ) -> Result<Target, TargetError> {
        self.build(kind, text, |builder, whole| match kind {
            TargetKind::Compound => builder.compound(split_words(text), whole),
            TargetKind::Nodegroup => {
                let words = builder.nodegroup(text, whole)?;
                compound::parse(&words, whole, builder)
            }
            _ => {
                let written = Written {
                    kind,
                    delimiter,
                    text,
                };
                builder.term(written, whole)
            }
        })
    }

    /// Parses the `tgt` of a job. It may be a list: of ids, or of words that can hold spaces.
    pub fn parse_published(
        &self,
        kind: TargetKind,
        target: View<'_>,
        delimiter: &str,
    ) -> Result<Target, TargetError> {
        let Some(items) = target.as_list() else {
            return self.parse_with_delimiter(kind, &python::str(target), delimiter);
        };
        let items = Vec::from_iter(items.map(python::str));
        self.build(kind, &items.join(" "), |builder, whole| match kind {
            TargetKind::List => {
                let ids = items.iter().map(|id| Box::from(&**id)).collect();
                Ok(Expr::Id(IdTest::Among(ids), whole.clone(), None))
            }
            TargetKind::Compound => {
                let words = items.iter().scan(0, |offset, word| {
                    let start = *offset;
                    *offset += word.len() + 1;
                    Some((start, &**word))
                });
                builder.compound(words, whole)
            }
            _ => Err(builder.error(whole, format!("a {} target cannot be a list", kind.name()))),
        })
    }

    fn build(
        &self,
        kind: TargetKind,
        text: &str,
        root: impl FnOnce(&mut Builder<'_>, &Place) -> Result<Expr, TargetError>,
    ) -> Result<Target, TargetError> {
        let mut builder = Builder {
            parser: self,
            text: text.into(),
            data_terms: Vec::new(),
            terms: 0,
            costly_terms: 0,
            regex_bytes: 0,
            expanded_bytes: 0,
            in_alias: false,
            is_expanded: false,
        };
        let span = 0..text.len();
        let via = None;
        let whole = Place { span, via };
        if text.len() > MAX_BYTES {
            let problem = format!("it is longer than the limit of {} MiB", MAX_BYTES >> 20);
            return Err(builder.error(&whole, problem));
        }
        let root = root(&mut builder, &whole)?;
        Ok(Target {
            kind,
            is_expanded: builder.is_expanded,
            text: builder.text,
            root,
            data_terms: builder.data_terms,
        })
    }
}

/// One target under construction.
pub(crate) struct Builder<'a> {
    parser: &'a Parser,
    text: Arc<str>,
    data_terms: Vec<DataTerm>,
    terms: usize,
    costly_terms: usize,
    regex_bytes: usize,
    expanded_bytes: usize,
    in_alias: bool,
    is_expanded: bool,
}

impl Builder<'_> {
    pub(crate) fn error(&self, place: &Place, problem: impl Into<String>) -> TargetError {
        Problem::new(problem).at(&self.text, place)
    }

    pub(crate) fn word(&mut self, word: &Word) -> Result<Expr, TargetError> {
        let written = Written::from_word(&word.text);
        let written = written.map_err(|problem| problem.at(&self.text, &word.place))?;
        self.term(written, &word.place)
    }

    fn compound<'t>(
        &mut self,
        typed: impl Iterator<Item = (usize, &'t str)>,
        whole: &Place,
    ) -> Result<Expr, TargetError> {
        let mut words = Vec::new();
        for (offset, word) in typed {
            let mut place = whole.clone();
            if place.via.is_none() {
                place.span = offset..offset + word.len();
            }
            match nodegroups::reference(word) {
                Some(name) => words.extend(self.nodegroup(name, &place)?),
                None => words.push(Word {
                    text: word.into(),
                    place,
                }),
            }
        }
        compound::parse(&words, whole, self)
    }

    fn nodegroup(&mut self, name: &str, place: &Place) -> Result<Vec<Word>, TargetError> {
        self.is_expanded = true;
        let words = self
            .parser
            .nodegroups
            .expand(name, &mut self.expanded_bytes);
        let words = words.map_err(|problem| problem.at(&self.text, place))?;
        let place = Place {
            span: place.span.clone(),
            via: Some(format!("nodegroup {}", quoted(name)).into()),
        };
        let located = |text| Word {
            text,
            place: place.clone(),
        };
        Ok(words.into_iter().map(located).collect())
    }

    fn term(&mut self, mut written: Written<'_>, place: &Place) -> Result<Expr, TargetError> {
        let parser = self.parser;
        if parser.matches_pillar_exactly
            && matches!(written.kind, TargetKind::Pillar | TargetKind::PillarRegex)
        {
            written.kind = TargetKind::PillarExact;
        }
        if !self.in_alias
            && let Some(expression) = parser.aliases.get(&written.key())
        {
            let place = Place {
                span: place.span.clone(),
                via: Some(format!("the alias of {}", quoted(written.text)).into()),
            };
            self.in_alias = true;
            self.is_expanded = true;
            let expanded = self.compound(split_words(expression), &place);
            self.in_alias = false;
            return expanded;
        }
        let test = written
            .compile()
            .map_err(|problem| problem.at(&self.text, place))?;
        self.count(&test, place)?;
        Ok(match test {
            Test::Id(test) => Expr::Id(test, place.clone(), written.to_word()),
            Test::Data(source, test) => {
                self.data_terms.push(DataTerm {
                    source,
                    test,
                    place: place.clone(),
                    text: written.text.into(),
                    word: written.to_word(),
                    is_from_alias: self.in_alias,
                    is_pattern: match written.kind {
                        TargetKind::GrainRegex | TargetKind::PillarRegex => true,
                        TargetKind::Grain | TargetKind::Pillar => {
                            written.text.contains(['*', '?', '['])
                        }
                        _ => false,
                    },
                });
                Expr::Data(self.data_terms.len() - 1)
            }
        })
    }

    fn count(&mut self, test: &Test, place: &Place) -> Result<(), TargetError> {
        self.terms += 1;
        if matches!(test, Test::Data(..) | Test::Id(IdTest::Regex(_))) {
            self.costly_terms += 1;
        }
        if self.terms > MAX_TERMS || self.costly_terms > MAX_COSTLY_TERMS {
            let problem = format!(
                "past the limit of {MAX_TERMS} terms, {MAX_COSTLY_TERMS} of them regexes or on data"
            );
            return Err(self.error(place, problem));
        }
        self.regex_bytes = self.regex_bytes.saturating_add(match test {
            Test::Id(IdTest::Regex(regex)) => regex.weight,
            Test::Data(_, DataTest::Lookup(lookup)) => lookup.weight(),
            _ => 0,
        });
        if self.regex_bytes > MAX_REGEX_BYTES {
            let limit = MAX_REGEX_BYTES >> 20;
            return Err(self.error(
                place,
                format!("its regexes would compile past the limit of {limit} MiB"),
            ));
        }
        Ok(())
    }
}
