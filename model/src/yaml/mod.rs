//! YAML as Salt loads it: version 1.1 scalars with Salt's changes, and no duplicate keys.
//!
//! No ready-made loader agrees with Salt's, so only the parser is borrowed. Its interface changes
//! often, which is why nothing outside this file names it.

mod scalar;
mod write;

use std::collections::HashMap;

use granit_parser::{Event, Marker, Parser, ScalarStyle, Span, Tag};

pub use write::{Style, write, write_map, write_unsorted};

use crate::{MAX_DEPTH, Map, Value};

/// The size of the largest document.
pub(crate) const MAX_BYTES: usize = 16 << 20;
/// How much memory the copies made for anchors and aliases may take.
const MAX_ALIAS_BYTES: usize = 64 << 20;

/// What is wrong with a document, and where. It never quotes a value, which could be a secret.
#[derive(Clone, Debug, thiserror::Error)]
#[error("line {line}, column {column}: {problem}")]
pub struct YamlError {
    line: usize,
    column: usize,
    problem: String,
}

impl YamlError {
    fn at(place: Marker, problem: impl Into<String>) -> Self {
        Self {
            line: place.line(),
            column: place.col() + 1,
            problem: problem.into(),
        }
    }
}

/// Loads one document. An empty one is null.
pub fn load(text: &str) -> Result<Value, YamlError> {
    Ok(load_with_lines(text)?.0)
}

/// The line of each key of a top-level map.
pub(crate) type KeyLines = HashMap<Value, usize>;

pub(crate) fn load_with_lines(text: &str) -> Result<(Value, KeyLines), YamlError> {
    let start = Marker::new(0, 1, 0);
    if text.len() > MAX_BYTES {
        let problem = format!("larger than the limit of {} MiB", MAX_BYTES >> 20);
        return Err(YamlError::at(start, problem));
    }
    let options = granit_parser::options! { block_scalar_eof_without_line_feed: true };
    let mut loader = Loader {
        events: Parser::new_from_str_with_options(text, options),
        place: start,
        anchors: HashMap::new(),
        identities: 0,
        alias_bytes: 0,
        key_lines: KeyLines::new(),
    };
    let mut document = None;
    loop {
        match loader.next()? {
            Event::StreamEnd { .. } => break,
            Event::DocumentStart { .. } if document.is_some() => {
                return Err(loader.error("a second document starts here; only one is allowed"));
            }
            event if event.is_node() => document = Some(loader.node(event, 0)?.value),
            _ => {}
        }
    }
    Ok((document.unwrap_or(Value::Null), loader.key_lines))
}

/// A value, with the two measures that an alias to it is checked against.
#[derive(Clone)]
struct Measured {
    value: Value,
    bytes: usize,
    height: usize,
}

impl Measured {
    fn new(value: Value, text_length: usize) -> Self {
        Self {
            value,
            bytes: size_of::<Value>() + text_length,
            height: 0,
        }
    }

    fn count(&mut self, member: Self) -> Value {
        self.bytes += member.bytes;
        self.height = self.height.max(member.height + 1);
        member.value
    }
}

struct Loader<I> {
    events: I,
    place: Marker,
    anchors: HashMap<usize, Measured>,
    identities: usize,
    alias_bytes: usize,
    key_lines: KeyLines,
}

impl<'a, I> Loader<I>
where
    I: Iterator<Item = Result<(Event<'a>, Span), granit_parser::ScanError>>,
{
    fn next(&mut self) -> Result<Event<'a>, YamlError> {
        match self.events.next() {
            Some(Ok((event, span))) => {
                self.place = span.start;
                Ok(event)
            }
            Some(Err(error)) => Err(YamlError::at(*error.marker(), error.info())),
            None => Err(self.error("the document ends too early")),
        }
    }

    fn error(&self, problem: impl Into<String>) -> YamlError {
        YamlError::at(self.place, problem)
    }

    fn node(&mut self, event: Event<'a>, depth: usize) -> Result<Measured, YamlError> {
        self.check_depth(depth)?;
        let anchor = event.anchor_id();
        let mut node = match event {
            Event::Alias { anchor_id, .. } => return self.alias(anchor_id, depth),
            Event::Scalar {
                value, style, tag, ..
            } => {
                let loaded = match self.tag_name(tag.as_deref())? {
                    Some(tag) => scalar::tagged(&tag, &value)
                        .ok_or_else(|| self.error(format!("cannot load this as !!{tag}")))?,
                    None if is_plain(style) => scalar::plain(&value),
                    None => value.as_ref().into(),
                };
                Measured::new(loaded, value.len())
            }
            Event::SequenceStart { tag, .. } => {
                self.expect_tag(tag.as_deref(), "seq")?;
                self.list(depth)?
            }
            Event::MappingStart { tag, .. } => {
                self.expect_tag(tag.as_deref(), "map")?;
                self.map(depth)?
            }
            _ => return Err(self.error("expected a value")),
        };
        if let Some(anchor) = anchor {
            self.charge_for_copy(node.bytes)?;
            node.value.identify(&mut self.identities);
            self.anchors.insert(anchor, node.clone());
        }
        Ok(node)
    }

    fn alias(&mut self, anchor: usize, depth: usize) -> Result<Measured, YamlError> {
        let Some(node) = self.anchors.get(&anchor).cloned() else {
            return Err(self.error("this alias is inside the value that it refers to"));
        };
        self.check_depth(depth + node.height)?;
        self.charge_for_copy(node.bytes)?;
        Ok(node)
    }

    fn list(&mut self, depth: usize) -> Result<Measured, YamlError> {
        let mut list = Measured::new(Value::Null, 0);
        let mut items = Vec::new();
        loop {
            match self.next()? {
                Event::SequenceEnd { .. } => break,
                event => items.push(list.count(self.node(event, depth + 1)?)),
            }
        }
        list.value = Value::List(items);
        Ok(list)
    }

    fn map(&mut self, depth: usize) -> Result<Measured, YamlError> {
        let mut map = Measured::new(Value::Null, size_of::<indexmap::IndexMap<(), ()>>());
        let mut own = Map::default();
        let mut merges = Vec::new();
        loop {
            let event = self.next()?;
            let place = self.place;
            let is_merge = match &event {
                Event::MappingEnd { .. } => break,
                Event::Scalar { value, style, .. } => value == "<<" && is_plain(*style),
                _ => false,
            };
            let key = map.count(self.node(event, depth + 1)?);
            let event = self.next()?;
            let value = map.count(self.node(event, depth + 1)?);
            if is_merge {
                merges.push((place, value));
                continue;
            }
            if depth == 0 {
                self.key_lines.insert(key.clone(), place.line());
            }
            insert_once(&mut own, key, value, place)?;
        }
        map.value = merge(merges, own)?.into();
        Ok(map)
    }

    fn check_depth(&self, depth: usize) -> Result<(), YamlError> {
        if depth > MAX_DEPTH {
            return Err(self.error(format!(
                "nested deeper than the limit of {MAX_DEPTH} levels"
            )));
        }
        Ok(())
    }

    fn charge_for_copy(&mut self, bytes: usize) -> Result<(), YamlError> {
        self.alias_bytes += bytes;
        if self.alias_bytes > MAX_ALIAS_BYTES {
            let limit = MAX_ALIAS_BYTES >> 20;
            return Err(self.error(format!("aliases expand past the limit of {limit} MiB")));
        }
        Ok(())
    }

    /// What follows `!!` in a standard tag.
    fn tag_name(&self, tag: Option<&Tag>) -> Result<Option<String>, YamlError> {
        let Some(tag) = tag else { return Ok(None) };
        match tag.suffix_in_namespace("tag:yaml.org,2002:") {
            Some(name) => Ok(Some(name.into_owned())),
            None => Err(self.error("unknown tag; quote a value that starts with '!'")),
        }
    }

    fn expect_tag(&self, tag: Option<&Tag>, expected: &str) -> Result<(), YamlError> {
        match self.tag_name(tag)? {
            Some(name) if name != expected => Err(self.error(format!("!!{name} is not supported"))),
            _ => Ok(()),
        }
    }
}

fn is_plain(style: ScalarStyle) -> bool {
    matches!(style, ScalarStyle::Plain { .. })
}

fn insert_once(map: &mut Map, key: Value, value: Value, place: Marker) -> Result<(), YamlError> {
    let problem = match &key {
        Value::List(_) | Value::Map(_) => "a list or a map cannot be a key".into(),
        _ if map.get(&key).is_some() => {
            format!("duplicate key '{}'", key.scalar_text().unwrap_or_default())
        }
        _ => {
            map.insert(key, value);
            return Ok(());
        }
    };
    Err(YamlError::at(place, problem))
}

/// Puts the entries that `<<` brings in before the map's own. Unlike standard YAML, Salt refuses a
/// key that two merged maps share, unless the map overrides it.
fn merge(merges: Vec<(Marker, Value)>, own: Map) -> Result<Map, YamlError> {
    if merges.is_empty() {
        return Ok(own);
    }
    let mut merged = Map::default();
    for (place, sources) in merges {
        let sources = match sources {
            Value::List(sources) => sources,
            source => vec![source],
        };
        for source in sources.into_iter().rev() {
            let Value::Map(source) = source else {
                return Err(YamlError::at(place, "'<<' needs a map or a list of maps"));
            };
            for (key, value) in source {
                if own.get(&key).is_none() {
                    insert_once(&mut merged, key, value, place)?;
                }
            }
        }
    }
    Ok(merged.into_iter().chain(own).collect())
}

#[cfg(test)]
mod tests;
